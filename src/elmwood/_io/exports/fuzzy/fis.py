"""The .fis text of MATLAB's and Octave's fuzzy logic toolboxes, which FuzzyLite also reads."""

import math
from dataclasses import replace
from typing import Any

from elmwood._io.exports.fuzzy.guards import with_guards
from elmwood._io.exports.fuzzy.names import Identifiers
from elmwood._io.exports.fuzzy.system import Input, Membership, Step, System, number
from elmwood._io.exports.fuzzy.thresholds import FUZZYLITE, UNDERFLOW, Engine, left_out
from elmwood._io.exports.fuzzy.translation import system_of
from elmwood._io.exports.outcome import Exported

# In deviations, for inputs that are not clipped. Octave refuses a value outside an input's range.
_REACH = 1e6
_ROUNDING = "FuzzyLite rounds a .fis file's numbers as it reads them: run it with -decimals 30."
_CLIPPING = "For exact results beyond the ends, clip each input as its comment says, or use .fll."


def to_fis(model: Any, X: Any) -> Exported:
    given = system_of(model)
    guarded, covered = with_guards(given)
    system = _with_log_inputs(guarded)
    clipping = _clipping(given, covered) * any(each.ends for each in system.inputs)
    sections = [[f"% {line}" for line in [*system.legend(), *clipping]], _header(system)]
    for i, each in enumerate(system.inputs, 1):
        terms = [(term.name, *_shape(term)) for term in each.listed_terms()]
        sections.append(_variable(f"Input{i}", each.name, _range(each, covered), terms))
    constants = [("no", "constant", [system.other]), ("yes", "constant", [system.own])]
    for i, name in enumerate(system.outputs, 1):
        sections.append(_variable(f"Output{i}", name, (0, 1), constants))
    text = "\n\n".join("\n".join(lines) for lines in [*sections, _rules(system)]) + "\n"
    engines = [
        Engine("On a .fis file, FuzzyLite", FUZZYLITE, "Give it a .fll file instead.", guarded),
        Engine("Octave", UNDERFLOW, "Export as .onnx for those."),
    ]
    if covered == math.inf and any(each.ends for each in given.inputs):
        remedy = "Clip the inputs, or export as .onnx."
        engines[1] = Engine("Octave", UNDERFLOW, remedy, guarded)
    notes, warnings = left_out(model, given, X, engines)
    if added := len(system.inputs) - len(given.inputs):
        notes.append(
            f"Inputs to compute from the one before, as its log scale: {added:,}. The .fll format "
            "needs none, nor does a model fitted with log_scales=False."
        )
    return Exported(text.encode(), [*system.notes(), *clipping, _ROUNDING, *notes], warnings)


def _clipping(given: System, covered: float) -> list[str]:
    lines = []
    if covered:
        at_once = f", for up to {covered} at once" * (covered < math.inf)
        lines.append(
            f"Rules after the first {len(given.classes):,} hold the verdict where inputs are "
            f"beyond their ends{at_once}."
        )
    if covered < math.inf:
        lines.append("Octave refuses a value beyond an input's Range, and MATLAB warns of it.")
    return [*lines, _CLIPPING]


def _shape(term: Membership) -> tuple[str, list[float]]:
    if isinstance(term, Step):
        return "sigmf", [1 / term.width, term.centre]
    return "gaussmf", [term.width, term.centre]


def _with_log_inputs(system: System) -> System:
    """The format has no formulas, so a column's log scale is an input of its own.

    The column stays too: an engine then refuses the bare table, where it would misread it.
    """
    name, inputs = Identifiers([*(x.name for x in system.inputs), *system.outputs]), []
    for each in system.inputs:
        if each.log_scale is None:
            inputs.append(each)
        else:
            meaning = each.log_scale.formula(each.name)
            inputs.append(replace(each, terms={}))
            ends = each.ends and (each.log_scale(each.ends[0]), each.log_scale(each.ends[1]))
            inputs.append(
                Input(name(f"asinh_{each.name}"), meaning, [], terms=each.terms, ends=ends)
            )
    return replace(system, inputs=inputs)


def _range(each: Input, covered: float) -> tuple[float, float]:
    """Unless guards cover all cases, the ends, with a hair more for rounding."""
    low, high = each.range(_REACH)
    margin = 1e-13 * max(abs(low), abs(high)) if each.ends else 0
    margin += _REACH * ((high - low) or 1.0) if each.ends and covered == math.inf else 0
    return low - margin, high + margin


def _header(system: System) -> list[str]:
    """Octave needs the fields in this order."""
    return [
        "[System]",
        "Name='elmwood'",
        "Type='sugeno'",
        "Version=2.0",
        f"NumInputs={len(system.inputs)}",
        f"NumOutputs={len(system.outputs)}",
        f"NumRules={len(system.classes)}",
        "AndMethod='prod'",
        "OrMethod='max'",
        "ImpMethod='prod'",
        "AggMethod='sum'",
        "DefuzzMethod='wtaver'",
    ]


def _variable(title: str, name: str, ends: Any, terms: list[tuple[str, str, Any]]) -> list[str]:
    lines = [f"[{title}]", f"Name='{name}'", f"Range={_listed(ends)}", f"NumMFs={len(terms)}"]
    for i, (term, kind, parameters) in enumerate(terms, 1):
        lines.append(f"MF{i}='{term}':'{kind}',{_listed(parameters)}")
    return lines


def _listed(values: Any) -> str:
    return f"[{' '.join(map(number, values))}]"


def _rules(system: System) -> list[str]:
    lines = ["[Rules]"]
    places = [{t: i for i, t in enumerate(each.listed_terms(), 1)} for each in system.inputs]
    for rule, voted in enumerate(system.classes):
        pairs = zip(system.inputs, places, strict=True)
        tests = " ".join(str(place[x.terms[rule]] if rule in x.terms else 0) for x, place in pairs)
        results = " ".join("2" if k == voted else "1" for k in range(len(system.outputs)))
        lines.append(f"{tests}, {results} ({number(math.exp(system.log_weights[rule]))}) : 1")
    return lines
