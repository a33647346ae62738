"""Short ways to read a result."""


def ledger_us(result, rank=0):
    (gpu,) = (gpu for gpu in result.gpus if gpu.rank == rank)
    return {cause: ns / 1000 for cause, ns in gpu.ledger_ns.items()}


def percent(result, category):
    return 100 * result.totals_ns[category] / result.basis_ns


def verdict(result):
    return result.verdict.bottleneck, result.verdict.culprit_ranks


def warnings(result):
    return {warning.code: warning.message for warning in result.warnings}
