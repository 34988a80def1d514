"""What the two networks share: starting at random or at an ELM, and training from there."""

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone

from elmwood._arrays.backend import Backend
from elmwood._arrays.threads import serial_blas
from elmwood._calibration.probabilities import Calibration
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.encoding.targets import Task
from elmwood._estimators.elm_classifier import ELMClassifier
from elmwood._estimators.elm_regressor import ELMRegressor
from elmwood._estimators.parameters import FLAG, NOT_NEGATIVE, Allowed, one_of, unless_auto, whole
from elmwood._estimators.supervised import Supervised
from elmwood._methods.network.activations import ACTIVATIONS
from elmwood._methods.network.features import NetworkInputs
from elmwood._methods.network.from_elm import network_from
from elmwood._methods.network.layers import random_network
from elmwood._methods.network.machine import NetworkMachine
from elmwood._methods.network.objective import CalibratedLoss
from elmwood._methods.network.scales import learn_scales
from elmwood._methods.network.training import NetworkTraining
from elmwood._solvers.descent import SOLVERS, Status, Vector
from elmwood._solvers.losses import LogisticLoss, Loss, SoftmaxLoss, SquaredLoss

_LOSSES: dict[Task, Loss] = {
    "classes": SoftmaxLoss(),
    "labels": LogisticLoss(),
    "values": SquaredLoss(),
}
# Below this many multiplications a pass, float64 costs no more than float32.
_LARGE = 2**19
_STARTING_ROWS, _STARTING_CELLS = 2048, 2**19
_SIZES = whole(1) | Allowed(
    "a list of them",
    lambda value: (
        (isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1)
        and all(map(whole(1).contains, value))
    ),
)


