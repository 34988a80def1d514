"""A column's effect on the predictions."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from elmwood._data.encoding.targets import Classes
from elmwood._data.readers.fitted import reading_of
from elmwood._inspect.plots import canvas
from elmwood._inspect.plots.canvas import caption
from elmwood._inspect.plots.constraints import draw_constraints
from elmwood._inspect.plots.dependence import Effect, Sample, column_number, effect_of, encoder_of

MOST_CURVES = 6
_SAMPLED_ROWS, _AVERAGED_ROWS, _POINTS = 4096, 200, 60
_MARKED_POINTS = 12


def feature_effect(
    model: Any,
    X: Any,
    column: str | int,
    *,
    output: Any = None,
    span: tuple[float, float] | None = None,
    label: str | None = None,
    ax: Any = None,
) -> Any:
    """The mean prediction as one column is varied in rows of X: its partial dependence.

    A single curve has a band that holds the middle 80% of the rows' own predictions. The
    model's proved constraints are marked where they hold.

    Parameters
    ----------
    column : a name, or a position from 0
    output : a class's label, or a target's position
        By default the second of two classes, the six classes that change most, or the first
        target.
    span : (low, high)
        The values to try. By default those of X, without the outer 2% of either side.
    label : str
        A name for the legend, to tell apart models that are drawn on the same axes.
    """
    canvas.require_matplotlib()
    encoder = encoder_of(model)
    j = column_number(encoder, column)
    if not hasattr(model, "targets_"):
        raise TypeError(f"{type(model).__name__} predicts no target, so it has no effects.")
    if span is not None and encoder.kinds()[encoder.name(j)] != "number":
        raise ValueError(f"span is for numbers, which {encoder.name(j)!r} does not hold.")
    if span is not None and not (np.shape(span) == (2,) and -np.inf < span[0] < span[1] < np.inf):
        raise ValueError(f"span must be two finite numbers, the lower first, not {span!r}.")
    effect = effect_of(Sample.of(model, X, _SAMPLED_ROWS), j, _AVERAGED_ROWS, _POINTS, span)
    if effect is None:
        raise ValueError(
            f"X has only missing values in {encoder.name(j)!r}. Pass span=(low, high)."
        )
    return draw_effect(model, chosen_outputs(model, effect, output), canvas.axes(ax), label)


def chosen_outputs(model: Any, effect: Effect, output: Any) -> Effect:
    has_classes = isinstance(model.targets_, Classes)
    known = model.classes_.tolist() if has_classes else effect.outputs.tolist()
    if output is not None:
        if output not in known:
            raise ValueError(f"output must be one of {known[:20]}, not {output!r}.")
        return effect.of_outputs(np.array([known.index(output)]))
    if has_classes and len(known) == 2:
        return effect.of_outputs(np.array([1]))
    return (
        effect.strongest(MOST_CURVES) if is_classifier(model) else effect.of_outputs(np.array([0]))
    )


def draw_effect(model: Any, effect: Effect, ax: Any, label: str | None = None) -> Any:
    name, outputs = model.encoder_.name(effect.column), _output_names(model)
    is_single = len(effect.outputs) == 1
    quantity = _quantity(model, outputs[effect.outputs[0]]) if is_single else "Probability"
    for k, output in enumerate(effect.outputs):
        # A class keeps its colour from one column's plot to the next.
        style = {} if is_single or label is not None else canvas.look(output)
        if effect.levels:
            line = _draw_levels(ax, effect, k, style)
        else:
            line = _draw_curve(ax, effect, k, style, effect.column in model.encoder_.dates)
        names = filter(None, [label, None if is_single else caption(outputs[output], 22)])
        canvas.name_curve(line, ": ".join(names) or None)
    if effect.levels:
        canvas.name_levels(ax, ["(missing)" if each is None else each for each in effect.levels])
        canvas.name_axes(ax, quantity, caption(name))
    else:
        canvas.name_axes(ax, caption(name), quantity)
    draw_constraints(model, effect, ax)
    canvas.list_curves(ax)
    return ax


def _draw_curve(ax: Any, effect: Effect, k: int, style: dict[str, Any], is_date: bool) -> Any:
    x = canvas.positions(ax, effect.grid, is_date)
    marker = "o" if len(x) <= _MARKED_POINTS else None
    (line,) = ax.plot(x, effect.mean[:, k], marker=marker, **style)
    if marker and not is_date and not (x % 1).any():
        ax.locator_params("x", integer=True)
    if len(effect.outputs) == 1:
        band = effect.low[:, k], effect.high[:, k]
        ax.fill_between(x, *band, color=line.get_color(), alpha=0.15, linewidth=0)
    return line


def _draw_levels(ax: Any, effect: Effect, k: int, style: dict[str, Any]) -> Any:
    y = effect.grid + 0.5 * ((k + 0.5) / len(effect.outputs) - 0.5)
    (line,) = ax.plot(effect.mean[:, k], y, **style | {"linestyle": "", "marker": "o"})
    if len(effect.outputs) == 1:
        band = effect.low[:, k], effect.high[:, k]
        ax.hlines(y, *band, color=line.get_color(), alpha=0.2, linewidth=7)
    return line


def _quantity(model: Any, output: str) -> str:
    if not is_classifier(model):
        return f"Predicted {caption(output, 24)}"
    if isinstance(model.targets_, Classes) and hasattr(model, "reading_"):
        output = f"{model.reading_.target_names[0]} = {output}"
    return f"Probability of {caption(output, 22)}"


def _output_names(model: Any) -> list[str]:
    reading = reading_of(model)
    if isinstance(model.targets_, Classes):
        return [str(label) for label in model.classes_.tolist()]
    return [
        f"{target.name} = {target.categories[1]}" if target.categories else target.name
        for target in reading.targets
    ]
