# mypy: disable-error-code="no-any-return"
"""What the two networks share: starting at random or at an ELM, and training from there."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone

from elmwood._arrays.backend import Array, Backend
from elmwood._arrays.threads import serial_blas
from elmwood._calibration.probabilities import Calibration
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.encoding.targets import Task
from elmwood._estimators.elm_classifier import ELMClassifier
from elmwood._estimators.elm_regressor import ELMRegressor
from elmwood._estimators.parameters import FLAG, NOT_NEGATIVE, Allowed, one_of, whole
from elmwood._estimators.supervised import Supervised
from elmwood._methods.network.activations import ACTIVATIONS
from elmwood._methods.network.features import Features
from elmwood._methods.network.from_elm import unfolded
from elmwood._methods.network.layers import Network, random_network
from elmwood._methods.network.losses import (
    Loss,
    logistic_log_loss,
    softmax_log_loss,
    squared_error,
    through,
)
from elmwood._methods.network.scales import learn_scales
from elmwood._methods.network.training import Training
from elmwood._solvers.descent import SOLVERS, Status, Vector

_LOSSES: dict[Task, Loss] = {
    "classes": softmax_log_loss,
    "labels": logistic_log_loss,
    "values": squared_error,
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


class FeedForward(Supervised):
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

    features_: Features
    network_: Network
    calibration_: Calibration | None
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
                plain = self._rows_coded_as(self, X, y, sample_weight)
            elif self.init == "random":
                plain = self._start_at_random(X, y, sample_weight, rng)
            else:
                plain = self._start_at_elm(X, y, sample_weight, rng)
            with serial_blas():
                self._train(plain, resumes, rng)
        return self

    @property
    def layer_sizes_(self) -> tuple[int, ...]:
        self._require_fitted()
        return self.network_.sizes

    def _sizes(self) -> tuple[int, ...]:
        return tuple(int(size) for size in np.ravel(np.array(self.layer_sizes, dtype=object)))

    def _check_shape(self) -> None:
        shape = self.network_.sizes, self.network_.activation
        if self.anchor_ is None and (self._sizes(), self.activation) != shape:
            raise ValueError(
                f"warm_start continues the fitted network, which has layer_sizes={shape[0]} "
                f"and activation={shape[1]!r}. Set those, or warm_start=False."
            )

    def _start_at_random(self, X: Any, y: Any, weights: Any, rng: np.random.Generator) -> Rows:
        plain = self._training_rows(X, y, weights)
        sample = _starting_sample(plain, rng)
        scales = learn_scales(sample, self._kind == "values") if self._sizes() else None
        self.features_ = Features(scales=scales)
        self.calibration_ = self.anchor_ = None
        x = self.features_(sample.x)
        self.network_ = random_network(x, self._sizes(), plain.n_outputs, self.activation, rng)
        self.dtype_ = "float32" if plain.n_rows * self.network_.n_weights >= _LARGE else "float64"
        return plain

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
        plain = self._rows_coded_as(elm, X, y, weights)
        x = _starting_sample(plain, rng).x
        self.features_, self.network_ = unfolded(
            elm.machine_, x, self._sizes(), self.activation, rng
        )
        self.calibration_, self.dtype_ = getattr(elm, "calibration_", None), elm.dtype_
        self.anchor_ = self.network_.vector()
        return plain

    def _lend_settings(self, elm: Any, rng: np.random.Generator) -> Any:
        """What an unfitted ELM leaves at its default, it takes from this network."""
        own = self.get_params(deep=False) | {"random_state": int(rng.integers(2**31))}
        given, defaults = elm.get_params(deep=False), self._elm().get_params()
        shared = own.keys() & {"class_weight", "random_state", "dtype", "device", "verbose"}
        return elm.set_params(**{key: own[key] for key in shared if given[key] == defaults[key]})

    def _rows_coded_as(self, model: Any, X: Any, y: Any, weights: Any) -> Rows:
        return self._training_rows(X, y, weights, encoder=model.encoder_, targets=model.targets_)

    def _train(self, plain: Rows, resumes: bool, rng: np.random.Generator) -> None:
        backend = self._backend(self.dtype_)
        rows, unit = self.features_.rows(replace(plain, backend=backend))
        loss = _LOSSES[self.targets_.task]
        if self.calibration_ is not None:
            loss = through(backend.put(self.calibration_).logits, loss)
        self.solver_ = "sscg" if self.solver == "auto" else self.solver
        anchor = 0.0 if self.anchor_ is None else self.anchor_
        training = Training(
            rows, self.network_, loss, self.solver_, self.max_iter, self.tol, anchor
        )
        if not isinstance(self.alpha, str):
            self.alpha_ = float(self.alpha)
        known = self.alpha_ / unit if hasattr(self, "alpha_") else None
        train = training.refined if resumes or self.anchor_ is not None else training.afresh
        result, alpha = train(known, rng)
        if result.status is Status.NOT_FINITE and not result.n_iter:
            raise ValueError(
                "The loss overflows at the start. Lower alpha, correct extreme values in the "
                "data, or use dtype='float64'."
            )
        if known is None:
            self.alpha_ = alpha * unit
        self.dtype_, host = backend.dtype, Backend(dtype=backend.dtype)
        self.features_, self.network_ = host.put(
            (self.features_, self.network_.with_vector(result.x))
        )
        self.loss_, self.loss_history_ = result.loss, result.history
        self.n_iter_, self.n_passes_ = result.n_iter, result.n_passes
        self.converged_ = result.converged

    def _scores(self, X: Any, finish: Callable[[Array], Array]) -> Array:
        def scores(parts: Any, x: Array) -> Array:
            features, network, guard = parts
            found = network.scores(features(x))
            return found if guard is None else guard(x, found)

        parts = self.features_, self.network_, getattr(self, "guard_", None)
        width = 2 * self.network_.scratch_rows + self.features_.n_fixed
        return self._apply(X, parts, scores, width, finish)

    def _details(self) -> list[str]:
        network = self.network_
        sizes = ", ".join(f"{size:,}" for size in network.sizes)
        layers = f"{sizes} ({network.activation})" if sizes else "none"
        end = "converged" if self.converged_ else "not yet converged"
        lines = [
            *super()._details(),
            f"Hidden layers: {layers}; {network.n_weights:,} weights; alpha {self.alpha_:.3g}",
            f"Solver: {self.solver_}; {self.n_iter_:,} iterations to loss {self.loss_:.4g}, {end}",
        ]
        if (scales := self.features_.scales) is not None and len(scales.logs):
            lines.append(f"Features on a log scale: {len(scales.logs):,}")
        if self.anchor_ is not None:
            lines.append(
                f"Started from an ELM, of which {self.features_.n_fixed:,} nodes stay fixed"
            )
        return lines + (self.features_.fixed.describe() if self.features_.fixed else [])
