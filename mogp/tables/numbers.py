"""How numbers and missing values are spelled in a cell."""

import re

_MISSING_WORDS = ("na", "n/a", "n.a.", "nan", "null", "none", "missing", "#n/a", "#na", "<na>")
MISSING = frozenset(
    {"", "-", "--", "–", "—", "?", ".", "NaN", "NaT", "\\N"}
    | {spell(word) for word in _MISSING_WORDS for spell in (str.lower, str.upper, str.title)}
)

# 1,234 and 1.234 are each just over one or just over a thousand, depending on who wrote them.
AMBIGUOUS = r"[+\-−]?[1-9]\d{0,2}[.,]\d{3}"
_GROUPING = {".": ", '’\u00a0\u202f", ",": ". '’\u00a0\u202f"}


def number_pattern(mark: str, needs_fraction: bool = False) -> str:
    """A regular expression for numbers with the decimal mark `mark`, thousands grouped or not."""
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{_GROUPING[mark]}]\d{{3}})+)"
    integer = "" if needs_fraction else rf"|{whole}[{mark}]?"
    return rf"[+\-−]?(?:{whole}?[{mark}]\d+{integer})(?:[eE][+\-−]?\d+)?"


_SPELLINGS = {
    mark: (re.compile(number_pattern(mark)), str.maketrans(mark + "−", ".-", grouping))
    for mark, grouping in _GROUPING.items()
}


def is_number(cell: str) -> bool:
    """Whether `cell` is a number under either decimal mark."""
    return any(pattern.fullmatch(cell) for pattern, _ in _SPELLINGS.values())


def parse_number(cell: str, decimal: str | None) -> float:
    """Read `cell` with the given decimal mark, or with whichever fits if None. A ValueError says why not."""
    readings = {
        float(cell.translate(to_plain))
        for mark, (pattern, to_plain) in _SPELLINGS.items()
        if decimal in (None, mark) and pattern.fullmatch(cell)
    }
    if len(readings) == 1:
        return readings.pop()
    if readings:
        raise ValueError(f"could be {min(readings):g} or {max(readings):g}. Give the decimal mark with --decimal")
    if is_number(cell):
        raise ValueError(f"does not have the decimal mark {decimal!r}. Correct it, or give the mark with --decimal")
    raise ValueError("is not a number. Correct it, empty the cell to mark a gap, or leave the column out")
