"""The .fis and .fll exports, run by FuzzyLite, and by a small reader that needs no program."""

import json
import re
import shutil
import subprocess
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.datasets import load_digits, load_iris

import elmwood
from elmwood import NeuroFuzzyClassifier

needs_fuzzylite = pytest.mark.skipif(not shutil.which("fuzzylite"), reason="needs fuzzylite")
AWKWARD = [
    "<b>x</b>",
    'it\'s "a"',
    "=1+1",
    "größe",
    "two\nlines",
    "is",
    "max",
    "a b",
    "a_b",
    "日本",
]
SHAPES = {
    "gaussmf": lambda offset, width: np.exp(-0.5 * (offset / width) ** 2),
    "sigmf": lambda offset, slope: expit(slope * offset),
}
LEGEND = re.compile(r"^[#%] Input \d+, \w+: (.*)$", re.MULTILINE)


def iris():
    x, y = load_iris(return_X_y=True)
    x = np.column_stack([x * [1e-9, 1, 1e6, 1] + [0, 2000, 0, 0], np.ones(len(x))])
    return NeuroFuzzyClassifier(2, random_state=0).fit(x, y), x


def digits():
    x, y = load_digits(return_X_y=True)
    return NeuroFuzzyClassifier(1, init="clusters", max_iter=3).fit(x[:300], y[:300]), x[300:400]


def pruned():
    x, y = load_iris(return_X_y=True)
    return NeuroFuzzyClassifier(1, max_conditions=1, loss="squared").fit(x, y), x


def mixed():
    rng, count = np.random.default_rng(0), 300
    frame = pd.DataFrame({name: rng.normal(size=count) for name in AWKWARD})
    frame["kind"] = rng.choice(np.array([*AWKWARD[:5], None], dtype=object), count)
    frame.loc[::4, "größe"] = np.nan
    codes = (frame["is"] > 0) + 2 * frame["kind"].isin(AWKWARD[:2]) + frame["größe"].isna()
    model = NeuroFuzzyClassifier(1, random_state=0).fit(frame, np.array(AWKWARD)[codes])
    return model, frame


def skewed():
    z = np.random.default_rng(0).normal(size=(400, 3))
    values = 1e-9 * np.exp(3 * z[:, 0]), z[:, 1], -1e3 - np.exp(2 * z[:, 2])
    frame = pd.DataFrame(dict(zip(["x", "asinh x", "debt"], values, strict=True)))
    model = NeuroFuzzyClassifier(2, random_state=0).fit(frame, z.sum(axis=1) > 0)
    assert set(model.rules_.log_scales) == {"x", "debt"}
    return model, frame


def beyond():
    model, frame = skewed()
    return model, frame * np.random.default_rng(0).choice([1, 1, -3, 30], frame.shape)


@pytest.fixture(scope="module", params=[iris, digits, pruned, mixed, skewed, beyond])
def case(request):
    return request.param()


