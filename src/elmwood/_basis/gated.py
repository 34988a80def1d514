"""Nodes that join a layer later, and are zero on every row that it has learnt from so far."""

from dataclasses import dataclass, field, replace

import numpy as np

from elmwood._arrays.backend import Array, namespace
from elmwood._basis.layer import Layer


@dataclass(frozen=True, eq=False)
class Clip:
    """Each of `columns`, clipped to `low` and `high`, less `centre` and over `scale`.

    First the features `added` go into those that their rows of `onto` pick with a 1.
    """

    columns: Array
    added: Array
    onto: Array
    low: Array
    high: Array
    centre: Array
    scale: Array

    @property
    def size(self) -> int:
        return len(self.columns)

    def __call__(self, x: Array) -> Array:
        xp, values = namespace(x), x[:, self.columns]
        if len(self.added):
            values = values + x[:, self.added] @ self.onto
        scaled: Array = (
            xp.minimum(xp.maximum(values, self.low), self.high) - self.centre
        ) / self.scale
        return scaled

    def after(self, outer: Clip) -> Clip:
        """This clip of the output of another, which does not scale or add to what this adds."""
        low, high = (end[self.columns].clip(self.low, self.high) for end in (outer.low, outer.high))
        added = np.concatenate([outer.columns[self.added], outer.added])
        onto = np.vstack([self.onto, outer.onto[:, self.columns]])
        return Clip(outer.columns[self.columns], added, onto, low, high, self.centre, self.scale)


@dataclass(frozen=True, eq=False)
class Gate:
    """Zero while `columns` lie between `low` and `high`. Outside, it rises to `height`.

    `rates` are the shares of that for each unit of distance.
    """

    columns: Array
    low: Array
    high: Array
    rates: Array
    height: float

    def __call__(self, x: Array) -> Array:
        xp, values = namespace(x), x[:, self.columns]
        beyond = xp.maximum(self.low - values, values - self.high)
        # Rows often lie right on an end, and there the gate's gradient should be 0.
        distances = xp.where(beyond > 0, beyond, 0.0)
        return self.height * xp.clip(distances @ self.rates[:, None], None, 1.0)


@dataclass(frozen=True, eq=False)
class Gated(Layer):
    """A layer's outputs times a `gate` on the features."""

    transform: Clip = field()
    gate: Gate

    def write(self, x: Array, out: Array) -> None:
        super().write(x, out)
        out *= self.gate(x)

    def trace(self, x: Array) -> Array:
        gated: Array = super().trace(x) * self.gate(x)
        return gated


def joined(layer: Layer, clip: Clip, more: Gated) -> Layer:
    """`layer` on the output of `clip`, then `more`. Earlier additions stay side by side."""
    if not any(isinstance(group, Gated) for group in layer.groups):
        return Layer((Layer((layer,), clip), more))
    parts = [replace(part, transform=part.transform.after(clip)) for part in layer.groups]
    for place, part in enumerate(parts[1:], 1):
        gate = replace(part.gate, columns=clip.columns[part.gate.columns])
        parts[place] = replace(part, gate=gate)
    return Layer((*parts, more))
