"""The rules as arrays: Gaussian premises, which are the basis, and their conclusions."""

from dataclasses import dataclass, replace
from functools import cached_property

from elmwood._arrays.backend import Array, namespace
from elmwood._data.encoding.soundness import require_sound
from elmwood._methods.fuzzy.conclusions import ClassVotes
from elmwood._methods.fuzzy.space import InputSpace
from elmwood._tracing.traced import is_traced


@dataclass(frozen=True, eq=False)
class RuleBase:
    """Rule i fires with the strength exp(log_weights[i] - ½ Σⱼ pᵢⱼ (zⱼ - cᵢⱼ)²).

    c is `centres` and p is `precisions`, one over the squared widths; 0 means no condition.

    Features after the first `n_numbers` are 0/1 indicators. On two values any Gaussian is
    log-linear, so their zⱼ² is left out: that halves their cost, and cᵢⱼ = 0 favours neither value.
    """

    centres: Array
    precisions: Array
    log_weights: Array
    n_numbers: int
    conclusions: ClassVotes

    def __len__(self) -> int:
        return len(self.log_weights)

    def __call__(self, expanded: Array) -> Array:
        """The outputs for rows from `InputSpace.expand`, as (outputs, rows)."""
        return self.conclusions(self.log_firing(expanded))

    def log_firing(self, expanded: Array) -> Array:
        """As (rules, rows)."""
        return namespace(self.centres).matmul(self.coefficients, expanded.T)

    @cached_property
    def coefficients(self) -> Array:
        """Of each rule's log firing strength, in [z² of the numbers, z, 1]."""
        linear = self.precisions * self.centres
        constant = self.log_weights - 0.5 * (linear * self.centres).sum(axis=1)
        quadratic = -0.5 * self.precisions[:, : self.n_numbers]
        return namespace(linear).concat([quadratic, linear, constant[:, None]], axis=1)

    def log_memberships(self, rule: int | slice | Array, z: Array) -> Array:
        """Of each row and feature of z, in one rule or in a rule for each row."""
        squares: Array = (z - self.centres[rule]) ** 2
        squares[..., self.n_numbers :] -= z[..., self.n_numbers :] ** 2
        squares *= -0.5 * self.precisions[rule]
        return squares

    def on_features(self, kept: Array) -> RuleBase:
        """`kept` is a mask."""
        centres, precisions = self.centres[:, kept], self.precisions[:, kept]
        n_numbers = int(kept[: self.n_numbers].sum())
        return replace(self, centres=centres, precisions=precisions, n_numbers=n_numbers)

    def hedged(self, powers: Array | float) -> RuleBase:
        """Raising a Gaussian membership to a power multiplies its precision by that power."""
        return replace(self, precisions=self.precisions * powers)

    def check_shapes(self, width: int) -> None:
        require_sound(self.log_weights.shape == self.centres.shape[:1], "a rule")
        self.conclusions.check_shapes(len(self))


@dataclass(frozen=True, eq=False)
class FuzzySystem:
    """The whole fitted function, from encoded rows to a row of outputs for each.

    `anchor` is the rules' start, towards which a warm start is still drawn.
    """

    space: InputSpace
    rules: RuleBase
    anchor: RuleBase

    def __call__(self, x: Array) -> Array:
        if not is_traced(x):
            return self.rules(self.space.expand(x)).T
        coefficients = self.rules.coefficients
        log_firing = coefficients[:, :-1] @ self.space.trace(x).T + coefficients[:, -1:]
        return self.rules.conclusions(log_firing).T

    @property
    def width(self) -> int:
        """About how many numbers a row makes on its way."""
        return len(self.rules) + 2 * len(self.space)

    def normalised_firing(self, x: Array) -> Array:
        """Each rule's share of the votes on encoded rows: (rows, rules)."""
        votes = self.rules.log_firing(self.space.expand(x))
        votes /= self.rules.conclusions.count(votes).sum(axis=0)
        return votes.T