def _starting_sample(rows: Rows, rng: np.random.Generator) -> Block:
    return rows.sample(min(_STARTING_ROWS, max(_STARTING_CELLS // (rows.n_inputs + 1), 256)), rng)


class BaseNetwork(Supervised):
    _allowed: ClassVar[Mapping[str, Allowed]] = {
        "layer_sizes": _SIZES,
        "activation": one_of(*ACTIVATIONS),
        "init": one_of("random", "elm")
        | Allowed("an ELM", lambda value: isinstance(value, ELMClassifier | ELMRegressor)),
        "solver": one_of("auto", *SOLVERS),
        "max_iter": whole(0),
        "tol": NOT_NEGATIVE,
    }

    _elm: ClassVar[Any]

    machine_: NetworkMachine
    calibration_: Calibration
    anchor_: Vector | None
    alpha_: float

    def __init__(
        self,
        layer_sizes: int | Sequence[int] = (100,),
        *,
        activation: str = "squareplus",
        init: Any = "random",
        alpha: float | str = "auto",
        solver: str = "auto",
        max_iter: int = 200,
        tol: float = 5e-4,
        warm_start: bool = False,
        random_state: Any = None,
        dtype: Any = "auto",
        device: str = "cpu",
        verbose: Any = False,
    ) -> None:
        self.layer_sizes = layer_sizes
        self.activation = activation
        self.init = init
        self.alpha = alpha
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.random_state = random_state
        self.dtype = dtype
        self.device = device
        self.verbose = verbose

    def __sklearn_clone__(self) -> Self:
        """As usual, but an ELM in `init` stays fitted."""
        twin: Self = super().__sklearn_clone__()
        twin.init = copy.copy(self.init)
        return twin

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train on a table, array or sparse matrix. A fit that fails changes nothing."""
        resumes = (
            self.__sklearn_is_fitted__() and FLAG.contains(self.warm_start) and self.warm_start
        )
        with self._fitting(X, afresh=not resumes):
            rng = self._rng()
            if resumes:
                self._check_shape()
                rows = self._rows_coded_as(self, X, y, sample_weight)
            elif self.init == "random":
                rows = self._start_at_random(X, y, sample_weight, rng)
            else:
                rows = self._start_at_elm(X, y, sample_weight, rng)
            with self._noting_span(rows) as rows, serial_blas():
                alpha = self._train(rows, rng, resumes=resumes)
                self._calibrate(rows, alpha, rng)
        return self

    @property
    def layer_sizes_(self) -> tuple[int, ...]:
        self._require_fitted()
        return self.machine_.network.sizes

    def _sizes(self) -> tuple[int, ...]:
        return tuple(int(size) for size in np.ravel(np.array(self.layer_sizes, dtype=object)))

    def _check_shape(self) -> None:
        shape = self.machine_.network.sizes, self.machine_.network.activation
        if self.anchor_ is None and (self._sizes(), self.activation) != shape:
            raise ValueError(
                f"warm_start continues the fitted network, which has layer_sizes={shape[0]} "
                f"and activation={shape[1]!r}. Set those, or warm_start=False."
            )

    def _start_at_random(self, X: Any, y: Any, weights: Any, rng: np.random.Generator) -> Rows:
        rows, sizes = self._training_rows(X, y, weights), self._sizes()
        sample = _starting_sample(rows, rng)
        inputs = NetworkInputs(
            scales=learn_scales(sample, self._kind == "values") if sizes else None
        )
        network = random_network(inputs(sample.x), sizes, rows.n_outputs, self.activation, rng)
        # The network learns log odds, and every classifier's scores for labels are even at ½.
        offset = 0.5 if self.targets_.task == "labels" else 0.0
        self.machine_, self.anchor_ = NetworkMachine(inputs, network, offset), None
        self.dtype_ = "float32" if rows.n_rows * network.n_weights >= _LARGE else "float64"
        return rows

    def _start_at_elm(self, X: Any, y: Any, weights: Any, rng: np.random.Generator) -> Rows:
        elm = self._elm() if self.init == "elm" else self.init
        if not isinstance(elm, self._elm):
            raise ValueError(
                f"init must be an {self._elm.__name__} for a {type(self).__name__}, "
                f"not an {type(elm).__name__}."
            )
        if elm.constraints or getattr(elm, "certificate_", None):
            raise ValueError("Refining would void the ELM's constraints. Start from one with none.")
        if not elm.__sklearn_is_fitted__():
            elm = self._lend_settings(clone(elm), rng).fit(X, y, weights)
        if (elm.dtype_, self._backend(elm.dtype_).dtype) == ("float64", "float32"):
            raise ValueError(
                "The ELM in init is in float64, and its weights may be too large for float32. "
                "Leave dtype at 'auto', or fit the ELM with dtype='float32'."
            )
        rows = self._rows_coded_as(elm, X, y, weights)
        x = _starting_sample(rows, rng).x
        self.machine_ = network_from(elm.machine_, x, self._sizes(), self.activation, rng)
        self.anchor_, self.dtype_ = self.machine_.network.vector(), elm.dtype_
        if isinstance(elm, ELMClassifier):
            self.calibration_ = elm.calibration_
        else:
            self.intervals_ = elm.intervals_
        return rows

    def _lend_settings(self, elm: Any, rng: np.random.Generator) -> Any:
        """What an unfitted ELM leaves at its default, it takes from this network."""
        own = self.get_params(deep=False) | {"random_state": int(rng.integers(2**31))}
        given, defaults = elm.get_params(deep=False), self._elm().get_params()
        shared = own.keys() & {"class_weight", "random_state", "dtype", "device", "verbose"}
        return elm.set_params(**{key: own[key] for key in shared if given[key] == defaults[key]})

    def _rows_coded_as(self, model: Any, X: Any, y: Any, weights: Any) -> Rows:
        return self._training_rows(X, y, weights, encoder=model.encoder_, targets=model.targets_)

    def _train(self, plain: Rows, rng: np.random.Generator, *, resumes: bool) -> float:
        """Gives the alpha that was used, for rows whose mean weight is 1."""
        backend, start = self._backend(self.dtype_), self.machine_
        rows, mean_weight = start.inputs.rows(replace(plain, backend=backend))
        self.solver_ = "sscg" if self.solver == "auto" else self.solver
        training = NetworkTraining(
            rows,
            start.network,
            self._loss(backend),
            solver=self.solver_,
            max_iter=self.max_iter,
            tol=self.tol,
            anchor=0.0 if self.anchor_ is None else self.anchor_,
        )
        alpha = self.alpha_ if resumes and self.alpha == "auto" else unless_auto(self.alpha, float)
        train = training.refined if resumes or self.anchor_ is not None else training.afresh
        result, used = train(None if alpha is None else alpha / mean_weight, rng)
        if result.status is Status.NOT_FINITE and not result.n_iter:
            raise ValueError(
                "The loss overflows at the start. Lower alpha, correct extreme values in the "
                "data, or use dtype='float64'."
            )
        trained = replace(start, network=start.network.with_vector(result.x))
        self.machine_, self.dtype_ = Backend(dtype=backend.dtype).put(trained), backend.dtype
        self.alpha_ = used * mean_weight if alpha is None else alpha
        self.loss_, self.loss_history_ = result.loss, result.history
        self.n_iter_, self.n_passes_ = result.n_iter, result.n_passes
        self.converged_ = result.converged
        return used

    def _loss(self, backend: Backend) -> Loss | CalibratedLoss:
        loss = _LOSSES[self.targets_.task]
        if self.anchor_ is None or self._kind == "values":
            return loss
        return CalibratedLoss(loss, backend.put(self.calibration_))

    @abstractmethod
    def _calibrate(self, rows: Rows, alpha: float, rng: np.random.Generator) -> None: ...

    def _width(self) -> int:
        return self.machine_.width

    def _details(self) -> list[str]:
        inputs, network = self.machine_.inputs, self.machine_.network
        sizes = ", ".join(f"{size:,}" for size in network.sizes)
        layers = f"{sizes} ({network.activation})" if sizes else "none"
        end = "converged" if self.converged_ else "not yet converged"
        lines = [
            *super()._details(),
            f"Hidden layers: {layers}; {network.n_weights:,} weights; alpha {self.alpha_:.3g}",
            f"Solver: {self.solver_}; {self.n_iter_:,} iterations to loss {self.loss_:.4g}, {end}",
        ]
        if (scales := inputs.scales) is not None and len(scales.logs):
            lines.append(f"Features on a log scale: {len(scales.logs):,}")
        if self.anchor_ is not None:
            lines.append(f"Started from an ELM, of which {inputs.n_fixed:,} nodes stay fixed")
        return lines + (inputs.fixed.describe() if inputs.fixed else [])
