"""The plots draw what the models compute."""

import datetime
import sys

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib import dates, pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.inspection import partial_dependence
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_score

import elmwood
from elmwood import plots
from elmwood.constraints import Bounded, Concave, Monotonic, Slope, Value

AWKWARD = ["<b>x</b>", 'it\'s "a"', "=1+1", "größe", "$x$", "two\nlines", "_$\\frac{$"]


@pytest.fixture
def ax():
    return Figure(layout="constrained").subplots()


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(50, 10, 180), "town": rng.choice(["Bern", "Chur"], 180)})
    X["day"] = np.datetime64("2024-01-01") + (days := rng.integers(300, size=180))
    X["rooms"], X["same"] = rng.integers(1, 4, 180), 1.0
    X.loc[:9, "x"] = np.nan
    amount = X["x"].fillna(50) / 5 + 3 * (X["town"] == "Bern") + days / 60 + X["rooms"]
    return X, amount, pd.qcut(amount, 3, ["low", "mid", "top"]).astype(str)


@pytest.fixture(scope="module")
def fuzzy(table):
    return elmwood.NeuroFuzzyClassifier(2, random_state=0).fit(table[0], table[2])


@pytest.fixture(scope="module")
def elm(table):
    return elmwood.ELMRegressor(40, random_state=0).fit(*table[:2])


def texts(labels):
    return [label.get_text() for label in labels]


def conditions(model, column):
    return [each for rule in model.rules_ for each in rule.conditions if each.column == column]


def test_memberships_are_the_rules_gaussians_in_the_table_s_units(fuzzy, table, ax):
    assert plots.memberships(fuzzy, "x", table[0], ax=ax) is ax
    for line, condition in zip(ax.lines, conditions(fuzzy, "x"), strict=True):
        x, y = line.get_data()
        z = (x - condition.centre) / condition.width
        np.testing.assert_allclose(y, condition.height * np.exp(-(z**2) / 2))
        np.testing.assert_allclose(x[[0, -1]], table[0]["x"].quantile([0.02, 0.98]))
    assert len({line.get_color() for line in ax.lines}) == 3
    assert texts(ax.get_legend().get_texts())[0] == "low (rules 1, 2)"


def test_memberships_of_a_category_and_of_chosen_rules(fuzzy, ax):
    plots.memberships(fuzzy, 1, rules=[5], ax=ax)
    drawn = dict(zip(texts(ax.get_yticklabels()), ax.lines[0].get_xdata(), strict=True))
    assert (len(ax.lines), drawn) == (1, conditions(fuzzy, "town")[4].levels)


@pytest.mark.parametrize("plot", ["memberships", "feature_effect"])
def test_dates_are_drawn_as_dates(fuzzy, table, ax, plot):
    getattr(plots, plot)(fuzzy, column="day", X=table[0], ax=ax)
    first, last = (each.date() for each in dates.num2date(ax.lines[0].get_xdata()[[0, -1]]))
    assert datetime.date(2024, 1, 1) <= first < datetime.date(2024, 1, 20)
    assert last.month == 10
    ax.figure.draw_without_rendering()
    assert "Jul" in texts(ax.get_xticklabels())


def test_rule_firing_agrees_with_explain(fuzzy, table, ax):
    X, _, y = table
    plots.rule_firing(fuzzy, X, y, ax=ax)
    shares = np.asarray(ax.images[0].get_array())
    strongest = np.array([each.votes[0].share for each in fuzzy.explain(X)])
    np.testing.assert_allclose(shares.sum(axis=0), 1)
    np.testing.assert_allclose(np.sort(shares[:, :60].max(axis=0)), np.sort(strongest[y == "low"]))
    assert texts(ax.get_xticklabels()) == ["low", "mid", "top"]

    bars = plots.rule_firing(fuzzy, X[20:21], ax=Figure().subplots()).patches
    for rule, share in fuzzy.explain(X[20:21])[0].votes:
        assert bars[rule.number - 1].get_width() == pytest.approx(share)


def test_training_curves_are_the_models_own_records(fuzzy, table, ax):
    network = elmwood.NetworkClassifier(8, max_iter=10, random_state=0).fit(table[0], table[2])
    grown = elmwood.ELMClassifier(30, grow=True, random_state=0).fit(table[0], table[2])
    for model in (fuzzy, network):
        plots.training_curve(model, label=f"_{type(model).__name__}", ax=ax)
        np.testing.assert_array_equal(ax.lines[-1].get_ydata(), model.loss_history_)
    assert texts(ax.get_legend().get_texts()) == ["_NeuroFuzzyClassifier", "_NetworkClassifier"]
    curve, ring = plots.training_curve(grown, ax=Figure().subplots()).lines
    np.testing.assert_array_equal(curve.get_data(), [grown.growth_.sizes, grown.growth_.errors])
    assert ring.get_ydata()[0] == grown.growth_.errors[1:].min()


