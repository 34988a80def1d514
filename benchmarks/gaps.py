"""The default regressor on rows that lack numbers which training always had."""

import numpy as np

from benchmarks import data
from benchmarks.harness import print_header, print_row
from elmwood import ELMRegressor

SETS = [
    "abalone",
    "california_housing",
    "concrete",
    "diamonds",
    "elevators",
    "energy_efficiency",
    "naval",
]


def measured(table):
    rng = np.random.default_rng(0)
    train, test = (
        rng.permutation(len(table.y_train))[:1500],
        rng.permutation(len(table.y_test))[:500],
    )
    X, y, new, truth = (
        table.x_train.iloc[train],
        table.y_train[train],
        table.x_test.iloc[test],
        table.y_test[test],
    )
    model, numbers = ELMRegressor(random_state=0).fit(X, y), new.select_dtypes("number")
    scores = {name: model.score(new.assign(**{name: np.nan}), truth) for name in numbers}
    worst = min(scores, key=scores.get)
    low, high = model.predict_interval(new.assign(**{worst: np.nan}), 0.9)
    yield from (model.score(new, truth), scores[worst], np.mean((low <= truth) & (truth <= high)))
    yield ELMRegressor(random_state=0).fit(X.drop(columns=worst), y).score(new, truth)
    for share in (0.3, 0.6):
        yield model.score(new.assign(**numbers.mask(rng.random(numbers.shape) < share)), truth)


def run(options):
    print_header(
        "table",
        "none missing",
        "worst column missing",
        "its coverage",
        "refitted without it",
        "30% missing",
        "60% missing",
    )
    for name in data.names(options, SETS):
        print_row(name, *(f"{each:.2f}" for each in measured(data.load(options, name))))
