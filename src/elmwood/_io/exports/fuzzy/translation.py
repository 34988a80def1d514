"""From a fitted classifier to its Sugeno system."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._estimators.fuzzy import NeuroFuzzyClassifier
from elmwood._io.exports.fuzzy.names import Identifiers, as_text
from elmwood._io.exports.fuzzy.system import ANYTHING, Input, Membership, System, number
from elmwood._io.exports.outcome import NotExactError

# Nothing is known of an ignored column's values, so its range must hold any.
_ANY_SCALE = 1e14


def system_of(model: Any) -> System:
    if type(model) is not NeuroFuzzyClassifier:
        raise NotExactError("that format holds the rules of a NeuroFuzzyClassifier. Use .onnx.")
    translator, rules = _Translator(model), model.machine_.rules
    inputs = [each for j in range(model.n_features_in_) for each in translator.inputs_of(j)]
    if not inputs:
        raise NotExactError("its rules use no column, and a fuzzy system needs an input.")
    for rule in set(range(len(rules))).difference(*(each.terms for each in inputs)):
        inputs[0].terms[rule] = ANYTHING
    outputs = {
        translator.name(f"p_{label}"): f"the probability of {as_text(label)}"
        for label in model.classes_.tolist()
    }
    log_weights = translator.log_weights - translator.log_weights.max()
    other = rules.conclusions.label_smoothing / len(outputs)
    own = 1 - rules.conclusions.label_smoothing + other
    return System(inputs, outputs, rules.conclusions.classes.tolist(), log_weights, own, other)


class _Translator:
    """Engines drop weak rules, so each condition is scaled to peak at 1. Its weight makes up."""

    def __init__(self, model: NeuroFuzzyClassifier) -> None:
        self.name, self.encoder, self.wording = Identifiers(), model.encoder_, model._wording()
        space, rules = model.machine_.space, model.machine_.rules
        self.log_weights = rules.log_weights.astype(float)
        self.features = self.encoder.features()
        self.numbers = {f.column: j for j, f in enumerate(self.features) if f.kind == "number"}
        self.categories = {category.column for category in self.encoder.categories}
        self.space = space
        self.places = defaultdict(list)
        for place, column in enumerate(space.columns.tolist()):
            self.places[column].append(place)
        self.unset, self.set = (
            rules.log_memberships(slice(None), (x - space.shift) * space.stretch) for x in (0, 1)
        )

    def inputs_of(self, column: int) -> list[Input]:
        """Every numeric column has an input, used or not, so that the table goes in as it is."""
        places = self.places[column]
        if column in self.categories:
            return self._category(column, places) if places else []
        numeric = [place for place in places if self.space.is_number[place]]
        indicators = [self._missing(column, place) for place in places if place not in numeric]
        return [self._number(column, numeric), *indicators]

    def _number(self, column: int, places: list[int]) -> Input:
        name = self.encoder.name(column)
        if not places:
            unused = f"{as_text(name)}, which no rule uses"
            known = self.features[self.numbers[column]] if column in self.numbers else None
            if known is None or math.isinf(known.scale):
                return Input(self.name(name), unused, [], scale=_ANY_SCALE)
            return Input(self.name(name), unused, [], known.centre, known.scale)
        (place,), wording = places, self.wording
        feature = wording.inputs[place]
        unit = " in days from 1970-01-01" * (column in self.encoder.dates)
        conditions = wording.conditions[self.space.groups[place]]
        first: Any = conditions[0]
        ends = None if self.space.ranges is None else first.range
        clipped = f", clipped to [{number(ends[0])}, {number(ends[1])}]" if ends else ""
        fill = number(first.clipped(feature.centre))
        meaning = f"{as_text(name)}{unit}{clipped}; if it is missing give {fill}"
        made = Input(
            self.name(name), meaning, [self.numbers[column]], feature.centre, feature.scale
        )
        made.log_scale, made.ends = wording.log_scales[place], ends
        for rule, condition in enumerate(conditions):
            if (width := wording.widths[rule, place]) < math.inf:
                term = f"{condition.term.replace(' ', '_')}_{rule + 1}"
                made.terms[rule] = Membership(term, wording.centres[rule, place], width)
        return made

    def _missing(self, column: int, place: int) -> Input:
        name = self.encoder.name(column)
        given, missing = self.unset[:, place], self.set[:, place]
        self.log_weights += np.maximum(given, missing)
        made = self._indicator(f"{name}_is_missing", f"{as_text(name)} is missing", [place])
        made.terms = _indicator_terms(missing - given)
        return made

    def _category(self, column: int, places: list[int]) -> list[Input]:
        """Exactly one indicator is set, and its term at 1 is that level's membership."""
        name, indicators = self.encoder.name(column), []
        for place in places:
            level = self.wording.inputs[place].level
            word, shown = ("missing",) * 2 if level is None else (level, as_text(level))
            indicators.append(
                self._indicator(f"{name}_is_{word}", f"{as_text(name)} is {shown}", [place])
            )
        rest = self._indicator(f"{name}_is_other", f"{as_text(name)} is none of the above", places)
        rest.centre, rest.scale = 1.0, -1.0
        unset = self.unset[:, places]
        logs = np.column_stack([self.set[:, places] - unset, np.zeros(len(unset))])
        self.log_weights += unset.sum(axis=1) + logs.max(axis=1)
        for indicator, rises in zip([*indicators, rest], logs.T - logs.max(axis=1), strict=True):
            indicator.terms = _indicator_terms(rises)
        return [*indicators, rest]

    def _indicator(self, name: str, test: str, places: list[int]) -> Input:
        features = self.space.features[places].tolist()
        return Input(self.name(name), f"1 if {test}, else 0", features, is_indicator=True)


def _indicator_terms(rises: Array) -> dict[int, Membership]:
    """Gaussians that peak at 0 or at 1, and whose logs rise by this much from 0 to 1."""
    return {
        rule: Membership(
            f"{'set' if rise > 0 else 'unset'}_{rule + 1}", rise > 0, abs(2 * rise) ** -0.5
        )
        for rule, rise in enumerate(rises.tolist())
        if rise
    }
