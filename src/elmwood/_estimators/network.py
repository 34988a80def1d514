"""Feed-forward networks trained by the gradient solvers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from elmwood._arrays.backend import Array, Backend
from elmwood._calibration.probabilities import smoothed, smoothing_for
from elmwood._data.blocks.rows import Rows
from elmwood._data.encoding.targets import LabelSets
from elmwood._estimators.elm_classifier import ELMClassifier
from elmwood._estimators.elm_regressor import ELMRegressor
from elmwood._estimators.feed_forward import FeedForward
from elmwood._estimators.supervised import Classifier, Regressor
from elmwood._methods.network.guard import learn_guard


class NetworkClassifier(FeedForward, Classifier):
    """A feed-forward network that minimises log loss, for classes or several 0/1 labels a row.

    The parameters are those of `NetworkRegressor`, and:

    class_weight : None, "balanced" or a dict from label to weight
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

    def predict_proba(self, X: Any) -> Array:
        """Each class's probability, in the order of `classes_`."""
        self._require_fitted()
        return self._scores(X, self._link())

    def predict(self, X: Any) -> Array:
        """The most probable class, or for multilabel targets each label that is probable."""
        self._require_fitted()
        if isinstance(self.targets_, LabelSets):
            return self.targets_.decode(self.predict_proba(X))
        return super().predict(X)

    def _link(self) -> Callable[[Array], Array]:
        return self.calibration_ or self._probabilities

    def _train(self, plain: Rows, resumes: bool, rng: np.random.Generator) -> None:
        super()._train(plain, resumes, rng)
        # Logits grow without bound away from the rows. A given penalty keeps the plain softmax.
        self.label_smoothing_ = smoothing_for(plain.n_rows) if self.alpha == "auto" else 0.0

    def _probabilities(self, scores: Array) -> Array:
        odds, smoothing = scores.astype(np.float64), getattr(self, "label_smoothing_", 0.0)
        if isinstance(self.targets_, LabelSets):
            return smoothed(expit(odds, out=odds), smoothing, 2)
        # A softmax in place, which takes half the time of SciPy's.
        odds -= scores.max(axis=1, keepdims=True)
        np.exp(odds, out=odds)
        odds *= 1 / odds.sum(axis=1, keepdims=True)
        return smoothed(odds, smoothing, odds.shape[1])


class NetworkRegressor(FeedForward, Regressor):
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
        "elm" stands for the default one. alpha then pulls the weights towards the ELM's.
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
    alpha_, layer_sizes_, solver_
        What was used.
    loss_history_, loss_, n_iter_, n_passes_, converged_
        Of the last run over all rows. The history has the loss after each iteration.
    """

    _elm = ELMRegressor

    def _train(self, plain: Rows, resumes: bool, rng: np.random.Generator) -> None:
        """A linear model, a refined ELM or a given penalty is left as its objective makes it."""
        super()._train(plain, resumes, rng)
        earlier, self.guard_ = getattr(self, "guard_", None), None
        if self.alpha == "auto" and self._sizes() and self.anchor_ is None:
            self.guard_ = Backend(dtype=self.dtype_).put(learn_guard(plain, earlier))