def test_score_curves_are_cross_validated_scores(elm, table, ax):
    X, y = table[0].assign(y=table[1]).sort_values("y").pipe(lambda f: (f.iloc[:, :-1], f["y"]))
    plots.score_against_nodes(elmwood.ELMRegressor(), X, y, [30, 2], ax=ax)
    folds = KFold(5, shuffle=True, random_state=0)
    models = [elmwood.ELMRegressor(n, random_state=0) for n in (2, 30)]
    expected = [cross_val_score(model, X, y, cv=folds).mean() for model in models]
    np.testing.assert_allclose(ax.lines[1].get_data(), [[2, 30], expected])

    ax = Figure().subplots()
    plots.score_against_alpha(elm, X, y, [0, 1e-2, 1e4], cv=2, scoring="r2", ax=ax)
    assert (np.diff(ax.lines[0].get_ydata()) < 0).all()
    assert (ax.get_xscale(), ax.lines[2].get_xdata()[0]) == ("symlog", elm.alpha_)


@pytest.mark.parametrize("name", ["NeuroFuzzyClassifier", "NetworkClassifier"])
def test_other_models_have_a_size_too(table, ax, name):
    model, groups = getattr(elmwood, name)(max_iter=3), np.arange(180) // 9
    plots.score_against_nodes(model, table[0], table[2], [1, 2], groups=groups, ax=ax)
    assert ax.get_ylabel() == "Accuracy"
    assert ax.lines[0].get_ydata()[0] != ax.lines[0].get_ydata()[1]
    assert model.random_state is None


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, np.ndarray.tolist])
def test_an_effect_is_scikit_learn_s_partial_dependence(ax, form):
    X = np.random.default_rng(0).normal(size=(100, 3))
    model = elmwood.ELMRegressor(30, random_state=0).fit(X, X[:, :2] ** 2 * [1, 5] + X[:, 2:])
    plots.feature_effect(model, form(X), 1, output=1, span=(-1, 2), ax=ax)
    x, y = ax.lines[0].get_data()
    options = {"grid_resolution": len(x), "percentiles": (0, 1), "kind": "both"}
    expected = partial_dependence(
        model, np.c_[X[:, 0], np.linspace(-1, 2, 100), X[:, 2]], 1, **options
    )
    np.testing.assert_allclose([x, y], [expected["grid_values"][0], expected["average"][1]])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx(np.quantile(expected["individual"][1], 0.9, axis=0).max())


@pytest.mark.parametrize("form", [lambda X: X.iloc[:, ::-1], pl.from_pandas, pa.table])
@pytest.mark.filterwarnings("ignore:Not seen in training")
def test_effects_on_a_raw_table(fuzzy, table, ax, form):
    X = table[0].assign(town=table[0]["town"].mask(table[0].index < 30, "Zug"))
    plots.feature_effect(fuzzy, form(X), "rooms", ax=ax)
    expected = [fuzzy.predict_proba(X.assign(rooms=n)).mean(axis=0) for n in (1, 2, 3)]
    np.testing.assert_allclose(np.transpose([line.get_ydata() for line in ax.lines]), expected)

    ax = plots.feature_effect(fuzzy, form(X), "town", output="top", ax=Figure().subplots())
    for town, drawn in zip(texts(ax.get_yticklabels()), ax.lines[0].get_xdata(), strict=True):
        assert drawn == pytest.approx(fuzzy.predict_proba(X.assign(town=town))[:, 2].mean())
    assert ax.get_xlabel() == "Probability of top"


@pytest.mark.parametrize("name", AWKWARD)
def test_names_and_labels_stay_text(name):
    rng, labels = np.random.default_rng(0), np.array([name, "b", "c"])[np.arange(60) % 3]
    X = pd.DataFrame({name: np.arange(60) % 3 + rng.normal(0, 0.3, 60), "kind": labels})
    model = elmwood.NeuroFuzzyClassifier(1, max_iter=2).fit(X, labels)
    figure = Figure()
    places = iter(figure.subplots(5))
    for column in X:
        plots.memberships(model, column, ax=next(places))
        plots.feature_effect(model, X, column, ax=next(places))
    plots.rule_firing(model, X, ax=next(places))
    figure.draw_without_rendering()
    shown = [t for t in figure.findobj(Text) if t.get_visible() and name in t.get_text()]
    assert len(shown) == 10
    assert not any(text.get_parse_math() for text in shown)


