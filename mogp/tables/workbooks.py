"""A sheet of an Excel or OpenDocument workbook."""

import warnings
from datetime import date
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import python_calamine as calamine

from mogp.support.wording import listed
from mogp.tables.layout import TEXT, Sheet, check_no_totals, check_size, find_header, sample_rows
from mogp.tables.numbers import MISSING


def read_workbook(file: IO[bytes], name: str | None) -> Sheet:
    file.seek(0)
    workbook = calamine.CalamineWorkbook.from_filelike(file)
    if name is None:
        visible = [
            sheet.name for sheet in workbook.sheets_metadata if sheet.visible == calamine.SheetVisibleEnum.Visible
        ]
        name, *others = visible or workbook.sheet_names
        if others:
            message = f"Reading sheet {name!r} of {file.name}. Choose among {listed(others)} with --sheet."
            warnings.warn(message, stacklevel=4)
    elif name not in workbook.sheet_names:
        raise ValueError(f"has no sheet {name!r}. It has {listed(workbook.sheet_names)}.")
    page = workbook.get_sheet_by_name(name, load_merged_cells=False)
    check_size(page.height, page.width)
    grid: list[list[Any]] = page.to_python(preserve_errors=True)
    numbered = enumerate(grid, (page.start or (0, 0))[0] + 1)
    rows = [(number, cells) for number, cells in numbered if any(map(_cell_text, cells))]
    position, names = find_header(sample_rows((number, list(map(_cell_text, cells))) for number, cells in rows))
    numbers, body = zip(*rows[position + 1 :], strict=True)
    sheet = Sheet(names, list(map(_workbook_column, zip(*body, strict=True))), pd.Index(numbers, name="row"))
    check_no_totals(sheet)
    return sheet


def _cell_text(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return cell.value if isinstance(cell, calamine.CellError) else str(cell).strip()


def _workbook_column(cells: tuple[Any, ...]) -> pa.Array:
    """Numbers or dates if the cells are of that type; any other column is read as its text would be."""
    known = [None if not isinstance(cell, float) and _cell_text(cell) in MISSING else cell for cell in cells]
    types = set(map(type, known)) - {type(None)}
    if types and types <= {float, int}:
        return pa.array(known, pa.float64())
    if types and all(issubclass(kind, date) for kind in types):
        return pa.array(np.array(known, "datetime64[us]"))
    return pa.array(map(_cell_text, cells), TEXT)
