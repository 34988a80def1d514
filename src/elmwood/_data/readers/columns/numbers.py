"""Numbers as people write them: either decimal mark, thousands marks, and units."""

import re
from collections import Counter
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from elmwood._data.encoding.cells import TRUTH_VALUES

LIKE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
CLOCK = "hours:minutes"
_CLOCK = r"^(?P<h>\d{1,3}):(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d(?:\.\d+)?))? ?(?P<half>[ap]m)?$"
_WITH_UNIT = re.compile(
    r"[-+−(]?(?P<currency>[$€£¥₹]) ?[-\d.,' ]+\)?"
    r"|[-+−]?[\d.,' ]*\d\s?(?P<unit>[%$€£¥₹]|°?[^\W\d_]{1,12}(/[^\W\d_]{1,4})?[²³]?)"
)


def parse_numbers(text: pa.Array, decimal_comma: bool, unit: str = "") -> pa.Array:
    """Floats, with nulls where a cell is no number. True and false are 1 and 0."""
    if unit == CLOCK:
        return _hours(text)
    point, group = (",", ".") if decimal_comma else (".", ",")
    # Most columns need no patterns. A failed cast is slow, so a few cells try first.
    with suppress(pa.ArrowInvalid):
        if not decimal_comma or not pc.any(pc.match_substring(text, group)).as_py():
            pointed = pc.replace_substring(text, ",", ".") if decimal_comma else text
            pointed[:50].cast(pa.float64())
            return pointed.cast(pa.float64())
    if unit:
        text = pc.replace_substring(text, unit, "", max_replacements=1)
    text = pc.utf8_trim_whitespace(pc.utf8_lower(pc.utf8_normalize(text, "NFKC")))
    for word, digit in TRUTH_VALUES.items():
        text = pc.if_else(pc.equal(text, word), str(digit), text)
    text = pc.replace_substring_regex(text, r"^(?:[−–](.+)|\((\d.*)\)|(.+)-)$", r"-\1\2\3")
    marks = f"[{group} '’]"
    whole = rf"[1-9]\d{{0,2}}({marks}\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}}|\d+"
    if decimal_comma:
        whole = rf"[1-9]\d{{0,2}}({marks}\d{{3}})+|\d+"
    valid = rf"^[-+]?((({whole})([{point}]\d*)?|[{point}]\d+)(e[-+]?\d+)?|inf|infinity)$"
    text = pc.if_else(pc.match_substring_regex(text, valid), text, None)
    digits = pc.replace_substring_regex(text, rf"^\+|{marks}", "")
    return pc.replace_substring(digits, ",", ".").cast(pa.float64())


def _hours(text: pa.Array) -> pa.Array:
    *parts, half = pc.extract_regex(pc.ascii_lower(text), _CLOCK).flatten()
    h, m, s = (pc.if_else(pc.equal(part, ""), "0", part).cast(pa.float64()) for part in parts)
    h = pc.if_else(pc.and_(pc.not_equal(half, ""), pc.equal(h, 12)), 0.0, h)
    h = pc.if_else(pc.equal(half, "pm"), pc.add(h, 12), h)
    return pc.add(h, pc.divide(pc.add(m, pc.divide(s, 60)), 60))


def common_unit(cells: list[str]) -> str:
    """The currency sign or unit that most cells carry, if any."""
    if 2 * sum(bool(re.match(_CLOCK, cell.lower())) for cell in cells) > len(cells):
        return CLOCK
    found = (_WITH_UNIT.fullmatch(cell) for cell in cells if len(cell) < 100)
    units = Counter(match["currency"] or match["unit"] for match in found if match)
    return next((unit for unit, count in units.items() if 2 * count > len(cells)), "")
