"""The page of `--report`: its numbers, its text, and how a real browser shows it."""

import base64
import csv
import json
import os
import re
import shutil
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.calibration import calibration_curve

import elmwood
from elmwood._cli import main
from elmwood._cli.choices import MODELS
from elmwood._inspect.report import page as pages
from elmwood.constraints import Bounded, Monotonic

SMALL = "--set n_nodes=30"
AWKWARD = ["<b>x</b>", 'it\'s "a"', "=1+1", "größe", "$x$", "two\nlines"]
TARGET = "</title><script>alert(1)</script>{{ 1 + 1 }}"
BROWSERS = ["chromium", "chromium-browser", "google-chrome"]


def command(line, *more):
    with pytest.raises(SystemExit) as leaving:
        main([*line.split(), *map(str, more)])
    return leaving.value.code


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.pieces, self.pictures = [], [], {}
        self.feed(Path(path).read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "img":
            given = dict(attributes)
            content = base64.b64decode(given["src"].removeprefix("data:image/svg+xml;base64,"))
            lines = ElementTree.fromstring(content).iterfind(".//{*}text")
            self.pictures[given["alt"]] = [line.text for line in lines]

    def handle_data(self, data):
        self.pieces.append(data)


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=400), "z": rng.normal(size=400)}).round(4)
    frame["amount"] = (3 * frame["x"] + frame["z"] + rng.normal(size=400)).round(4)
    frame["size"] = pd.cut(frame["amount"], [-99, -1, 2, 99], labels=["low", "mid", "top"])
    frame["high"] = np.where(frame["amount"] > 0, "yes", "no")
    frame[:200].to_csv("t.csv", index=False)
    frame[200:].to_csv("test.csv", index=False)
    return frame


def fit(target, *more):
    ignored = [f"--ignore={name}" for name in ("amount", "size", "high") if name not in target]
    assert (
        command("fit t.csv -o m.elm", *(f"--target={t}" for t in target.split()), *ignored, *more)
        == 0
    )
    return elmwood.load("m.elm")


def test_the_figures_for_classes_are_scikit_learn_s(table, capsys):
    model, test = fit("high", "--test=test.csv", "--set=n_nodes=30", "--json"), table[200:]
    printed, found = json.loads(capsys.readouterr().out), model.findings_
    matrix = metrics.confusion_matrix(test["high"], model.predict(test))
    np.testing.assert_array_equal(found.errors[0].counts, matrix)
    curve = calibration_curve(
        test["high"] == "yes", model.predict_proba(test)[:, 1], n_bins=10, strategy="uniform"
    )
    groups = found.reliabilities[0]
    np.testing.assert_allclose([groups.observed, groups.predicted], curve, atol=1e-6)
    trial = stats.binomtest(round(groups.observed[1] * groups.counts[1]), int(groups.counts[1]))
    interval = trial.proportion_ci(0.9, "wilson")
    np.testing.assert_allclose([groups.low[1], groups.high[1]], interval, atol=1e-3)

    assert command("inspect m.elm --report r.html") == 0
    text = Page("r.html").text
    assert f"Accuracy {printed['score']:.4f} Trivial baseline: {printed['baseline']:.4f}" in text
    assert f"no {matrix[0, 0]} {matrix[0, 1]} {matrix[0, 0] / matrix[0].sum():.0%}" in text
    assert "no better" not in text


def test_residuals_are_of_held_out_rows_and_rounded_to_a_grid(table):
    model, test = fit("amount", "--test=test.csv", "--set=n_nodes=30"), table[200:]
    found, errors = model.findings_.errors[0], test["amount"] - model.predict(test)
    drawn = np.repeat(found.errors, found.counts)
    assert abs(np.sort(drawn) - np.sort(errors)).max() < np.ptp(errors) / 70
    assert max(len(set(found.predicted)), len(set(found.errors))) < 45
    # The amount is 3x + z, so shuffling x changes it nine times as much in square.
    np.testing.assert_allclose(model.findings_.importances, [0.9, 0.1], atol=0.05)


def test_fit_and_inspect_write_the_same_page(table):
    fit("size", "--model=fuzzy", "--report=first.html", "--repeats=2", "--metric=log_loss")
    model = fit("size", "--model=fuzzy", "--repeats=2", "--metric=log_loss")
    assert command("inspect m.elm --report second.html") == 0
    assert Path("first.html").read_bytes() == Path("second.html").read_bytes()
    page = Page("first.html")
    assert all(str(rule) in page.pieces for rule in model.rules_)
    assert re.search(r"Log loss 0.\d+ ± 0.\d+ Trivial baseline: 1.0", page.text)
    assert "no better" not in page.text
    assert model.findings_.errors[0].counts.sum() == 200


