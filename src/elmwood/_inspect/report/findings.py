"""What `elmwood fit` measured, kept in the model for its page: counts and means, and no rows."""

from dataclasses import dataclass

from elmwood._arrays.backend import Array
from elmwood._inspect.plots.dependence import Effect


@dataclass(frozen=True, eq=False)
class Confusion:
    """`counts[i, j]` rows of class i were predicted as j, among the commonest `labels`.

    `actual` and `predicted` are those classes' totals, which count all `n_rows`.
    """

    labels: list[str]
    counts: Array
    actual: Array
    predicted: Array
    n_rows: int


@dataclass(frozen=True, eq=False)
class Residuals:
    """The occupied cells of a grid over predictions and their errors, true less predicted."""

    predicted: Array
    errors: Array
    counts: Array


@dataclass(frozen=True, eq=False)
class Reliability:
    """Rows in groups by prediction: the mean that was `predicted`, and that `observed`.

    For classes, `low` to `high` is a 90% interval for the observed share, which is that of the
    class `label` or else of right answers. In regression it holds 80% of the true values.
    """

    label: str | None
    predicted: Array
    observed: Array
    low: Array
    high: Array
    counts: Array


@dataclass(frozen=True, eq=False)
class Findings:
    """`scores` and the trivial `baselines` are by their titles, with the chosen metric first.

    `deviation` and `is_beaten` by the baseline are of that metric. `errors` and `reliabilities`
    are of each target's held-out rows. `votes` is each fuzzy rule's mean share of the votes.
    """

    source: str
    n_rows: int
    notes: list[str]
    validation: str
    n_trials: int
    scores: dict[str, float | None]
    baselines: dict[str, float | None]
    deviation: float | None
    is_beaten: bool
    errors: list[Confusion | Residuals]
    reliabilities: list[Reliability | None]
    importances: Array | None
    effects: list[Effect]
    votes: Array | None
