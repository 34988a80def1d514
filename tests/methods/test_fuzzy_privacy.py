"""A default fuzzy model holds no training row."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

from elmwood import NeuroFuzzyClassifier


def fitted(x, y):
    return NeuroFuzzyClassifier(log_scales=False, random_state=0).fit(x, y)


def held_rows(model):
    """Every list of a value for each column that the model keeps, in the table's units."""
    space, rules = model.machine_.space, model.machine_.rules
    z = [rules.centres, model.machine_.anchor.centres, space.quantiles.T, space.cuts.T, space.ends]
    return model._wording().in_units(np.vstack(z))


def least_error(model, x):
    """Of the row that is best given away: its worst column, in that column's deviations."""
    x = x[:, model.machine_.space.columns]
    return (abs(held_rows(model)[:, None] - x) / x.std(axis=0)).max(axis=2).min()


def test_a_class_of_one_row_is_learnt_but_not_spelt_out():
    x, y = load_wine(return_X_y=True)
    x, y = x[:131], y[:131]
    model = fitted(x, y)
    assert model.predict(x[-1:]) == 2
    assert least_error(model, x) > 0.3
    assert len(model.rules_[-1].conditions) <= 7


def test_a_class_of_one_row_does_not_list_all_its_levels():
    frame = pd.DataFrame(np.random.default_rng(0).choice(list("abc"), (100, 8)))
    y = np.where(np.arange(100), frame[0] == "a", 2)
    assert len(fitted(frame, y).rules_[-1].conditions) <= 4


def test_a_lone_row_does_not_follow_from_the_means_of_all_the_others():
    x = np.random.default_rng(0).normal(size=(21, 6))
    y = np.repeat([0, 1, 2], [10, 10, 1])
    model = NeuroFuzzyClassifier(1, random_state=0).fit(x, y)
    means = model._wording().in_units(model.machine_.anchor.centres)
    assert abs(means[2] - x[-1]).max() > 0.2
    assert abs(x.sum(axis=0) - 10 * (means[0] + means[1]) - x[-1]).max() > 1


@pytest.mark.parametrize("n_rows", [8, 16, 21, 41])
def test_columns_that_rise_together_give_no_row_away_by_their_quantiles_or_ranges(n_rows):
    x = np.random.default_rng(0).uniform(0.1, 1, (n_rows, 4)).cumsum(axis=0)
    model = fitted(x, np.arange(n_rows) < n_rows / 2)
    assert least_error(model, x) > 0.003


def test_a_row_that_is_the_greatest_in_every_column_is_not_the_end_of_the_ranges():
    x = np.random.default_rng(0).normal(size=(500, 4))
    x[0] = [11.3, 17.1, 9.8, 23.4]
    model = fitted(x, x.sum(axis=1) > 0)
    assert (model.ranges_[1] > x[0]).all()
    # The ends lie on a grid of half deviations, which is too coarse to be any row's own.
    ends = model.machine_.space.ends[1]
    np.testing.assert_allclose(ends, np.round(2 * ends) / 2)
    np.testing.assert_allclose(model.ranges_[0], x.min(axis=0))
