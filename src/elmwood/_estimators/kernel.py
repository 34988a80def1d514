"""The kernel ELM, for classification and regression."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from elmwood._arrays.backend import Backend
from elmwood._basis.layer import Machine
from elmwood._basis.ranges import clip_to_ranges
from elmwood._basis.types import name_of
from elmwood._calibration.shrinkage import shrunk_machine
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.encoding.targets import Classes
from elmwood._estimators.classifier import ScoredClassifier
from elmwood._estimators.parameters import (
    AUTO,
    FUNCTION,
    NONE,
    POSITIVE,
    Allowed,
    between,
    one_of,
    unless_auto,
    whole,
)
from elmwood._estimators.regressor import Regressor
from elmwood._estimators.supervised import Supervised
from elmwood._methods.kernel import precomputed
from elmwood._methods.kernel.fitting import KernelFit, fit_kernel
from elmwood._methods.kernel.kernel import NAMES, WITH_GAMMA, Kernel
from elmwood._methods.kernel.search import KernelSettings

# City-block distances take no matrix product, and are slow beyond this many features.
_WIDEST_LAPLACIAN = 256
# With more rows the search is seldom misled, and leaving each one out costs as much as the fit.
_MOST_SHRUNK = 1000
# The fewest and the most, for the calibration. They cost as the cube of their number.
_HELD_OUT_ROWS = {"labels": (800, 2000), "values": (300, 1000)}


def _has_columns(model: Any) -> bool:
    return bool(model.kernel != "precomputed")


class BaseKernelELM(Supervised):
    _allowed: ClassVar[Mapping[str, Allowed]] = {
        "kernel": one_of("auto", *NAMES, "precomputed") | FUNCTION,
        "gamma": AUTO | POSITIVE,
        "degree": whole(1, 20),
        "coef0": between(-1e6, 1e6),
        "n_landmarks": AUTO | NONE | whole(1),
    }

    machine_: Machine
    kernel_: str
    gamma_: float | None

    @property
    def n_nodes_(self) -> int:
        """The training rows that the model keeps: all but copies, or the landmarks."""
        self._require_fitted()
        return self.machine_.layer.size

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Choose what is "auto", and solve for the readout, starting afresh."""
        with self._fitting(X):
            if self.kernel == "precomputed":
                rows, fit = self._fit_matrix(X, y, sample_weight)
            else:
                rows = self._training_rows(X, y, sample_weight, scaling=self.scaling)
                with self._noting_span(rows) as rows:
                    fit = fit_kernel(rows, self._settings(rows, self._kernels(rows)), self._rng())
                    fit = self._guarded(fit, rows) if self._is_default() else fit
            name = fit.kernel.name
            self.machine_, self.dtype_ = Backend(dtype=fit.dtype).put(fit.machine), fit.dtype
            self.kernel_ = "precomputed" if self.kernel == "precomputed" else name_of(name)
            self.gamma_ = fit.kernel.gamma if name in WITH_GAMMA else None
            self.alpha_, self.solver_, self.is_exact_ = fit.alpha, fit.method, fit.is_exact
            self._learn_calibration(lambda _: fit.held_out, rows.n_rows)
        return self

    outside_training = available_if(_has_columns)(Supervised.outside_training)
    input_gradients = available_if(_has_columns)(Supervised.input_gradients)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if self.kernel == "precomputed":
            tags.input_tags.pairwise, tags.input_tags.allow_nan = True, False
        return tags

    def _kernels(self, rows: Rows) -> list[Kernel]:
        names = [self.kernel]
        if self.kernel == "auto":
            is_open = self.gamma == "auto" and rows.n_inputs <= _WIDEST_LAPLACIAN
            names = ["rbf", "laplacian"] if is_open else ["rbf"]
        gamma = 1.0 if self.gamma == "auto" else float(self.gamma)
        return [Kernel(name, gamma, int(self.degree), float(self.coef0)) for name in names]

    def _settings(self, rows: Rows, kernels: list[Kernel]) -> KernelSettings:
        n_held_out = int(np.clip(rows.n_rows // 8, *_HELD_OUT_ROWS[self._kind]))
        return KernelSettings(
            kernels=kernels,
            chooses_gamma=self.gamma == "auto" and kernels[0].name in WITH_GAMMA,
            alpha=unless_auto(self.alpha, float),
            fit_intercept=bool(self.fit_intercept),
            has_classes=isinstance(self.targets_, Classes),
            n_landmarks=self.n_landmarks,
            any_precision=AUTO.contains(self.dtype),
            n_held_out=rows.n_rows if self._is_shrunk(rows) else n_held_out,
        )

    def _fit_matrix(self, X: Any, y: Any, sample_weight: Any) -> tuple[Rows, KernelFit]:
        """In training a row is just its number, and the kernel looks pairs up in X."""
        matrix = precomputed.square_matrix(X)
        numbers = np.arange(len(matrix))[:, None]
        rows = self._training_rows(numbers, y, sample_weight, scaling="none")
        self.encoder_ = precomputed.encoder_for(len(matrix))
        settings = self._settings(rows, [Kernel(precomputed.lookup_in(matrix))])
        fit = fit_kernel(rows, settings, self._rng())
        machine = replace(fit.machine, layer=precomputed.layer_for(fit.centres))
        # The rows' numbers say nothing of their noise.
        held_out = Block(fit.held_out.x, fit.held_out.t, fit.held_out.w)
        return rows, replace(fit, machine=machine, held_out=held_out)

    def _is_default(self) -> bool:
        """Whoever names the kernel, its width or the ridge gets the formula as it is."""
        return self.kernel == self.gamma == self.alpha == "auto" and bool(self.fit_intercept)

    def _is_shrunk(self, rows: Rows) -> bool:
        return self._kind == "values" and self._is_default() and rows.n_rows <= _MOST_SHRUNK

    def _guarded(self, fit: KernelFit, rows: Rows) -> KernelFit:
        """Past the rows a kernel swings, and then fades to the intercept. So inputs are clipped."""
        machine, held_out = fit.machine, fit.held_out
        if rows.n_inputs and not self.encoder_.numbers.stays_sparse:
            machine = replace(machine, layer=replace(machine.layer, transform=clip_to_ranges(rows)))
        n_solved = fit.centres.shape[0] if fit.is_exact else rows.n_rows
        if self._is_shrunk(rows) and len(held_out) == n_solved:
            machine, held_out = shrunk_machine(machine, held_out)
        return replace(fit, machine=machine, held_out=held_out)

    def _holds_rows(self) -> bool:
        return self.kernel_ != "precomputed"

    def _as_read(self, X: Any) -> Any:
        if self.kernel_ == "precomputed":
            return precomputed.new_matrix(X, self.n_features_in_, type(self).__name__)
        return super()._as_read(X)

    def _details(self) -> list[str]:
        kernel = self.kernel_ + self._chosen("kernel")
        if self.gamma_ is not None:
            kernel += f", gamma {self.gamma_:.3g}{self._chosen('gamma')}"
        kept = "exact, on all" if self.is_exact_ else "by landmarks, on"
        held = "" if self.kernel_ == "precomputed" else ", which the model holds"
        return [
            *super()._details(),
            f"Kernel: {kernel}",
            f"Nodes: {kept} {self.n_nodes_:,} training rows{held}",
            self._readout_line(),
        ]


class KernelELMRegressor(BaseKernelELM, Regressor):
    """A kernel extreme learning machine for one or many numeric outputs.

    It minimises Σ w ‖f(x) + intercept - y‖² + alpha ‖f‖², in the kernel's own norm.

    Parameters
    ----------
    kernel : "auto", "rbf", "laplacian", "exponential", "poly", "sigmoid", "linear",
        "precomputed", or a function from two matrices of rows to their kernel matrix
    gamma : "auto" or float
    alpha : "auto" or float
        The ridge, 1/C.
    degree, coef0 : of the "poly" and "sigmoid" kernels
    n_landmarks : "auto", None or int
        None is the exact kernel. "auto" takes landmarks beyond 20,000 rows, where memory is
        short, or where a trial shows that they suffice.
    fit_intercept, scaling, random_state, dtype, device, verbose : as for `ELMRegressor`

    Attributes
    ----------
    kernel_, gamma_, alpha_ : str, float or None, float
        What was given or chosen.
    n_nodes_ : int
        The training rows that the model keeps: all, or the landmarks.
    is_exact_ : bool
        False if there are landmarks.
    solver_ : str

    References
    ----------
    .. [1] G.-B. Huang, H. Zhou, X. Ding and R. Zhang, "Extreme learning machine for regression and
       multiclass classification", IEEE Trans. Syst. Man Cybern. B 42 (2012), 513–529.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from elmwood import KernelELMRegressor
    >>> X, y = make_friedman1(200, 5, noise=1, random_state=0)
    >>> model = KernelELMRegressor(random_state=0).fit(X, y)
    >>> low, high = model.predict_interval(X[:3], coverage=0.9)
    >>> model.is_exact_, model.n_nodes_
    (True, 200)
    """

    def __init__(
        self,
        kernel: Any = "auto",
        *,
        gamma: float | str = "auto",
        alpha: float | str = "auto",
        degree: int = 3,
        coef0: float = 1.0,
        n_landmarks: int | str | None = "auto",
        fit_intercept: bool = True,
        scaling: str = "standard",
        random_state: Any = None,
        dtype: Any = "auto",
        device: str = "cpu",
        verbose: Any = False,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.alpha = alpha
        self.degree = degree
        self.coef0 = coef0
        self.n_landmarks = n_landmarks
        self.fit_intercept = fit_intercept
        self.scaling = scaling
        self.random_state = random_state
        self.dtype = dtype
        self.device = device
        self.verbose = verbose

    def _is_bounded(self) -> bool:
        return self._is_default()


class KernelELMClassifier(BaseKernelELM, ScoredClassifier):
    """A kernel extreme learning machine for classes, or for several 0/1 labels a row.

    The readout is fitted to 0/1 targets. The parameters are those of `KernelELMRegressor`, and:

    class_weight : None, "balanced" or a dict from label to weight

    Attributes
    ----------
    classes_ : array
        The others are those of `KernelELMRegressor`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from elmwood import KernelELMClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> KernelELMClassifier(random_state=0).fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    _multilabel = True

    def __init__(
        self,
        kernel: Any = "auto",
        *,
        gamma: float | str = "auto",
        alpha: float | str = "auto",
        degree: int = 3,
        coef0: float = 1.0,
        n_landmarks: int | str | None = "auto",
        fit_intercept: bool = True,
        scaling: str = "standard",
        class_weight: Any = None,
        random_state: Any = None,
        dtype: Any = "auto",
        device: str = "cpu",
        verbose: Any = False,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.alpha = alpha
        self.degree = degree
        self.coef0 = coef0
        self.n_landmarks = n_landmarks
        self.fit_intercept = fit_intercept
        self.scaling = scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.dtype = dtype
        self.device = device
        self.verbose = verbose