@pytest.mark.parametrize("name", [name for name in MODELS if "regress" in MODELS[name]])
def test_every_model_has_a_page(table, name):
    fit("amount", f"--model={name}", "--report=r.html", "--test=test.csv")
    assert {"Residuals of amount", "The effect of x"} <= Page("r.html").pictures.keys()


@pytest.mark.parametrize("targets", ["amount z", "high wide"])
def test_each_of_several_targets_has_its_errors(table, targets):
    table.assign(wide=np.where(table["z"] > 0, "w", "n")).to_csv("t.csv", index=False)
    fit(targets, "--set=n_nodes=30", "--report=r.html")
    assert {f"Calibration of {name}" for name in targets.split()} <= Page("r.html").pictures.keys()


def test_a_useless_model_and_one_with_no_score_say_so(table):
    table.assign(amount=table["amount"].to_numpy()[::-1]).to_csv("t.csv", index=False)
    fit("amount", "--set=n_nodes=100", "--set=alpha=1e-6", "--report=r.html")
    assert "no better than the baseline" in Page("r.html").text
    table.assign(site="one").to_csv("t.csv", index=False)
    fit("size", "--set=n_nodes=30", "--group=site", "--report=r.html")
    assert "There is no score: there are too few" in Page("r.html").text


def test_many_classes_and_new_ones_are_counted_but_not_all_shown(table):
    table["size"] = [f"c{k}" for k in table["x"].rank().astype(int) // 10]
    table[:200].to_csv("t.csv", index=False)
    table[200:].assign(size=["new"] * 5 + [*table["size"][205:]]).to_csv("test.csv", index=False)
    model = fit("size", "--set=n_nodes=30", "--test=test.csv", "--report=r.html")
    matrix, test = model.findings_.errors[0], pd.read_csv("test.csv")
    predicted = model.predict(test)
    expected = metrics.confusion_matrix(test["size"], predicted, labels=matrix.labels)
    np.testing.assert_array_equal(matrix.counts, expected)
    assert matrix.predicted.tolist() == [(predicted == label).sum() for label in matrix.labels]
    assert len(matrix.labels) == 30
    assert f"{200 - expected.sum()} of 200" in Page("r.html").text


def test_models_from_python_have_a_page_without_scores(table, monkeypatch):
    monkeypatch.setattr(pages, "_MOST_CONDITIONS", 6)
    X = table[["x", "z"]].to_numpy()
    elmwood.save(elmwood.NeuroFuzzyClassifier(2).fit(X, table["size"]), "m.elm")
    elmwood.save(elmwood.HiddenLayer(5).fit(X), "layer.elm")
    assert command("inspect m.elm --report r.html") == 0
    assert "holds no scores" in Page("r.html").text
    assert "2 of 6 rules" in Page("r.html").text
    assert command("inspect layer.elm --report r.html") == 0
    assert "HiddenLayer" in Page("r.html").text


def test_further_training_drops_the_old_scores(table):
    model = fit("size", "--model=network", "--set=max_iter=3").set_params(warm_start=True)
    with pytest.raises(ValueError, match="missing"):
        model.fit(table[["x"]], table["size"])
    assert hasattr(model, "findings_")
    assert not hasattr(model.fit(table[["x", "z"]], table["size"]), "findings_")


def test_neither_model_nor_page_names_a_folder(table, tmp_path):
    table[200:].assign(extra=1, high=[None, *table["high"][201:]]).to_csv("test.csv", index=False)
    line = f"fit {SMALL} --target high --skip-unlabelled -o m.elm --report r.html"
    assert command(line, tmp_path / "t.csv", "--test", tmp_path / "test.csv") == 0
    assert "test.csv: Left out" in Page("r.html").text
    assert tmp_path.name.encode() not in Path("m.elm").read_bytes() + Path("r.html").read_bytes()


def test_fit_leaves_the_rules_to_inspect(table, capsys):
    fit("size", "--model=fuzzy", "--set=rules_per_class=1")
    out, err = capsys.readouterr()
    assert "Rules: 3," in out
    assert "IF" not in out
    assert "elmwood inspect" in err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--report t.csv", "must end in .html"),
        ("--report nowhere/r.html", "no folder"),
        ("--report r.html -o ./r.html", "both name"),
        ("--report old.html --test old.html", "also an input"),
        ("--report old.html matplotlib", "-m pip install matplotlib jinja2"),
        ("--report old.html jinja2", "-m pip install matplotlib jinja2"),
    ],
)
def test_a_page_that_cannot_be_made_is_refused_first(table, capsys, monkeypatch, options, message):
    Path("old.html").write_text("old")
    if "install" in message:
        options, _, package = options.rpartition(" ")
        monkeypatch.setitem(sys.modules, package, None)
    assert command(f"fit t.csv {options}") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert Path("old.html").read_text() == "old"


