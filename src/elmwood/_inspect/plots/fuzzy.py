"""A fuzzy classifier's membership functions, and which of its rules fire."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.encoding.numbers import fixed_sample
from elmwood._data.encoding.targets import target_array
from elmwood._estimators.fuzzy import NeuroFuzzyClassifier
from elmwood._inspect.plots import canvas
from elmwood._inspect.plots.canvas import LITERAL, caption
from elmwood._inspect.plots.dependence import Sample, column_number, span_of
from elmwood._methods.fuzzy.rules import CategoryCondition, Rule

_MOST_IN_LEGEND, _MOST_LEVELS, _MOST_TICKS, _MOST_ROWS = 10, 12, 26, 2000
_SCALES_EITHER_SIDE = 2.5

Tests = list[tuple[Rule, Any]]


def memberships(
    model: Any,
    column: str | int,
    X: Any = None,
    *,
    rules: Sequence[int] | None = None,
    ax: Any = None,
) -> Any:
    """Each rule's membership function on one column, in its units and coloured by class.

    `column` is a name, or a position from 0. `X` sets the range of values, which is otherwise
    about that of training. `rules` picks rules by their numbers in `rules_`.
    """
    _check(model)
    j, every = column_number(model.encoder_, column), model.rules_
    if rules is not None and not set(np.ravel(rules)) <= set(range(1, len(every) + 1)):
        raise ValueError(f"The rules are numbered from 1 to {len(every)}, but rules is {rules!r}.")
    name = model.encoder_.name(j)
    tests = tests_on(name, every if rules is None else [every[i - 1] for i in np.ravel(rules)])
    if not tests:
        raise ValueError(f"None of the rules has a condition on {name!r}. Choose another column.")
    span = None if X is None else span_of(Sample.of(model, X, _MOST_ROWS).values[:, j])
    return draw_memberships(model, j, tests, span, canvas.axes(ax))


def tests_on(name: str, rules: Sequence[Rule]) -> Tests:
    return [(rule, each) for rule in rules for each in rule.conditions if each.column == name]


def draw_memberships(
    model: Any, column: int, tests: Tests, span: tuple[float, float] | None, ax: Any
) -> Any:
    classes = model.classes_.tolist()
    styles = [canvas.look(classes.index(rule.label)) for rule, _ in tests]
    name = caption(model.encoder_.name(column))
    if isinstance(tests[0][1], CategoryCondition):
        lines = _draw_levels(ax, model, column, tests, styles)
        canvas.name_axes(ax, "Membership", name)
    else:
        lines = _draw_curves(ax, tests, styles, span or _usual_span(model, column))
        canvas.name_axes(ax, name, "Membership")
    by_class = {rule.label: line for (rule, _), line in zip(tests, lines, strict=True)}
    if len(by_class) <= _MOST_IN_LEGEND:
        for label, line in by_class.items():
            numbers = [str(rule.number) for rule, _ in tests if rule.label == label]
            canvas.name_curve(line, caption(label, 22) + _numbered(numbers))
        canvas.list_curves(ax)
    return ax


def _numbered(numbers: list[str]) -> str:
    if len(numbers) > 3:
        return f" ({len(numbers)} rules)"
    return f" (rule{'s' * (len(numbers) > 1)} {', '.join(numbers)})"


def _usual_span(model: Any, column: int) -> tuple[float, float]:
    numbers = model.encoder_.numbers
    at = numbers.columns.tolist().index(column)
    # A column with one value, which may be missing, has no scale.
    reach = _SCALES_EITHER_SIDE * np.nan_to_num(numbers.scale[at], posinf=1.0)
    logs = model.machine_.space.logs
    logs = logs[model.machine_.space.features[logs.columns] == at]
    if len(logs):
        places = logs.shifts + np.array([-1, 1]) * _SCALES_EITHER_SIDE / logs.stretches
        low, high = logs.origins + logs.knees * np.sinh(places)
        return tuple(numbers.centre[at] + numbers.scale[at] * np.array([low, high]))
    return numbers.centre[at] - reach, numbers.centre[at] + reach


def _draw_curves(
    ax: Any, tests: Tests, styles: list[dict[str, Any]], span: tuple[float, float]
) -> list[Any]:
    lines, even = [], np.linspace(*span, 80)
    for (_, test), style in zip(tests, styles, strict=True):
        # A narrow peak could fall between evenly spaced points.
        near = test.centre + min(test.width, span[1] - span[0]) * np.linspace(-4, 4, 41)
        if scale := test.log_scale:
            near = scale.value_at(np.linspace(scale(span[0]), scale(span[1]), 400))
        near = np.append(near, test.range)
        x = np.union1d(even, near[(span[0] < near) & (near < span[1])])
        lines += ax.plot(canvas.positions(ax, x, test.is_date), test.membership(x), **style)
    if (scale := tests[0][1].log_scale) and not scale.origin:
        ax.set_xscale("asinh", linear_width=scale.knee)
    ax.set_ylim(-0.03, 1.05)
    return lines


def _draw_levels(
    ax: Any, model: Any, column: int, tests: Tests, styles: list[dict[str, Any]]
) -> list[Any]:
    category = next(each for each in model.encoder_.categories if each.column == column)
    levels, lines = category.levels[:_MOST_LEVELS], []
    for k, ((_, test), style) in enumerate(zip(tests, styles, strict=True)):
        y = np.arange(len(levels)) + 0.6 * ((k + 0.5) / len(tests) - 0.5)
        x = [test.levels.get(level, test.other) for level in levels]
        ax.hlines(y, 0, x, linewidth=1, **style)
        lines += ax.plot(x, y, **style | {"linestyle": "", "marker": "o", "markersize": 5})
    canvas.name_levels(ax, ["(missing)" if level is None else level for level in levels])
    ax.set_xlim(-0.03, 1.05)
    return lines


def vote_shares(model: Any, X: Any, rows: Any) -> Array:
    """Each rule's share of the votes on the chosen rows of X: (rows, rules)."""
    table = model._table(X)
    shares: Array = model.machine_.normalised_firing(model.encoder_.encode(table, rows, "float64"))
    return shares


