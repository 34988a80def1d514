"""A model's proved constraints, marked on a column's effect."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from elmwood._data.encoding.boxes import ColumnSpace
from elmwood._data.encoding.targets import Classes
from elmwood._inspect.plots import canvas
from elmwood._inspect.plots.dependence import Effect
from elmwood.constraints import Bounded, Concave, Convex, Derivative, Monotonic, Slope, Value

_BOUND: dict[str, Any] = {"color": "C3", "linestyle": "--", "linewidth": 1.2}
_STRIP: dict[str, Any] = {"color": "0.25", "linewidth": 2.5, "solid_capstyle": "butt"}


def proved(model: Any) -> list[Any]:
    """Those of `constraints` that the certificate covers: `set_params` may have changed them."""
    certificate = getattr(model, "certificate_", None)
    if certificate is None:
        return []
    names = {_plain(proof.constraint) for proof in certificate.proofs if proof.is_proved}
    return [each for each in model.constraints or () if _plain(repr(each)) in names]


def _plain(text: str) -> str:
    """A model file gives NumPy's numbers back as Python's, which print differently."""
    return re.sub(r"np\.\w+\(([^()]*)\)", r"\1", text)


def columns_of(model: Any, constraint: Any) -> list[int]:
    """The columns in which a constraint takes derivatives."""
    terms = [term for term in constraint.inequality()[0] if isinstance(term, Derivative)]
    named = [name for term in terms for name in (term.feature, term.second) if name is not None]
    return [model.encoder_.position(name) for name in named]


def draw_constraints(model: Any, effect: Effect, ax: Any) -> None:
    """Bounds are dashed lines. A constraint on the shape is a strip below where it holds."""
    n_strips = 0
    for constraint in _on_output(model, effect):
        region = getattr(constraint, "region", None) or {}
        is_partial = any(model.encoder_.position(name) != effect.column for name in region)
        label = f"Proved: {_in_words(constraint)}" + ", in a region" * is_partial
        if effect.levels:
            if isinstance(constraint, Bounded) and not region:
                for k, bound in _near(constraint, ax.get_xlim()):
                    canvas.name_curve(ax.axvline(bound, **_BOUND), None if k else label)
            continue
        ends = _extent(model, effect, region)
        x = canvas.positions(ax, ends, effect.column in model.encoder_.dates)
        if isinstance(constraint, Value):
            _draw_value(model, effect, constraint, ax)
        elif ends[0] >= ends[1]:
            continue
        elif isinstance(constraint, Bounded):
            for k, bound in _near(constraint, ax.get_ylim()):
                canvas.name_curve(ax.plot(x, [bound] * 2, **_BOUND)[0], None if k else label)
        elif effect.column in columns_of(model, constraint):
            height, dash = 0.015 + 0.025 * n_strips, ("-", ":", "--")[n_strips % 3]
            placing = {"transform": ax.get_xaxis_transform(), "scaley": False}
            (strip,) = ax.plot(x, [height] * 2, linestyle=dash, **placing, **_STRIP)
            canvas.name_curve(strip, label)
            n_strips += 1
    if n_strips:
        ax.margins(y=0.05 + 0.03 * n_strips)


def _space(model: Any) -> ColumnSpace:
    return ColumnSpace(model.encoder_, model.span_)


def _on_output(model: Any, effect: Effect) -> Iterator[Any]:
    # A classifier's constraints are on the probability of its second class.
    output = effect.outputs[0] - isinstance(model.targets_, Classes)
    for constraint in proved(model) if output >= 0 else []:
        if any(term.output in (None, output) for term in constraint.inequality()[0]):
            yield constraint


def _near(bounded: Bounded, view: tuple[float, float]) -> list[tuple[int, float]]:
    """Numbered. A bound far from the curve is left out, since showing it would flatten that."""
    room = view[1] - view[0]
    ends = [end for end in (bounded.low, bounded.high) if end is not None]
    return list(enumerate(end for end in ends if view[0] - room <= end <= view[1] + room))


def _extent(model: Any, effect: Effect, region: Any) -> Any:
    """The part of the effect's grid that lies in the region."""
    numbers, box = model.encoder_.numbers, _space(model).box(region)
    at = numbers.columns.tolist().index(effect.column)
    scale = np.nan_to_num(numbers.scale[at], posinf=0.0)
    ends = numbers.centre[at] + scale * np.array([box.low[at], box.high[at]])
    return ends.clip(effect.grid[0], effect.grid[-1])


def _draw_value(model: Any, effect: Effect, value: Value, ax: Any) -> None:
    """Only the curve of a model with one input has to pass through the point."""
    if model.encoder_.width == 1:
        space = _space(model)
        (at,) = space.numbers(space.point(value.point)).values()
        x = canvas.positions(ax, [at], effect.column in model.encoder_.dates)
        (mark,) = ax.plot(x, [value.value], "D", color=_BOUND["color"])
        canvas.name_curve(mark, f"Proved: {_in_words(value)}")


def _in_words(constraint: Any) -> str:
    match constraint:
        case Monotonic():
            return "never falls" if constraint.increasing else "never rises"
        case Convex() | Concave():
            return type(constraint).__name__.lower()
        case Value():
            return f"exactly {constraint.value:g}"
        case Bounded() | Slope():
            sides = ("at least", constraint.low), ("at most", constraint.high)
            given = [
                f"{words} {end:g}" for words, end in sides if end is not None and np.isfinite(end)
            ]
            return "slope " * isinstance(constraint, Slope) + " and ".join(given)
    return "a linear constraint"
