"""Each public function returns the Markdown of the generated part that has its name."""

import inspect
import re
import textwrap

import click
from msgspec.structs import asdict

import tracelyzer
from tests.manual.markdown import as_code, table
from tests.manual.thresholds import thresholds
from tests.saved_tables.reference import tables
from tracelyzer import _text
from tracelyzer._cli import main
from tracelyzer._diagnosis import timeline
from tracelyzer._importers.formats import Format
from tracelyzer._inputs.limits import Limits
from tracelyzer._knowledge.advice import CHECKS
from tracelyzer._knowledge.causes import CAUSES
from tracelyzer._knowledge.files import ENGINE_FILES, read_toml
from tracelyzer._knowledge.patterns import USER_EXTENSIBLE_RULES

__all__ = ["tables", "thresholds"]


def commands():
    sections = []
    for name, command in sorted(main.commands.items()):
        context = click.Context(command, info_name=name)
        usage = [piece for piece in command.collect_usage_pieces(context) if piece]
        flags = (one for one in command.params if isinstance(one, click.Option))
        options = filter(None, (one.get_help_record(context) for one in flags))
        sections += [
            f"## {name}",
            f"```text\ntracelyzer {name} {' '.join(usage)}\n```",
            *map(_help_paragraph, inspect.cleandoc(command.help).split("\n\n")),
            table(["Option", "Meaning"], [(f"`{o}`", _option_help(text)) for o, text in options]),
        ]
    return "\n\n".join(sections)


def _help_paragraph(text):
    if text.startswith("\b"):
        examples = textwrap.dedent(text.partition("Examples:\n")[2])
        return f"```sh\n{examples}\n```"
    return _with_flags_as_code(text)


def _option_help(text):
    text = re.sub(r"\s*\[[\d.<>=]*x[<>=][^]]*]", "", text)  # click's note on a number's range
    return _with_flags_as_code(re.sub(r"\[default: (.*?)]", r"Default: \1.", text))


def _with_flags_as_code(text):
    return re.sub(r"(?<!\S)(--[a-z][a-z-]*|-(?=\s)|\$[A-Z_]+)", r"`\1`", text)


def signatures():
    lines = []
    for name in tracelyzer.__all__:
        if inspect.isfunction(function := getattr(tracelyzer, name)):
            parameters = inspect.signature(function).parameters.values()
            plain = inspect.Signature([one.replace(annotation=one.empty) for one in parameters])
            lines += textwrap.wrap(f"tracelyzer.{name}{plain}", 96, subsequent_indent="    ")
    return "\n".join(["```text", *lines, "```"])


def causes():
    rows = [(f"`{name}`", cause.label) for name, cause in CAUSES.items()]
    return table(["Cause", "The time went to"], rows)


def checks():
    return table(["Check", "Question"], [(f"`{k}`", one["question"]) for k, one in CHECKS.items()])


def rule_keys():
    rows = [
        (f"`[{rules.section}]`", as_code(sorted(rules.labels)))
        for rules in USER_EXTENSIBLE_RULES
        if rules.section != "activity"  # its keys are the causes, which have a table of their own
    ]
    return table(["Table", "Keys"], rows)


def engines():
    features = {
        "Own step markers": "step",
        "Named host work": "activity",
        "Own collective kernels": "kernel",
        "Server metrics": "metrics",
        "Own advice": "fixes",
    }
    rows = [
        (one["name"], f"`{key}`", *("yes" if one.get(f) else "no" for f in features.values()))
        for key, one in sorted(ENGINE_FILES.items())
    ]
    return table(["Engine", "Name in the JSON", *features], rows)


def gpu_models():
    figures = {
        "Memory, GB/s": "memory",
        "16-bit TFLOPS": "tflops",
        "FP32 TFLOPS": "fp32_tflops",
        "To the host, GB/s": "host",
        "To another GPU, GB/s": "link",
    }
    links = {True: "NVLink or xGMI", False: "PCIe only", None: "Varies or not known"}
    rows = [
        (
            name,
            *(f"{model[key]:,}" if key in model else "" for key in figures.values()),
            "NVLink, also between hosts" if model.get("rack") else links[model.get("direct")],
        )
        for name, model in read_toml("gpus.toml")["models"].items()
    ]
    return table(["Model", *figures, "Joined by"], rows)


def formats():
    descriptions = {
        Format.JSON: "A trace from PyTorch's profiler, as `export_chrome_trace()` writes it",
        Format.NSIGHT_REPORT: "An Nsight Systems report. Reading one needs `nsys`.",
        Format.NSIGHT_EXPORT: "The SQLite export of an Nsight Systems report",
    }
    rows = [
        (descriptions[kind], as_code(f".{suffix}" for suffix in kind.importer.suffixes))
        for kind in reversed(Format)
        if kind.importer
    ]
    return table(["Trace", "Usual extension"], rows)


def input_limits():
    meanings = {
        "size": "What one file unpacks to, and what one archive's members take on disk",
        "ratio": "The same, as a multiple of the packed size",
        "members": "The members of an archive, counting those of archives inside it",
        "nesting": "The layers of archives and compression around a file",
        "event": "The size of one event, of one other JSON value, or of one line of samples",
    }
    rows = [
        (f"`{k}`", _text.size(value) if k in ("size", "event") else f"{value:,}", meanings[k])
        for k, value in asdict(Limits()).items()
    ]
    return table(["Name", "Default", "What it limits"], rows)


def timeline_budget():
    rows = [
        ("Ranks", f"{timeline.MAX_RANKS:,}"),
        ("Events", f"{timeline.MAX_EVENTS:,}"),
        ("Spans of the call stacks", f"{timeline.MAX_SPANS:,}"),
        ("Packed size, before base64", _text.size(timeline.MAX_PACKED_BYTES)),
    ]
    return table(["Budget", "At most"], rows)
