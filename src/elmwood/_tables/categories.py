"""Categories and class labels: which spellings are the same thing."""

import re
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from elmwood._tables.names import fold, quoted
from elmwood._tables.reading import Column
from elmwood._tables.text import Text

_WHOLE = re.compile(r"[-+]?(0|[1-9]\d{0,14})([.,]0*|\.\d+e[-+]\d\d)?", re.ASCII)
_ANSWERS = {"y", "n", "no", "m", "f", "t"}


def identity(spelling: str) -> str:
    """What a spelling stands for: the same for "Yes" and "yes.", and for "+1" and "1.0"."""
    folded = fold(spelling)
    if _WHOLE.fullmatch(folded):
        return repr(float(folded.replace(",", ".")) + 0.0)
    return folded.removesuffix(".") or folded


def learn_categories(name: str, text: Text, exact: bool) -> Column:
    """The column's categories, each under its commonest spelling."""
    values, counts = text.tally()
    seen = Counter(dict(sorted(zip(values.to_pylist(), counts.tolist(), strict=True))))
    groups: dict[str, list[str]] = {}
    for spelling, _ in seen.most_common():
        groups.setdefault(spelling if exact else identity(spelling), []).append(spelling)
    merged = [group for group in groups.values() if len(group) > 1]
    # In codes such as the letters a and A or the genotypes Aa and aa, case is the meaning.
    codes = all(len(key) <= 2 for key in groups) and not _ANSWERS.issuperset(groups)
    if codes and any(seen[b] >= max(2, seen[a] / 5) for a, b, *_ in merged):
        remark = "short codes, so letter case counts"
        return Column(name, "category", remark, categories=list(seen), exact=True)
    remark = ""
    if merged:
        more = f" and {len(merged) - 1} more like it" if len(merged) > 1 else ""
        remark = f"{quoted(merged[0][1:], 3)} read as {quoted(merged[0][:1])}{more}"
        remark += "; --exact keeps them apart"
    categories = sorted(group[0] for group in groups.values())
    return Column(name, "category", remark, categories=categories, exact=exact)


def _unpadded(spelling: str) -> str:
    return re.sub(r"^0+(?=\d)", "", spelling)


def respell(column: Column, text: Text) -> pa.ChunkedArray:
    """Each cell's category, as a dictionary. Cells of no known category stay as they are."""
    spellings = text.spellings.to_pylist()
    if not column.exact and (others := set(spellings).difference(column.categories, [None])):
        known = {identity(category): category for category in column.categories}
        # A spreadsheet drops the leading zeros of codes.
        numbers = {identity(_unpadded(category)): category for category in column.categories}
        if len(numbers) < len(known) or not all(map(str.isdigit, column.categories)):
            numbers = {}
        respelled = {
            cell: known.get(identity(cell)) or numbers.get(identity(_unpadded(cell)), cell)
            for cell in others
        }
        spellings = [respelled.get(cell, cell) for cell in spellings]
    return text.rows(pc.dictionary_encode(pa.array(spellings, pa.string())))
