"""Starts and stops the PyTorch profiler in a running vLLM or SGLang server."""

import http.client
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from tracelyzer._errors import TraceError

KEY_VARIABLE = "TRACELYZER_API_KEY"

_START_S, _STOP_S = 120, 1800
"""Workers answer a stop only once they have written their traces."""
_FOLDER_SETTING = re.compile(r"""torch[_-]profiler[_-]dir["']?[\s:=]+["']?([^"',}\n]+)""", re.I)
_HOW_TO_ENABLE = (
    "profiling is off. Restart vLLM with --profiler-config "
    """'{"profiler":"torch","torch_profiler_dir":"/abs/dir"}' """
    "(older releases: VLLM_TORCH_PROFILER_DIR=/abs/dir). SGLang needs no flag, so check its port"
)


class Server:
    def __init__(self, url: str) -> None:
        """Raises ValueError for an address that is no server's."""
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            self._port = parts.port or (443 if parts.scheme == "https" else 80)
        except ValueError:
            parts = urlsplit("")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
            raise ValueError("--profile takes a server's address, like http://localhost:8000")
        self._secure, self._host = parts.scheme == "https", parts.hostname
        self._prefix = re.sub(r"(/v1|/start_profile)?/*$", "", parts.path, count=1)
        self.name = f"{parts.scheme}://{parts.netloc}{self._prefix}"
        self.may_be_profiling = False

    def pid(self) -> int | None:
        """Of the process that listens on its port, if the address is this host's."""
        if self._host not in ("localhost", "127.0.0.1", "::1", "0.0.0.0"):
            return None
        with suppress(psutil.Error):
            listening = (one for one in psutil.net_connections("tcp") if one.status == "LISTEN")
            pids = (one.pid for one in listening if one.laddr and one.laddr.port == self._port)
            return min(filter(None, pids), default=None)
        return None

    def start(self, folder: Path) -> None:
        """SGLang writes to the folder. vLLM ignores it, for the one that it was started with."""
        self._post("start_profile", {"output_dir": str(folder.absolute())}, _START_S)

    def stop(self) -> None:
        self._post("stop_profile", None, _STOP_S)
        self.may_be_profiling = False

    def _post(self, endpoint: str, body: dict[str, str] | None, timeout: float) -> None:
        """Straight to the server: a proxy or a redirect would be handed the key."""
        kind = http.client.HTTPSConnection if self._secure else http.client.HTTPConnection
        headers = {"Content-Type": "application/json"} if body else {}
        if key := os.environ.get(KEY_VARIABLE, "").strip():
            headers["Authorization"] = f"Bearer {key}"
        try:
            connection = kind(self._host, self._port, timeout=timeout)
            try:
                connection.connect()
                self.may_be_profiling = True  # even if no answer comes
                connection.request(
                    "POST",
                    f"{self._prefix}/{endpoint}",
                    json.dumps(body) if body else None,
                    headers,
                )
                status = connection.getresponse().status
            finally:
                connection.close()
        except (OSError, ValueError, http.client.HTTPException) as error:
            why = getattr(error, "strerror", None) or type(error).__name__
            raise TraceError(f"{self.name}/{endpoint}: {why}") from None
        if 300 <= status < 500 and body:
            self.may_be_profiling = False
        if status >= 300:
            raise TraceError(f"{self.name}/{endpoint}: {_meaning(status)}")


def _meaning(status: int) -> str:
    if status in (404, 405):
        return _HOW_TO_ENABLE
    if status in (401, 403):
        return f"the server wants a key; put it in {KEY_VARIABLE}"
    return f"the server answered {status}; see its log"


def configured_folder(pid: int) -> Path | None:
    """Where the server was told to write traces. Nothing else of its settings is kept."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        settings = [
            *process.cmdline(),
            f"torch_profiler_dir={process.environ().get('VLLM_TORCH_PROFILER_DIR', '')}",
        ]
        if found := _FOLDER_SETTING.search("\n".join(settings)):
            return Path(process.cwd(), found[1])
    return None
