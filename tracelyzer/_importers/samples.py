"""The samples that `watch` and `capture` write."""

from dataclasses import dataclass

import msgspec

from tracelyzer._errors import TraceError
from tracelyzer._hosts.records import FORMAT, SIGNATURE, Header, Sample
from tracelyzer._importers.files import InputFile, shown
from tracelyzer._importers.formats import unpacked

_LONGEST_LINE = 64 << 20


@dataclass(frozen=True)
class HostSamples:
    file: str
    header: Header
    samples: list[Sample]
    damaged_lines: int


def holds_samples(file: InputFile) -> bool:
    try:
        with unpacked(file.path) as stream:
            return stream.read(len(SIGNATURE)) == SIGNATURE
    except TraceError:
        return False  # reported when it is read as a trace


def read_samples(file: InputFile) -> HostSamples | TraceError:
    """A last line that is cut short is what a kill leaves, and no damage."""
    decoder, samples, damaged = msgspec.json.Decoder(Sample), list[Sample](), 0
    try:
        with unpacked(file.path) as stream:
            header = _header(stream.readline(_LONGEST_LINE))
            while line := stream.readline(_LONGEST_LINE):
                try:
                    sample = decoder.decode(line)
                except (msgspec.DecodeError, ValueError, RecursionError):
                    damaged += line.endswith(b"\n") and not line.isspace()
                    continue
                if samples and sample.times_ns[0] < samples[-1].times_ns[-1]:
                    damaged += 1
                else:
                    samples.append(sample)
        if not samples:
            why = "its lines are damaged" if damaged else "watch for at least a second"
            raise TraceError(f"holds no samples; {why}")
    except TraceError as error:
        return TraceError(f"{shown(file.path) if file.named else file.label}: {error}")
    return HostSamples(file.label, header, samples, damaged)


def _header(line: bytes) -> Header:
    try:
        header = msgspec.json.decode(line, type=Header)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise TraceError(f"the first line of the samples is damaged ({error})") from None
    if header.tracelyzer_samples > FORMAT:
        raise TraceError(f"has samples of format {header.tracelyzer_samples}; upgrade tracelyzer")
    return header
