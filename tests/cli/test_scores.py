"""The scores of `fit`, `evaluate` and `compare`, and what must not flatter them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import elmwood
from elmwood._cli.choices import METRICS, MODELS

SMALL = "--set n_nodes=30"


def test_each_metric_agrees_with_scikit_learn(run, table, fitted):
    true, labels, probabilities = table["size"], fitted.predict(table), fitted.predict_proba(table)
    run(f"fit t.csv --target amount --ignore size {SMALL} -o r.elm")
    values = table["amount"], elmwood.load("r.elm").predict(table)
    expected = {
        "accuracy": metrics.accuracy_score(true, labels),
        "balanced_accuracy": metrics.balanced_accuracy_score(true, labels),
        "f1": metrics.f1_score(true, labels, average="macro"),
        "auc": metrics.roc_auc_score(true, probabilities, multi_class="ovr"),
        "log_loss": metrics.log_loss(true, probabilities),
        "r2": metrics.r2_score(*values),
        "rmse": metrics.root_mean_squared_error(*values),
        "mae": metrics.mean_absolute_error(*values),
    }
    for name, metric in METRICS.items():
        model = "m.elm" if metric.task == "classify" else "r.elm"
        score = run(f"evaluate {model} t.csv --metric {name} --json").json["score"]
        assert score == pytest.approx(expected[name], rel=1e-5), name


def test_a_new_class_counts_as_wrong(run, table, fitted):
    table.assign(size="huge").to_csv("later.csv", index=False)
    done = run("evaluate m.elm later.csv --json")
    assert done.json["score"] == 0
    assert "'huge'" in done.err


def noise(n_rows, n_columns=8):
    """A table in which nothing can be learnt, only remembered."""
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")
    return frame.assign(label=rng.integers(2, size=n_rows))


MEMORISE = "--set n_nodes=150 --set alpha=1e-6 --json"


def test_duplicates_do_not_flatter(run):
    copies = pd.concat([noise(80)] * 5)
    copies.insert(0, "id", range(len(copies)))
    copies.to_csv("t.csv", index=False)
    assert run(f"fit t.csv {MEMORISE}").json["score"] < 0.7
    noise(160).assign(label=[*copies["label"][:80], *[0, 1] * 40]).to_csv("test.csv", index=False)
    result = run(f"fit t.csv --test test.csv {MEMORISE}").json
    assert result["score"] == pytest.approx((1 + result["without_copies"]) / 2)


def test_few_combinations_are_scored_as_new_rows_would_be(run):
    Path("t.csv").write_text("a,b,y\n" + "0,0,0\n0,1,1\n1,0,1\n1,1,0\n" * 20)
    assert run("fit t.csv --json").json["score"] == 1


def test_groups_are_held_out_whole(run):
    visits = pd.concat([noise(60).assign(patient=range(60))] * 5)
    visits["x0"] += np.arange(300) / 1e4
    visits.to_csv("t.csv", index=False)
    assert run(f"fit t.csv --ignore patient {MEMORISE}").json["score"] > 0.95
    result = run(f"fit t.csv --group patient {MEMORISE}").json
    assert result["score"] < 0.7
    assert result["columns"]["patient"] == "ignored"


def test_copies_in_other_groups_do_not_flatter(run):
    pd.concat([noise(80).assign(site=np.arange(80) // 4 + 100 * k) for k in range(3)]).to_csv(
        "t.csv", index=False
    )
    assert run(f"fit t.csv --group site {MEMORISE}").json["score"] < 0.7


def test_time_order_trains_on_the_past_alone(run):
    """The target is the month's number, so the baseline's error tells which rows it knew."""
    months = np.random.default_rng(0).permutation(np.arange(1, 7).repeat(10))
    days = [f"15/{month:02}/2024" for month in months]
    noise(60, 1).assign(label=months, day=days).to_csv("t.csv", index=False)
    result = run(f"fit t.csv --task regress --time day --metric mae {SMALL} --json").json
    assert result["scored_rows"] == 50
    assert result["baseline"] == pytest.approx(np.mean([m - m / 2 for m in range(2, 7)]))


@pytest.mark.parametrize("scheme", ["", "--test t.csv"])
def test_repeats_are_the_scores_of_successive_seeds(run, table, scheme):
    line = f"fit t.csv --target amount --set n_nodes=5 {scheme} --json"
    each = [run(f"{line} --seed {seed}").json["score"] for seed in (4, 5, 6)]
    result = run(f"{line} --seed 4 --repeats 3").json
    assert result["trials"] == pytest.approx(each)
    assert (result["score"], result["deviation"]) == pytest.approx(
        (np.mean(each), np.std(each, ddof=1))
    )


def test_a_table_too_small_to_score_still_gives_a_model(run):
    Path("t.csv").write_text("x,site,y\n1.5,a,1.5\n2.5,a,2.5\n3.5,a,4.5\n")
    done = run("fit t.csv --group site -o m.elm --json")
    assert done.json["score"] is None
    assert "too few" in done.err
    assert len(run("predict m.elm t.csv").frame) == 3


def test_compare_uses_the_folds_of_fit(run, table):
    line = "t.csv --target amount --ignore size --json"
    results = {each["model"]: each for each in run(f"compare {line}").json["models"]}
    assert list(results) == [*(m for m in MODELS if "regress" in MODELS[m]), "boosting", "baseline"]
    assert results["elm"]["score"] == pytest.approx(run(f"fit {line}").json["score"])
    assert results["boosting"]["score"] > 0.8 > 0 >= results["baseline"]["score"]
    assert results["elm"]["fit_seconds"] > 0


def test_compare_is_brief_on_a_long_table(run, table, monkeypatch):
    for limit in ("validation._ROWS_FOR_ONE_FOLD", "compare._MOST_KERNEL_ROWS"):
        monkeypatch.setattr(f"elmwood._cli.{limit}", 10)
    out = run("compare t.csv --target amount --ignore size").out
    assert ("held-out rows" in out, "kernel" in out) == (True, False)
