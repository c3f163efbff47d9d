"""Figures as plain text."""

from collections.abc import Sequence


def percent(share: float | None, digits: int = 1) -> str:
    """COCO gives -1 for a figure that it has no objects for."""
    return "-" if share is None or share < 0 else f"{100 * share:.{digits}f}"


def counted(count: int, noun: str) -> str:
    ending = "" if count == 1 else "es" if noun.endswith(("x", "s")) else "s"
    return f"{count:,} {noun}{ending}"


def columns(rows: Sequence[Sequence[object]], *, text: int) -> str:
    """An aligned table: the first `text` columns to the left, and the figures to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligned = (
        [
            cell.ljust(width) if place < text else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        for row in cells
    )
    return "\n".join("  ".join(row).rstrip() for row in aligned)


def printable(cell: object) -> str:
    """A label must not break a line, or steer the terminal."""
    text = f"{cell:,}" if isinstance(cell, int) else str(cell)
    return text if text.isprintable() else repr(text)[1:-1]