def rule_firing(model: Any, X: Any, y: Any = None, *, ax: Any = None) -> Any:
    """Each rule's share of the votes, for up to 2,000 rows of X. One row gives bars.

    Rows are grouped by their class in `y`, or else by the predicted one, and within it by their
    strongest rule. With `y`, a mark outside a class's own block is a vote for a wrong class.
    """
    _check(model)
    table = model._table(X)
    rows = fixed_sample(table, _MOST_ROWS, None)
    shares, conclusions = vote_shares(model, X, rows), model.machine_.rules.conclusions
    owners = conclusions.classes
    if y is None:
        labels = model.classes_[(shares @ conclusions.members.T).argmax(axis=1)]
    else:
        labels = np.ravel(target_array(y, table.n_rows, type(model).__name__)[rows])
    names = [f"{i}: {caption(model.classes_[k], 22)}" for i, k in enumerate(owners, 1)]
    ax = canvas.axes(ax)
    if len(shares) == 1:
        shown = np.sort(np.argsort(-shares[0], kind="stable")[:_MOST_TICKS])
        colours = [canvas.look(k)["color"] for k in owners[shown]]
        ax.barh(range(len(shown)), shares[0, shown], color=colours)
        canvas.name_levels(ax, [names[i] for i in shown])
        canvas.name_axes(ax, "Share of the votes", "Rule")
        ax.set_xlim(0, 1)
        return ax
    classes, groups, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    order = np.lexsort([-shares.max(axis=1), shares.argmax(axis=1), groups])
    image = ax.imshow(
        shares[order].T, aspect="auto", cmap="Blues", vmin=0, vmax=1, interpolation="nearest"
    )
    ax.figure.colorbar(image, ax=ax, label="Share of the votes")
    shown = np.arange(0, len(names), -(-len(names) // _MOST_TICKS))
    ax.set_yticks(shown, [names[i] for i in shown], **LITERAL)
    _name_groups(ax, classes.tolist(), sizes)
    canvas.name_axes(ax, f"Rows, by {'predicted' if y is None else 'true'} class", "Rule")
    return ax


def _name_groups(ax: Any, classes: list[Any], sizes: Array) -> None:
    ends, shown = sizes.cumsum() - 0.5, np.sort(np.argsort(-sizes, kind="stable")[:_MOST_TICKS])
    names = [caption(classes[k], 22) for k in shown]
    # A letter is about a twelfth of an inch wide.
    letters = 12 * ax.bbox.width / ax.figure.dpi * sizes[shown] / sizes.sum()
    lengths = np.array([len(name) for name in names])
    is_crowded = (lengths[1:] + lengths[:-1] > letters[1:] + letters[:-1]).any()
    rotation = 90 if is_crowded and lengths.max() > 2 else 0
    ax.set_xticks((ends - sizes / 2)[shown], names, rotation=rotation, **LITERAL)
    ax.vlines(ends[:-1], 0, 1, transform=ax.get_xaxis_transform(), color=canvas.GREY, linewidth=0.6)


def _check(model: Any) -> None:
    canvas.require_matplotlib()
    if not isinstance(model, NeuroFuzzyClassifier):
        raise TypeError(f"Only a NeuroFuzzyClassifier has rules, not {type(model).__name__}.")
    model._require_fitted()
