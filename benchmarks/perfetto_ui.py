"""Opens a trace in a local build of Perfetto's UI, the peer of our timeline."""

import time
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

PATIENCE_MS = 300_000


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def loaded(browser, folder, trace):
    """Yields the page and the seconds that the trace took. Only our own server is reached."""
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=folder)) as server,
        browser.new_page(viewport={"width": 1280, "height": 900}, service_workers="block") as page,
    ):
        Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        page.goto(address)
        picker = page.wait_for_selector("input.trace_file", state="attached")
        start = time.perf_counter()
        picker.set_input_files(trace)
        page.wait_for_selector(".pf-track", timeout=PATIENCE_MS)
        yield page, time.perf_counter() - start
        server.shutdown()


def opening(browser, folder, trace):
    with loaded(browser, folder, trace) as (_, seconds):
        return (
            f"Perfetto: first track after {seconds:.1f} s, from {trace.stat().st_size / 1e6:.0f} MB"
        )
