"""A sheet of an Excel or OpenDocument workbook."""

import re
import warnings
import zipfile
from datetime import date, datetime, time, timedelta
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import python_calamine as calamine

from mogp.support.wording import listed
from mogp.tables.cells import detect_decimal
from mogp.tables.layout import DAY_ZERO, TEXT, Sheet, check_no_totals, check_size, find_header, sample_rows
from mogp.tables.numbers import AMBIGUOUS, MISSING

# Where each kind of workbook says that it counts days from 1904, which calamine applies only to formatted dates.
_COUNTS_FROM_1904 = {
    "xl/workbook.xml": rb"""date1904=["'](?:1|true)""",
    "xl/workbook.bin": rb"(?s)\A(?>.*?\x99\x01).[%b]" % re.escape(bytes(range(1, 256, 2))),  # BrtWbProp's lowest bit
    "content.xml": rb'null-date[^>]*date-value="1904',
}
_XLS_COUNTS_FROM_1904 = b"\x22\x00\x02\x00\x01\x00"  # the Date1904 record, which comes early
_SETTINGS_BYTES, _XLS_SETTINGS_BYTES = 2**22, 2**12


def read_workbook(file: IO[bytes], name: str | None, decimal: str | None) -> Sheet:
    file.seek(0)
    workbook = calamine.CalamineWorkbook.from_filelike(file)
    if name is None:
        shown = calamine.SheetVisibleEnum.Visible
        visible = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == shown]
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
    # Only cells of text have a decimal mark.
    texts = pa.array([cell.strip() for cells in body for cell in cells if isinstance(cell, str)], TEXT)
    decimal = decimal or detect_decimal(texts, ",")
    columns = [_workbook_column(cells, decimal) for cells in zip(*body, strict=True)]
    index, day_zero = pd.Index(numbers, name="row"), "1904-01-01" if _counts_from_1904(file) else DAY_ZERO
    sheet = Sheet(names, columns, index, decimal=decimal, is_decimal_final=True, day_zero=day_zero)
    check_no_totals(sheet)
    return sheet


def _counts_from_1904(file: IO[bytes]) -> bool:
    if not zipfile.is_zipfile(file):
        file.seek(0)
        return _XLS_COUNTS_FROM_1904 in file.read(_XLS_SETTINGS_BYTES)
    archive = zipfile.ZipFile(file)
    parts = _COUNTS_FROM_1904.keys() & set(archive.namelist())
    return any(re.search(_COUNTS_FROM_1904[part], archive.open(part).read(_SETTINGS_BYTES)) for part in parts)


def _number_text(number: float, decimal: str | None) -> str:
    """A spelling that is read back as this number under the sheet's decimal mark, or without one."""
    text = _cell_text(number)
    return text.replace(".", decimal) if decimal else text + "0" * bool(re.fullmatch(AMBIGUOUS, text))


def _cell_text(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return cell.value if isinstance(cell, calamine.CellError) else str(cell).strip()


def _workbook_column(cells: tuple[Any, ...], decimal: str | None) -> pa.Array:
    """Numbers or dates if the cells are of that type; any other column is read as its text would be."""
    known = [None if not isinstance(cell, float) and _cell_text(cell) in MISSING else cell for cell in cells]
    types = set(map(type, known)) - {type(None)}
    if types and types <= {float, int}:
        return pa.array(known, pa.float64())
    if types and all(issubclass(kind, date) for kind in types):
        return pa.array(np.array(known, "datetime64[us]"))
    if time in types:  # Formatted as a time of day, a duration of a day or more comes as a date in January 1900.
        cells = tuple(_as_duration(cell) if isinstance(cell, date) and cell.year == 1900 else cell for cell in cells)
    return pa.array([_number_text(cell, decimal) if type(cell) is float else _cell_text(cell) for cell in cells], TEXT)


def _as_duration(moment: date) -> timedelta:
    return datetime(*moment.timetuple()[:6]) - datetime(1899, 12, 31)
