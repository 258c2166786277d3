"""Parsing of single cells: missing values, and numbers as spreadsheets format them."""

import re
from decimal import Decimal
from typing import NamedTuple

DECIMAL_MARKS = {"point": ".", "comma": ","}
_MISSING_MARKERS = {"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "nat", "null", "none"}
_TO_ASCII = str.maketrans("−–－＋．，％’", "---+.,%'")
_CURRENCY = (
    r"[a-z]{0,2}[$¢£¥\u20a0-\u20c0￥]|kr\.?|zł|kč|"
    r"usd|eur|gbp|chf|jpy|cny|cad|aud|nzd|inr|sek|nok|dkk|pln|czk|brl|mxn|zar"
)
_PLAIN_NUMBER = re.compile(r"(-?)(\d+(?:[.,]\d*)?)")
_FORMATTED_NUMBER = re.compile(
    rf"(?P<before>[-+( ]{{0,3}}(?P<prefix>%|{_CURRENCY})?[-+( ]{{0,3}}?)"
    r"(?P<digits>[.,]?\d(?:[\d.,]|[ ']\d)*(?:[ed][-+]?\d{1,3})?|-)"
    rf"(?P<after>[-) ]{{0,3}}(?P<suffix>%|{_CURRENCY})?[) ]{{0,2}})"
)
_SIGNS = {("", ""): "", ("+", ""): "", ("-", ""): "-", ("(", ")"): "-", ("", "-"): "-"}
# For each decimal mark: an integer part in optional digit groups (1,234,567 or 12,34,567), a
# fraction and an exponent.
_DIGIT_PATTERNS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{separator} ']\d{{3}})+|[1-9]\d?([{separator}]\d\d)+"
        rf"[{separator}]\d{{3}})([{mark}]\d*)?([ed][-+]?\d+)?"
    )
    for mark, separator in (".,", ",.")
}
_TO_PYTHON_SYNTAX = {
    ".": str.maketrans("d", "e", ", '"),
    ",": str.maketrans("d,", "e.", ". '"),
}


class NumericCell(NamedTuple):
    """A formatted number, split into parts that do not depend on the decimal mark."""

    sign: str
    digits: str
    unit: str
    """"%", a currency symbol or code, or the empty string."""

    def is_valid(self, decimal_mark: str) -> bool:
        """Return whether the digits form a number under `decimal_mark`."""
        return _DIGIT_PATTERNS[decimal_mark].fullmatch(self.digits) is not None

    def to_decimal(self, decimal_mark: str) -> Decimal:
        """Return the exact value under `decimal_mark`. A percentage is divided by 100."""
        value = Decimal(self.sign + self.digits.translate(_TO_PYTHON_SYNTAX[decimal_mark]))
        return value.scaleb(-2) if self.unit == "%" else value


def is_missing(cell: str) -> bool:
    """Return whether `cell` is empty or a marker of a missing value, such as NA."""
    return cell.strip().casefold() in _MISSING_MARKERS


def parse_number(cell: str) -> NumericCell | None:
    """Parse a cell such as -1.5e3, 12,5 % or ($1,200.00). Return None if it is not a number."""
    # The commonest cells need no normalisation, which takes most of the time in a large file.
    if plain := _PLAIN_NUMBER.fullmatch(cell):
        return NumericCell(plain[1], plain[2], "")
    match = _FORMATTED_NUMBER.fullmatch(" ".join(cell.split()).casefold().translate(_TO_ASCII))
    if match is None or (match["prefix"] and match["suffix"]):
        return None
    unit = match["prefix"] or match["suffix"] or ""
    before = match["before"].replace(unit, "").replace(" ", "")
    after = match["after"].replace(unit, "").replace(" ", "")
    if (before, after) not in _SIGNS:
        return None
    # Accounting formats write zero as a dash beside the currency symbol.
    is_zero = match["digits"] == "-" and unit not in ("", "%")
    number = NumericCell(_SIGNS[before, after], "0" if is_zero else match["digits"], unit)
    return number if number.is_valid(".") or number.is_valid(",") else None


def escape_formula(cell: str) -> str:
    """Prefix an apostrophe to a cell that a spreadsheet would evaluate as a formula."""
    is_formula = (
        cell.lstrip().startswith(("=", "+", "-", "@"))
        and not is_missing(cell)
        and parse_number(cell) is None
    )
    return "'" + cell if is_formula else cell
