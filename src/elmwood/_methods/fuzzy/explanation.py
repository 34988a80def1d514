"""Why a row got its class: the rules that voted, and the conditions that set them apart."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from elmwood._arrays.backend import Array
from elmwood._data.encoding.queries import Queries
from elmwood._methods.fuzzy.rules import Condition, Rule, Rules, one_line, significant
from elmwood._methods.fuzzy.space import sum_by_group
from elmwood._methods.fuzzy.wording import Wording

_MOST_RULES, _LEAST_SHARE = 3, 0.01
_CELLS_AT_ONCE = 2**18
# Finite, since a model may have rules for only one class.
_NO_VOTE = -1e300


class Vote(NamedTuple):
    """A rule, and its share of all the votes on a row."""

    rule: Rule
    share: float


class Reason(NamedTuple):
    """What one column says for the predicted class, against all the others.

    `evidence` is how far the log odds of that class, by all rules, would fall if the column were
    unknown, so that each rule had its average membership on it. `rival` is the rule of another
    class that would then be strongest, or is now if the evidence is against. The memberships are in
    the deciding rule and in that one. A rule with no condition on the column has None, and 1.
    """

    column: str
    condition: Condition | None
    membership: float
    rival_condition: Condition | None
    rival_membership: float
    evidence: float
    rival: Rule


@dataclass(frozen=True, repr=False)
class Explanation:
    """`rule` is the strongest for the predicted `label`, and `rival` the strongest against."""

    label: Any
    probability: float
    rule: Rule
    rival: Rule
    votes: tuple[Vote, ...]
    reasons: tuple[Reason, ...]

    def __repr__(self) -> str:
        votes = ", ".join(f"{_named(rule)} {share:.0%}" for rule, share in self.votes)
        lines = [
            f"{one_line(self.label)}, with probability {self.probability:.3f}. Votes: {votes}",
            f"Evidence, with the memberships in rule {self.rule.number} and in a rival:",
        ]
        for column, own, membership, other, rival_membership, evidence, rival in self.reasons:
            sides = f"{_side(own, membership)} against {_side(other, rival_membership)}"
            lines.append(f"  {evidence:+.2f} {one_line(column)}: {sides} in {_named(rival)}")
        return "\n".join(lines)


def _named(rule: Rule) -> str:
    return f"rule {rule.number} ({one_line(rule.label)})"


def _side(condition: Condition | None, membership: float) -> str:
    return f"{condition.term if condition else 'anything'} {significant(membership, 2)}"


def explanations(wording: Wording, rules: Rules, x: Array, most_reasons: int) -> list[Explanation]:
    """For each of the encoded rows `x`."""
    expanded, step = wording.space.expand(x), _CELLS_AT_ONCE // (wording.rule_base.centres.size + 1)
    parts = (expanded[i : i + step + 1] for i in range(0, len(expanded), step + 1))
    return [each for part in parts for each in _explanations(wording, rules, part, most_reasons)]


def averaged_explanations(
    wording: Wording, rules: Rules, queries: Queries, most_reasons: int
) -> Iterator[tuple[int, Explanation]]:
    """Rows with unknown values, each told as under the stand-in that most backs its class.

    The probability is the mean over the stand-ins, and such a column is never a reason.
    """
    for rows, mixture, x in queries.stand_ins("float64", len(rules)):
        each = wording.rule_base(wording.space.expand(x)).T
        mean = mixture.mean(each)
        winners = mean.argmax(axis=1)[mixture.owners]
        backing = mixture.weights * each[np.arange(len(x)), winners]
        best = np.lexsort((-backing, each.argmax(axis=1) != winners, mixture.owners))[
            mixture.starts
        ]
        told = explanations(wording, rules, x[best], most_reasons + len(queries.unfamiliar))
        for row, found, shares, names in zip(
            rows, told, mean, queries.unfamiliar_in(rows), strict=True
        ):
            label = wording.labels.tolist()[shares.argmax()]
            reasons = tuple(r for r in found.reasons if r.column not in names)
            yield (
                row,
                replace(
                    found,
                    label=label,
                    probability=float(shares.max()),
                    reasons=reasons[:most_reasons],
                ),
            )


def _explanations(wording: Wording, rules: Rules, expanded: Array, most: int) -> list[Explanation]:
    rule_base, space = wording.rule_base, wording.space
    conclusions, groups = rule_base.conclusions, space.groups
    votes = rule_base.log_firing(expanded)
    logs = votes.T.copy()
    sums = conclusions.count(votes)
    total = sums.sum(axis=0)
    is_winner = conclusions.classes == sums.argmax(axis=0)[:, None]
    z = expanded[:, None, rule_base.n_numbers : -1]
    # These have an axis for the rows, the rules and the columns.
    terms = sum_by_group(rule_base.log_memberships(slice(None), z), groups)
    without = logs[..., None] - terms + wording.averages
    odds, deciding, strongest_rival = _contest(logs[..., None], is_winner)
    odds_without, _, next_rivals = _contest(without, is_winner)
    evidence = odds - odds_without
    rivals: Array = np.where(evidence > 0, next_rivals, strongest_rival)
    decisive = np.argsort(-abs(evidence), axis=1, kind="stable")[:, :most]
    strongest = np.argsort(-logs, axis=1, kind="stable")[:, :_MOST_RULES]
    shares = np.take_along_axis((votes / total).T, strongest, axis=1)
    probabilities = conclusions.smoothed(sums.max(axis=0) / total)
    is_used = sum_by_group(rule_base.precisions, groups) > 0

    def reason(row: int, group: int) -> Reason:
        conditions, pair = wording.conditions[group], (deciding[row, 0], int(rivals[row, group]))
        mine, theirs = (conditions[i] if is_used[i, group] else None for i in pair)
        a, b = (math.exp(terms[row, i, group] - wording.peaks[i, group]) for i in pair)
        name, told = conditions[0].column, float(evidence[row, group])
        return Reason(name, mine, a, theirs, b, told, rules[pair[1]])

    def explanation(row: int) -> Explanation:
        first, second = rules[deciding[row, 0]], rules[strongest_rival[row, 0]]
        ranked = zip(strongest[row].tolist(), shares[row].tolist(), strict=True)
        cast = [Vote(rules[i], share) for i, share in ranked]
        cast[1:] = [vote for vote in cast[1:] if vote.share >= _LEAST_SHARE]
        reasons = (reason(row, group) for group in decisive[row].tolist())
        spoken = tuple(each for each in reasons if each.condition or each.rival_condition)
        probability = float(probabilities[row])
        return Explanation(first.label, probability, first, second, tuple(cast), spoken)

    return [explanation(row) for row in range(len(expanded))]


def _contest(logs: Array, is_winner: Array) -> tuple[Array, Array, Array]:
    """The log odds of the winning class, and the strongest rule for it and against it."""
    sides = [np.where(side[..., None], logs, _NO_VOTE) for side in (is_winner, ~is_winner)]
    own, others = (logsumexp(side, axis=1) for side in sides)
    return own - others, sides[0].argmax(axis=1), sides[1].argmax(axis=1)
