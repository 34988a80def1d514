"""A column of text as its distinct spellings, so that each is looked at only once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from elmwood._data.encoding.cells import MISSING, MISSING_NUMBERS, PADDING


@dataclass(frozen=True)
class Text:
    spellings: pa.Array  # null if missing; two may be equal once they are trimmed
    counts: NDArray[np.int64]
    codes: NDArray[np.int32]  # each row's spelling

    @classmethod
    def of(cls, cells: pa.ChunkedArray) -> Text:
        found = pc.dictionary_encode(cells).combine_chunks()
        spellings = pa.concat_arrays([found.dictionary.cast(pa.string()), pa.nulls(1, pa.string())])
        codes = np.asarray(found.indices.cast(pa.int32()).fill_null(len(spellings) - 1))
        counts = np.bincount(codes, minlength=len(spellings))
        return cls(pc.if_else(counts > 0, spellings, None), counts, codes)

    @property
    def n_filled(self) -> int:
        return self.count(self.spellings.is_valid())

    def count(self, chosen: pa.Array) -> int:
        return int(self.counts[np.asarray(chosen)].sum())

    def trimmed(
        self, missing: Iterable[str], *, exact: bool = False, known: Sequence[str] = ()
    ) -> Text:
        """Spellings that are `known` categories stay whole, unless they are among `missing`."""
        text = replace(self, spellings=pc.utf8_trim(self.spellings, PADDING))
        text = text.without([""] if exact else MISSING)
        if known:
            is_known = pc.is_in(self.spellings, pa.array(filter(None, known), pa.string()))
            text = replace(text, spellings=pc.if_else(is_known, self.spellings, text.spellings))
        return text.without(missing)

    def as_values(self) -> Text:
        """Without the spellings that are missing among numbers and dates."""
        return self._without(pc.ascii_lower(self.spellings), MISSING_NUMBERS)

    def without(self, missing: Iterable[str]) -> Text:
        return self._without(self.spellings, missing)

    def _without(self, compared: pa.Array, missing: Iterable[str]) -> Text:
        found = pc.is_in(compared, pa.array(missing, pa.string()))
        return replace(self, spellings=pc.if_else(found, None, self.spellings))

    def tally(self) -> tuple[pa.Array, NDArray[np.int64]]:
        """Each different spelling that is not missing, and its count."""
        found = pc.dictionary_encode(self.spellings)
        filled = np.asarray(found.is_valid())
        counts = np.bincount(np.asarray(found.indices.drop_null()), self.counts[filled])
        return found.dictionary, counts.astype(np.int64)

    def sample(self, size: int = 1000) -> pa.Array:
        """The cells that are not missing, in a fixed random order, up to `size` of them."""
        ends = np.cumsum(self.counts * np.asarray(self.spellings.is_valid()))
        rows = np.random.default_rng(0).choice(ends[-1], min(size, ends[-1]), replace=False)
        return self.spellings.take(np.searchsorted(ends, rows, side="right"))

    def rows(self, values: pa.Array) -> pa.ChunkedArray:
        """A column from a value for each spelling."""
        return pa.chunked_array([values.take(self.codes)])
