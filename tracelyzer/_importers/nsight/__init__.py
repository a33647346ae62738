"""Reads Nsight Systems reports and their SQLite exports into the common tables."""

from tracelyzer._importers.nsight.convert import export_report
from tracelyzer._importers.nsight.processes import read_export

__all__ = ["export_report", "read_export"]
