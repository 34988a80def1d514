"""The ELM for complex inputs and outputs."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from elmwood._arrays.backend import HOST, Array, Backend, dense, tensor_like, to_host
from elmwood._basis.complex import FUNCTIONS, draw
from elmwood._basis.layer import Layer, Machine
from elmwood._basis.log_scales import learn_log_scales
from elmwood._basis.ranges import clip_to_ranges
from elmwood._calibration.shrinkage import shrunk_machine
from elmwood._data.blocks.progress import progress_for
from elmwood._data.blocks.rows import Block, Index, Rows, block_rows_for, even_slices
from elmwood._data.encoding.queries import Mixture, Pooled
from elmwood._data.encoding.table import Table, as_table
from elmwood._data.encoding.weights import checked_weights, counted_rows
from elmwood._estimators.parameters import AUTO, FLAG, POSITIVE, Allowed, one_of, unless_auto
from elmwood._estimators.regressor import Regressor
from elmwood._methods.complex import choice
from elmwood._methods.complex.inputs import learn_encoders, learn_targets, parts, zeros_like
from elmwood._methods.complex.machine import ComplexInputs, ComplexMachine
from elmwood._solvers.ridge.ridge import fit_ridge, require_room
from elmwood._solvers.ridge.solution import Ridge, Solution

# Scores are clipped to this many times the targets' greatest distance from their centre.
_REACH = 2.0
_LEAST_RIDGE_SHARE = 0.1
_LEAST_LOG_GAIN = 1.15


def _has_real_targets(model: Any) -> bool:
    return not model.__sklearn_is_fitted__() or model.machine_.is_real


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

    Attributes
    ----------
    n_nodes_, alpha_, weight_scale_, conjugate_ : int, float, float, bool
        What was given or chosen.
    solver_ : str

    References
    ----------
    .. [1] M.-B. Li, G.-B. Huang, P. Saratchandran and N. Sundararajan, "Fully complex extreme
       learning machine", Neurocomputing 68 (2005), 306–314.

    Examples
    --------
    >>> import numpy as np
    >>> from elmwood import ComplexELMRegressor
    >>> z = np.random.default_rng(0).normal(size=(200, 2)).view(complex)
    >>> model = ComplexELMRegressor(random_state=0).fit(z, z[:, 0] ** 2)
    >>> model.predict([[1 + 0.5j]]).round(2)
    array([0.75+1.j])
    """

    _allowed: ClassVar[Mapping[str, Allowed]] = {
        "node": one_of(*FUNCTIONS),
        "weight_scale": AUTO | POSITIVE,
        "conjugate": AUTO | FLAG,
    }

    machine_: ComplexMachine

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
        return self.machine_.machine.layer.size

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Draw the nodes and solve for the readout, starting afresh."""
        with self._fitting(X):
            real, imaginary = parts(X)
            table, rng = as_table(real), self._rng()
            other = zeros_like(table) if imaginary is None else as_table(imaginary)
            weights = checked_weights(sample_weight, table.n_rows)
            counted = counted_rows(weights)
            y, reach = self._code_targets(y, table.n_rows, counted)
            inputs = self._code_inputs(table, other, counted, are_real=imaginary is None)
            both = self._rows_of_parts(inputs, table, other, y, weights).subset(counted)
            with self._noting_span(both) as both:
                rows = inputs.rows(both)
                layer, ridge = self._draw_nodes(rows, rng)
                solution = fit_ridge(rows, layer, ridge, any_precision=AUTO.contains(self.dtype))
            machine = HOST.put(Machine(layer, solution.beta, solution.intercept))
            self.alpha_, self.dtype_, self.solver_ = solution.alpha, solution.dtype, solution.method
            if is_real := y.dtype.kind != "c":
                machine = self._calibrated(machine, solution, rows, rng)
            backend = Backend(dtype=self.dtype_)
            self.machine_ = ComplexMachine(inputs, backend.put(machine), reach, is_real)
        return self

    predict_interval = available_if(_has_real_targets)(Regressor.predict_interval)
    calibrate_intervals = available_if(_has_real_targets)(Regressor.calibrate_intervals)
    # Nodes that see conjugates have no complex derivative.
    input_gradients = available_if(lambda _: False)(Regressor.input_gradients)

    def outside_training(self, X: Any) -> Array:
        """Whether each row has what no training row had, in its real or its imaginary parts."""
        real, other = self._split(X)
        span, width, scaling = self._span(), self.encoder_.width, self.machine_.inputs.imaginary
        is_outside = super().outside_training(real)
        for rows in even_slices(slice(0, other.n_rows), block_rows_for(width)):
            x = dense(scaling.encode(other, rows, "float64"))
            is_outside[rows] |= ((x < span.low[width:]) | (x > span.high[width:])).any(axis=1)
        return is_outside

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R², with |error|² for the squared error, averaged over the outputs."""
        from sklearn.metrics import r2_score

        predicted, sample_weight = self.predict(to_host(X)), to_host(sample_weight)
        predicted = predicted.reshape(len(predicted), -1)
        _, y = learn_targets(y, len(predicted), type(self).__name__, centred=True)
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

    def _is_bounded(self) -> bool:
        return self.n_nodes == self.alpha == "auto" and bool(self.fit_intercept)

    def _code_targets(self, y: Any, n_rows: int, counted: Array | None) -> tuple[Array, Array]:
        """Set `targets_`. Gives y as numbers, and the greatest modulus that a score may have."""
        coding, y = learn_targets(y, n_rows, type(self).__name__, centred=self.fit_intercept)
        used = y if counted is None else y[counted]
        self.targets_ = (
            coding.bounded(used) if y.dtype.kind != "c" and self._is_bounded() else coding
        )
        return y, _REACH * np.maximum(abs(coding.encode(used, "complex128")).max(axis=0), 1)

    def _code_inputs(
        self, real: Table, imaginary: Table, counted: Array | None, *, are_real: bool
    ) -> ComplexInputs:
        """Set `encoder_`, which reads the real parts."""
        self.encoder_, scaling = learn_encoders(real, imaginary, self.scaling, counted)
        is_dense = self.encoder_.width and not self.encoder_.numbers.stays_sparse
        if not (are_real and is_dense and self.targets_.bounds is not None):
            return ComplexInputs(scaling)
        rows = self._on_host(real).subset(counted)
        sample = rows.sample(choice.MOST_ROWS, np.random.default_rng(0))
        logs, _ = learn_log_scales(sample.x, _LEAST_LOG_GAIN)
        return ComplexInputs(scaling, clip_to_ranges(rows), logs)

    def _rows_of_parts(
        self, inputs: ComplexInputs, real: Table, imaginary: Table, y: Array, weights: Array | None
    ) -> Rows:
        encoder, coding = self.encoder_, self.targets_

        def source(index: Index, dtype: str) -> Block:
            x = inputs.beside(encoder.encode(real, index, dtype), imaginary, index)
            own = None if weights is None else weights[index]
            return Block(x, coding.encode(y[index], "complex128"), own)

        shape = real.n_rows, encoder.width + len(inputs.imaginary.columns), coding.n_outputs
        return Rows(source, *shape, self._backend(), progress_for(self.verbose))

    def _draw_nodes(self, rows: Rows, rng: np.random.Generator) -> tuple[Layer, Ridge]:
        """With what is "auto" chosen on a sample."""
        auto = min(max(rows.n_rows // 4, 50), 100 + 50 * rows.n_inputs, 1000)
        n_nodes = auto if self.n_nodes == "auto" else int(self.n_nodes)
        # Twice the real nodes take at least the room of the complex ones.
        require_room(rows.n_rows, 2 * n_nodes, rows.n_outputs, rows.backend.device)
        ridge = Ridge(unless_auto(self.alpha, float), self.fit_intercept)
        sample, spread = rows.sample(choice.MOST_ROWS, rng), unless_auto(self.weight_scale, float)
        conjugates = [bool(self.conjugate)]
        if self.conjugate == "auto":
            conjugates = [False, True] if abs(sample.x.imag).sum() else [False]
        found = choice.choose(sample, self.node, n_nodes, spread, conjugates, ridge, rng)
        self.weight_scale_, self.conjugate_ = found.spread, found.conjugate
        if ridge.alpha is None and found.alpha is not None:
            # Part of the sample's ridge only guards its thin rim, which more rows fill.
            share = max(len(sample) / rows.n_rows, _LEAST_RIDGE_SHARE)
            ridge = Ridge(share * found.alpha, self.fit_intercept)
        return draw(self.node, n_nodes, sample.x, found.spread, found.conjugate, rng), ridge

    def _calibrated(
        self, machine: Machine, solution: Solution, rows: Rows, rng: np.random.Generator
    ) -> Machine:
        """For real targets: learn the intervals, and shrink a default model of few rows."""

        def held_out(most: int) -> Block:
            scored = solution.left_out(most, rng)
            return Block(scored.x.real, scored.t.real, scored.w)

        if self.targets_.bounds is None or rows.n_rows > choice.MOST_ROWS:
            self._learn_calibration(held_out, rows.n_rows)
        else:
            machine, shrunk = shrunk_machine(machine, held_out(rows.n_rows))
            self._learn_calibration(lambda _: shrunk, rows.n_rows)
        return machine

    def _split(self, X: Any) -> tuple[Any, Table]:
        """The real part of X as it came, and the imaginary part with the model's columns."""
        real, imaginary = parts(X)
        if imaginary is None:
            return real, zeros_like(self._table(real))
        return real, self._table(as_table(imaginary))

    def _apply(
        self,
        X: Any,
        model: Any,
        function: Callable[[Any, Array], Array],
        width: int,
        finish: Callable[[Array], Array] | None = None,
    ) -> Array:
        """As for any estimator, with the imaginary parts beside the encoded rows."""
        real, other = self._split(to_host(X))
        queries, inputs = self._queries(real), self.machine_.inputs

        def encode(index: Index, dtype: str) -> Array:
            return inputs.beside(queries.encode(index, dtype), other, index)

        result = self._run(model, function, width, finish, encode, other.n_rows)
        for rows, mixture, x in queries.stand_ins(self.dtype_, 2 * width):
            found = function(model, inputs.beside(x, other, rows[mixture.owners]))
            if isinstance(finish, Pooled):
                result[rows] = finish.pool(mixture, found)
            else:
                result[rows] = mixture.mean(found if finish is None else finish(found))
        return tensor_like(result, X)

    def _mean_of(self, mixture: Mixture, values: Array) -> Array:
        return super()._mean_of(mixture, values) if self.machine_.is_real else mixture.mean(values)

    def _width(self) -> int:
        """A complex function costs as much as several real ones."""
        return 4 * self.n_nodes_

    def _details(self) -> list[str]:
        seen = "the inputs and their conjugates" if self.conjugate_ else "the inputs alone"
        return [
            *super()._details(),
            f"Nodes: {self.n_nodes_:,} complex {self.machine_.machine.layer.groups[0].label()}, "
            f"of {seen}, at weight scale {self.weight_scale_:.3g}",
            self._readout_line(),
        ]
