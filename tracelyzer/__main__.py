from tracelyzer._cli import run

run()