def exported(model, rows, path):
    """The numbers of rows that are said to get no result from FuzzyLite, and another result."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        elmwood.export(model, path, X=rows)
    said = " ".join(str(each.message) for each in caught if "FuzzyLite" in str(each.message))
    found = (re.search(rf"{words} on (\d+)", said) for words in ("no result", "than 0.0001"))
    return [int(match[1]) if match else 0 for match in found]


def inputs(path, rows):
    """The engine's inputs, made by following the file's opening comments."""
    if not isinstance(rows, pd.DataFrame):
        return rows
    columns, start = [], 0
    for meaning in LEGEND.findall(path.read_text(encoding="utf-8")):
        if formula := re.fullmatch(r"asinh\(\(?\w+(?: ([-+]) (\S+)\))? / (\S+)\)", meaning):
            sign, by, knee = formula.groups("")
            columns.append(np.arcsinh((columns[-1] + float(sign + by or 0)) / float(knee)))
            continue
        name, *level = map(json.loads, re.findall(r'"(?:[^"\\]|\\.)*"', meaning))
        if not meaning.startswith("1 if"):
            fill = re.search(r"if it is missing give (\S+)$", meaning)
            columns.append(rows[name].fillna(float(fill[1]) if fill else 0))
        elif "none of the above" in meaning:
            columns.append(1 - sum(columns[start:]))
        else:
            columns.append(rows[name] == level[0] if level else rows[name].isna())
        if "none of the above" in meaning or rows[name].dtype.kind in "iuf":
            start = len(columns)
    return np.column_stack(columns).astype(float)


def clipped(path, rows):
    """As the file's opening comments say."""
    rows, meanings = rows.copy(), LEGEND.findall(path.read_text(encoding="utf-8"))
    for i, meaning in enumerate(meanings):
        if found := re.match(r'(".*"), clipped to \[(\S+), (\S+)\]', meaning):
            is_frame = isinstance(rows, pd.DataFrame)
            index = json.loads(found[1]) if is_frame else (..., i)
            rows[index] = rows[index].clip(float(found[2]), float(found[3]))
    return rows


def fuzzylite(path, values):
    data, results = path.with_suffix(".in"), path.with_suffix(".out")
    np.savetxt(data, values)
    options = f"-if {path.suffix[1:]} -of fld -decimals 30 -dheader false -dinputs false"
    command = ["fuzzylite", "-i", path, "-d", data, "-o", results, *options.split()]
    assert not subprocess.run(command, capture_output=True, check=True).stdout
    return np.loadtxt(results)


def read_and_run_fis(path, values):
    text = path.read_text(encoding="utf-8")
    terms = {
        kind: [
            [
                (shape, *map(float, each.split()))
                for shape, each in re.findall(r"MF\d+=.*:'(\w+)',\[(.*)\]", section)
            ]
            for section in re.findall(rf"^\[{kind}\d+\]\n(.*?)\n\n", text, re.DOTALL | re.MULTILINE)
        ]
        for kind in ("Input", "Output")
    }
    totals = weighted = 0
    for tests, results, weight in re.findall(r"^([\d ]+), ([\d ]+) \((.*)\) : 1", text, re.M):
        assert 0 <= float(weight) <= 1
        firing = np.full(len(values), float(weight))
        for column, own, number in zip(values.T, terms["Input"], tests.split(), strict=True):
            if int(number):
                shape, size, centre = own[int(number) - 1]
                firing *= SHAPES[shape](column - centre, size)
        pairs = zip(terms["Output"], results.split(), strict=True)
        weighted += np.outer(firing, [own[int(number) - 1][1] for own, number in pairs])
        totals += firing[:, None]
    with np.errstate(invalid="ignore"):
        return weighted / totals


def test_a_fis_file_is_the_classifier(case, tmp_path):
    (model, rows), path = case, tmp_path / "rules.fis"
    exported(model, rows, path)
    found = read_and_run_fis(path, inputs(path, clipped(path, rows)))
    fires = ~np.isnan(found[:, 0])
    assert fires.mean() > 0.9
    np.testing.assert_allclose(found[fires], model.predict_proba(rows)[fires], atol=1e-8)


@needs_fuzzylite
@pytest.mark.parametrize("suffix", [".fis", ".fll"])
def test_fuzzylite_matches_on_all_rows_but_those_that_export_counts(case, tmp_path, suffix):
    (model, rows), path = case, tmp_path / f"rules{suffix}"
    counted = exported(model, rows, path)
    misses = abs(fuzzylite(path, inputs(path, rows)) - model.predict_proba(rows)).max(axis=1)
    assert [np.isnan(misses).sum(), (misses > 1e-4).sum()] == counted
    if suffix == ".fll":
        assert (misses < 1e-8).mean() > 0.9


