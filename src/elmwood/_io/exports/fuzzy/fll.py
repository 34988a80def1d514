"""The FuzzyLite Language."""

import math
from typing import Any

import numpy as np

from elmwood._io.exports.fuzzy.system import ANYTHING, Input, Membership, System, number
from elmwood._io.exports.fuzzy.thresholds import UNDERFLOW, Engine, left_out
from elmwood._io.exports.fuzzy.translation import system_of
from elmwood._io.exports.outcome import Exported

# In deviations. Such a range is only for plots: values beyond it are taken as they are.
_REACH = 4
# FuzzyLite ignores a rule whose weight times memberships is below 1e-6. A factor common to all
# weights changes no weighted average, and takes that threshold down to where floats end.
_LIFT = 1e302
_ENGINES = [Engine("FuzzyLite", UNDERFLOW, "Export as .onnx for those.")]


def to_fll(model: Any, X: Any) -> Exported:
    system = system_of(model)
    lines = [f"# {line}" for line in system.legend()]
    lines += [f"# Weights are times {_LIFT:g}, so that weak rules count too.", "Engine: elmwood"]
    for each in system.inputs:
        lines += _variable(
            f"InputVariable: {each.name}", *each.range(_REACH), locks=bool(each.ends)
        )
        lines += [f"  term: {term.name} {_shape(each, term)}" for term in each.listed_terms()]
    for name in system.outputs:
        lines += [
            *_variable(f"OutputVariable: {name}", 0, 1),
            "  aggregation: none",
            "  defuzzifier: WeightedAverage TakagiSugeno",
            "  default: nan",
            "  lock-previous: false",
            f"  term: no Constant {number(system.other)}",
            f"  term: yes Constant {number(system.own)}",
        ]
    text = "\n".join([*lines, *_rules(system), ""])
    notes, warnings = left_out(model, system, X, _ENGINES)
    return Exported(text.encode(), [*system.notes(), *notes], warnings)


def _shape(owner: Input, term: Membership) -> str:
    if owner.log_scale is None or term is ANYTHING:
        return f"Gaussian {number(term.centre)} {number(term.width)}"
    origin, knee = owner.log_scale.origin, owner.log_scale.knee
    distance = f"(asinh((x {_less(origin)}) / {_plain(knee)}) {_less(term.centre)})"
    return f"Function exp(0 - 0.5 * pow({distance} / {_plain(term.width)}, 2))"


def _less(value: float) -> str:
    return f"{'-' if value > 0 else '+'} {_plain(abs(value))}"


def _plain(value: float) -> str:
    """In a formula, FuzzyLite takes the sign of an exponent for an operator."""
    return np.format_float_positional(value, trim="-")


def _variable(title: str, low: float, high: float, *, locks: bool = False) -> list[str]:
    ends = f"{number(low)} {number(high)}"
    return [title, "  enabled: true", f"  range: {ends}", f"  lock-range: {str(locks).lower()}"]


def _rules(system: System) -> list[str]:
    lines = [
        "RuleBlock: rules",
        "  enabled: true",
        "  conjunction: AlgebraicProduct",
        "  disjunction: none",
        "  implication: none",
        "  activation: General",
    ]
    for rule, voted in enumerate(system.classes):
        tests = [f"{x.name} is {x.terms[rule].name}" for x in system.inputs if rule in x.terms]
        results = [f"{y} is {'yes' if k == voted else 'no'}" for k, y in enumerate(system.outputs)]
        weight = number(math.exp(system.log_weights[rule] + math.log(_LIFT)))
        lines.append(f"  rule: if {' and '.join(tests)} then {' and '.join(results)} with {weight}")
    return lines
