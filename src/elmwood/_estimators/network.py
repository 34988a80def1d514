"""Feed-forward networks trained by the gradient solvers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from elmwood._arrays.backend import Backend
from elmwood._calibration.probabilities import Calibration, smoothing_for
from elmwood._data.blocks.rows import Block, Rows
from elmwood._estimators.base_network import BaseNetwork
from elmwood._estimators.classifier import ScoredClassifier
from elmwood._estimators.elm_classifier import ELMClassifier
from elmwood._estimators.elm_regressor import ELMRegressor
from elmwood._estimators.regressor import Regressor
from elmwood._methods.network.leverage import approximate_left_out
from elmwood._methods.network.machine import learn_bounds


class NetworkClassifier(BaseNetwork, ScoredClassifier):
    """A feed-forward network that minimises log loss, for classes or several 0/1 labels a row.

    The parameters are those of `NetworkRegressor`, and:

    class_weight : None, "balanced" or a dict from label to weight

    Attributes
    ----------
    classes_ : array
        The others are those of `NetworkRegressor`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from elmwood import NetworkClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> NetworkClassifier(20, random_state=0).fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    _multilabel = True
    _elm = ELMClassifier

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
        class_weight: Any = None,
        random_state: Any = None,
        dtype: Any = "auto",
        device: str = "cpu",
        verbose: Any = False,
    ) -> None:
        super().__init__(
            layer_sizes,
            activation=activation,
            init=init,
            alpha=alpha,
            solver=solver,
            max_iter=max_iter,
            tol=tol,
            warm_start=warm_start,
            random_state=random_state,
            dtype=dtype,
            device=device,
            verbose=verbose,
        )
        self.class_weight = class_weight

    def _calibrate(self, rows: Rows, alpha: float, rng: np.random.Generator) -> None:
        """The plain link, unless the model refines an ELM and keeps that one's."""
        if self.anchor_ is None:
            is_multilabel = self.targets_.task == "labels"
            slopes = np.full((rows.n_outputs, 1), 0.5) if is_multilabel else np.ones(1)
            # Logits grow without bound away from the rows. A given penalty keeps them as they are.
            smoothing = smoothing_for(rows.n_rows) if self.alpha == "auto" else 0.0
            self.calibration_ = Calibration(slopes, smoothing)


class NetworkRegressor(BaseNetwork, Regressor):
    """A feed-forward network, trained on all rows at once by a gradient solver.

    It minimises (Σ weight × ½ error² + alpha/2 ‖w‖²) / Σ weight, with targets standardised.

    Parameters
    ----------
    layer_sizes : int, or a list of them
        The nodes in each hidden layer. An empty list gives a linear model.
    activation : "squareplus", "relu", "tanh" or "sigmoid"
        "squareplus" is a ReLU with a rounded corner.
    init : "random", "elm" or an ELM
        An ELM is refined, starting at its predictions. An unfitted one is fitted first, and
        "elm" stands for the default one. alpha then draws the weights towards the ELM's.
    alpha : "auto" or float
        The penalty on the weights. "auto" sets it from the overfitting measured on a sample.
    solver : "auto", "sscg", "scg", "parabola" or "lbfgs"
        "auto" is "sscg". "parabola" is speeded-up SCG with the published estimate.
    max_iter : int
        The limit on iterations over all rows, and on each shorter run over a sample before them.
    tol : float
        Stop when the last five steps lowered the loss by less than this share of it, on average.
    warm_start : bool
        Make `fit` continue from the fitted weights, with the same encoding and "auto" alpha.
    random_state, dtype, device, verbose : as for `ELMRegressor`

    Attributes
    ----------
    alpha_, layer_sizes_, solver_ : float, tuple of int, str
        What was given or chosen.
    loss_history_ : array of shape (n_iter_,)
        The loss after each iteration of the last run over all rows.
    loss_, n_iter_, n_passes_, converged_ : float, int, int, bool
        Of that run.

    References
    ----------
    .. [1] B. Cetişli and A. Barkana, "Speeding up the scaled conjugate gradient algorithm and its
       application in neuro-fuzzy classifier training", Soft Computing 14 (2010), 365–378.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from elmwood import NetworkRegressor
    >>> X, y = make_friedman1(300, 5, random_state=0)
    >>> model = NetworkRegressor(20, random_state=0).fit(X[:200], y[:200])
    >>> model.score(X[200:], y[200:]) > 0.9
    True
    """

    _elm = ELMRegressor

    def _calibrate(self, rows: Rows, alpha: float, rng: np.random.Generator) -> None:
        """Bounds and intervals. A linear model or a given penalty is not bounded."""
        if self.anchor_ is not None:
            # A refined ELM keeps that one's errors, though they no longer guarantee anything.
            self.intervals_ = self.intervals_ and replace(self.intervals_, is_strict=False)
            return
        bounds = None
        if self.alpha == "auto" and self._sizes():
            bounds = Backend(dtype=self.dtype_).put(learn_bounds(rows, self.machine_.bounds))
        self.machine_ = replace(self.machine_, bounds=bounds)

        def left_out(most: int) -> Block:
            return approximate_left_out(self.machine_, rows, most, alpha, rng)

        self._learn_calibration(left_out, rows.n_rows)
