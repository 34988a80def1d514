"""The models and metrics on offer. A new model is a line in `MODELS`."""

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
    needs_probabilities: bool = False
    less_is_better: bool = False


# The first of each task is its default.
METRICS = {
    "accuracy": Metric("Accuracy", "classify"),
    "balanced_accuracy": Metric("Balanced accuracy", "classify"),
    "f1": Metric("Macro F1", "classify"),
    "auc": Metric("ROC AUC", "classify", needs_probabilities=True),
    "log_loss": Metric("Log loss", "classify", needs_probabilities=True, less_is_better=True),
    "r2": Metric("R²", "regress"),
    "rmse": Metric("RMSE", "regress", less_is_better=True),
    "mae": Metric("MAE", "regress", less_is_better=True),
}
