"""How the loss fell in training, and how the score depends on size and penalty."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone, is_classifier

from elmwood._inspect.plots import canvas
from elmwood._inspect.plots.dependence import encoder_of

# The parameter that sets a model's size, its title, and the values tried by default.
_SIZES = {
    "n_nodes": ("Nodes", (5, 10, 20, 50, 100, 200, 500, 1000)),
    "layer_sizes": ("Nodes in one hidden layer", (2, 5, 10, 20, 50, 100)),
    "rules_per_class": ("Rules for each class", (1, 2, 3, 5, 8)),
}
_ALPHAS = tuple(10.0**power for power in range(-4, 5))


def has_training_curve(model: Any) -> bool:
    return (
        getattr(model, "growth_", None) is not None or len(getattr(model, "loss_history_", ())) > 0
    )


def training_curve(model: Any, *, label: str | None = None, ax: Any = None) -> Any:
    """The loss at each iteration, or a grown ELM's held-out loss at each number of nodes.

    `label` is a name for the legend, to tell apart models that are drawn on the same axes.
    """
    canvas.require_matplotlib()
    encoder_of(model)
    if not has_training_curve(model):
        raise ValueError(
            f"This {type(model).__name__} was fitted in one step, so it has no training curve. "
            "score_against_nodes and score_against_alpha suit it."
        )
    ax, growth = canvas.axes(ax), getattr(model, "growth_", None)
    if growth is None:
        losses = np.asarray(model.loss_history_)
        x, titles = np.arange(1, len(losses) + 1), ("Iteration", "Training loss")
    else:
        x, losses = growth.sizes, growth.errors
        titles = "Nodes", f"Held-out {growth.loss} loss (1 = no nodes)"
    (line,) = ax.plot(x, losses, marker="o" if len(x) <= 25 else None, markersize=4)
    canvas.name_curve(line, label)
    if growth is not None:
        best = 1 + int(np.argmin(losses[1:]))
        ring = {"markersize": 11, "fillstyle": "none", "color": line.get_color()}
        ax.plot(x[best], losses[best], "o", **ring)
    if losses.max() > 30 * losses.min() > 0:
        ax.set_yscale("log")
    ax.locator_params("x", integer=True)
    canvas.name_axes(ax, *titles)
    canvas.list_curves(ax)
    return ax


def score_against_nodes(
    model: Any,
    X: Any,
    y: Any,
    values: Sequence[int] | None = None,
    *,
    cv: Any = None,
    groups: Any = None,
    scoring: Any = None,
    ax: Any = None,
) -> Any:
    """Training and held-out scores of copies of `model` with each number of nodes in `values`.

    The number is an ELM's `n_nodes`, a network's one hidden layer, or the fuzzy classifier's
    `rules_per_class`. `cv`, `groups` and `scoring` are as in scikit-learn, but `cv` is by
    default five shuffled folds. Bands reach from the worst fold to the best.
    """
    parameter = _parameter(model, *_SIZES)
    title, usual = _SIZES[parameter]
    tried = usual if values is None else values
    return _score_curve(
        model, X, y, parameter, title, tried, ax, cv=cv, groups=groups, scoring=scoring
    )


def score_against_alpha(
    model: Any,
    X: Any,
    y: Any,
    values: Sequence[float] | None = None,
    *,
    cv: Any = None,
    groups: Any = None,
    scoring: Any = None,
    ax: Any = None,
) -> Any:
    """As `score_against_nodes`, for the penalty. A fitted model's own `alpha_` is marked."""
    tried, name = _ALPHAS if values is None else values, _parameter(model, "alpha")
    ax = _score_curve(model, X, y, name, name, tried, ax, cv=cv, groups=groups, scoring=scoring)
    if getattr(model, "alpha_", 0) > 0:
        line = ax.axvline(model.alpha_, color=canvas.GREY, linestyle=":")
        canvas.name_curve(line, f"Fitted: {model.alpha_:.3g}")
        canvas.list_curves(ax)
    return ax


def _parameter(model: Any, *names: str) -> str:
    canvas.require_matplotlib()
    known = clone(model).get_params()
    if not (found := [name for name in names if name in known]):
        raise TypeError(f"{type(model).__name__} has no parameter {' or '.join(names)}.")
    return found[0]


def _score_curve(
    model: Any, X: Any, y: Any, parameter: str, title: str, values: ArrayLike, ax: Any, **how: Any
) -> Any:
    """`how` has the `cv`, `groups` and `scoring`."""
    from sklearn.model_selection import validation_curve

    tried = np.sort(np.ravel(values))
    if not len(tried) or tried.dtype.kind not in "iuf":
        raise ValueError(f"values must be a list of numbers, not {values!r}.")
    model = clone(model)
    # With one seed throughout, the curve shows the parameter and not the seed.
    if model.get_params().get("random_state", 0) is None:
        model.set_params(random_state=0)
    if how["cv"] is None:
        how["cv"] = _shuffled_folds(model, y, how["groups"])
    scores = validation_curve(
        model, X, y, param_name=parameter, param_range=tried.tolist(), error_score="raise", **how
    )
    ax = canvas.axes(ax)
    for name, by_fold in zip(("Training rows", "Held-out rows"), scores, strict=True):
        (line,) = ax.plot(tried, by_fold.mean(axis=1), marker="o", markersize=4)
        band = by_fold.min(axis=1), by_fold.max(axis=1)
        ax.fill_between(tried, *band, color=line.get_color(), alpha=0.15, linewidth=0)
        canvas.name_curve(line, name)
    least = tried[tried > 0].min(initial=tried[-1])
    if tried[-1] <= 10 * least:
        ax.locator_params("x", integer=tried.dtype.kind != "f")
    elif tried[0] > 0:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=least)
    scoring = how["scoring"] or ("Accuracy" if is_classifier(model) else "R²")
    canvas.name_axes(ax, title, scoring if isinstance(scoring, str) else "Score")
    canvas.list_curves(ax)
    return ax


def _shuffled_folds(model: Any, y: Any, groups: Any) -> Any:
    """scikit-learn's default folds are in the rows' order, and files often come sorted."""
    from sklearn.model_selection import GroupKFold, check_cv

    if groups is not None:
        return GroupKFold(5)
    kind = type(check_cv(5, y, classifier=is_classifier(model)))
    return kind(5, shuffle=True, random_state=0)
