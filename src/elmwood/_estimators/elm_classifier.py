"""The ELM for classes and labels."""

from typing import Any

from elmwood._arrays.backend import Array
from elmwood._estimators.classifier import ScoredClassifier
from elmwood._estimators.elm import ELM


class ELMClassifier(ELM, ScoredClassifier):
    """An extreme learning machine for classes, or for several 0/1 labels a row.

    Grown nodes are fitted by log loss, and others by least squares on 0/1 targets. The attributes
    are those of `ELMRegressor`, with `classes_`. The parameters are those of `ELMRegressor`, and:

    class_weight : None, "balanced" or a dict from label to weight
    constraints : None, or a list of `Monotonic` constraints on the second of two classes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from elmwood import ELMClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> ELMClassifier(random_state=0).fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    _multilabel = True

    def __init__(
        self,
        n_nodes: int | str = "auto",
        *,
        node: Any = "auto",
        init: Any = "auto",
        alpha: float | str = "auto",
        fit_intercept: bool = True,
        constraints: Any = None,
        penalty_norm: float | str = 2,
        loss_norm: float | str = 2,
        penalty_power: float | str = "auto",
        loss_power: float | str = "auto",
        l1_ratio: float = 0.5,
        huber_threshold: float | str = "auto",
        sparse_by: str = "weight",
        tol: float = 1e-6,
        max_iter: int = 200,
        grow: bool | str = "auto",
        effort: float = 1.0,
        forgetting: float = 1.0,
        weight_scale: float = 1.0,
        scaling: str = "standard",
        class_weight: Any = None,
        random_state: Any = None,
        dtype: Any = "auto",
        device: str = "cpu",
        verbose: Any = False,
    ) -> None:
        self.n_nodes = n_nodes
        self.node = node
        self.init = init
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.constraints = constraints
        self.penalty_norm = penalty_norm
        self.loss_norm = loss_norm
        self.penalty_power = penalty_power
        self.loss_power = loss_power
        self.l1_ratio = l1_ratio
        self.huber_threshold = huber_threshold
        self.sparse_by = sparse_by
        self.tol = tol
        self.max_iter = max_iter
        self.grow = grow
        self.effort = effort
        self.forgetting = forgetting
        self.weight_scale = weight_scale
        self.scaling = scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.dtype = dtype
        self.device = device
        self.verbose = verbose

    @property
    def beta_(self) -> Array:
        """The output weights: (nodes, classes)."""
        self._require_fitted()
        return self.machine_.beta

    @property
    def intercept_(self) -> Array:
        self._require_fitted()
        return self.machine_.intercept
