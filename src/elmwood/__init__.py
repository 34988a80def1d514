"""Extreme learning machines and neuro-fuzzy classifiers that train in seconds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from elmwood import constraints as constraints
    from elmwood import optimize as optimize
    from elmwood import plots as plots
    from elmwood._data.readers.public import read_table as read_table
    from elmwood._estimators.autoencoder import ELMAutoencoder as ELMAutoencoder
    from elmwood._estimators.clustering import ELMClustering as ELMClustering
    from elmwood._estimators.complex import ComplexELMRegressor as ComplexELMRegressor
    from elmwood._estimators.elm_classifier import ELMClassifier as ELMClassifier
    from elmwood._estimators.elm_regressor import ELMRegressor as ELMRegressor
    from elmwood._estimators.fuzzy import NeuroFuzzyClassifier as NeuroFuzzyClassifier
    from elmwood._estimators.hidden_layer import HiddenLayer as HiddenLayer
    from elmwood._estimators.hierarchical import (
        HierarchicalELMClassifier as HierarchicalELMClassifier,
    )
    from elmwood._estimators.hierarchical import (
        HierarchicalELMRegressor as HierarchicalELMRegressor,
    )
    from elmwood._estimators.kernel import KernelELMClassifier as KernelELMClassifier
    from elmwood._estimators.kernel import KernelELMRegressor as KernelELMRegressor
    from elmwood._estimators.network import NetworkClassifier as NetworkClassifier
    from elmwood._estimators.network import NetworkRegressor as NetworkRegressor
    from elmwood._estimators.semi_supervised import (
        SemiSupervisedELMClassifier as SemiSupervisedELMClassifier,
    )
    from elmwood._io.exports.public import export as export
    from elmwood._io.model_file.model import load as load
    from elmwood._io.model_file.model import save as save
    from elmwood._scan import scan as scan

__version__ = "0.1.0.dev0"

# Names load on first use, because scikit-learn takes over a second to import.
_HOMES = {
    "ComplexELMRegressor": "_estimators.complex",
    "ELMAutoencoder": "_estimators.autoencoder",
    "ELMClassifier": "_estimators.elm_classifier",
    "ELMClustering": "_estimators.clustering",
    "ELMRegressor": "_estimators.elm_regressor",
    "HiddenLayer": "_estimators.hidden_layer",
    "HierarchicalELMClassifier": "_estimators.hierarchical",
    "HierarchicalELMRegressor": "_estimators.hierarchical",
    "KernelELMClassifier": "_estimators.kernel",
    "KernelELMRegressor": "_estimators.kernel",
    "NetworkClassifier": "_estimators.network",
    "NetworkRegressor": "_estimators.network",
    "NeuroFuzzyClassifier": "_estimators.fuzzy",
    "SemiSupervisedELMClassifier": "_estimators.semi_supervised",
    "export": "_io.exports.public",
    "load": "_io.model_file.model",
    "read_table": "_data.readers.public",
    "save": "_io.model_file.model",
    "scan": "_scan",
}
_MODULES = (
    "constraints",
    "optimize",
    "plots",
)
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"elmwood.{name}")
    if name in _HOMES:
        return getattr(import_module(f"elmwood.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'elmwood' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
