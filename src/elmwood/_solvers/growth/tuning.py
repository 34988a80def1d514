"""Every tuning value of growth, with and without constraints. docs/defaults.md lists them too."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Gains are in noise variances, and lengths in quantile-transformed features."""

    max_rows: int = 65536
    """The rows that nodes are chosen on, times `effort`."""
    max_cells: int = 2**26
    """The same limit in rows times features."""
    rare_class_rows: int = 500
    """A sample is topped up until each class has this many rows."""
    small_table_rows: int = 2500
    """With fewer rows, a model grows on each fold, and they are averaged."""
    n_folds: int = 4
    """The folds of a small table."""
    hold_out_one_in: int = 8
    """A larger table holds out one row in this many."""

    max_nodes: int = 2500
    """Over all folds, times the root of `effort`."""
    min_round: int = 16
    """A round adds at least this many nodes."""
    round_share: float = 0.45
    """It adds this share of the present nodes, or less once there are hundreds."""
    patience: int = 2
    """Growth stops when this many rounds gain too little."""
    stuck_loss: float = 0.97
    """Patience doubles until the loss is below this share of the constant's."""
    absolute_gain: float = 1.5e-3
    """A round must gain this share of the constant's loss, over `effort`."""
    relative_gain: float = 0.05
    """Or it must gain this share of the present loss."""
    negligible_gain: float = 3e-4
    """This share of the constant's loss is never worth a round."""
    cheap_nodes: int = 160
    """Beyond about this many nodes, the gain required rises with their square."""

    prior_weight: tuple[float, float] = (0.11, 0.28)
    """The size of weight that the first ridge expects, under the identity link and others."""
    max_ridge_per_row: tuple[float, float] = (0.1, 0.025)
    """Its limit for each row, likewise, so that it does not outweigh a few rows."""
    ridge_range: tuple[float, float] = (0.01, 2.0)
    """How far held-out rows may then scale the ridge."""
    ridge_step: float = 2.5
    """The most that they scale it by in a round."""
    ridge_evidence: float = 0.06
    """A full step down must be estimated to gain this share of the held-out loss."""
    min_ridge_share: float = 0.01
    """However clear a node's gain, it keeps this share of the ridge."""
    chance_gain: tuple[float, float] = (8.0, 2.0)
    """The gain of the best of many useless candidates, and what each further output adds."""
    min_gain: float = 1.0
    """Nodes that gain less are pruned."""
    slope_errors: float = 1.0
    """A regression is shrunk by its held-out slope, less this many standard errors."""
    full_slope: float = 0.75
    """Held-out scores are noisier than the final model, so this slope needs no shrinkage."""

    screening_rows: int = 4096
    """The rows on which candidates are screened."""
    shortlist: int = 3
    """Candidates that pass screening, for each node that a round adds."""
    draws: int = 4
    """New candidates that are drawn for each that passes."""
    min_family_share: float = 0.02
    """Added to each family's share of the shortlist in every round."""
    feature_exploration: float = 0.25
    """The weight of a uniform draw of features, against one by their credit."""
    credit_memory: float = 2.0
    """The weight of earlier rounds' credit, against the latest round's."""
    children: int = 6
    """Mutations that each shortlisted local node or step competes with."""
    offspring: tuple[int, int] = (2, 6)
    """Mutated and moved copies of kept nodes that are drawn for each that passes."""
    local_rates: tuple[float, float] = (1.0, 60.0)
    """The inverse widths of new local nodes."""
    bump_rates: tuple[float, float] = (0.7, 4.0)
    """Those of Gaussians, over the typical distance between rows."""
    step_widths: tuple[float, float] = (0.03, 2.0)
    """The widths of smooth steps."""
    prototype_rows: int = 384
    """The rows that prototypes are made from."""

    factor_rows: tuple[int, int] = (3000, 6)
    """The Cholesky factor is estimated on at least so many rows in all, and for each node."""
    round_steps: int = 2
    """Conjugate-gradient steps after each round."""
    final_steps: int = 4
    """Those for the best round, and passes over rows beyond the sample."""
    tolerance: float = 5e-4
    """They stop at a relative gain of this."""

    blend_nodes: int = 300
    """The random features of the blended ridge."""
    blend_prior: tuple[float, float] = (0.4, 3.0)
    """The share that it is expected to get, and the strength of that belief."""
    blend_discount: float = 0.8
    """Scales that share, since the mean of the folds is better than their held-out scores."""
    min_blend_share: float = 0.15
    """With a smaller share it is left out."""

    smooth_features: tuple[int, int] = (2, 4)
    """Smooth nodes compete on up to so many features: always, and on nearly clean data."""
    clean_error: float = 0.01
    """Nearly clean data has less held-out error than this share of its variance."""
    smooth_nodes: tuple[int, ...] = (60, 160, 400, 800)
    """The counts that are tried, for as long as each halves the error."""
    smooth_scales: tuple[float, ...] = (1.0, 0.4, 2.5)
    """The weight scales that are tried."""
    smooth_rows: int = 4000
    """The rows that they are tried on."""

    constrained_max_nodes: int = 600
    """The limit for each fold under constraints, times the root of `effort`."""
    constrained_gain: float = 0.01
    """Under constraints, a round must gain this share of the present loss instead."""
    max_violation: float = 0.01
    """A round that breaks a constraint by more, in its units, is infeasible."""
    max_infeasible_rounds: int = 30
    """Growth gives up after this many of those."""
    branch_and_bound_features: int = 3
    """It is tried on up to this many features, or one more for named nodes."""
    branch_and_bound_nodes: tuple[int, ...] = (60, 120, 160, 320)
    """Its nodes, for one feature, two and so on."""
    branch_and_bound_scales: tuple[float, ...] = (0.3, 0.7, 1.6)
    """The weight scales that are tried for it."""
    branch_and_bound_budget: float = 2e7
    """Its cells times nodes, times `effort`. Named nodes get twice this."""


TUNING = Tuning()
