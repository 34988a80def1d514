"""The ELM for numeric outputs."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from elmwood._arrays.backend import HOST, Array
from elmwood._data.encoding.boxes import ColumnSpace
from elmwood._estimators.elm import CONSTRAINTS, ELM
from elmwood._estimators.parameters import AUTO
from elmwood._estimators.regressor import Regressor
from elmwood._solvers.proofs.certificate import Certificate, verify


class ELMRegressor(ELM, Regressor):
    """An extreme learning machine for one or many numeric outputs.

    For untrained nodes h, with the errors r = h(x) β + intercept - y in the units of y, it
    minimises ‖r‖_q ^ loss_power + alpha ‖β‖_p ^ penalty_power. At the defaults that is ridge
    regression, Σ w r² + alpha Σ β², where w are the sample weights.

    While `n_nodes`, `node` and `init` are "auto" and there are no constraints, predictions are
    clipped to the targets' range, widened by a quarter at either end.

    Parameters
    ----------
    n_nodes : "auto" or int
    node : "auto", a type's name, a function, a list of those, or a dict from those to shares
        Of a projection: "sigmoid", "tanh", "relu", "fourier", "hardlimit", "linear".
        Of a distance: "gaussian", "multiquadric", "laplacian", "morlet" (or "wavelet"),
        "mexican_hat". Also "laplace", a damped wave, and "fuzzy", rules that compete.
    init : "auto", "random", "uniform", "orthogonal", "covariance", "pairs", "rows",
        "plasticity", or a fitted `HiddenLayer` or ELM whose nodes are inherited
    alpha : "auto" or float
        The penalty's weight, 1/C. At 0 the default readout is the pseudoinverse.
    fit_intercept : bool
    constraints : None, or a list of those in `elmwood.constraints`
        `fit` then returns a model that is proved to obey them, as `certificate_` shows, or raises.
    penalty_norm : p from 0 to 100, "inf" or "elastic_net"
        Up to 1 it is sparse, and nodes of zero weight leave the model.
    loss_norm : q from 0 to 100, "inf" or "huber"
        1 and "huber" resist outliers, and "inf" gives the minimax fit.
    penalty_power, loss_power : "auto" or float
        "auto" is the order itself, or 1 for the orders 0 and "inf".
    l1_ratio : float
        The elastic net is l1_ratio Σ |β| + (1 - l1_ratio) Σ β².
    huber_threshold : "auto" or float
        The error, in the units of y, at which Huber's loss turns from r² to a straight line.
    sparse_by : "weight" or "node"
        With "node", a sparse penalty is of the lengths of each node's weights to all outputs.
    tol, max_iter : float, int
        The relative error in the objective, and the most steps, for readouts other than ridge.
    grow : "auto" or bool
        Whether nodes are selected in rounds. "auto" does so when `n_nodes` is "auto".
    effort : float
        Trades time for accuracy when growing.
    forgetting : float
        In `partial_fit`, each new row multiplies the weights of all earlier rows by this.
    weight_scale : float
        Multiplies the drawn weights, or divides the widths.
    scaling : "standard", "range" or "none"
        How numeric columns are scaled. "range" is into [-1, 1].
    random_state : None, int or a NumPy generator
    dtype : "auto", "float32" or "float64"
    device : "cpu", "torch" (PyTorch on the CPU), "cuda" or "cuda:N"
    verbose : bool, or a function of (stage, done, total)

    Attributes
    ----------
    n_nodes_, alpha_, solver_, n_iter_ : int, float, str, int
        What was given or chosen.
    weights_, biases_ : arrays of shape (features, nodes) and (nodes,)
    beta_, intercept_ : arrays
        The readout, on the outputs of `hidden_layer_`.
    growth_ : None, or the size and held-out loss of each round
    feature_importances_ : array of shape (columns,), for a grown model
    certificate_ : None, or the proof of the constraints

    References
    ----------
    .. [1] G.-B. Huang, Q.-Y. Zhu and C.-K. Siew, "Extreme learning machine: theory and
       applications", Neurocomputing 70 (2006), 489–501.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from elmwood import ELMRegressor
    >>> X, y = make_friedman1(300, 5, noise=1, random_state=0)
    >>> model = ELMRegressor(random_state=0).fit(X[:200], y[:200])
    >>> low, high = model.predict_interval(X[200:], coverage=0.9)
    >>> model.score(X[200:], y[200:]) > 0.8
    True
    """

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
        self.random_state = random_state
        self.dtype = dtype
        self.device = device
        self.verbose = verbose

    @property
    def beta_(self) -> Array:
        """The output weights in the units of y: (nodes,) for a flat y, or (nodes, outputs)."""
        self._require_fitted()
        beta: Array = self.machine_.beta * self.targets_.scale
        return self._flat(beta)

    @property
    def intercept_(self) -> Array:
        self._require_fitted()
        intercept: Array = self.machine_.intercept * self.targets_.scale + self.targets_.centre
        return intercept[0] if self.targets_.is_flat else intercept

    def predict(self, X: Any) -> Array:
        """Each row's outputs in the units of y, within any bounds."""
        if not (self.certificate_ and self.certificate_.limits):
            return super().predict(X)
        return self._flat(self._on_rows(X, self._predictions))

    def calibrate_intervals(self, X: Any, y: Any) -> Self:
        """Set the intervals' widths by rows that `fit` never saw. Predictions do not change."""
        super().calibrate_intervals(X, y)
        self.stream_ = self.stream_ and replace(self.stream_, pending=())
        return self

    def verify(self, constraints: Any) -> Certificate:
        """Try to prove constraints of the model as it is. What fails is false in the result."""
        space, machine = ColumnSpace(self._encoder(), self._span()), HOST.put(self.machine_)
        CONSTRAINTS.check("constraints", constraints)
        is_clipped = self.targets_.bounds is not None or bool(
            self.certificate_ and self.certificate_.is_clipped
        )
        return verify(
            machine,
            constraints or (),
            space,
            self.targets_,
            dtype=self.dtype_,
            is_clipped=is_clipped,
        )

    def _predictions(self, x: Array, scores: Array) -> Array:
        values = self.targets_.values(scores)
        return values if self.certificate_ is None else self.certificate_.clip(x, values)

    def _spurious_share(self) -> Array:
        """Shrinking could break a constraint."""
        if self.certificate_ is not None:
            return np.zeros((1, self.targets_.n_outputs))
        return super()._spurious_share()

    def _is_bounded(self) -> bool:
        """Nodes or constraints that the user chose say for themselves how the model extends."""
        return not self.constraints and all(
            map(AUTO.contains, (self.n_nodes, self.node, self.init))
        )
