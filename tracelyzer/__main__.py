from tracelyzer._cli import main

main(prog_name="tracelyzer")
