"""Read a number as people write it: 1,234.5, 1.234,5, (12), $5, 15%, 12 kg."""

import math
import re
import unicodedata
from typing import NamedTuple

_CURRENCY = r"(?:[$€£¥₹] ?)?"
_DRESSED = re.compile(
    rf"{_CURRENCY}(?P<sign>[-+]?){_CURRENCY}"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<exponent>[eE][-+]?\d+)?(?P<minus>-?)"
    r"(?: ?[$€£¥₹]| ?(?!st$|nd$|rd$|th$)(?P<unit>%|(?:°|[^\W\d_])(?:[^\W_]|/){0,11}))?"
)
_DIGITS = {
    mark: re.compile(
        rf"(?P<whole>\d*|[1-9]\d{{0,2}}(?P<gap>[{other}' ])(?:\d{{2,3}}(?P=gap))*\d{{3}})"
        rf"(?:[{mark}](?P<fraction>\d*))?"
    )
    for mark, other in (".,", ",.")
}
_TYPOGRAPHY = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")


class Number(NamedTuple):
    readings: dict[str, float]  # its value under each decimal mark that makes sense of it
    unit: str = ""


def read_number(text: str) -> Number:
    """Every way to read one cell; none if it is not a number."""
    text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    cell = _DRESSED.fullmatch(text)
    if cell is None or (cell["sign"] and cell["minus"]):
        return Number({})
    sign, unit = cell["sign"] or cell["minus"], cell["unit"] or ""
    exponent = int((cell["exponent"] or "e0")[1:]) - 2 * (unit == "%")
    readings = {}
    for mark, pattern in _DIGITS.items():
        if digits := pattern.fullmatch(cell["digits"]):
            whole = re.sub(r"\D", "", digits["whole"])
            value = float(f"{sign}0{whole}.{digits['fraction'] or 0}e{exponent}")
            if math.isfinite(value):
                readings[mark] = value
    return Number(readings, unit)