def test_a_model_keeps_its_findings_without_the_extra(table, monkeypatch):
    for package in ("matplotlib", "jinja2"):
        monkeypatch.setitem(sys.modules, package, None)
    assert fit("size", "--set=n_nodes=30").findings_.effects
    assert command("inspect m.elm") == 0


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("awkward"), np.random.default_rng(0)
    labels = np.array([*AWKWARD, "\x1b温度" + "W" * 200])
    kind = np.arange(280) % 7
    frame = pd.DataFrame(
        {name: 3 * (kind == k) + rng.normal(size=280) for k, name in enumerate(AWKWARD)}
    )
    frame[labels[-1]], frame[TARGET] = rng.choice(labels, 280), labels[kind]
    frame.to_csv(folder / "a&b.csv", index=False, quoting=csv.QUOTE_ALL)
    line = "fit --model fuzzy --set rules_per_class=1 --report"
    assert command(line, folder / "r.html", folder / "a&b.csv") == 0
    return folder / "r.html"


def test_names_and_labels_stay_text(awkward):
    page = Page(awkward)
    assert not {"b", "script", "link", "a"}.intersection(page.tags)
    assert f"Predicting {TARGET}" in page.pieces
    assert "\x1b" not in page.text
    for name in AWKWARD:
        assert name in page.pieces
        for kind in ("The effect", "Membership functions"):
            assert set(name.split("\n")) <= set(page.pictures[f"{kind} of {name}"])


def test_in_a_browser_the_page_stands_alone_and_fits_every_screen(awkward):
    found = filter(None, map(shutil.which, [os.environ.get("CHROMIUM", ""), *BROWSERS]))
    if (program := next(found, None)) is None:
        pytest.skip("Needs Chromium or Chrome, on PATH or in $CHROMIUM.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as b:
        tab, events = b.new_page(offline=True), []
        for name in ("request", "console", "pageerror", "dialog"):
            tab.on(name, lambda event: events.append(getattr(event, "url", event)))
        tab.goto(awkward.as_uri())
        assert events == [awkward.as_uri()]
        assert tab.title() == f"Predicting {TARGET}"
        assert set(AWKWARD) < set(tab.locator(".confusion tbody th").all_inner_texts())
        assert set(AWKWARD) < set(tab.locator(".columns tbody th").all_inner_texts())
        assert tab.evaluate("[...document.images].filter(i => i.naturalWidth).length") == 14

        assert not tab.locator(".rules pre").first.is_visible()
        tab.locator(".rules summary").first.click()
        assert tab.locator(".rules pre").first.is_visible()
        for width, abreast in {1280: 3, 768: 2, 320: 1}.items():
            tab.set_viewport_size({"width": width, "height": 800})
            assert tab.evaluate("document.documentElement.scrollWidth") == width
            spilling = "s => s.filter(e => e.scrollWidth > e.clientWidth).map(e => e.innerText)"
            assert tab.locator("section").evaluate_all(spilling) == []
            boxes = [each.bounding_box() for each in tab.locator("#effects img").all()]
            assert sum(box["y"] == boxes[0]["y"] for box in boxes) == abreast
            assert min(box["width"] for box in boxes) > 270


def test_a_constrained_column_s_effect_comes_first(table):
    fit("amount", "--set=n_nodes=20", "--rising=z", "--test=test.csv", "--report=r.html")
    page = Page("r.html")
    assert [name[-1] for name in page.pictures if "effect" in name] == ["z", "x"]
    assert page.text.count("Proved: never falls") == 1


def test_a_certificate_is_shown_once(table):
    X = table[["x", "z"]].rename(columns={"x": "<b>x</b>"})
    constraints = [Monotonic("<b>x</b>"), Bounded(-20, 20)]
    model = elmwood.ELMRegressor(20, constraints=constraints, random_state=0)
    elmwood.save(model.fit(X, table["amount"]), "m.elm")
    assert command("inspect m.elm --report r.html") == 0
    text = Page("r.html").text
    for proof in model.certificate_.proofs:
        assert text.count(proof.constraint) == 1
        assert str(proof).replace(": ", " ", 1) in text
