"""From arrays in scaled units to rules in the user's units and words."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.encoding.encoder import EncodedFeature, Encoder
from elmwood._methods.fuzzy.rule_base import RuleBase
from elmwood._methods.fuzzy.rules import (
    CategoryCondition,
    Condition,
    LogScale,
    NumberCondition,
    Rule,
    Rules,
    level_name,
)
from elmwood._methods.fuzzy.space import InputSpace, sum_by_group

_NUMBER_TERMS = ("very low", "low", "medium", "high", "very high")
_DATE_TERMS = ("very early", "early", "midway", "late", "very late")
_TERM_LEVELS, _TERM_SHARE = 4, 0.8
_MOST_RISE = 600.0
# A range's ends are many widths from some centres, where rounding has more effect.
_FAR = 10.0


@dataclass(frozen=True)
class Wording:
    rule_base: RuleBase
    space: InputSpace
    encoder: Encoder
    labels: Array

    @cached_property
    def inputs(self) -> list[EncodedFeature]:
        features = self.encoder.features()
        return [features[j] for j in self.space.features]

    @cached_property
    def log_scales(self) -> list[LogScale | None]:
        """For each of the `inputs`, in its units."""
        logs, found = self.space.logs, list[LogScale | None]([None] * len(self.space))
        for j, origin, knee in zip(logs.columns, logs.origins, logs.knees, strict=True):
            centre, scale = self.inputs[j].centre, self.inputs[j].scale
            origin = 0.0 if origin == -centre / scale else centre + scale * origin
            found[j] = LogScale(float(origin), float(scale * knee))
        return found

    @cached_property
    def centres(self) -> Array:
        """Like the widths, in the inputs' units or on their log scales."""
        return self.in_units(self._centres)

    def in_units(self, z: Array) -> Array:
        offsets = np.array([feature.centre for feature in self.inputs])
        offsets[self.space.logs.columns] = self.space.logs.shifts
        values: Array = offsets + self._scales * (z + self.space.shift * self.space.stretch)
        return values

    @cached_property
    def widths(self) -> Array:
        with np.errstate(divide="ignore"):
            return self._scales / np.sqrt(self.rule_base.precisions)

    def weights(self) -> Array:
        """From each rule to each class, for the Gaussians on `inputs`."""
        rules = self.rule_base
        as_given = -0.5 * rules.precisions * (self._zeros - self._centres) ** 2
        rest = rules.log_memberships(slice(None), self._zeros) - as_given
        log_weights = rules.log_weights + rest.sum(axis=1)
        weights = np.exp(log_weights - log_weights.max())
        return np.asarray(rules.conclusions.smoothed(rules.conclusions.members) * weights).T

    @cached_property
    def conditions(self) -> list[list[Condition]]:
        """For each column, its condition in each rule, even where that lets everything pass."""
        return [conditions for conditions, _ in self._columns]

    @cached_property
    def peaks(self) -> Array:
        """The log of what each rule's memberships on each column are divided by, to peak at 1."""
        return np.array([peaks for _, peaks in self._columns]).reshape(-1, len(self.rule_base)).T

    @cached_property
    def averages(self) -> Array:
        """The log of each rule's average membership on each column, over the training rows."""
        space, logs = self.space, self.rule_base.log_memberships
        usual = [logs(slice(None), z) for z in space.quantiles.T]
        numbers = np.logaddexp.reduce(usual) - np.log(len(usual))
        when_unset, when_set = (
            logs(slice(None), self._zeros),
            logs(slice(None), self._zeros + space.stretch),
        )
        # At most one indicator of a column is set, and its shift is its share of the rows.
        rises = np.where(space.is_number, 0, np.minimum(when_set - when_unset, _MOST_RISE))
        indicators = np.maximum(
            1 + sum_by_group(space.shift * np.expm1(rises), space.groups), 1e-12
        )
        logs_by_column = sum_by_group(np.where(space.is_number, numbers, when_unset), space.groups)
        return np.asarray(logs_by_column + np.log(indicators))

    def rules(self) -> Rules:
        rule_base = self.rule_base
        log_weights = rule_base.log_weights + self.peaks.sum(axis=1)
        log_weights -= log_weights.max()
        effects = rule_base.precisions**2 * (self.space.is_number + rule_base.centres**2)
        effects = sum_by_group(effects, self.space.groups)
        is_used = sum_by_group(rule_base.precisions, self.space.groups) > 0
        labels, rules = self.labels[rule_base.conclusions.classes].tolist(), []
        for i, order in enumerate(np.argsort(-effects, axis=1, kind="stable")):
            conditions = tuple(self.conditions[group][i] for group in order[is_used[i, order]])
            rules.append(Rule(i + 1, conditions, labels[i], float(log_weights[i])))
        indicated = {feature.column for feature in self.inputs if feature.kind != "number"}
        fills, log_scales, ranges = {}, {}, {}
        for each, width, group in zip(
            self.inputs, self.widths.min(axis=0), self.space.groups, strict=True
        ):
            if isinstance(condition := self.conditions[group][0], NumberCondition):
                if each.column not in indicated:
                    fills[each.name] = condition.shown(condition.clipped(each.centre), width)
                if each.kind == "number" and self.space.ranges is not None:
                    low, high = (condition.shown(end, width / _FAR) for end in condition.range)
                    ranges[each.name] = low, high
                if condition.log_scale:
                    log_scales[condition.column] = condition.log_scale
        shares, imputes = self._level_shares(), self.encoder.covariance is not None
        smoothing = rule_base.conclusions.label_smoothing
        return Rules(tuple(rules), smoothing, fills, log_scales, ranges, shares, imputes)

    def _level_shares(self) -> dict[str, dict[str | None, float]]:
        listed = {(each.column, each.level) for each in self.inputs if each.kind == "level"}
        found = {}
        for category in self.encoder.categories:
            total = sum(category.counts) + category.n_rare
            pairs = zip(category.levels, category.counts, strict=False)
            if shares := {k: n / total for k, n in pairs if (category.column, k) in listed}:
                found[self.encoder.name(category.column)] = shares
        return found

    @cached_property
    def _centres(self) -> Array:
        """In z. An indicator's is kept as the offset from the middle of its two values."""
        middles = self._zeros + self.space.stretch / 2
        return np.where(self.space.is_number, 0, middles) + self.rule_base.centres

    @cached_property
    def _scales(self) -> Array:
        scales: Array = np.array([feature.scale for feature in self.inputs])
        scales[self.space.logs.columns] = 1 / self.space.logs.stretches
        scales /= self.space.stretch
        return scales

    @cached_property
    def _zeros(self) -> Array:
        """z where a feature is encoded as 0: a missing number, or an indicator that is not set."""
        zeros = np.zeros((1, len(self.space)))
        self.space.logs.apply(zeros)
        z: Array = (zeros[0] - self.space.shift) * self.space.stretch
        return z.clip(*self.space.ends)

    def _range(self, j: int) -> tuple[float, float]:
        """In the table's units, less the last digits, which scaling has spoilt."""
        if self.space.ranges is None or not self.space.is_number[j]:
            return -math.inf, math.inf
        feature = self.inputs[j]
        ends = (feature.centre + feature.scale * self.space.ranges[:, j]).tolist()
        sizes = (max(abs(end), abs(feature.centre), 1e-300) for end in ends)
        low, high = (
            round(e, 14 - math.ceil(math.log10(s))) for e, s in zip(ends, sizes, strict=True)
        )
        return low + 0.0, high + 0.0

    @cached_property
    def _columns(self) -> list[tuple[list[Condition], Array]]:
        when_unset, when_set = (
            self.rule_base.log_memberships(slice(None), z)
            for z in (self._zeros, self._zeros + self.space.stretch)
        )
        columns = []
        for column in np.unique(self.space.columns):
            own = np.flatnonzero(self.space.columns == column)
            read = self._category if self.inputs[own[0]].kind == "level" else self._number
            columns.append(read(own, when_unset[:, own], when_set[:, own]))
        return columns

    def _category(
        self, own: Array, when_unset: Array, when_set: Array
    ) -> tuple[list[Condition], Array]:
        """A level sets its own indicator and no other, so their Gaussians make a table."""
        other = when_unset.sum(axis=1, keepdims=True)
        logs = np.concatenate([other + when_set - when_unset, other], axis=1)
        peaks, name = logs.max(axis=1), self.encoder.name(self.inputs[own[0]].column)
        levels = [self.inputs[j].level for j in own]
        shares, conditions = self.space.shift[own], list[Condition]()
        for row in logs - peaks[:, None]:
            *values, rest = np.exp(row).tolist()
            pairs = sorted(zip(levels, values, strict=True), key=lambda pair: -pair[1])
            conditions.append(
                CategoryCondition(name, _term(levels, shares, row), dict(pairs), rest)
            )
        return conditions, peaks

    def _number(
        self, own: Array, when_unset: Array, when_set: Array
    ) -> tuple[list[Condition], Array]:
        """The features are a number, the indicator of its missing values, or both in that order."""
        j, column = own[0], self.inputs[own[0]].column
        is_indicator = np.array([self.inputs[each].kind == "missing" for each in own])
        present, missing = (
            when_unset @ is_indicator,
            when_unset @ ~is_indicator + when_set @ is_indicator,
        )
        peaks, is_date = np.maximum(present, missing), column in self.encoder.dates
        z, precisions = self.rule_base.centres[:, j], self.rule_base.precisions[:, j]
        words = np.array(_DATE_TERMS if is_date else _NUMBER_TERMS)
        terms, widths = words[np.searchsorted(self.space.cuts[j], z)], self.widths[:, j]
        if is_indicator[0]:
            terms, widths = np.where(missing > present, "missing", "given"), widths + np.inf
        scale = self.log_scales[j]
        centres = scale.value_at(self.centres[:, j]) if scale else self.centres[:, j]
        shapes = terms, centres, widths, np.exp(present - peaks), np.exp(missing - peaks)
        name, had_missing, ends = (
            self.encoder.name(column),
            bool(is_indicator.any()),
            self._range(j),
        )
        conditions: list[Condition] = [
            NumberCondition(
                name, term, centre, width, height, absent, had_missing, is_date, reach, scale, ends
            )
            for term, centre, width, height, absent, reach in zip(
                *(each.tolist() for each in (*shapes, abs(z) * np.sqrt(precisions))), strict=True
            )
        ]
        return conditions, peaks


def _term(levels: list[str | None], shares: Array, logs: Array) -> str:
    """The levels that a rule favours, or those that it disfavours if they are fewer.

    A level counts by its share of the rows and its distance from the average log membership.
    The last of `logs` is for all other levels.
    """
    average = np.append(shares, max(1 - shares.sum(), 0)) @ logs
    sides = []
    for leanings in (shares * (logs[:-1] - average), shares * (average - logs[:-1])):
        order = np.argsort(-leanings, kind="stable")[: np.count_nonzero(leanings > 0)]
        before = leanings[order].cumsum() - leanings[order]
        sides.append(order[before < _TERM_SHARE * leanings[order].sum()])
    favoured, disfavoured = sides
    is_negated = 0 < len(disfavoured) < (len(favoured) or np.inf)
    names = [level_name(levels[j]) for j in (disfavoured if is_negated else favoured)]
    if len(names) > _TERM_LEVELS + 1:
        names[_TERM_LEVELS:] = [f"{len(names) - _TERM_LEVELS} more"]
    return "not " * is_negated + (" or ".join(names) or "anything")
