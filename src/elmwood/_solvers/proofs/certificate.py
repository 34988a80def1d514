"""The certificate: the one place where a machine is declared to meet its constraints."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._arrays.threads import serial_blas
from elmwood._basis.layer import Machine
from elmwood._basis.types import TYPES
from elmwood._data.encoding.boxes import Box, ColumnSpace, rounded_down
from elmwood._data.encoding.targets import Values
from elmwood._solvers.proofs import taylor
from elmwood._solvers.proofs.enclosure import can_enclose, least_sum
from elmwood._solvers.proofs.system import ConstraintSystem, Inequality, system_of
from elmwood.constraints import Constraint

MAX_CELLS = 200_000
SMOOTH_NODES = ", ".join(name for name, kind in TYPES.items() if kind.series)
_BY_CONSTRUCTION = "by construction, node by node"
_BY_SEARCH = "by branch and bound"
_BY_CLIPPING = "by clipping the output"
_BY_EVALUATION = "by evaluation, to within rounding"


@dataclass(frozen=True)
class Proof:
    """One constraint's. It holds with at least `margin` to spare, in its own units.

    If it is not proved, `margin` is NaN, or is negative at the `counterexample` that was found.
    """

    constraint: str
    is_proved: bool
    method: str
    margin: float
    n_cells: int = 0
    counterexample: dict[str, float] | None = None

    def __str__(self) -> str:
        cells = f"{_BY_SEARCH} on {self.n_cells:,} cells"
        method = self.method.replace(_BY_SEARCH, cells)
        if self.is_proved:
            return f"{self.constraint}: proved {method}; margin {self.margin:.3g}"
        if self.counterexample is None:
            return f"{self.constraint}: NOT PROVED {method}"
        where = ", ".join(f"{name} = {value:.9g}" for name, value in self.counterexample.items())
        return f"{self.constraint}: VIOLATED by {-self.margin:.3g} at {where}"


@dataclass(frozen=True, eq=False)
class Limit:
    """`output` is clipped to `low` and `high` within `box`, or everywhere if that is None."""

    output: int
    low: float
    high: float
    box: Box | None


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """True if every constraint is proved, in exact arithmetic, over its whole region.

    In the regions, computed predictions are within `rounding` of a function that obeys them.
    Bounds on the output hold exactly, so if nothing else was asked, `rounding` is 0.
    """

    proofs: tuple[Proof, ...]
    rounding: float
    regions: tuple[Box, ...]
    limits: tuple[Limit, ...]

    def __bool__(self) -> bool:
        return all(proof.is_proved for proof in self.proofs)

    def __repr__(self) -> str:
        count = sum(proof.is_proved for proof in self.proofs)
        lines = [f"Certificate: {count} of {len(self.proofs)} constraints proved"]
        lines += [f"  {proof}" for proof in self.proofs]
        if self.rounding:
            lines.append(f"  Rounding moves a prediction by at most {self.rounding:.2g}")
        return "\n".join(lines)

    @property
    def is_clipped(self) -> bool:
        """Whether the limits do more than absorb rounding."""
        return any(_BY_CLIPPING in proof.method for proof in self.proofs)

    def clip(self, x: Array, values: Array) -> Array:
        """`values`, as (rows, outputs) in the user's units, within the limits."""
        for limit in self.limits:
            applies = np.arange(values.shape[1]) == limit.output
            if limit.box is not None:
                applies = applies & limit.box.holds(x)[:, None]
            values = np.where(applies, values.clip(limit.low, limit.high), values)
        return values


@dataclass(frozen=True)
class Verdict:
    method: str
    search: taylor.BoundSearch

    @property
    def is_proved(self) -> bool:
        return self.search.least >= 0


def verdict_on(machine: Machine, inequality: Inequality, max_cells: int = MAX_CELLS) -> Verdict:
    nothing = np.zeros(0)
    if can_enclose(machine.layer, inequality) and (least := least_sum(machine, inequality)) >= 0:
        return Verdict(_BY_CONSTRUCTION, taylor.BoundSearch(least, 0, nothing, nothing))
    is_narrow = np.count_nonzero(inequality.box.radius) <= taylor.MAX_FEATURES
    if is_narrow and taylor.can_expand(machine.layer):
        return Verdict(_BY_SEARCH, taylor.search(machine, inequality, max_cells))
    return Verdict(_BY_CONSTRUCTION, taylor.BoundSearch(math.nan, 0, nothing, nothing))


