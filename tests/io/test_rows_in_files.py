"""No training row can be read back from a default model's file, unless the model says so."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import is_classifier

import elmwood
from elmwood._basis.centres import pooled_means
from elmwood._cli import main

ESTIMATORS = [name for name in elmwood.__all__ if name[0].isupper()]
RNG = np.random.default_rng(0)
X = RNG.normal(size=(240, 20)) + 3 * RNG.normal(size=(4, 20)).repeat(60, axis=0) + RNG.random(20)
# A row far from all others is the likeliest to get a node of its own.
X[7] += 6 * RNG.normal(size=20)
Y = np.sin(X[:, 0]) + np.tanh(X[:, 1] * X[:, 2])


def arrays_in(path):
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    for entry in json.loads(content[8:start]).values():
        if dtype := {"F32": "<f4", "F64": "<f8"}.get(entry.get("dtype")):
            first, last = entry["data_offsets"]
            yield np.frombuffer(content[start + first : start + last], dtype).reshape(
                entry["shape"]
            )


def likeness(path, rows):
    """The greatest correlation of one of the rows with a line of numbers in the file."""
    width, best = rows.shape[1], 0
    for array in arrays_in(path):
        for axis in np.flatnonzero(np.isin(array.shape, [width, width + 1])):
            lines = np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis])[:, :width]
            found = np.nan_to_num(1 - cdist(lines, rows, "correlation"))
            best = max(best, abs(found).max(initial=0))
    return best


def forms(model):
    """The rows as given, as encoded, and as seen from their medians."""
    encoded = (X - model.encoder_.numbers.centre) / model.encoder_.numbers.scale
    return np.vstack([X, encoded, encoded - np.median(encoded, axis=0)])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_default_file_holds_rows_only_if_the_model_says_so(name, tmp_path):
    model = getattr(elmwood, name)(random_state=0)
    model.fit(X, Y > 0 if is_classifier(model) else Y)
    elmwood.save(model, tmp_path / "model.elm")
    is_kernel = name.startswith("Kernel")
    assert (likeness(tmp_path / "model.elm", forms(model)) > 0.999) == is_kernel
    assert model._holds_rows() == is_kernel


@pytest.mark.parametrize("name", [name for name in ESTIMATORS if not name.startswith("Kernel")])
@pytest.mark.parametrize("n_rows", [20, 200])
def test_the_ends_of_the_ranges_do_not_spell_out_the_largest_row(name, n_rows, tmp_path):
    x, y = X[:n_rows].copy(), Y[:n_rows]
    x[7] = x.max(axis=0) + np.random.default_rng(0).uniform(1, 9, 20)
    model = getattr(elmwood, name)(random_state=0).fit(
        x, y > np.median(y) if name.endswith("ifier") else y
    )
    elmwood.save(model, tmp_path / "model.elm")
    numbers = model.encoder_.numbers
    kept = np.concatenate([each.ravel() for each in arrays_in(tmp_path / "model.elm")])
    for row in x[7], (x[7] - numbers.centre) / numbers.scale:
        n_found = np.isclose(row[:, None], kept, rtol=1e-6, atol=0).any(axis=1).sum()
        assert n_found < 5 or model._holds_rows()


def test_the_command_lines_file_and_page_hold_no_row(tmp_path):
    table = pd.DataFrame(X).add_prefix("x").assign(mail=[f"{i}@x.org" for i in range(240)], y=Y)
    table.to_csv(tmp_path / "t.csv", index=False)
    file, page = tmp_path / "model.elm", tmp_path / "page.html"
    with pytest.raises(SystemExit) as leaving:
        main(["fit", f"{tmp_path}/t.csv", "--target=y", "-o", str(file), "--report", str(page)])
    assert not leaving.value.code
    assert likeness(file, forms(elmwood.load(file))) < 0.999
    assert b"@x.org" not in file.read_bytes() + page.read_bytes()


def test_no_centre_of_a_decoder_is_a_rows_code():
    model = elmwood.ELMAutoencoder(random_state=0).fit(X.repeat(3, axis=0))
    codes, centres = model.transform(X), model.machine_.decoder.layer.groups[1].weights.T
    assert cdist(centres, codes).min() > 0.1 * np.sort(cdist(codes, codes))[:, 1].min()


def test_too_few_rows_for_the_clusters_are_held_and_said_to_be():
    assert elmwood.ELMClustering(8, random_state=0).fit(X[:12])._holds_rows()


def test_each_point_is_in_one_mean_of_at_least_three():
    cells = np.random.default_rng(0).integers(30, size=50)
    shares = pooled_means(np.eye(50), cells)
    assert ((shares > 0).sum(axis=0) == 1).all()
    assert (shares > 0).sum(axis=1).min() >= 3
    np.testing.assert_allclose(shares.max(axis=1), 1 / (shares > 0).sum(axis=1))


@pytest.mark.parametrize("form", ["twice", "sparse"])
def test_the_ranges_do_not_spell_out_the_largest_row(form):
    rng = np.random.default_rng(0)
    x = rng.random((60, 6))
    x[0] = x[7 if form == "twice" else 0] = 3 + rng.random(6)
    given = sparse.hstack([x, sparse.eye_array(60, 3000)], "csr") if form == "sparse" else x
    model = elmwood.HiddenLayer(3, scaling="none").fit(given)
    assert (abs(model.span_.high[:6] - x[0]) > 1e-4).all()
    assert not model.outside_training(given).any()
