"""The classifier as a zero-order Sugeno system, with Gaussian terms and an output a class."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import log_expit

from elmwood._arrays.backend import Array
from elmwood._methods.fuzzy.rules import LogScale


@dataclass(frozen=True)
class Membership:
    name: str
    centre: float
    width: float


class Step(Membership):
    """A sigmoid, which falls if its width is negative."""


# So wide that it is 1 at any value, for where a format cannot do without a term.
ANYTHING = Membership("anything", 0.0, 1e100)


@dataclass
class Input:
    """Its value is `centre` + `scale` × the sum of the encoded `features`.

    `terms` are by the numbers of their rules, from 0, and are on the `log_scale` if there is one.
    A value is first clipped to `ends`, if there are any.
    """

    name: str
    meaning: str
    features: list[int]
    centre: float = 0.0
    scale: float = 1.0
    is_indicator: bool = False
    log_scale: LogScale | None = None
    terms: dict[int, Membership] = field(default_factory=dict)
    ends: tuple[float, float] | None = None

    def range(self, reach: float) -> tuple[float, float]:
        """`reach` is in deviations from the centre."""
        if self.is_indicator:
            return 0.0, 1.0
        return self.ends or (self.centre - reach * self.scale, self.centre + reach * self.scale)

    def log_memberships(self, values: Array) -> Array:
        """In each of the `terms`, along the last axis."""
        values = self.log_scale(values) if self.log_scale else values
        shapes = [(t.centre, t.width, isinstance(t, Step)) for t in self.terms.values()]
        centres, widths, is_step = np.array(shapes).T
        distances = (values - centres) / widths
        logs: Array = np.where(is_step, log_expit(distances), -0.5 * distances**2)
        return logs

    def listed_terms(self) -> list[Membership]:
        return list(dict.fromkeys(self.terms.values())) or [ANYTHING]


@dataclass(frozen=True)
class System:
    """Rule i gives the constant `own` to the output `classes[i]`, and `other` to the rest.

    `outputs` has the meaning of each name. The largest of `log_weights` is 0.
    """

    inputs: list[Input]
    outputs: dict[str, str]
    classes: list[int]
    log_weights: Array
    own: float
    other: float

    def legend(self) -> list[str]:
        """What each name stands for."""
        lines = [f"Input {i}, {x.name}: {x.meaning}" for i, x in enumerate(self.inputs, 1)]
        outputs = enumerate(self.outputs.items(), 1)
        return lines + [f"Output {i}, {name}: {meaning}" for i, (name, meaning) in outputs]

    def notes(self) -> list[str]:
        indicators = sum(each.is_indicator for each in self.inputs)
        kinds = f", of which {indicators:,} are 0/1 indicators of levels and missing values" * bool(
            indicators
        )
        return [
            f"Inputs: {len(self.inputs):,}, in the table's order and units{kinds}. "
            "The file's opening comments say what each is.",
            f"Outputs: the probabilities of the {len(self.outputs):,} classes.",
        ]

    def log_firing(self, x: Array, *, clips: bool = True) -> Array:
        """Each rule's weight times its memberships, for encoded rows."""
        logs: Array = np.tile(self.log_weights, (len(x), 1))
        for each in self.inputs:
            if each.terms:
                values = each.centre + each.scale * x[:, each.features].sum(axis=1, keepdims=True)
                values = values.clip(*each.ends) if clips and each.ends else values
                logs[:, list(each.terms)] += each.log_memberships(values)
        return logs


def number(value: float) -> str:
    """With every digit that it has."""
    return repr(float(value)).removesuffix(".0")
