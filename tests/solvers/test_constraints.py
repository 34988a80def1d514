"""Constrained models, judged by what `predict` does and not by their certificates."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import huber
from sklearn.base import clone

import elmwood
from benchmarks.constraints import contrary_problem
from elmwood import ELMClassifier, ELMRegressor, HiddenLayer, NetworkRegressor
from elmwood.constraints import (
    Bounded,
    Concave,
    ContradictionError,
    Convex,
    Derivative,
    Linear,
    Monotonic,
    Output,
    ProofError,
    Slope,
    Value,
)

LINE = np.linspace(0, 1, 201)


def wavy(n_inputs, n_rows=300, seed=0):
    """Rows in [0, 10] on which y rises overall, but falls and bends both ways in places."""
    rng = np.random.default_rng(seed)
    z = rng.random((n_rows, n_inputs))
    z[:2] = [[0], [1]]
    y = 2 * z[:, 0] + 0.6 * np.sin(9 * z[:, 0]) + z[:, -1] * z[:, n_inputs // 2]
    return 10 * z, 50 * (y + 0.15 * rng.normal(size=n_rows))


def fitted(constraints, x, y, **settings):
    settings = {"random_state": 0, "effort": 0.3} | settings
    model = ELMRegressor(constraints=constraints, **settings).fit(x, y)
    assert model.certificate_
    assert model.dtype_ == "float64"
    return model


def curves(model, feature=0, low=0, high=10, count=40):
    """Predictions along lines through the box, some on its edges: (lines, points, ...)."""
    starts = np.random.default_rng(1).uniform(-2, 12, (count, 1, model.n_features_in_)).clip(0, 10)
    points = np.repeat(starts, len(LINE), axis=1)
    points[..., feature] = low + (high - low) * LINE
    values = model.predict(points.reshape(-1, points.shape[-1]))
    return values.reshape(count, len(LINE), *values.shape[1:])


def least_step(model, values, order=1):
    """The least difference along the lines, with the stated rounding allowed for."""
    return np.diff(values, order, axis=1).min() + 2**order * model.certificate_.rounding


def table(n_rows=500):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "dose": rng.lognormal(size=n_rows),
            "site": rng.choice(["north", "south", "east"], n_rows),
            "batch": rng.integers(60, size=n_rows).astype(str).astype(object) + "b",
            "age": rng.uniform(20, 80, n_rows),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(n_rows), "D"),
            "fixed": 1.0,
        }
    )
    way = np.where(frame.site == "east", -1, 1)
    y = way * np.log(frame.dose) + frame.age / 30 + 0.2 * rng.normal(size=n_rows)
    frame.loc[::7, "age"] = frame.loc[::11, "dose"] = np.nan
    return frame, y.to_numpy()


def along_dose(frame):
    doses = np.geomspace(frame.dose.min(), frame.dose.max(), 50)
    rows = frame.iloc[np.repeat(np.arange(60), len(doses))].assign(dose=np.tile(doses, 60))
    return rows.reset_index(drop=True)


@pytest.mark.parametrize(
    ("n_inputs", "node"),
    [(1, "auto"), (3, "auto"), (20, "auto"), (1, "sigmoid"), (2, "gaussian"), (3, "fourier")],
)
def test_a_monotone_model_never_falls_though_the_rows_do(n_inputs, node):
    x, y = wavy(n_inputs)
    model = fitted([Monotonic(0)], x, y, node=node)
    assert least_step(model, curves(model)) >= 0
    assert model.certificate_.rounding < 1e-5
    assert model.score(x, y) > 0.7
    assert node == "auto" or model.certificate_.proofs[0].n_cells


def test_the_rows_do_contradict_the_constraints():
    values = curves(ELMRegressor(random_state=0).fit(*wavy(1)))
    assert np.diff(values).min() < -0.3


def test_chosen_nodes_on_many_inputs_are_monotone_by_their_signs():
    x, y = wavy(8)
    model = fitted([Monotonic(0), Monotonic(3, increasing=False)], x, y, node="tanh", n_nodes=120)
    assert [group.node for group in model.layer_.groups] == ["tanh"]
    assert min(least_step(model, curves(model)), least_step(model, -curves(model, 3))) >= 0
    assert model.score(x, y) > 0.6


@pytest.mark.parametrize("slope", [0, 1])
def test_several_node_types_are_monotone_by_their_signs(slope):
    x, y = wavy(8)
    model = fitted([Monotonic(0)], x, slope * y, node=["tanh", "sigmoid"], n_nodes=40)
    assert [group.node for group in model.layer_.groups] == ["tanh", "sigmoid"]
    assert least_step(model, curves(model)) >= 0


@pytest.mark.parametrize(("n_inputs", "node"), [(1, "tanh"), (2, "auto"), (6, "auto")])
def test_slopes_curvature_bounds_and_values_hold_together(n_inputs, node):
    x, y = wavy(n_inputs)
    point = [5] * n_inputs
    constraints = [Slope(0, 2, 15), Convex(0), Bounded(10, 120), Value(point, 55)]
    model = fitted(constraints, x, y, node=node)
    values = curves(model)
    assert least_step(model, values - 2 * 10 * LINE) >= 0
    assert least_step(model, 15 * 10 * LINE - values) >= 0
    assert least_step(model, values, 2) >= 0
    assert 10 <= values.min() <= values.max() <= 120
    assert abs(model.predict([point])[0] - 55) <= model.certificate_.rounding < 1e-6
    assert model.score(x, y) > 0.3


def test_a_least_slope_is_met_where_steps_explain_the_rows_better():
    x, y, constraints = contrary_problem(2, 10, 1500)
    assert ELMRegressor(constraints=constraints, random_state=2).fit(x, y).certificate_


def test_bounds_alone_keep_the_usual_model_and_hold_anywhere():
    x, y = wavy(4)
    model, free = fitted([Bounded(0.1, 100.3)], x, y), ELMRegressor(random_state=0, effort=0.3)
    far = np.random.default_rng(0).normal(5, 20, (2000, 4))
    assert (model.predict(far).min(), model.predict(far).max()) == (0.1, 100.3)
    assert np.allclose(model.predict(x), free.fit(x, y).predict(x).clip(0.1, 100.3))
    assert fitted([Bounded(0.1)], x, y, node="hardlimit", n_nodes=50).predict(far).min() >= 0.1


@pytest.mark.parametrize("n_inputs", [1, 5])
def test_a_bound_in_a_region_leaves_the_rest_free(n_inputs):
    model = fitted([Bounded(high=60, region={0: (0, 7)})], *wavy(n_inputs))
    assert curves(model, high=7).max() <= 60 < curves(model, low=8).max() - 20


def test_a_peak_is_two_regions_that_touch():
    x, _ = wavy(1)
    y = -np.abs(x[:, 0] - 4) + np.sin(3 * x[:, 0])
    rises, falls = Monotonic(0, region={0: (None, 4)}), Monotonic(0, False, region={0: (4, 15)})
    model = fitted([rises, falls], x, y)
    assert least_step(model, curves(model, high=4)) >= 0
    assert least_step(model, -curves(model, low=4, high=15)) >= 0
    assert model.score(x, y) > 0.8


def test_a_saturating_curve_may_start_on_its_bound():
    x, _ = wavy(1)
    y = 1 - np.exp(-x[:, 0] / 2) + 0.1 * np.random.default_rng(0).normal(size=len(x))
    model = fitted([Monotonic(0), Concave(0), Bounded(0, 1), Value([0], 0)], x, y)
    values = curves(model, count=1)
    assert 0 <= values[0, 0] <= model.certificate_.rounding < 1e-7
    assert least_step(model, -values, 2) >= 0
    assert np.abs(values - (1 - np.exp(-5 * LINE))).max() < 0.06


@pytest.mark.parametrize("n_inputs", [1, 5])
def test_a_sum_of_an_output_and_a_derivative(n_inputs):
    x, y = wavy(n_inputs)
    model = fitted([Linear({Derivative(0): 1, Output(): 0.2}, low=12)], x, y)
    values = curves(model)
    # f′ + f / 5 ≥ 12 says that (f - 60) exp(x / 5) never falls.
    assert np.diff((values - 60) * np.exp(2 * LINE)).min() > -1e-6
    assert model.score(x, y) > 0.4


def test_a_mixed_derivative():
    x, _ = wavy(2)
    y = np.sin(x[:, 0] * x[:, 1] / 20)
    model = fitted([Linear({Derivative(0, 1): 1}, low=0)], x, y)
    grid = np.stack(np.meshgrid(10 * LINE, 10 * LINE), axis=-1).reshape(-1, 2)
    values = model.predict(grid).reshape(len(LINE), -1)
    assert np.diff(np.diff(values), axis=0).min() >= -4 * model.certificate_.rounding


@pytest.mark.parametrize("n_inputs", [1, 4])
def test_several_outputs_can_be_ordered(n_inputs):
    x, y = wavy(n_inputs)
    ordered = Linear({Output(0): 1, Output(1): -1}, low=0)
    model = fitted([ordered, Monotonic(0, output=1)], x, np.column_stack([y, 0.8 * y + 10]))
    values = curves(model)
    assert (values[..., 0] - values[..., 1]).min() >= -2 * model.certificate_.rounding
    assert least_step(model, values[..., 1]) >= 0


@pytest.mark.filterwarnings("ignore:Not seen in training")
def test_a_raw_table_with_categories_gaps_and_new_levels():
    frame, y = table()
    model, rows = fitted([Monotonic("dose"), Bounded(-1, 4)], frame, y), along_dose(frame)
    rows.loc[:499, ["site", "batch"]] = "new"
    assert least_step(model, model.predict(rows).reshape(60, -1)) >= 0
    assert not model.outside_certified(rows).any()
    assert model.outside_certified(rows.assign(dose=np.nan)).all()
    assert model.outside_certified(rows.assign(age=81.0)).all()


def test_a_region_may_name_levels_and_dates():
    frame, y = table()
    region = {"site": ["north", "south"], "day": (pd.Timestamp("2019-06-01"), None)}
    model, rows = fitted([Monotonic("dose", region=region)], frame, y), along_dose(frame)
    values, is_east = model.predict(rows).reshape(60, -1), (frame.site == "east")[:60]
    assert least_step(model, values[~is_east]) >= 0
    assert np.diff(values[is_east][:, [0, -1]]).max() < 0
    assert (model.outside_certified(rows) == (rows.site == "east")).all()


@pytest.mark.parametrize("settings", [{}, {"node": "tanh", "n_nodes": 60}])
@pytest.mark.parametrize("n_inputs", [1, 6])
def test_a_classifier_is_monotone_in_its_probability(n_inputs, settings):
    x, y = wavy(n_inputs)
    labels = np.where(y > 60, "yes", "no")
    model = ELMClassifier(constraints=[Monotonic(0)], random_state=0, **settings).fit(x, labels)
    points = np.repeat(x[:30, None], len(LINE), axis=1)
    points[..., 0] = 10 * LINE
    chances = model.predict_proba(points.reshape(-1, n_inputs))[:, 1].reshape(30, -1)
    assert model.certificate_
    assert np.diff(chances).min() > -1e-9
    assert model.score(x, labels) > 0.75


@pytest.mark.parametrize(
    "settings",
    [
        {"fit_intercept": False},
        {"scaling": "none"},
        {"alpha": 0.0, "node": "tanh", "n_nodes": 30},
        {"alpha": 2.0, "n_nodes": 12},
        {"device": "torch"},
    ],
    ids=str,
)
def test_other_settings(settings):
    if "device" in settings:
        pytest.importorskip("torch")
    x, y = wavy(4)
    model = fitted([Monotonic(0), Bounded(0, 130)], x, y, **settings)
    assert least_step(model, curves(model)) >= 0
    assert model.n_nodes_ <= settings.get("n_nodes", np.inf)
    assert settings.get("fit_intercept", True) or model.intercept_ == 0


def test_weights_count_and_extreme_units_do_not():
    x, y = wavy(1)
    weights = np.tile([1e3, 0], len(y) // 2)
    model = ELMRegressor(constraints=[Monotonic(0)], random_state=0)
    model.fit(1e9 + 1e-3 * x, 1e-12 * np.where(weights, y, -y), weights)
    assert model.score(1e9 + 1e-3 * x, 1e-12 * y) > 0.7


@pytest.mark.parametrize("n_inputs", [1, 5])
@pytest.mark.parametrize("y", [[1, 0], [3, 2, 1, 0], [5] * 20])
def test_a_few_rows_or_a_constant_target(y, n_inputs):
    x = np.linspace(0, 10, len(y))[:, None] * np.ones(n_inputs)
    model = fitted([Monotonic(j) for j in range(n_inputs)], x, y)
    assert least_step(model, curves(model)) >= 0
    assert np.allclose(model.predict(x), np.mean(y), atol=0.2)


def test_inherited_nodes_are_kept():
    x, y = wavy(2)
    layer = HiddenLayer(50, random_state=0).fit(x)
    model = fitted([Monotonic(0)], x, y, init=layer)
    assert np.array_equal(model.weights_, layer.weights_)


def with_outliers(y):
    return y + 300 * (np.random.default_rng(2).random(len(y)) < 0.1)


@pytest.mark.parametrize(
    ("n_inputs", "settings"), [(1, {"node": "tanh"}), (8, {"node": "tanh"}), (5, {})]
)
def test_hubers_loss_under_constraints_reaches_cvxpys_minimum(n_inputs, settings):
    cp = pytest.importorskip("cvxpy")
    x, y = wavy(n_inputs)
    y, robust = with_outliers(y), {"loss_norm": "huber", "huber_threshold": 8.0, "alpha": 0.05}
    model = fitted([Monotonic(0)], x, y, n_nodes=30, **robust, **settings)
    hidden, beta = model.hidden_layer_.transform, cp.Variable(model.n_nodes_)
    ends = np.repeat(x[None, :200], 2, axis=0)
    ends[..., 0] = 10 * LINE[:-1], 10 * LINE[1:]
    rises = hidden(ends[1]) - hidden(ends[0])
    if n_inputs > 1:
        # Here each node's own term must rise.
        ends[..., 0] = [[0], [10]]
        rises = np.diag(np.sign((hidden(ends[1]) - hidden(ends[0])).sum(axis=0).round(12)))
    cost = cp.sum(cp.huber(hidden(x) @ beta + cp.Variable() - y, 8)) + 0.05 * cp.sum_squares(beta)
    least = cp.Problem(cp.Minimize(cost), [rises @ beta >= 0]).solve("CLARABEL")
    ours = 2 * huber(8, model.predict(x) - y).sum() + 0.05 * np.square(model.beta_).sum()
    assert ours == pytest.approx(least, rel=2e-4)
    assert model.huber_threshold_ == pytest.approx(8)


@pytest.mark.parametrize(("n_inputs", "n_outputs"), [(1, 1), (5, 2)])
def test_hubers_loss_keeps_a_constrained_model_from_outliers(n_inputs, n_outputs):
    x, _ = wavy(n_inputs)
    truth = np.outer(50 * np.tanh(x[:, 0] - 5), [1, 0.5][:n_outputs])
    y = with_outliers(truth[:, 0] + np.random.default_rng(3).normal(0, 3, len(x)))
    y = np.outer(y, [1, 0.5][:n_outputs])
    robust, plain = (fitted([Monotonic(0)], x, y, loss_norm=norm) for norm in ("huber", 2))
    assert least_step(robust, curves(robust)) >= 0
    assert robust.score(x, truth) > 0.98 > 0.6 > plain.score(x, truth)


@pytest.mark.parametrize(
    ("n_inputs", "constraints"),
    [(2, [Convex(0)]), (6, [Monotonic(0)]), (6, [Slope(0, 2, 15), Value([5] * 6, 55)])],
)
def test_without_growth_no_node_is_selected(n_inputs, constraints):
    x, y = wavy(n_inputs)
    stages = set()
    model = fitted(constraints, x, y, n_nodes=80, grow=False, verbose=lambda s, *_: stages.add(s))
    assert stages
    assert "Growing nodes" not in stages
    assert least_step(model, curves(model), 2 if n_inputs == 2 else 1) >= 0
    assert model.score(x, y) > 0.4


def test_the_constraint_lowers_the_error_on_few_noisy_rows():
    errors = np.zeros(2)
    for seed in range(6):
        rng = np.random.default_rng(seed)
        x = rng.random((30, 1))
        y = np.sqrt(x[:, 0]) + 0.2 * rng.normal(size=30)
        for k, constraints in enumerate([None, [Monotonic(0, region={0: (0, 1)})]]):
            model = ELMRegressor(constraints=constraints, random_state=seed).fit(x, y)
            errors[k] += np.mean((model.predict(LINE[:, None]) - np.sqrt(LINE)) ** 2)
    assert errors[1] < errors[0]


@pytest.mark.filterwarnings("ignore:Not seen in training")
def test_it_survives_files_pickles_and_cloning(tmp_path):
    frame, y = table(200)
    constraints = [
        Monotonic("dose", region={"site": ["north"], "day": (pd.Timestamp("2020-02-01"), None)}),
        Linear({Derivative("age"): 2.0}, low=0),
        Bounded(high=3),
        Value(frame.iloc[1].to_dict(), 1.0),
    ]
    model = fitted(constraints, frame, y)
    elmwood.save(model, tmp_path / "model.elm")
    for copy in (elmwood.load(tmp_path / "model.elm"), pickle.loads(pickle.dumps(model))):
        assert copy.constraints == constraints == clone(copy).constraints
        assert str(copy.certificate_) == str(model.certificate_)
        assert "4 of 4 constraints proved" in copy.describe()
        assert np.array_equal(copy.predict_interval(frame), model.predict_interval(frame))
        assert np.array_equal(copy.outside_certified(frame), model.outside_certified(frame))


def test_nothing_later_leaves_a_stale_certificate():
    x, y = wavy(1)
    model = fitted([Monotonic(0)], x, y)
    with pytest.raises(ValueError, match="void"):
        NetworkRegressor(init=model).fit(x, y)
    model.set_params(constraints=None)
    for learn in (model.partial_fit, model.forget):
        with pytest.raises(ValueError, match="void the proof"):
            learn(x, y)
    with pytest.raises(ValueError, match="further learning"):
        ELMRegressor(init=model).fit(x, y).merge(model)
    assert model.certificate_
    assert model.fit(x, y).certificate_ is None


@pytest.mark.parametrize(
    "constraints",
    [
        [Monotonic(0), Monotonic(0, increasing=False)],
        [Monotonic(0), Slope(0, high=-1, region={0: (2, 3)})],
        [Bounded(low=5), Bounded(high=4)],
        [Bounded(0, 5), Slope(0, low=1)],
        [Bounded(0, 5), Value([1], 6)],
        [Value([1], 5), Value([1], 6)],
        [Monotonic(0), Value([1], 6), Value([2], 5)],
    ],
    ids=str,
)
def test_contradictions_are_named(constraints):
    with pytest.raises(ContradictionError, match="contradictory") as caught:
        fitted([Convex(0), *constraints], *wavy(1))
    assert all(repr(each) in str(caught.value) for each in constraints)
    assert "Convex" not in str(caught.value)


def test_a_deeper_contradiction_raises_and_keeps_the_old_model():
    x, y = wavy(1, 100)
    model = fitted([Convex(0)], x, y)
    before = model.predict(x)
    model.set_params(constraints=[Convex(0), Value([1], 0), Value([5], 90), Value([9], 0)])
    with pytest.raises(ProofError, match=r"Convex\(0\).*contradictory"):
        model.fit(x, y)
    assert np.array_equal(model.predict(x), before)


@pytest.mark.parametrize(
    ("constraints", "settings", "message"),
    [
        ([Monotonic("doze")], {}, "unknown feature 'doze'. Did you mean 'dose'"),
        ([Monotonic(9)], {}, "unknown feature 9"),
        ([Monotonic("site")], {}, "is a category, so it has no derivative"),
        ([Monotonic("fixed")], {}, "is constant"),
        ([Bounded(0, region={"age": (50, 40)})], {}, "region of 'age' is empty"),
        ([Bounded(0, region={"age": (90, None)})], {}, "region of 'age' is empty"),
        ([Bounded(0, region={"age": (0, np.inf)})], {}, "finite number or None"),
        ([Bounded(0, region={"age": 5})], {}, r"must be \(low, high\)"),
        ([Bounded(0, region={"age": (0, 1e20)})], {}, "too far"),
        ([Bounded(0, region={"site": []})], {}, "region of 'site' is empty"),
        ([Bounded(0, region={"site": ["west"]})], {}, "no level 'west'"),
        ([Bounded(0, output=1)], {}, "output must be"),
        ([Value({"dose": 1}, 0)], {}, "needs a value for each"),
        ([Monotonic("dose")], {"node": "hardlimit"}, "hardlimit nodes, which have no derivative"),
        ([Convex("dose")], {"node": ["tanh", "relu"]}, "relu nodes, which have no derivative"),
        ([Monotonic("dose")], {"dtype": "float32"}, "float64"),
        ([Monotonic("dose")], {"loss_norm": 1}, "ridge readout"),
        (Monotonic("dose"), {}, "a list of constraints"),
        (["dose"], {}, "a list of constraints"),
    ],
)
def test_bad_constraints_are_refused(constraints, settings, message):
    with pytest.raises(ValueError, match=message):
        fitted(constraints, *table(100), **settings)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Bounded(2, 1), "contradictory"),
        (Bounded, "constrains nothing"),
        (lambda: Slope(0, np.nan), "finite number"),
        (lambda: Monotonic(0, "down"), "True or False"),
        (lambda: Monotonic(["a", "b"]), "one column"),
        (lambda: Convex(0, region=(0, 1)), "region must be a dict"),
        (lambda: Linear({"x": 1}, 0), "terms must map"),
    ],
)
def test_a_malformed_constraint_cannot_be_made(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(("constraint", "n_classes"), [(Monotonic(0), 3), (Convex(0), 2)])
def test_a_classifier_refuses_the_rest(constraint, n_classes):
    with pytest.raises(ValueError, match="only Monotonic constraints, and only two classes"):
        ELMClassifier(constraints=[constraint]).fit(wavy(1)[0], np.arange(300) % n_classes)
