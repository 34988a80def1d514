"""Rows with unknown levels or gaps, averaged over the stand-ins that the encoder takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elmwood._data.encoding.categories import MOST_STAND_INS, Category
from elmwood._data.encoding.covariance import Imputer


@dataclass(frozen=True)
class Mixture:
    """`owners` numbers each stand-in's row. `weights` is a column, and `rows` any one a row.

    Unless `is_mixed`, each row stands in for itself.
    """

    owners: Any
    weights: Any
    rows: Any
    is_mixed: Any

    def mean(self, values: Any, shape: list[int]) -> Any:
        """`shape` is that of one row."""
        graph, zeros = values.graph, np.zeros(shape or 1)
        weighted = (values if shape else values.along("Unsqueeze", 1)) * self.weights
        places = graph.apply("Add", self.owners.along("Unsqueeze", 1), graph.value(zeros, np.int64))
        # onnxruntime's ScatterND shares repeated places among threads, and this does not.
        start = self.rows * zeros
        sums = graph.apply("ScatterElements", start, places, weighted, reduction="add")
        return (sums if shape else sums.along("Squeeze", 1)).astype(values.dtype)


def mixture_of(codes: Any, categories: Sequence[Category], n_gaps: Any) -> tuple[Mixture, Any]:
    """`codes` has a column for each category, and `n_gaps` counts each row's that have no mark.

    Either may be None.
    """
    graph, counts = (n_gaps if codes is None else codes).graph, n_gaps
    if codes is not None:
        others = graph.value([len(category.levels) for category in categories], np.int64)
        is_unknown = graph.apply("Equal", codes, others, dtype=bool)
        counts = is_unknown.astype(np.float64) @ np.ones((len(categories), 1))
        counts = counts if n_gaps is None else counts + n_gaps

    def several() -> list[Any]:
        if codes is not None:
            return _stand_ins(codes, is_unknown, None if n_gaps is None else n_gaps > 0, categories)
        sizes = np.where(n_gaps > 0, MOST_STAND_INS, 1)
        owners = graph.apply("NonZero", np.arange(MOST_STAND_INS) < sizes, dtype=np.int64)[0]
        return [owners, 1 / sizes.take(owners, 0)]

    def themselves() -> list[Any]:
        ones = counts + 1
        owners = graph.apply("NonZero", ones > 0, dtype=np.int64)[0]
        return [owners, ones] if codes is None else [owners, ones, codes]

    is_mixed = graph.apply("ReduceSum", counts, keepdims=0) > 0
    owners, weights, *found = graph.either(is_mixed, several, themselves)
    return Mixture(owners, weights, counts, is_mixed), found[0] if found else None


def imputed(
    x: Any, is_gap: Any, n_gaps: Any, mixture: Mixture, imputer: Imputer, width: int
) -> Any:
    """The stand-ins' features `x`, with draws where `is_gap` marks a row's fillable numbers."""
    graph, count = x.graph, len(imputer.places)

    def shaped(value: Any, *shape: int) -> Any:
        return graph.apply("Reshape", value, graph.value(shape, np.int64))

    def with_gaps(counts: Any) -> Any:
        return graph.apply("NonZero", counts > 0, dtype=np.int64)[0]

    def solve(symmetric: Any, rows: Any) -> Any:
        """ONNX has no solver. This is Gauss-Jordan elimination, which needs no pivoting here."""
        size = imputer.rank
        each = graph.value(np.arange(size), np.int64)

        def step(turn: Any, both: Any) -> Any:
            row = both.take(at := shaped(turn, 1), 1)
            unit = graph.apply("Equal", each, turn, dtype=bool)
            column = both.take(at, 2) / row.take(at, 2)
            return np.where(unit, column, both - column * row)

        both = graph.repeated(step, size, graph.apply("Concat", symmetric, rows, axis=1))
        return both.take(size + np.arange(MOST_STAND_INS), 1)

    picked = with_gaps(n_gaps.take(mixture.owners, 0))
    own = x.take(picked, 0)
    given = shaped(own.take(imputer.places, 1), -1, MOST_STAND_INS, count).astype(np.float64)
    # Features that are never missing take a column of zeros.
    gaps = np.hstack([n_gaps * 0, is_gap]).take(with_gaps(n_gaps), 0)
    is_known = 1 - gaps.take(imputer.fillable.cumsum() * imputer.fillable, 1)
    loadings, draws = (
        graph.value(each, np.float32).astype(np.float64)
        for each in (imputer.loadings, imputer.draws)
    )
    drawn = replace(imputer, loadings=loadings, draws=draws).drawn(
        given, shaped(is_known, -1, count, 1), solve
    )
    filled = shaped(np.where(shaped(is_known, -1, 1, count) > 0, given, drawn), -1, count)
    order = np.arange(width)
    order[imputer.places] = width + np.arange(count)
    own = np.hstack([own, filled.astype(x.dtype)]).take(order, 1)
    return graph.apply("ScatterND", x, picked.along("Unsqueeze", 1), own)


def _stand_ins(
    codes: Any, is_unknown: Any, has_gap: Any, categories: Sequence[Category]
) -> list[Any]:
    """Their owners, weights and codes."""
    graph, most, count = codes.graph, MOST_STAND_INS, len(categories)

    def whole(kind: str, *given: Any, dtype: Any = np.int64) -> Any:
        return graph.apply(kind, *(graph.value(each, np.int64) for each in given), dtype=dtype)

    def choice(test: Any, first: Any, second: Any) -> Any:
        both = (graph.value(each, np.int64) for each in (first, second))
        return graph.apply("Where", test, *both, dtype=np.int64)

    stand_ins = [category.stand_ins for category in categories]
    sizes = np.array([len(each.codes) for each in stand_ins])
    logs = is_unknown.astype(np.float64) * np.log(sizes)

    def product(factors: Any) -> Any:
        return graph.apply("Round", np.exp(np.minimum(logs @ factors, np.log(most + 1))))

    strides, counts = product(np.triu(np.ones((count, count)), 1)), product(np.ones((count, 1)))
    counts = counts if has_gap is None else np.where(has_gap, most + 1, counts)
    pairs = graph.apply("NonZero", np.arange(most) < counts, dtype=np.int64)
    owners, turns = pairs[0], pairs[1].along("Unsqueeze", 1)
    is_sampled, is_unknown = counts.take(owners, 0) > most, is_unknown.take(owners, 0)
    digits = whole("Mod", whole("Div", turns, strides.take(owners, 0)), sizes)
    # Each category has 2 × most entries: its first stand-ins, then its sample.
    entries = choice(is_sampled, whole("Add", turns, most), digits)
    entries = whole("Add", entries, 2 * most * np.arange(count))
    members = np.concatenate([[np.resize(s.codes, most), s.sample] for s in stand_ins], axis=None)
    shares = np.concatenate([np.resize(each.shares, 2 * most) for each in stand_ins])
    log_shares = graph.value(np.log(shares), np.float64).take(entries, 0)
    weights = np.exp((log_shares * is_unknown) @ np.ones((count, 1)))
    weights = np.where(is_sampled, 1 / most, weights)
    drawn = graph.value(members, np.int64).take(entries, 0)
    return [owners, weights, choice(is_unknown, drawn, codes.take(owners, 0))]
