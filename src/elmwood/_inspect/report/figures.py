"""The page's pictures, as SVG inside `data:` addresses, where they can neither run nor fetch."""

import base64
import io
import threading
import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from elmwood._inspect.plots import canvas
from elmwood._inspect.plots.canvas import caption
from elmwood._inspect.report.findings import Reliability, Residuals

# As wide as a telephone, so that no screen shrinks the text.
_INCHES = (3.6, 2.7)
_INCHES_A_LEVEL = 0.26
_DASHES = {"--": "dashed", ":": "dotted", "-.": "dashed"}
_COLOURS = "1f6f5c d9730d 3b6fc4 b8406b 7a5cc0 8a6d1d 1aa0b0 6b7280 8fb52a d4392e"
_STYLE = {
    # The browser sets the text, and has the scripts that Matplotlib's own font lacks.
    "svg.fonttype": "none",
    "svg.hashsalt": "elmwood",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": 8.5,
    "axes.prop_cycle": f"cycler('color', {['#' + each for each in _COLOURS.split()]})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "0.6",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-4, 5),
    "grid.color": "0.93",
    "xtick.color": "0.35",
    "ytick.color": "0.35",
}
# Styles and warning filters are the process's, so overlapping changes would restore each other's.
_DRAWING = threading.Lock()


class Key(NamedTuple):
    label: str
    colour: str
    dash: str


class Picture(NamedTuple):
    """The legend is apart, as `keys`: on axes this small it would hide the curves."""

    about: str
    address: str
    keys: list[Key]


def picture(about: str, draw: Callable[..., Any], *arguments: Any) -> Picture:
    """What `draw(*arguments, ax=...)` draws, with no window and none of the user's settings."""
    style, figures = (import_module(f"matplotlib.{name}") for name in ("style", "figure"))
    file = io.BytesIO()
    with _DRAWING, style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = figures.Figure(_INCHES, layout="constrained")
        draw(*arguments, ax=(ax := figure.subplots()))
        if keys := [_key(each) for each in canvas.named_curves(ax)]:
            ax.get_legend().remove()
        if ax.yaxis_inverted():  # levels are listed downwards, and each needs room
            figure.set_figheight(max(_INCHES[1], 0.6 + _INCHES_A_LEVEL * ax.get_ylim()[0]))
        figure.savefig(file, format="svg", metadata=dict.fromkeys(["Date", "Creator"]))
        content = base64.b64encode(file.getvalue()).decode()
    return Picture(about, f"data:image/svg+xml;base64,{content}", keys)


def _key(line: Any) -> Key:
    colour = import_module("matplotlib.colors").to_hex(line.get_color())
    return Key(line.get_label(), colour, _DASHES.get(line.get_linestyle(), "solid"))


def draw_residuals(found: Residuals, target: str, ax: Any) -> None:
    # SVG repeats a marker of one size by name, so a few sizes keep the page small.
    sizes = np.round(2 * (3 + 17 * np.sqrt(found.counts / max(found.counts.max(), 4))) ** 0.5) / 2
    ax.axhline(0, color=canvas.GREY, linewidth=0.8)
    for size in np.unique(sizes):
        x, y = found.predicted[sizes == size], found.errors[sizes == size]
        ax.plot(x, y, "C0o", markersize=size, markeredgewidth=0, alpha=0.75)
    canvas.name_axes(ax, f"Predicted {caption(target, 28)}", "True less predicted")


def draw_reliability(found: Reliability, target: str, *, of_classes: bool, ax: Any) -> None:
    ends = (0, 1) if of_classes else (found.predicted[0], found.predicted[-1])
    ax.plot(ends, ends, color=canvas.GREY, linewidth=0.8, linestyle="--")
    ax.vlines(found.predicted, found.low, found.high, alpha=0.4)
    sizes = 10 + 50 * np.sqrt(found.counts / found.counts.max()) if of_classes else 20
    ax.scatter(found.predicted, found.observed, s=sizes, zorder=3)
    if not of_classes:
        name = caption(target, 24)
        canvas.name_axes(ax, f"Predicted {name}", f"True {name}")
    elif found.label is None:
        canvas.name_axes(ax, "Probability of the predicted class", "Share that was right")
    else:
        event = f"{caption(target, 18)} = {caption(found.label, 18)}"
        canvas.name_axes(ax, f"Probability of {event}", "Share in which it was so")
