"""The neuro-fuzzy classifier."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._arrays.threads import serial_blas
from elmwood._data.blocks.rows import Rows
from elmwood._data.encoding.encoder import learn_encoder
from elmwood._data.encoding.table import as_table
from elmwood._data.encoding.targets import target_array
from elmwood._data.encoding.weights import checked_weights
from elmwood._data.sources.training import source_of
from elmwood._estimators.classifier import Classifier
from elmwood._estimators.parameters import AUTO, FLAG, NONE, NOT_NEGATIVE, Allowed, one_of, whole
from elmwood._methods.fuzzy.explanation import Explanation, averaged_explanations, explanations
from elmwood._methods.fuzzy.fitting import fit_rules, resume_rules
from elmwood._methods.fuzzy.loss import LOSSES
from elmwood._methods.fuzzy.rule_base import FuzzySystem
from elmwood._methods.fuzzy.rules import Rules
from elmwood._methods.fuzzy.structure import FuzzySettings
from elmwood._methods.fuzzy.weights import as_repeats, reweighted
from elmwood._methods.fuzzy.wording import Wording
from elmwood._solvers.descent import SOLVERS

_COUNT = whole(1, 1000)
# Below this many encoded cells, float32 saves no time.
_FLOAT32_CELLS = 2**14
_SHAPING = ("max_conditions", "max_columns", "log_scales", "init")


def _are_counts(value: Any) -> bool:
    counts = list(value.values()) if isinstance(value, Mapping) else value
    counts = np.atleast_1d(np.array(counts, dtype=object))
    return all(map(_COUNT.contains, counts))


class NeuroFuzzyClassifier(Classifier):
    """Gaussian fuzzy rules that a person can read, trained by scaled conjugate gradient.

    A rule votes for its class with its weight times the product of its conditions' memberships.
    A class's probability is its share of the votes. A number beyond its range counts as the nearer
    end. A range covers the training rows, but for a sparse tail where the verdict would turn back
    without evidence.

    Parameters
    ----------
    rules_per_class : "auto", int, list or dict
        "auto" chooses on held-out rows, and drops columns that have no effect. A list follows
        the order of `classes_`.
    max_conditions : int or None
        Prune each rule to this many conditions.
    max_columns : int or None
        Use only this many columns: those with the largest hedges.
    log_scales : bool
        Let very skewed columns be read on a log scale, if that fits better. Not with "clusters".
    init : "wide" or "clusters"
        Both start from k-means within each class. "clusters" is the paper's start: it takes their
        deviations as widths, and has no ranges.
    loss : "log" or "squared"
    alpha : float
        The strength of a ridge towards the start, and of a sparsity penalty for each column in use.
    solver : "auto", "sscg", "scg", "parabola" or "lbfgs"
        For the training on all rows, which `max_iter` and `tol` also govern. "auto" is "sscg".
    max_iter : int
    tol : float
        Stop when an iteration lowers the loss by less than this share.
    warm_start : bool
        Go on training the fitted rules. Their number and classes stay. A lower `max_conditions`
        prunes them further.
    dtype : "auto", "float32" or "float64"
        "auto" trains on larger tables in float32, and always predicts in float64.
    class_weight, random_state, device, verbose : as for `ELMClassifier`

    Attributes
    ----------
    classes_ : array
    rules_ : sequence of rules
        It prints as text, which is the whole model.
    rules_per_class_ : array of shape (classes,)
    hedges_, feature_importances_ : arrays of shape (columns,)
        A power in [0, 1], which is the larger the more the column matters, and its share.
    inputs_, ranges_, centres_, widths_, weights_ : list of str, and arrays
        The model as matrices, in the table's units.
    loss_history_, n_iter_, n_passes_, converged_, solver_
        Of the last training on all rows.

    References
    ----------
    .. [1] B. Cetişli and A. Barkana, "Speeding up the scaled conjugate gradient algorithm and its
       application in neuro-fuzzy classifier training", Soft Computing 14 (2010), 365–378.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from elmwood import NeuroFuzzyClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = NeuroFuzzyClassifier(1, max_conditions=2, random_state=0).fit(X, y)
    >>> condition = model.rules_[0].conditions[0]
    >>> condition.column, condition.term
    ('petal width (cm)', 'very low')
    """

    _allowed: ClassVar[Mapping[str, Allowed]] = {
        "rules_per_class": AUTO
        | Allowed(f"{_COUNT.description}, or a list or dict of them", _are_counts),
        "max_conditions": NONE | whole(1),
        "max_columns": NONE | whole(1),
        "log_scales": FLAG,
        "init": one_of("wide", "clusters"),
        "loss": one_of(*LOSSES),
        "alpha": NOT_NEGATIVE,
        "solver": one_of("auto", *SOLVERS),
        "max_iter": whole(0),
        "tol": NOT_NEGATIVE,
    }
    machine_: FuzzySystem
    hedges_: Array
    shaped_by_: dict[str, Any]

    def __init__(
        self,
        rules_per_class: Any = "auto",
        *,
        max_conditions: int | None = None,
        max_columns: int | None = None,
        log_scales: bool = True,
        init: str = "wide",
        loss: str = "log",
        alpha: float = 1.0,
        solver: str = "auto",
        max_iter: int = 100,
        tol: float = 2e-4,
        warm_start: bool = False,
        class_weight: Any = None,
        random_state: Any = None,
        dtype: Any = "auto",
        device: str = "cpu",
        verbose: Any = False,
    ) -> None:
        self.rules_per_class = rules_per_class
        self.max_conditions = max_conditions
        self.max_columns = max_columns
        self.log_scales = log_scales
        self.init = init
        self.loss = loss
        self.alpha = alpha
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.class_weight = class_weight
        self.random_state = random_state
        self.dtype = dtype
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn rules from a raw table. A fit that fails leaves the model as it was."""
        resumes = bool(self.warm_start) and self.__sklearn_is_fitted__()
        with self._fitting(X, afresh=not resumes), serial_blas():
            rows = self._weighted_rows(X, y, sample_weight, resumes=resumes)
            self.dtype_ = rows.backend.dtype
            # The clusters' own widths can be so narrow that float32 would lose them.
            if self.init == "wide" and rows.n_rows * rows.n_inputs > _FLOAT32_CELLS:
                rows = replace(rows, backend=self._backend("float32"))
            settings, rng = self._settings(), self._rng()
            with self._noting_span(rows) as rows:
                if resumes:
                    self._check_shape(settings.counts)
                    system, result = resume_rules(rows, self.machine_, settings, rng)
                else:
                    system, result, self.hedges_ = fit_rules(rows, self.encoder_, settings, rng)
            self.machine_ = system
            self.shaped_by_ = {name: np.array(getattr(self, name)).item() for name in _SHAPING}
            self.solver_, self.converged_ = settings.solver, result.converged
            self.loss_history_ = result.history
            self.n_iter_, self.n_passes_ = result.n_iter, result.n_passes
        return self

    def predict_proba(self, X: Any) -> Array:
        """Each class's share of the votes, in the order of `classes_`."""
        return self._scores(X, np.asarray)

    def explain(self, X: Any, *, max_reasons: int = 4) -> list[Explanation]:
        """For each row, the rules that voted and the `max_reasons` columns that decided most."""
        whole(0).check("max_reasons", max_reasons)
        wording = self._wording()
        rules, queries = wording.rules(), self._queries(X)
        parts = self._on_host(queries.table).map(
            lambda block: explanations(wording, rules, block.x, max_reasons),
            work_per_row=0,
            width=len(rules),
        )
        found = [explanation for part in parts for explanation in part]
        for row, explanation in averaged_explanations(wording, rules, queries, max_reasons):
            found[row] = explanation
        return found

    @property
    def rules_(self) -> Rules:
        return self._wording().rules()

    @property
    def rules_per_class_(self) -> Array:
        return np.asarray(self._wording().rule_base.conclusions.members.sum(axis=1))

    @property
    def feature_importances_(self) -> Array:
        """The hedges as shares, for scikit-learn's selectors."""
        self._require_fitted()
        return self.hedges_ / (self.hedges_.sum() or 1.0)

    @property
    def inputs_(self) -> list[str]:
        """The columns of `centres_` and `widths_`: numbers, their log scales, and indicators."""
        wording = self._wording()
        pairs = zip(wording.inputs, wording.log_scales, strict=True)
        return [scale.formula(each.name) if scale else each.name for each, scale in pairs]

    @property
    def ranges_(self) -> Array:
        """The least values of `inputs_`, and the greatest. Others are clipped to them."""
        return self._wording().in_units(self.machine_.space.ends)

    @property
    def centres_(self) -> Array:
        return self._wording().centres

    @property
    def widths_(self) -> Array:
        """Infinite where a rule has no condition."""
        return self._wording().widths

    @property
    def weights_(self) -> Array:
        """A row for each rule and a column for each class. The largest row sums to 1."""
        return self._wording().weights()

    def describe(self) -> str:
        """What "auto" chose, and then the rules."""
        return f"{super().describe()}\n\n{self.rules_}"

    def _details(self) -> list[str]:
        rules, end = self.rules_, "converged" if self.converged_ else "stopped"
        return [
            *super()._details(),
            f"Rules: {len(rules):,}, with {rules.n_conditions:,} conditions on "
            f"{len(set(self.machine_.space.columns)):,} columns",
            f"Training: {self.solver_}, {end} after {self.n_iter_:,} iterations",
        ]

    def _wording(self) -> Wording:
        encoder = self._encoder()
        return Wording(self.machine_.rules, self.machine_.space, encoder, self.classes_)

    def _outputs(self, x: Array, scores: Array) -> Array:
        """The scores are probabilities, and of two classes the second's says it all."""
        return scores[:, 1:] if self._has_flat_output() else scores

    def _width(self) -> int:
        return self.machine_.width

    def _check_shape(self, counts: Array | None) -> None:
        """A warm start can prune the fitted rules, but change their shape in no other way."""
        kept = {name: was for name, was in self.shaped_by_.items() if getattr(self, name) != was}
        if (self.max_conditions or np.inf) < (kept.get("max_conditions") or np.inf):
            kept.pop("max_conditions", None)
        fitted = self.rules_per_class_
        if counts is not None and (counts != fitted)[fitted > 0].any():
            kept["rules_per_class"] = np.maximum(fitted, 1).tolist()
        if kept:
            listed = " and ".join(f"{name}={value!r}" for name, value in kept.items())
            raise ValueError(
                f"warm_start continues the fitted rules, which have {listed}. "
                "Set that, or warm_start=False."
            )

    def _settings(self) -> FuzzySettings:
        return FuzzySettings(
            labels=self.classes_.tolist(),
            counts=self._counts(),
            max_conditions=self.max_conditions,
            max_columns=self.max_columns,
            log_scales=bool(self.log_scales) and self.init == "wide",
            wide=self.init == "wide",
            loss=self.loss,
            alpha=self.alpha,
            solver="sscg" if self.solver == "auto" else self.solver,
            max_iter=self.max_iter,
            tol=self.tol,
        )

    def _counts(self) -> Array | None:
        asked, labels = self.rules_per_class, self.classes_.tolist()
        if isinstance(asked, str):
            return None
        if isinstance(asked, Mapping):
            asked = [asked[label] for label in labels if label in asked]
        if np.shape(asked) not in ((), (len(labels),)):
            raise ValueError(
                f"rules_per_class is {self.rules_per_class!r}, but needs a number for each of the "
                f"classes {labels}."
            )
        return np.full(len(labels), asked, dtype=np.intp)

    def _weighted_rows(self, X: Any, y: Any, sample_weight: Any, *, resumes: bool) -> Rows:
        encoder, targets = (self.encoder_, self.targets_) if resumes else (None, None)
        weights = None
        if source_of(X) is None and (sample_weight is not None or self.class_weight is not None):
            table = as_table(X)
            y = target_array(y, table.n_rows, type(self).__name__)
            given = checked_weights(sample_weight, table.n_rows)
            _, y, weights = self._learn_targets(y, given, targets)
            if not resumes and (repeats := as_repeats(weights)) is not None:
                encoder = learn_encoder(table, counted=np.repeat(np.arange(len(y)), repeats))
        # A level's mean target would be a feature that no rule could put into words.
        rows = self._training_rows(
            X, y, sample_weight, target_means=False, encoder=encoder, targets=targets
        )
        return rows if weights is None else reweighted(rows, weights)
