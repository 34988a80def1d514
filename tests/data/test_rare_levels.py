"""Among many levels, a rare one with extreme targets is learnt, and spoils no other."""

import numpy as np
import pandas as pd
import pytest

import elmwood


def table(seed, n_rows=600):
    rng = np.random.default_rng(seed)
    levels = [f"l{i}" for i in rng.integers(60, size=n_rows)]
    X = pd.DataFrame({"x": rng.normal(size=n_rows), "c": levels})
    return X, X["x"].to_numpy() + 0.1 * rng.normal(size=n_rows)


def marked(model):
    (category,) = model.encoder_.categories
    return category.levels[: category.n_indicators]


@pytest.mark.parametrize(("count", "value"), [(3, 1000), (2, -1000), (4, 12)])
@pytest.mark.parametrize("name", ["ELMRegressor", "KernelELMRegressor", "NetworkRegressor"])
def test_a_level_whose_targets_stand_apart_is_learnt(name, count, value):
    X, y = table(0)
    X.loc[: count - 1, "c"], y[:count] = "vip", value
    model = getattr(elmwood, name)(random_state=0).fit(X, y)
    assert model.predict(X[:count]).mean() == pytest.approx(value, rel=0.2)
    assert model.score(*table(1)) > 0.9


def test_scattered_outliers_mark_no_level_and_move_no_mean_far():
    X, y = table(0)
    y = y + 2 * X["c"].str.len().to_numpy()
    before = elmwood.ELMRegressor(5, random_state=0).fit(X, y)
    y[:6] = 1e6
    after = elmwood.ELMRegressor(5, random_state=0).fit(X, y)
    assert marked(after) == marked(before)
    means = [model.encoder_.categories[0].means[:, 0] for model in (before, after)]
    assert abs(np.corrcoef(means)[0, 1]) > 0.95
