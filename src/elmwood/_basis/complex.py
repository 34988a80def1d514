"""Fully complex nodes g(a·x + b), held finite near their poles."""

from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import Array, empty_columns, is_tensor, namespace
from elmwood._arrays.elementwise import clip, compiled_for
from elmwood._arrays.linalg import product, squared_norms
from elmwood._basis.base import Group
from elmwood._basis.dense import project
from elmwood._basis.layer import Layer
from elmwood._tracing.graph import NotTraceableError

FUNCTIONS = {
    "tan": "tan",
    "sin": "sin",
    "arctan": "atan",
    "arcsin": "asin",
    "arccos": "acos",
    "tanh": "tanh",
    "sinh": "sinh",
    "arctanh": "atanh",
    "arcsinh": "asinh",
}
"""Each node's name, to that of its function in the array API."""

# Either part of an output is held to this, so that a row near a pole cannot outweigh the others.
LIMIT = 10.0
# Far past the limit, and far short of overflow.
_REACH = 30.0
_COMPILED = ("tan", "sin", "tanh", "sinh")
# NumPy's time for either part of a complex function, in real activations.
_NUMPY_COST = 2


@dataclass(frozen=True, eq=False)
class ComplexNodes(Group):
    """g(a·x + c·x̄ + b), where c is `mirrored`. Without it, the node is holomorphic."""

    mirrored: Array | None = None

    def write(self, x: Array, out: Array) -> None:
        assert isinstance(self.node, str)
        project(x, self.weights, self.biases, out)
        if self.mirrored is not None:
            other = empty_columns(out.shape[0], self.size, out)
            product(x.conj(), self.mirrored, other)
            out += other
        is_flat = not is_tensor(out) and out.flags.forc
        parts = [out.ravel("K").view(out.real.dtype)] if is_flat else [out.real, out.imag]
        if self.node in _COMPILED and is_flat and compiled_for(parts[0], _NUMPY_COST):
            from elmwood._basis.compiled_complex import apply

            apply(parts[0], "tan" in self.node, self.node in ("tan", "sin"), _REACH, LIMIT)
            return
        if self.node in ("sin", "sinh"):
            clip(out.imag if self.node == "sin" else out.real, -_REACH, _REACH)
        # A row right on a branch point gives an infinity, which the limit then removes.
        with np.errstate(divide="ignore"):
            getattr(namespace(out), FUNCTIONS[self.node])(out, out=out)
        for part in parts:
            clip(part, -LIMIT, LIMIT)

    def trace(self, x: Array) -> Array:
        raise NotTraceableError("it works with complex numbers.")


def draw(
    node: str, n_nodes: int, x: Array, spread: float, conjugate: bool, rng: np.random.Generator
) -> Layer:
    """Nodes whose arguments, on rows like `x`, have a root mean square near `spread`."""

    def normal(scale: float, *shape: int) -> Array:
        drawn: Array = scale * rng.standard_normal((*shape, 2)).view(complex)[..., 0] / 2**0.5
        return drawn

    energy = float(squared_norms(abs(x)).mean()) or 1.0
    gain = spread * (0.8 / energy / (1 + conjugate)) ** 0.5
    weights, biases = normal(gain, x.shape[1], n_nodes), normal(spread * 0.2**0.5, n_nodes)
    mirrored = normal(gain, x.shape[1], n_nodes) if conjugate else None
    return Layer((ComplexNodes(node, weights, biases, False, mirrored),))
