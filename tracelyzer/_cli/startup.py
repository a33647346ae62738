"""Loads the analysis in the way that suits a process of its own."""

import gc
import importlib
import os
import sys

from tracelyzer._tuning import ONE_THREAD, keep_freed_memory


def load_analysis() -> None:
    """Collecting garbage while modules load, and among them afterwards, only costs time."""
    if "polars" in sys.modules:  # someone else's process
        return
    for name, value in ONE_THREAD.items():
        os.environ.setdefault(name, value)
    keep_freed_memory()
    gc.disable()
    try:
        importlib.import_module("tracelyzer._pipeline")
        importlib.import_module("tracelyzer._outputs.publish")
        gc.freeze()
    finally:
        gc.enable()
