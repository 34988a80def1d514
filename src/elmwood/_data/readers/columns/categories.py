"""Categories and class labels: which spellings are the same thing."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from elmwood._data.encoding.messages import quoted
from elmwood._data.encoding.reading import Column
from elmwood._data.encoding.spellings import Spellings, identity
from elmwood._data.readers.columns.text import Text

_ANSWERS = {"y", "n", "no", "m", "f", "t"}


def learn_categories(name: str, text: Text, *, exact: bool) -> Column:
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


def respell(column: Column, text: Text) -> pa.ChunkedArray:
    """Each cell's category, as a dictionary. Cells of no known category stay as they are."""
    spellings = text.spellings.to_pylist()
    if not column.exact and (others := set(spellings).difference(column.categories, [None])):
        known, cells = column.categories, list(others)
        places = zip(cells, Spellings(known, exact=False).places(cells), strict=True)
        respelled = {cell: known[place] for cell, place in places if place < len(known)}
        spellings = [respelled.get(cell, cell) for cell in spellings]
    return text.rows(pc.dictionary_encode(pa.array(spellings, pa.string())))
