"""Plain tables, in the manner of kubectl."""

import sys

from rich.console import Console
from rich.table import Table
from rich.text import Text


def printable(value: object) -> str:
    """Workers choose their own names and messages, which must not steer the terminal."""
    if isinstance(value, list):
        value = ", ".join(value)
    text = "" if value is None else str(value)
    return text if text.isprintable() else repr(text)[1:-1]


def table(headings: list[str], rows: list[list[object]]) -> Table:
    """Columns that are empty in every row are left out."""
    cells = [[c if isinstance(c, Text) else Text(printable(c)) for c in row] for row in rows]
    used = [index for index in range(len(headings)) if any(row[index] for row in cells)]
    drawn = Table(box=None, pad_edge=False)
    for index in used:
        drawn.add_column(headings[index], overflow="fold")
    for row in cells:
        drawn.add_row(*(row[index] for index in used))
    return drawn


def console() -> Console:
    """In a pipe each row stays on one line, for grep."""
    return Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 10_000)
