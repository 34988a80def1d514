"""Axes, colours, and users' text that Matplotlib must not interpret."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any
from weakref import WeakSet

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.encoding.messages import visible
from elmwood._extras import require

# Without these, "$x$" would be set as mathematics, or be handed to LaTeX.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
GREY = "0.45"
_LONGEST_LINE = 36
_DAYS = np.array(["0001-01-02", "9999-12-30"], "datetime64[D]").astype(float)
_NAMED: WeakSet[Any] = WeakSet()


def require_matplotlib() -> None:
    require("Plotting", "matplotlib")


def axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    require_matplotlib()
    return import_module("matplotlib.pyplot").subplots(layout="constrained")[1]


def printable(value: Any) -> str:
    """Line breaks stay, and other control characters are spelled out."""
    return "\n".join(map(visible, str(value).split("\n")))


def caption(value: Any, longest: int = _LONGEST_LINE) -> str:
    """At most two short lines. The middle gives way, since names often differ at the end."""
    first, *others = printable(value).split("\n")
    lines = [first, " ".join(others)] if others else [first]
    half = longest // 2
    return "\n".join(s if len(s) <= longest else f"{s[:half]}…{s[1 - half :]}" for s in lines)


def name_axes(ax: Any, x: str, y: str) -> None:
    ax.set_xlabel(x, **LITERAL)
    ax.set_ylabel(y, **LITERAL)


def name_levels(ax: Any, levels: Sequence[str]) -> None:
    """Names down the vertical axis, where they have room, for the positions 0, 1, ..."""
    ax.set_yticks(range(len(levels)), [caption(level, 22) for level in levels], **LITERAL)
    ax.set_ylim(len(levels) - 0.5, -0.5)


def name_curve(artist: Any, label: str | None) -> None:
    """Enter an artist in the legend, where it stays when more is drawn on the same axes."""
    if label is not None:
        artist.set_label(label)
        _NAMED.add(artist)


def named_curves(ax: Any) -> list[Any]:
    """Ours and the user's. Matplotlib alone would pass over one labelled "_x"."""
    theirs = ax.get_legend_handles_labels()[0]
    return [each for each in ax.get_children() if each in _NAMED or each in theirs]


def list_curves(ax: Any) -> None:
    if handles := named_curves(ax):
        box = ax.legend(handles, [""] * len(handles), fontsize="small")
        for text, handle in zip(box.get_texts(), handles, strict=True):
            text.set(text=handle.get_label(), **LITERAL)


def look(index: int) -> dict[str, Any]:
    """A colour of the current cycle, and another dash each time its ten are used up."""
    return {"color": f"C{index % 10}", "linestyle": ("-", "--", ":", "-.")[index // 10 % 4]}


def positions(ax: Any, values: Any, is_date: bool) -> Array:
    """Numbers as they are, and days since 1970 as dates on the horizontal axis."""
    if not is_date:
        return np.asarray(values)
    dates = import_module("matplotlib.dates")
    locator = dates.AutoDateLocator(minticks=2, maxticks=7)
    ax.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
    # Matplotlib refuses dates beyond the year 9999, which tables often use for "never".
    ax.set_xmargin(0)
    return np.asarray(np.clip(values, *_DAYS) + dates.date2num(np.datetime64(0, "D")))
