"""How numbers and missing values are spelled in a cell."""

import re
from collections.abc import Collection

_MISSING_WORDS = ("na", "n/a", "n.a.", "nan", "null", "none", "missing", "#n/a", "#na", "<na>")
MISSING = frozenset(
    {"", "-", "--", "–", "—", "?", ".", "NaN", "NaT", "\\N"}
    | {spell(word) for word in _MISSING_WORDS for spell in (str.lower, str.upper, str.title)}
)

# 1,234 and 1.234 are each just over one or just over a thousand, depending on who wrote them.
AMBIGUOUS = r"[+\-−]?[1-9]\d{0,2}[.,]\d{3}"
_SYMBOLS, _CURRENCY_CODES = "$€£¥₹₩₽₺₪", ("USD", "EUR", "GBP", "JPY", "CHF")
UNIT_MARKS = ("%", *_SYMBOLS, *_CURRENCY_CODES)
_CURRENCY = f"[A-Z]{{0,2}}[{_SYMBOLS}]|{'|'.join(_CURRENCY_CODES)}"
_SPACES = " \u00a0\u202f"
# 9.96%, -$1,205.74, $-5, 1.205,74 €, and an accountant's negative ($5) or $(5)
AMOUNT = (
    rf"(?P<before>[+\-−(]?)(?P<prefix>{_CURRENCY})?[{_SPACES}]*(?P<inside>[+\-−(]?)"
    rf"(?P<digits>[.,]?\d(?:[\d.,'’{_SPACES}]*\d)?(?:[eE][+\-]?\d+)?)"
    rf"[{_SPACES}]*(?P<suffix>%|{_CURRENCY})?(?P<after>\)?)"
)
_AMOUNT = re.compile(AMOUNT)
# What a laboratory writes beyond the range that it can measure, and a spreadsheet where a formula failed.
_CENSORED = re.compile(
    r"[<>≤≥]=? ?(?:-?[.,]?\d[\d.,]*(?:e-?\d+)?%?|[a-z]?(?:lod|loq|dl|rl))|n[./]? ?d\.?|b\.?d\.?l?\.?|(?:below )?lo[dq]|"
    r"not detected|non-?detect|below detection(?: limit)?|trace",
    re.IGNORECASE,
)
_OTHER_NEGATIVE = re.compile(r"\([\d.,]+\)|[\d.,]+-")  # to an accountant; a laboratory's (0.4) is an estimate
_QUANTITY = re.compile(r"[+\-−]?\d[\d.,]* ?(?P<unit>[^\d\s.,:+\-]\S{0,7})")
_MOST_CLASSES = 12  # 5 mg, 10 mg and 20 mg name classes
_FORMULA_ERROR = re.compile(r"#(?:DIV/0|VALUE|REF|NUM|NULL)!|#NAME\?")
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


def is_amount(cell: str) -> bool:
    """Whether `cell` is a number with a percent sign or a currency."""
    match = _AMOUNT.fullmatch(cell)
    return bool(match and (match["prefix"] or match["suffix"]) and is_number(match["digits"]))


def stands_for_number(cell: str) -> bool:
    """Whether `cell` takes the place of a number that is not known, as <0.05, n.d. and #DIV/0! do."""
    return any(pattern.fullmatch(cell) for pattern in (_CENSORED, _FORMULA_ERROR, _OTHER_NEGATIVE))


def are_quantities(distinct: Collection[str]) -> bool:
    """Whether these cells are many numbers with one unit typed beside them, such as 12.5 kg."""
    units = {match["unit"] if match else None for match in map(_QUANTITY.fullmatch, distinct)}
    return len(distinct) > _MOST_CLASSES and len(units) == 1 and None not in units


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
    if _CENSORED.fullmatch(cell):
        raise ValueError(
            "is not a number, but a bound on one. Put a value in its place, such as half the detection limit, make it "
            "a gap with --missing, or leave the column out"
        )
    raise ValueError("is not a number. Correct it, make it a gap with --missing, or leave the column out")
