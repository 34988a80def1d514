"""The printed rules are the model, and explanations are true to it."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer, load_iris, load_wine, make_classification
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import cross_val_score
from sklearn.tree import DecisionTreeClassifier

from elmwood import NeuroFuzzyClassifier


def shop(seed, n_rows=600):
    """A table with every kind of column, each of which matters."""
    rng = np.random.default_rng(seed)
    days = rng.integers(0, 900, n_rows)
    frame = pd.DataFrame(
        {
            "price": 1e6 + rng.normal(0, 0.5, n_rows),
            "age": np.where(rng.random(n_rows) < 0.2, np.nan, rng.uniform(18, 80, n_rows)),
            "colour": rng.choice(np.array(["red", "green", "blue", None]), n_rows),
            "opened": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
            "coupon": np.where(rng.random(n_rows) < 0.5, np.nan, 1.0),
        }
    )
    score = 3 * (frame.price - 1e6) + 3 * (frame.colour == "red") + 2 * frame.coupon.isna()
    score += (frame.age.fillna(110) - 50) / 20 + days / 200 + rng.normal(0, 0.3, n_rows)
    return frame, np.array(["drop", "keep", "push"])[np.digitize(score, [3.5, 6])]


def number(text):
    return days_of(pd.Timestamp(text)) if re.match(r"\d{4}-\d\d-", text) else float(text)


def days_of(value):
    is_date = isinstance(value, pd.Timestamp)
    return (value - pd.Timestamp(0)) / pd.Timedelta(days=1) if is_date else value


def printed_membership(details, value, scale=None):
    parts = dict(part.removesuffix(" days").rsplit(" ", 1) for part in details.split(", "))
    if pd.isna(value):
        return float(parts.get("missing") or parts["any other"])
    if "centre" in parts:
        value, centre = days_of(value), number(parts["centre"])
        if "log width" in parts:
            value, centre = np.arcsinh((np.array([value, centre]) - scale[0]) / scale[1])
        distance = (value - centre) / float(parts.get("width") or parts["log width"])
        return float(parts.get("height", 1)) * np.exp(-0.5 * distance**2)
    return float(parts.get("any value") or parts.get(repr(value)) or parts["any other"])


def printed_probabilities(text, frame, classes):
    """What a reader with nothing but the text would compute."""
    formulas = re.findall(r"asinh\(\(?(.*?)(?: ([-+]) (\S+)\))? / (\S+)\)", text)
    scales = {name: (-float(sign + by or 0), float(knee)) for name, sign, by, knee in formulas}
    ranges = "".join(re.findall(r"the nearer end: (.*)\.$", text, re.MULTILINE))
    ranges = re.findall(r"(?:^|, )(.*?) (\S+) to ([^\s,]+)", ranges)
    ranges = {name: (number(low), number(high)) for name, low, high in ranges}
    smoothing = float("".join(re.findall(r"Label smoothing: (\S+)", text)) or 0)
    votes = pd.DataFrame(0.0, range(len(frame)), [str(label) for label in classes])
    for body, label, weight in re.findall(r"IF(.*?)THEN (.*?) \(weight (\S+)\)", text, re.DOTALL):
        vote = float(weight)
        for column, details in re.findall(r"(?:^|AND) +(.*?) is .*? \((.*)\)", body):
            values = [None if pd.isna(value) else value for value in frame[column]]
            if column in ranges:
                values = [v if pd.isna(v) else np.clip(days_of(v), *ranges[column]) for v in values]
            vote = vote * np.array(
                [printed_membership(details, v, scales.get(column)) for v in values]
            )
        votes[label] += vote
    return votes.div(votes.sum(axis=1), axis=0).to_numpy() * (1 - smoothing) + smoothing / len(
        classes
    )


@pytest.fixture(scope="module")
def shop_model():
    return NeuroFuzzyClassifier(random_state=0).fit(*shop(0))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"rules_per_class": 2, "max_conditions": 3},
        {"rules_per_class": [1, 3, 2], "max_columns": 3},
        {"rules_per_class": 2, "init": "clusters", "loss": "squared", "alpha": 0, "max_iter": 20},
    ],
)
def test_the_printed_rules_predict_what_the_model_does(settings):
    model = NeuroFuzzyClassifier(**settings, random_state=0).fit(*shop(0))
    frame, _ = shop(1, 120)
    if model.rules_.ranges:
        frame.loc[20:29, "age"] *= 3
        frame.loc[25:34, "opened"] -= pd.Timedelta(days=2000)
    read = printed_probabilities(str(model.rules_), frame, model.classes_)
    assert_allclose(read, model.predict_proba(frame), atol=5e-3)


def test_the_print_says_what_an_unknown_level_gets(shop_model):
    text, frame = str(shop_model.rules_), shop(1, 30)[0]
    (listed,) = re.findall(r"An unknown colour averages the probabilities over: (.*)\.", text)
    read = 0
    for level, share in map(str.split, listed.split(", ")):
        known = frame.assign(colour=None if level == "missing" else level.strip("'"))
        read += float(share) * printed_probabilities(text, known, shop_model.classes_)
    with pytest.warns(UserWarning, match="colour"):
        assert_allclose(read, shop_model.predict_proba(frame.assign(colour="new")), atol=5e-3)


@pytest.mark.parametrize("factor", [1e-9, 1, 1e12])
def test_the_printed_rules_hold_in_any_unit(factor):
    frame, y = load_breast_cancer(return_X_y=True, as_frame=True)
    frame = frame * factor
    model = NeuroFuzzyClassifier(random_state=0).fit(frame, y)
    read = printed_probabilities(model.describe(), frame[::5], model.classes_)
    assert_allclose(read, model.predict_proba(frame[::5]), atol=5e-3)


def test_rules_on_log_scales_are_as_printed_and_as_in_the_matrices():
    z = np.random.default_rng(0).normal(size=(700, 4))
    frame = pd.DataFrame({"a": np.exp(3 * z[:, 0]), "b": -50 - np.exp(2 * z[:, 1]), "c": z[:, 2]})
    frame["d"] = np.where(np.arange(700) % 5, np.sinh(3 * z[:, 3]), np.nan)
    model = NeuroFuzzyClassifier(2, random_state=0).fit(frame[:500], z[:500].sum(axis=1) > 0)
    scales, frame = model.rules_.log_scales, frame[500:].reset_index(drop=True)
    assert set(scales) == {"a", "b", "d"}
    assert scales["a"].origin == 0
    assert model.inputs_[0] == f"asinh(a / {scales['a'].knee!r})"

    whole = frame.dropna()
    x = np.column_stack([*(scales.get(c, np.array)(whole[c]) for c in whole), np.zeros(len(whole))])
    distances = (x.clip(*model.ranges_)[:, None] - model.centres_) / model.widths_
    votes = np.exp(-0.5 * (distances**2).sum(axis=2)) @ model.weights_
    assert_allclose(model.predict_proba(whole), votes / votes.sum(axis=1)[:, None], atol=1e-7)

    frame.loc[10:14, "a"] = -1.0
    read = printed_probabilities(str(model.rules_), frame, model.classes_)
    assert_allclose(read, model.predict_proba(frame), atol=5e-3)


def test_the_matrices_give_indicators_as_gaussians_too(shop_model):
    frame, _ = shop(1, 50)
    frame = frame.dropna(subset="age")
    values = {name: frame[name].map(days_of) for name in ("price", "age", "opened")}
    values |= {f"{name} is missing": frame[name].isna() for name in frame}
    values |= {f"colour is {level}": frame.colour == level for level in ("red", "green", "blue")}
    x = np.column_stack([values[name] for name in shop_model.inputs_]).astype(float)
    distances = (x.clip(*shop_model.ranges_)[:, None] - shop_model.centres_) / shop_model.widths_
    votes = np.exp(-0.5 * (distances**2).sum(axis=2)) @ shop_model.weights_
    expected = votes / votes.sum(axis=1, keepdims=True)
    assert_allclose(shop_model.predict_proba(frame), expected, atol=1e-7)


def test_conditions_read_in_the_users_words():
    model = NeuroFuzzyClassifier(1, random_state=0).fit(*shop(0))
    drop, _, push = ({c.column: c.term for c in rule.conditions} for rule in model.rules_)
    assert (push["colour"], drop["colour"]) == ("'red'", "not 'red'")
    assert (push["coupon"], drop["coupon"]) == ("missing", "given")
    assert (push["price"][-4:], drop["price"][-3:]) == ("high", "low")
    assert (push["opened"][-4:], drop["opened"][-5:]) == ("late", "early")
    assert re.search(r"opened is .* \(centre 20\d\d-\d\d-\d\d.*, width .* days", model.describe())


def test_explanations_are_true_to_the_model(shop_model):
    frame, _ = shop(1, 60)
    told = shop_model.explain(frame, max_reasons=5)
    assert [each.label for each in told] == shop_model.predict(frame).tolist()
    assert_allclose([each.probability for each in told], shop_model.predict_proba(frame).max(1))
    for each, (_, row) in zip(told, frame.iterrows(), strict=True):
        assert each.rule.label == each.label != each.rival.label
        sizes = [abs(reason.evidence) for reason in each.reasons]
        assert sizes == sorted(sizes, reverse=True)
        for reason in each.reasons:
            details = str(reason.condition).rpartition("(")[2][:-1]
            read = printed_membership(details, row[reason.column])
            assert reason.membership == pytest.approx(read, abs=2e-3)
    assert f"in rule {told[0].reasons[0].rival.number}" in str(told[0])


def test_evidence_is_the_fall_in_log_odds_with_a_columns_memberships_at_their_averages():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": np.arange(320) % 16, "b": rng.choice(list("xyz"), 320)})
    y = np.digitize(frame.a + 5 * (frame.b == "x") + rng.normal(size=320), [6, 12])
    model = NeuroFuzzyClassifier(2, random_state=0).fit(frame, y)

    def log_odds(row, label, unknown):
        votes = np.array([rule.weight for rule in model.rules_])
        for i, rule in enumerate(model.rules_):
            for each in rule.conditions:
                all_rows = (
                    frame.b.map(each.levels) if each.column == "b" else each.membership(frame.a)
                )
                votes[i] *= all_rows.mean() if each.column == unknown else all_rows[row]
        is_own = np.array([rule.label == label for rule in model.rules_])
        return np.log(votes[is_own].sum() / votes[~is_own].sum())

    for row, told in enumerate(model.explain(frame[:12])):
        assert len(told.reasons) == 2
        for reason in told.reasons:
            fall = log_odds(row, told.label, None) - log_odds(row, told.label, reason.column)
            assert reason.evidence == pytest.approx(fall)


def test_terms_tell_apart_the_centres_on_a_column_of_counts():
    z = np.random.default_rng(0).normal(size=1000)
    counts = np.floor(np.exp(2 * z + 2))[:, None]
    rules = NeuroFuzzyClassifier(1, random_state=0).fit(counts, np.digitize(z, [-0.5, 0.5])).rules_
    assert [rule.conditions[0].term.split()[-1] for rule in rules] == ["low", "medium", "high"]


def test_a_column_that_rules_out_a_third_class_is_a_reason():
    x = np.random.default_rng(0).uniform(-1, 1, (900, 2))
    y = np.where(x[:, 1] > 0, "top", np.where(x[:, 0] > 0, "right", "left"))
    (told,) = NeuroFuzzyClassifier(1, random_state=0).fit(x, y).explain([[0.3, -0.9]])
    assert (told.label, told.rival.label) == ("right", "left")
    assert {r.column: r.rival.label for r in told.reasons if r.evidence > 1} == {
        "x0": "left",
        "x1": "top",
    }


def test_pruned_rules_explain_only_by_conditions_that_they_have():
    frame, y = load_wine(return_X_y=True, as_frame=True)
    model = NeuroFuzzyClassifier(1, max_conditions=1, random_state=0).fit(frame, y)
    for each in model.explain(frame[::20]):
        assert each.reasons
        for reason in each.reasons:
            spoken = {c for rule in (each.rule, reason.rival) for c in rule.conditions}
            assert {reason.condition, reason.rival_condition} - {None} == {
                c for c in spoken if c.column == reason.column
            }


@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
def test_short_rules_beat_a_tree_with_as_many_leaves(load):
    x, y = load(return_X_y=True)
    pruned = NeuroFuzzyClassifier(2, max_conditions=4, random_state=0)
    tree = DecisionTreeClassifier(max_leaf_nodes=2 * len(set(y)), random_state=0)
    assert cross_val_score(pruned, x, y, cv=3).mean() > cross_val_score(tree, x, y, cv=3).mean()
    assert {len(rule.conditions) for rule in pruned.fit(x, y).rules_} == {4}


def test_hedges_rank_and_select_the_columns_that_matter():
    x, y = make_classification(
        600, 20, n_informative=3, n_redundant=0, n_classes=4, n_clusters_per_class=1,
        shuffle=False, random_state=1,
    )  # fmt: skip
    model = NeuroFuzzyClassifier(max_columns=3, random_state=0).fit(x, y)
    assert set(np.argsort(-model.hedges_)[:3]) == {0, 1, 2}
    assert 0 < model.hedges_.min() < model.hedges_.max() == 1
    assert model.inputs_ == ["x0", "x1", "x2"]
    selector = SelectFromModel(NeuroFuzzyClassifier(1, random_state=0), max_features=3).fit(x, y)
    assert selector.get_support(indices=True).tolist() == [0, 1, 2]


def test_hedges_find_columns_that_matter_only_together():
    x = np.random.default_rng(0).uniform(0, 2, (2000, 8))
    model = NeuroFuzzyClassifier(max_columns=2, random_state=0).fit(
        x, (x[:, 2] > 1) ^ (x[:, 5] > 1)
    )
    assert model.inputs_ == ["x2", "x5"]


def test_describe_counts_and_prints_the_rules():
    model = NeuroFuzzyClassifier([1, 3, 2], random_state=0).fit(*load_iris(return_X_y=True))
    assert "Rules: 6, with 24 conditions on 4 columns" in model.describe()
    assert model.describe().endswith(str(model.rules_))


def test_line_breaks_in_names_and_labels_do_not_break_the_print():
    x = np.linspace(0, 1, 20)
    prints = []
    for gap in (" ", "\n"):
        X, y = pd.DataFrame({f"net{gap}mass": x}), np.where(x > 0.5, f"too{gap}high", "fine")
        model = NeuroFuzzyClassifier(1, random_state=0).fit(X, y)
        prints.append(f"{model.rules_}\n{model.explain(X)[-1]}")
    quoted = prints[0].replace("net mass", r"'net\nmass'").replace("too high", r"'too\nhigh'")
    assert prints[1] == quoted
