# mypy: disable-error-code="arg-type, assignment"
"""The ELM for complex inputs and outputs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.metrics import r2_score

from elmwood._arrays.backend import HOST, Array, Backend, tensor_like, to_host
from elmwood._basis.layer import Machine
from elmwood._basis.log_scales import learn_log_scales
from elmwood._basis.ranges import clip_to_ranges
from elmwood._calibration.shrinkage import shrunk
from elmwood._data.blocks.progress import progress_for
from elmwood._data.blocks.rows import Block, Index, Rows
from elmwood._data.encoding.numbers import Numbers
from elmwood._data.encoding.table import Table, as_table
from elmwood._data.encoding.weights import checked_weights, counted_rows
from elmwood._estimators.parameters import (
    AUTO,
    FLAG,
    POSITIVE,
    Allowed,
    one_of,
    unless_auto,
)
from elmwood._estimators.supervised import Regressor
from elmwood._methods.complex import choice, inputs, nodes
from elmwood._solvers.ridge.ridge import fit_ridge, require_room
from elmwood._solvers.ridge.solution import Ridge

# A complex function costs about as much as this many multiplications.
_NODE_COST = 200
# Up to this many cells of hidden output, a prediction is one block with no threads.
_DIRECT_CELLS = 2**15
# No holomorphic function is bounded, so a row past the training rows can get a wild value.
# Predictions are held within this many times the targets' greatest distance from their centre.
_REACH = 2.0
_LEAST_RIDGE_SHARE = 0.1
_LEAST_LOG_GAIN = 1.15


class ComplexELMRegressor(Regressor):
    """An extreme learning machine whose inputs, nodes, readout and outputs are complex.

    It minimises Σ w |h(x) β + intercept - y|² + alpha ‖β‖². A real y gives real predictions.

    Parameters
    ----------
    n_nodes : "auto" or int
    node : "tan", "sin", "arctan", "arcsin", "arccos", "tanh", "sinh", "arctanh" or "arcsinh"
    alpha : "auto" or float
        The ridge, 1/C. At 0 the readout is the pseudoinverse.
    weight_scale : "auto" or float
        The root mean square of the nodes' arguments.
    conjugate : "auto" or bool
        Whether nodes also see the inputs' conjugates. Without them, the model is holomorphic.
    fit_intercept, scaling, random_state, dtype, device, verbose : as for `ELMRegressor`
    """

    _allowed: ClassVar[Mapping[str, Allowed]] = {
        "node": one_of(*nodes.FUNCTIONS),
        "weight_scale": AUTO | POSITIVE,
        "conjugate": AUTO | FLAG,
    }

    machine_: Machine
    imaginary_: Numbers
    reach_: Array
    bends_: inputs.Bends | None

    def __init__(
        self,
        n_nodes: int | str = "auto",
        *,
        node: str = "tanh",
        alpha: float | str = "auto",
        weight_scale: float | str = "auto",
        conjugate: bool | str = "auto",
        fit_intercept: bool = True,
        scaling: str = "standard",
        random_state: Any = None,
        dtype: Any = "auto",
        device: str = "cpu",
        verbose: Any = False,
    ) -> None:
        self.n_nodes = n_nodes
        self.node = node
        self.alpha = alpha
        self.weight_scale = weight_scale
        self.conjugate = conjugate
        self.fit_intercept = fit_intercept
        self.scaling = scaling
        self.random_state = random_state
        self.dtype = dtype
        self.device = device
        self.verbose = verbose

    @property
    def n_nodes_(self) -> int:
        self._require_fitted()
        return self.machine_.layer.size

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Draw the nodes and solve for the readout, starting afresh."""
        with self._fitting(X):
            rows, rng = self._encoded_rows(X, y, sample_weight), self._rng()
            auto = min(max(rows.n_rows // 4, 50), 100 + 50 * rows.n_inputs, 1000)
            n_nodes = auto if self.n_nodes == "auto" else int(self.n_nodes)
            # Twice the real nodes take at least the room of the complex ones.
            require_room(rows.n_rows, 2 * n_nodes, rows.n_outputs, rows.backend.device)
            ridge = Ridge(unless_auto(self.alpha, float), self.fit_intercept)
            sample = rows.sample(choice.MOST_ROWS, rng)
            spread = unless_auto(self.weight_scale, float)
            conjugates = [bool(self.conjugate)]
            if self.conjugate == "auto":
                conjugates = [False, True] if abs(sample.x.imag).sum() else [False]
            found = choice.choose(sample, self.node, n_nodes, spread, conjugates, ridge, rng)
            layer = nodes.draw(self.node, n_nodes, sample.x, found.spread, found.conjugate, rng)
            if ridge.alpha is None and found.alpha is not None:
                # Part of the sample's ridge only guards its thin rim, which more rows fill.
                share = max(len(sample) / rows.n_rows, _LEAST_RIDGE_SHARE)
                ridge = Ridge(share * found.alpha, self.fit_intercept)
            solution = fit_ridge(rows, layer, ridge, any_precision=AUTO.contains(self.dtype))
            beta, intercept = solution.beta, solution.intercept
            if self.targets_.bounds is not None and len(sample) == rows.n_rows:
                scored = solution.left_out(len(sample), rng)
                held_out = Block(scored.x.real, scored.t.real, scored.w)
                beta, intercept = shrunk(HOST.put(beta), HOST.put(intercept), held_out)
            machine = Machine(layer, beta, intercept)
            self.machine_ = Backend(dtype=solution.dtype).put(machine)
            self.weight_scale_, self.conjugate_ = found.spread, found.conjugate
            self.alpha_, self.dtype_, self.solver_ = solution.alpha, solution.dtype, solution.method
        return self

    def predict(self, X: Any) -> Array:
        real, imaginary = inputs.parts(X)
        queries, machine = self._queries(real), self.machine_
        table = queries.table
        other = inputs.zeros_like(table) if imaginary is None else self._table(as_table(imaginary))
        values = self._values(self._complex_scores(table, other))
        for rows, mixture, x in queries.stand_ins(self.dtype_, 2 * machine.layer.size):
            second = self.imaginary_.encode(other, rows, self.dtype_)[mixture.owners]
            scores = machine(inputs.combined(x, second, self._bends()))
            values[rows] = mixture.mean(self._values(scores))
        return tensor_like(values, X)

    def _values(self, scores: Array) -> Array:
        scores = scores if self.targets_.centre.dtype.kind == "c" else scores.real
        clipped = scores / np.maximum(abs(scores) / self.reach_, 1)
        return self.targets_.decode(clipped)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R², with |error|² for the squared error, averaged over the outputs."""
        predicted, sample_weight = self.predict(to_host(X)), to_host(sample_weight)
        predicted = predicted.reshape(len(predicted), -1)
        _, y = inputs.learn_targets(y, len(predicted), type(self).__name__, True)
        if y.size != predicted.size:
            raise ValueError(f"y has shape {y.shape}, but the predictions {predicted.shape}.")
        scores = [
            r2_score(
                np.column_stack([true.real, true.imag]),
                np.column_stack([found.real, found.imag]),
                sample_weight=sample_weight,
                multioutput="variance_weighted",
            )
            for true, found in zip(y.reshape(predicted.shape).T, predicted.T, strict=True)
        ]
        return float(np.mean(scores))

    def _bends(self) -> inputs.Bends | None:
        return getattr(self, "bends_", None)

    def _is_bounded(self) -> bool:
        return self.n_nodes == self.alpha == "auto" and bool(self.fit_intercept)

    def _complex_scores(self, real: Table, imaginary: Table) -> Array:
        width, index = self.machine_.layer.size, slice(0, real.n_rows)
        if real.n_rows * width <= _DIRECT_CELLS and self.device == "cpu":
            parts = self.encoder_, self.imaginary_, self._bends()
            return self.machine_(inputs.encode(*parts, real, imaginary, index, self.dtype_))
        rows = self._complex_rows(real, imaginary).in_dtype(self.dtype_)
        rows.backend.require()
        machine = rows.backend.put(self.machine_)
        return rows.stacked(
            lambda x: to_host(machine(x)),
            work_per_row=width * (4 * rows.n_inputs + _NODE_COST),
            width=width,
        )

    def _encoded_rows(self, X: Any, y: Any, sample_weight: Any) -> Rows:
        real, imaginary = inputs.parts(X)
        table = as_table(real)
        other = inputs.zeros_like(table) if imaginary is None else as_table(imaginary)
        owner = type(self).__name__
        self.targets_, y = inputs.learn_targets(y, table.n_rows, owner, self.fit_intercept)
        weights = checked_weights(sample_weight, table.n_rows)
        counted = counted_rows(weights)
        targets = self.targets_.encode(y if counted is None else y[counted], "complex128")
        if y.dtype.kind != "c" and self._is_bounded():
            self.targets_ = self.targets_.bounded(y if counted is None else y[counted])
        self.reach_ = _REACH * np.maximum(abs(targets).max(axis=0), 1)
        self.encoder_, self.imaginary_ = inputs.learn_encoders(table, other, self.scaling, counted)
        is_plain = self.encoder_.width and not self.encoder_.numbers.stays_sparse
        if imaginary is None and is_plain and self.targets_.bounds is not None:
            plain = replace(self._rows(table, self.encoder_), backend=HOST).subset(counted)
            sample = plain.sample(choice.MOST_ROWS, np.random.default_rng(0))
            self.bends_ = clip_to_ranges(plain), learn_log_scales(sample.x, _LEAST_LOG_GAIN)[0]
        return self._complex_rows(table, other, y, weights).subset(counted)

    def _complex_rows(
        self, real: Table, imaginary: Table, y: Array = None, weights: Array = None
    ) -> Rows:
        parts, coding = (self.encoder_, self.imaginary_, self._bends()), self.targets_

        def source(index: Index, dtype: str) -> Block:
            return Block(
                inputs.encode(*parts, real, imaginary, index, dtype),
                None if y is None else coding.encode(y[index], "complex128"),
                None if weights is None else weights[index],
            )

        shape = (real.n_rows, self.encoder_.width, coding.n_outputs)
        return Rows(source, *shape, self._backend(), progress_for(self.verbose))

    def _details(self) -> list[str]:
        seen = "the inputs and their conjugates" if self.conjugate_ else "the inputs alone"
        return [
            *super()._details(),
            f"Nodes: {self.n_nodes_:,} complex {self.machine_.layer.groups[0].label()}, "
            f"of {seen}, at weight scale {self.weight_scale_:.3g}",
            self._readout_line(),
        ]
