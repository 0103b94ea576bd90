"""Text tables in py-earth's layout."""

from collections.abc import Sequence


def ruled_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Left-aligned columns, with rules around the header and below the last row."""
    cells = [[f"{c:g}" if isinstance(c, float) else str(c) for c in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    top, *body = ("  ".join(map(str.ljust, row, widths)) for row in cells)
    rule = "-" * len(top)
    return "\n".join(line.rstrip() for line in (rule, top, rule, *body, rule))