@pytest.mark.parametrize("skew", [False, True])
@pytest.mark.parametrize("run", [read_and_run_fis, pytest.param(fuzzylite, marks=needs_fuzzylite)])
def test_a_fis_file_holds_the_verdict_beyond_the_ends(run, skew, tmp_path):
    rng, path = np.random.default_rng(3), tmp_path / "rules.fis"
    frame = pd.DataFrame(rng.uniform(0, 60, (1000, 2)), columns=["debt", "age"])
    y = rng.random(1000) < 0.05 + frame.debt / 100 + frame.age / 200
    frame["debt"] = np.exp(frame.debt / 5) if skew else frame.debt
    model = NeuroFuzzyClassifier(random_state=0).fit(frame, y)
    assert bool(model.rules_.log_scales) == skew
    factors = [(debt, age) for debt in (-1, 1.5, 3, 1e4) for age in (-1, 0.5, 3)]
    rows = pd.DataFrame(factors * frame.max().to_numpy(), columns=frame.columns)
    exported(model, rows, path)
    np.testing.assert_allclose(run(path, inputs(path, rows)), model.predict_proba(rows), atol=0.05)


def test_octave_may_refuse_only_what_the_added_rules_do_not_cover(tmp_path):
    x, path = np.random.default_rng(0).uniform(size=(300, 12)), tmp_path / "rules.fis"
    for n_columns, is_covered in (3, True), (12, False):
        part = x[:, :n_columns]
        model = NeuroFuzzyClassifier(1, random_state=0).fit(part, part.mean(axis=1) > 0.5)
        exported(model, part, path)
        text = path.read_text(encoding="utf-8")
        assert (float(re.search(r"Range=\[\S+ (\S+)\]", text)[1]) > 1000) == is_covered
        assert ("Octave refuses" not in text) == is_covered


def test_rows_left_out_are_told_of_even_with_no_rows_at_hand(tmp_path):
    with pytest.warns(UserWarning, match="may give no result on some rows.*X=") as caught:
        elmwood.export(digits()[0], tmp_path / "rules.fis")
    assert "Give it a .fll file" in str(caught[0].message)
    elmwood.export(iris()[0], tmp_path / "rules.fll")
    model, rows = digits()
    with pytest.warns(UserWarning, match="no result on 3 of 3 rows. Export as .onnx"):
        elmwood.export(model, tmp_path / "rules.fll", X=rows[:3] * 1e4)


@pytest.mark.parametrize("suffix", [".fis", ".FLL"])
def test_users_text_is_only_in_comments_and_can_be_read_back(tmp_path, suffix):
    (model, rows), path = mixed(), tmp_path / f"rules{suffix}"
    exported(model, rows, path)
    lines = path.read_text(encoding="utf-8").splitlines()
    code = "".join(line for line in lines if line[:1] not in "#%")
    assert code.isascii()
    assert not set(code) & set('<>"/')
    quoted = re.findall(r'"(?:[^"\\]|\\.)*"', "\n".join(lines))
    assert set(map(json.loads, quoted)) == {*AWKWARD, "kind"}


def test_terms_are_the_printed_rules_in_the_users_units(tmp_path):
    model, _ = iris()
    elmwood.export(model, tmp_path / "rules.fll")
    text = (tmp_path / "rules.fll").read_text(encoding="utf-8")
    for rule in model.rules_:
        for each in rule.conditions:
            term = f"{each.term.replace(' ', '_')}_{rule.number}"
            assert f"term: {term} Gaussian {each.centre!r} {each.width!r}" in text


@pytest.mark.parametrize("suffix", [".fis", ".fll"])
def test_other_models_are_refused(tmp_path, suffix):
    model = elmwood.ELMClassifier(5).fit(*load_iris(return_X_y=True))
    with pytest.raises(ValueError, match=r"rules of a NeuroFuzzyClassifier. Use \.onnx"):
        elmwood.export(model, tmp_path / f"rules{suffix}")
    assert not list(tmp_path.iterdir())
