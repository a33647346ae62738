"""Writes the few kinds of Markdown that the generated parts need."""


def table(headings, rows):
    lines = [_row(headings), "|---" * len(headings) + "|", *map(_row, rows)]
    return "\n".join(lines)


def as_code(names):
    return ", ".join(f"`{name}`" for name in names)


def _row(cells):
    texts = (" ".join(str(cell).split()).replace("|", r"\|") for cell in cells)
    return f"| {' | '.join(texts)} |"