def verify(
    machine: Machine,
    constraints: Sequence[Constraint],
    space: ColumnSpace,
    targets: Values,
    *,
    dtype: str,
    is_clipped: bool,
) -> Certificate:
    """Try to prove constraints of a machine on the host that was fitted without them."""
    system = system_of(constraints, space, targets)
    if is_clipped or not (taylor.can_expand(machine.layer) or can_enclose(machine.layer, None)):
        raise ValueError(
            f"Only a model of {SMOOTH_NODES} nodes whose output is not clipped can be verified "
            "after fitting. Give the constraints to fit instead."
        )
    with serial_blas():
        verdicts = [verdict_on(machine, each) for each in system.inequalities]
    return replace(certify(machine, system, verdicts, targets, space.numbers, dtype), limits=())


def certify(
    machine: Machine | None,
    system: ConstraintSystem,
    verdicts: Sequence[Verdict],
    targets: Values,
    name_point: Callable[[Array], dict[str, float]],
    dtype: str = "float64",
) -> Certificate:
    """`verdicts` are this machine's, on `system.inequalities`. Clipping alone needs no machine."""
    found: list[list[Proof]] = [[] for _ in system.names]
    for inequality, verdict in zip(system.inequalities, verdicts, strict=True):
        search, margin, where = verdict.search, verdict.search.least, None
        if search.values.min(initial=0) < 0:
            margin, where = float(search.values[0]), name_point(search.suspects[0])
        proof = Proof("", verdict.is_proved, verdict.method, margin, search.n_cells, where)
        found[inequality.source].append(proof)
    for inequality in system.clipped:
        found[inequality.source].append(Proof("", True, _BY_CLIPPING, 0.0))
    rounding = 0.0
    if machine is not None:
        errors = rounding_errors(machine, system.hull, dtype)
        for equality in system.equalities:
            miss = abs(
                float(machine(equality.point[None, :])[0, equality.output]) - equality.target
            )
            is_met = bool(miss <= errors[equality.output])
            margin = 0.0 if is_met else -miss * float(targets.scale[equality.output])
            where = None if is_met else name_point(equality.point)
            found[equality.source].append(Proof("", is_met, _BY_EVALUATION, margin, 0, where))
        # Enough for a pinned value too, which misses by one such error and is checked with one.
        shift = max((each.shift for each in system.equalities), default=0)
        of_centre = 4 * np.finfo(dtype).eps * np.abs(targets.centre)
        rounding = float(((4 * errors + shift) * targets.scale + of_centre).max())
    inequalities = system.inequalities + system.clipped
    limits = [_limit(each, each.box) for each in system.inequalities if each.order == 0]
    limits += [_limit(each, each.box if each.has_region else None) for each in system.clipped]
    proofs = tuple(map(_joined, system.names, found, strict=True))
    return Certificate(proofs, rounding, tuple(each.box for each in inequalities), tuple(limits))


def rounding_errors(machine: Machine, box: Box, dtype: str = "float64") -> Array:
    """The most by which rounding moves each output in `box`, that of scaling included."""
    sizes, shifts = np.hstack(
        [group.sensitivity(box.low, box.high) for group in machine.layer.groups]
    )
    n_terms, n_features = machine.layer.size + 64, len(box.low) + 8
    per_node = n_terms * sizes + n_features * shifts
    sums: Array = per_node @ np.abs(machine.beta) + n_terms * abs(machine.intercept)
    return float(np.finfo(dtype).eps) * sums


def _limit(inequality: Inequality, box: Box | None) -> Limit:
    inner = -inequality.sign * rounded_down(-inequality.sign * inequality.bound) + 0.0
    ends = (inner, math.inf) if inequality.sign > 0 else (-math.inf, inner)
    return Limit(inequality.terms[0].output, *ends, box)


def _joined(name: str, parts: list[Proof]) -> Proof:
    worst = min(parts, key=lambda p: (p.is_proved, p.counterexample is None, p.margin))
    method = " and ".join(dict.fromkeys(part.method for part in parts))
    n_cells = sum(part.n_cells for part in parts)
    return Proof(name, worst.is_proved, method, worst.margin + 0.0, n_cells, worst.counterexample)
