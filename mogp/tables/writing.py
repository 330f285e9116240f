"""Writing results beside the cells of the table that they came from."""

import csv
import io
import sys
from collections import Counter
from collections.abc import Collection
from contextlib import nullcontext

import numpy as np
import pandas as pd

from mogp.files import FilePath, atomic_write, check_writable
from mogp.tables.layout import FORMULA_STARTS
from mogp.tables.numbers import MISSING, is_number
from mogp.tables.reading import Table

STANDARD_OUTPUT = "-"


def write_table(
    destination: FilePath,
    source: Table,
    *,
    drop: Collection[str] = (),
    fill: pd.DataFrame | None = None,
    append: pd.DataFrame | None = None,
) -> None:
    """Write `source` as UTF-8, with its own separator and decimal mark, to a file or to "-" for standard output.

    The columns in `drop` are left out, gaps in the columns of `fill` take its numbers, and the columns of
    `append` follow. Both frames have a row for each row of `source`. Every other cell keeps its text.
    """
    fill = pd.DataFrame(index=source.index) if fill is None else fill
    append = pd.DataFrame(index=source.index) if append is None else append
    dropped = set(drop)
    kept = [position for position, name in enumerate(source.labels) if name not in dropped]
    header = [source.header[position] for position in kept] + list(append.columns)
    for name, count in Counter(filter(None, header)).items():
        if count > 1:
            raise ValueError(f"The result would have two columns {name!r}. Rename or delete that of {source.path}.")
    positions = {name: position for position, name in enumerate(source.labels)}
    fill_positions = [positions[name] for name in source.find(list(fill.columns))]
    decimal = source.decimal or "."

    def spell(number: float) -> str:
        return repr(number).replace(".", decimal)

    if destination != STANDARD_OUTPUT:
        check_writable(destination, inputs=[source.path])
    with nullcontext(sys.stdout.buffer) if destination == STANDARD_OUTPUT else atomic_write(destination) as file:

        def write_row(cells: list[str]) -> None:
            line = io.StringIO()
            csv.writer(line, delimiter=source.separator, lineterminator="\n").writerow(cells)
            file.write(line.getvalue().encode())

        write_row(list(map(_as_text, header)))
        rows = zip(source.rows(), fill.to_numpy(np.float64), append.to_numpy(np.float64), strict=True)
        for cells, fill_row, append_row in rows:
            for position, number in zip(fill_positions, fill_row.tolist(), strict=True):
                if cells[position] in MISSING:
                    cells[position] = spell(number)
            write_row([_as_text(cells[position]) for position in kept] + list(map(spell, append_row.tolist())))
        file.flush()


def _as_text(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return "'" + cell if cell.startswith(FORMULA_STARTS) and not is_number(cell) and cell not in MISSING else cell
