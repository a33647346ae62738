"""The tables of a run, each declared once. docs/reference/tables.md is generated from them.

Times are nanoseconds on one clock, whose 0 is the start of the earliest job's window.
"""

from tracelyzer._model.schema import dependencies, events, hosts, ledger, ranks, samples
from tracelyzer._model.schema.declaration import Row

TABLES: dict[str, type[Row]] = {
    row.TABLE: row
    for module in (ranks, events, ledger, dependencies, hosts, samples)
    for row in Row.__subclasses__()
    if row.__module__ == module.__name__
}
