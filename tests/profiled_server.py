"""A loopback server with the engines' profiling endpoints, around the real torch.profiler.

python -m tests.profiled_server vllm|sglang|off|stuck [--profiler-config JSON]

It prints its port, and then each request's path.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

MODE = sys.argv[1]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])) or "{}")
        print(self.path, flush=True)
        status = {"off": 404, "stuck": 500}.get(MODE, 200)
        if status == 200 and self.path == "/start_profile":
            settings = json.loads(sys.argv[3]) if MODE == "vllm" else body
            server.folder = Path(settings.get("torch_profiler_dir") or settings["output_dir"])
            server.profiler = torch.profiler.profile()
            server.profiler.start()
        elif status == 200:
            server.profiler.stop()
            server.folder.mkdir(exist_ok=True)
            server.profiler.export_chrome_trace(str(server.folder / "rank0.json"))
        self.send_response(status)
        self.end_headers()


if __name__ == "__main__":
    if serves := MODE in ("vllm", "sglang"):
        import torch

        torch.set_num_threads(1)
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.timeout = 0.01
    print(server.server_port, flush=True)
    while True:
        server.handle_request()
        if serves:
            torch.ones(512, 512) @ torch.ones(512, 512)
