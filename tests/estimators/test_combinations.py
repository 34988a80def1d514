"""Each row of the table of settings is refused, and stands in the docs."""

from pathlib import Path

import numpy as np
import pytest

from elmwood import ELMClassifier, HiddenLayer
from elmwood._estimators.combinations import CONFLICTS, STREAM
from elmwood.constraints import Convex, Monotonic

X = np.random.default_rng(0).normal(size=(60, 2))
Y = X[:, 0] > 0
EXAMPLES = {
    "loss_norm='huber'": {"loss_norm": "huber"},
    "loss_power": {"loss_power": 1},
    "penalty_norm='elastic_net'": {"penalty_norm": "elastic_net"},
    "penalty_power": {"penalty_power": 1},
    "sparse_by='node'": {"sparse_by": "node"},
    "other norms or powers than ridge's": {"penalty_norm": 1},
    "grow=True": {"grow": True},
    "inherited nodes": {"init": HiddenLayer(5).fit(X)},
    "fuzzy nodes": {"node": "fuzzy"},
    "constraints": {"constraints": [Monotonic(0)]},
    "dtype='float32'": {"dtype": "float32"},
    "constraints other than Monotonic": {"constraints": [Convex(0)]},
    "class_weight='balanced'": {"class_weight": "balanced"},
    "forgetting below 1": {"forgetting": 0.9},
}


@pytest.mark.parametrize(("first", "second", "advice"), CONFLICTS)
def test_a_conflict_is_refused_and_documented(first, second, advice):
    model = ELMClassifier(5).fit(X, Y)
    before = model.predict_proba(X)
    model.set_params(**EXAMPLES.get(first, {}), **EXAMPLES.get(second, {}))
    method = model.forget if first in (STREAM, "forget") else model.fit
    with pytest.raises(ValueError, match="does not go with") as refusal:
        method(X, Y)
    assert str(refusal.value).endswith(f"{second}. {advice}")
    np.testing.assert_array_equal(model.predict_proba(X), before)
    page = (Path(__file__).parents[2] / "docs" / "elm.md").read_text(encoding="utf-8")
    assert f"| {first} | {second} | {advice} |" in page
