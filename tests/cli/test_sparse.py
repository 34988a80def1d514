"""Wide sparse files, which stay one matrix from the file to the model."""

from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.io import savemat
from sklearn.datasets import dump_svmlight_file

import elmwood
from elmwood._cli.copies import fingerprints

RNG = np.random.default_rng(0)
Y = np.arange(120) % 2
DENSE = RNG.integers(1, 4, (120, 5000)) * (RNG.random((120, 5000)) < 0.007)
DENSE[:, 6], DENSE[:, 7], DENSE[:, 8] = 5 * Y, 5 - 5 * Y, 1 + np.arange(120) // 10
USED = np.flatnonzero(DENSE.any(axis=0))
X = sparse.csr_matrix(DENSE.astype(float))
FIT = "fit t.svm --set n_nodes=60 -o m.elm"


@pytest.fixture(autouse=True)
def _files(run):
    dump_svmlight_file(X, Y, "t.svm")
    Path("new.svm").write_text("1 6:5 8:2\n0 7:5 8:3 900000:4\n")


def test_the_matrix_holds_the_used_indices():
    table = elmwood.read_table("t.svm", ignore="feature8")
    kept = USED[USED != 8]
    assert table.X.format == "csr"
    np.testing.assert_array_equal(table.X.toarray(), DENSE[:, kept])
    assert table.reading.sparse == [f"feature{index}" for index in kept]
    assert table.y.tolist() == Y.tolist()
    later = elmwood.read_table("new.svm", like=table).X.toarray()
    np.testing.assert_array_equal(later, [5 * (kept == 6), 5 * (kept == 7)])


def test_a_well_filled_file_is_a_table():
    dump_svmlight_file(RNG.random((2, 2100)), [0, 1], "full.svm")
    assert elmwood.read_table("full.svm").X.num_columns == 2100


def test_a_narrow_model_reads_its_columns_of_a_wide_file():
    later = elmwood.read_table("t.svm", like=elmwood.read_table("new.svm"))
    np.testing.assert_array_equal(later.X, np.c_[DENSE[:, 6:9], np.zeros(120)])


@pytest.mark.parametrize("across", [False, True])
def test_a_matlab_matrix(across):
    savemat("t.mat", {"X": X.T if across else X, "y": np.where(np.arange(120) == 3, np.nan, Y)})
    table = elmwood.read_table("t.mat", skip_unlabelled=True)
    np.testing.assert_array_equal(table.X.toarray(), np.delete(DENSE, 3, axis=0))
    for rows in (X[:1], DENSE[:1], X[:9]):
        savemat("new.mat", {"X": rows})
        assert (sparse.csr_array(rows) != elmwood.read_table("new.mat", like=table).X).nnz == 0
    savemat("new.mat", {"X": X[:9, :4000]})
    with pytest.raises(ValueError, match="no column 'X4001'"):
        elmwood.read_table("new.mat", like=table)


def test_the_target_can_lie_in_the_matrix():
    savemat("t.mat", {"X": sparse.hstack([X, Y[:, None]])})
    table = elmwood.read_table("t.mat")
    assert (table.X.shape, table.y.tolist()) == (X.shape, Y.tolist())


def test_every_command(run):
    result = run(f"{FIT} --json --test t.svm --report r.html").json
    assert list(result["columns"]) == [f"feature{index}" for index in USED]
    assert "Test rows with the same inputs as a training row: 120." in result["notes"]
    assert "kept sparse" in Path("r.html").read_text("utf-8")
    same = elmwood.ELMClassifier(n_nodes=60, random_state=0).fit(X[:, USED], Y)
    probabilities = run("predict m.elm t.svm --proba").frame["probability_1"]
    np.testing.assert_allclose(probabilities, same.predict_proba(X[:, USED])[:, 1], atol=1e-5)
    assert run("predict m.elm new.svm --keep feature8").rows[1:] == [["1", "2"], ["0", "3"]]
    assert run("evaluate m.elm new.svm --json").json["score"] == 1
    assert f"{len(USED):,} columns" in run("inspect m.elm").out
    assert "'feature6'" in run("export m.elm m.onnx --check new.svm").out
    Path("parts").mkdir()
    for name in ("new.svm", "t.svm"):
        Path(name).rename(f"parts/{name}")
    assert run("evaluate m.elm parts --json").json["rows"] == 122
    assert len(elmwood.load("m.elm").predict(elmwood.scan("parts"))) == 122


def test_compare_has_a_linear_peer(run):
    result = run("compare t.svm --model kernel --group feature8 --json").json
    scores = {each["model"]: each["score"] for each in result["models"]}
    assert scores == pytest.approx({"kernel": 1, "linear": 1, "baseline": 0.5}, abs=0.1)
    assert result["columns"]["feature8"] == "ignored"


def test_a_rule_names_its_features(run):
    assert (
        run("fit t.svm --model fuzzy --set rules_per_class=1 --test new.svm -o m.elm").status == 0
    )
    assert "feature6 is 5" in run("predict m.elm new.svm --rule").frame["because"][0]


def test_only_equal_rows_share_a_fingerprint():
    rows = RNG.integers(3, size=(400, 5)).astype(float)
    prints = fingerprints(sparse.csr_array(rows))
    np.testing.assert_array_equal(prints == prints[:, None], (rows == rows[:, None]).all(axis=2))


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--rising feature6", "Constraints need a dense table"),
        ("--category feature8", "'feature8' cannot be one"),
        ("--target feature8", "'label' cannot be one"),
        ("--missing 3", "--missing cannot apply"),
        ("--stream", "read whole"),
    ],
)
def test_options_that_cannot_apply(run, option, message):
    outcome = run(f"{FIT} {option}")
    assert outcome.status == 1
    assert message in outcome.err


def test_later_files_that_cannot_be_read():
    table = elmwood.read_table("t.svm")
    Path("new.csv").write_text("feature6,feature7\n1,2\n")
    with pytest.raises(ValueError, match="only LIBSVM or MATLAB"):
        elmwood.read_table("new.csv", like=table)
    Path("new.svm").write_text("1 6:5\n0 7:inf\n")
    with pytest.raises(ValueError, match="row 2 of column 'feature7' is infinite"):
        elmwood.read_table("new.svm", like=table)
    model = elmwood.ELMClassifier(n_nodes=5).fit(table.X, table.y)
    assert not (elmwood.read_table("t.svm", like=model).X != table.X).nnz
    model.fit(table.X[1:], table.y[1:])
    with pytest.raises(ValueError, match="which index is which column"):
        elmwood.read_table("t.svm", like=model)
