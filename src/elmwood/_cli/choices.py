"""The models and metrics on offer. A new model is a line in `MODELS`."""

from dataclasses import dataclass
from typing import NamedTuple

MODELS = {
    "elm": {"classify": "ELMClassifier", "regress": "ELMRegressor"},
    "hierarchical": {
        "classify": "HierarchicalELMClassifier",
        "regress": "HierarchicalELMRegressor",
    },
    "kernel": {"classify": "KernelELMClassifier", "regress": "KernelELMRegressor"},
    "fuzzy": {"classify": "NeuroFuzzyClassifier"},
    "network": {"classify": "NetworkClassifier", "regress": "NetworkRegressor"},
    "semi": {"classify": "SemiSupervisedELMClassifier"},
}


class Metric(NamedTuple):
    title: str
    task: str
    needs_chances: bool = False
    less_is_better: bool = False


# The first of each task is its default.
METRICS = {
    "accuracy": Metric("Accuracy", "classify"),
    "balanced_accuracy": Metric("Balanced accuracy", "classify"),
    "f1": Metric("Macro F1", "classify"),
    "auc": Metric("ROC AUC", "classify", needs_chances=True),
    "log_loss": Metric("Log loss", "classify", needs_chances=True, less_is_better=True),
    "r2": Metric("R²", "regress"),
    "rmse": Metric("RMSE", "regress", less_is_better=True),
    "mae": Metric("MAE", "regress", less_is_better=True),
}


@dataclass(frozen=True)
class Trials:
    """How a model is scored: `repeats` times, with seeds counted up from `seed`."""

    metric: str | None
    repeats: int
    seed: int

    @property
    def seeds(self) -> list[int]:
        return [(self.seed + trial) % 2**32 for trial in range(self.repeats)]


@dataclass(frozen=True)
class Knowledge:
    """Constraints: columns in which the prediction rises or falls, and others as `written`."""

    rising: tuple[str, ...]
    falling: tuple[str, ...]
    written: tuple[str, ...]


@dataclass(frozen=True)
class Scale:
    """How to train on a table that is not held in memory."""

    stream: bool
    checkpoint: str | None
    scheduler: str | None