def test_without_axes_a_figure_is_made_but_not_for_an_error(fuzzy):
    matplotlib.use("agg")
    with pytest.raises(ValueError, match="unknown feature"):
        plots.memberships(fuzzy, "y")
    assert not pyplot.get_fignums()
    assert plots.training_curve(fuzzy).figure is pyplot.gcf()
    pyplot.close()


def test_bad_input_is_named(fuzzy, elm, table, ax):
    X, y, _ = table
    for error, message, plot, *arguments in [
        (ValueError, "Did you mean 'town'", plots.feature_effect, elm, X, "towns"),
        (ValueError, "Positions are 0 to 4", plots.feature_effect, elm, X, 5),
        (ValueError, "ignores the column 'same'", plots.feature_effect, elm, X, "same"),
        (ValueError, "only missing values", plots.feature_effect, elm, X[:5], "x"),
        (ValueError, "missing: 'x'", plots.rule_firing, fuzzy, X.drop(columns="x")),
        (ValueError, "must match", plots.rule_firing, fuzzy, X, y[:5]),
        (ValueError, "in one step", plots.training_curve, elm),
        (ValueError, "list of numbers", plots.score_against_nodes, elm, X, y, ["auto"]),
        (TypeError, "Only a NeuroFuzzyClassifier", plots.memberships, elm, "x"),
        (TypeError, "elmwood estimator", plots.feature_effect, Ridge(), X, "x"),
        (NotFittedError, "Call fit", plots.training_curve, elmwood.NetworkRegressor()),
    ]:
        with pytest.raises(error, match=message):
            plot(*arguments, ax=ax)
    for message, options in {"one of": {"output": "big"}, "lower first": {"span": (2, 1)}}.items():
        with pytest.raises(ValueError, match=message):
            plots.feature_effect(fuzzy, X, "x", **options, ax=ax)
    with pytest.raises(ValueError, match="from 1 to 6"):
        plots.memberships(fuzzy, "x", rules=[0], ax=ax)
    assert not ax.has_data()


def test_without_matplotlib_the_extra_is_named_before_any_training(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"-m pip install matplotlib$"):
        plots.score_against_nodes(elmwood.ELMRegressor(), "not a table", None)


def named(ax):
    return {line.get_label(): line for line in ax.lines if not line.get_label().startswith("_")}


def test_an_effect_shows_the_constraints_that_were_proved_where_they_hold(ax, tmp_path):
    X = pd.DataFrame({"dose": np.linspace(0, 10, 60)})
    constraints = [
        Monotonic("dose"),
        Concave(0, region={"dose": (4, None)}),
        Bounded(np.float64(0), 1e6),
        Value({"dose": 5}, 2.2),
    ]
    model = elmwood.ELMRegressor(20, constraints=constraints, random_state=0)
    elmwood.save(model.fit(X, np.sqrt(X["dose"])), tmp_path / "m.elm")
    model = elmwood.load(tmp_path / "m.elm")
    model.set_params(constraints=[*model.constraints, Slope("dose", 7, 8)])
    lines = named(plots.feature_effect(model, X, "dose", span=(-5, 15), ax=ax))
    assert texts(ax.get_legend().get_texts()) == list(lines)
    rising, concave, bound, value = (line.get_xydata() for line in lines.values())
    np.testing.assert_allclose([rising[:, 0], concave[:, 0]], [[0, 10], [4, 10]], atol=1e-9)
    np.testing.assert_allclose([*bound, *value], [[0, 0], [10, 0], [5, 2.2]], atol=1e-9)
    assert list(lines)[::2] == ["Proved: never falls", "Proved: at least 0 and at most 1e+06"]
    assert ax.get_ylim()[1] < 100


def test_a_constraint_is_marked_only_on_its_own_column_and_class(table):
    X, y = table[0], table[2] == "top"
    constraint = Monotonic("x", region={"town": ["Bern"]})
    model = elmwood.ELMClassifier(constraints=[constraint], effort=0.2, random_state=0).fit(X, y)

    def marks(column, **options):
        return list(
            named(plots.feature_effect(model, X, column, **options, ax=Figure().subplots()))
        )

    assert marks("x") == ["Proved: never falls, in a region"]
    assert marks("x", output=False) == marks("day") == marks("town") == []


@pytest.mark.parametrize("far", ["0001-01-01", "9999-12-31"])
def test_dates_that_stand_for_never_can_be_drawn(far):
    X = np.array(["2024-01-01", far] * 30, "datetime64[D]")[:, None]
    model = elmwood.NeuroFuzzyClassifier(1).fit(X, [0, 1] * 30)
    left, right = Figure().subplots(2)
    plots.memberships(model, 0, ax=left)
    plots.feature_effect(model, X, 0, ax=right).figure.draw_without_rendering()
    assert int(far[:4]) in [each.year for each in dates.num2date(right.get_xlim())]
