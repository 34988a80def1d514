"""A model file that was tampered with gives one clear error, or a model that works.

For a longer run: python tests/io/test_model_file_fuzz.py FOLDER SEED COUNT
"""

import copy
import functools
import hashlib
import json
import operator
import os
import random
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import safetensors.numpy
from scipy import sparse
from sklearn.metrics.pairwise import chi2_kernel

import elmwood
from elmwood._cli import main
from elmwood._data.encoding.table import as_table
from elmwood._data.readers.account import describe_columns
from elmwood._data.readers.fitted import reading_of
from elmwood._io.model_file import model as model_file
from elmwood._io.model_file.probe import typical_rows
from elmwood.constraints import Bounded, Monotonic

MOST_SECONDS, MOST_GROWTH = 20, 2**31
ODD = [
    *(None, True, 0, -1, 1, 3, 10**6, 10**13, -(10**30), 0.5, 1e308, "", "x", "float32", [], [[]]),
    {"float": "nan"},
    {"tuple": []},
    {"dict": []},
    {"function": "print"},
    {"array": "0"},
    {"objects": ["<U500000000", ["a", "b", "c"]]},
    {"objects": ["(99999,9999)f8", [0]]},
    {"csr": [{"array": "0"}] * 3 + [{"tuple": [10**12, 10**12]}]},
    {"estimator": ["save", {}, {}]},
]


def opened(path):
    content = path.read_bytes()
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    tree = json.loads(header["__metadata__"]["elmwood"].partition(" ")[2])
    return tree, safetensors.numpy.load(content)


def packed(tree, arrays):
    text = tree if isinstance(tree, str) else json.dumps(tree)
    return safetensors.numpy.save(arrays, {"elmwood": f"sha256:{'0' * 64} {text}"})


def signed(content):
    start = content.index(b"sha256:") + 7
    digest = hashlib.sha256(content[:start] + content[start + 64 :]).hexdigest().encode()
    return content[:start] + digest + content[start + 64 :]


def places(tree, path=()):
    children = tree.items() if isinstance(tree, dict) else []
    for key, child in enumerate(tree[:8]) if isinstance(tree, list) else children:
        yield (*path, key)
        yield from places(child, (*path, key))


def at(tree, path):
    return functools.reduce(operator.getitem, path, tree)


def altered(array, rng):
    spoilt = array.copy()
    values = [np.nan, np.inf, 0, -1, 1e30] if array.dtype.kind == "f" else [-1, -99, 0, 40, 2**30]
    if array.size:
        spoilt.flat[rng.randrange(array.size)] = rng.choice(values)
    array = np.atleast_1d(array)
    with np.errstate(all="ignore"):
        retyped = array.astype(rng.choice(["int8", "uint64", "bool", "float16", "f4", "f8"]))
    shapes = [array[:1], array[:-1], array[:0], array[..., :1], array[..., :-1], array.T]
    shapes += [array[None], array.ravel(), np.concatenate([array, array]), np.zeros((0, 2**40))]
    return np.asarray(rng.choice([spoilt] * 5 + [retyped] * 2 + shapes), order="C")


def mutant(tree, arrays, rng):
    tree, arrays, kind = copy.deepcopy(tree), dict(arrays), rng.random()
    if kind < 0.4:
        name = rng.choice(sorted(arrays))
        arrays[name] = altered(arrays[name], rng)
    elif kind < 0.9:
        (*way, key), other = rng.choices(list(places(tree)), k=2)
        if kind < 0.5:
            del at(tree, way)[key]
        else:
            at(tree, way)[key] = rng.choice(ODD) if kind < 0.8 else copy.deepcopy(at(tree, other))
    content = bytearray(packed(tree, arrays))
    if kind >= 0.9:
        end = 8 + int.from_bytes(content[:8], "little")
        place = rng.choice([rng.randrange(8), *rng.sample(range(110, end), 4)])
        content[place] = rng.choice(b'0129-e.,"[]{}\xff')
    return signed(bytes(content))


def seeds(folder):
    rng, count = np.random.default_rng(0), 120
    frame = pd.DataFrame(rng.normal(size=(count, 3)), columns=list("abc"))
    y = np.where(frame.a * frame.b > 0, "same", "unlike")
    frame["kind"] = rng.choice(["p", "q", None], count)
    frame["town"] = [f"t{i % 40}" for i in range(count)]
    frame.loc[::5, "c"] = np.nan
    frame.assign(target=y).to_csv(folder / "t.csv", index=False)
    with pytest.raises(SystemExit):
        main(["fit", str(folder / "t.csv"), "--set", "n_nodes=9", "-o", str(folder / "cli.elm")])
    yield opened(folder / "cli.elm")
    limits = [Monotonic("a"), Bounded(-1, 1, region={"b": (0, 1)})]
    wide = sparse.random_array((count, 2100), density=0.01, rng=0, format="csr")
    for model, x, targets in [
        (elmwood.ELMClassifier(effort=0.2), frame, y),
        (elmwood.ELMRegressor(12, node=["laplace", "fuzzy", "laplacian"]), frame, frame.a),
        (elmwood.ELMClassifier(5, node="gaussian"), wide, y),
        (elmwood.NeuroFuzzyClassifier(2, max_iter=3), frame, y),
        (elmwood.NetworkClassifier(4, max_iter=3), frame, y),
        (elmwood.KernelELMRegressor("laplacian", gamma=0.1), frame, frame.a),
        (elmwood.KernelELMRegressor("poly", gamma=0.1), frame, frame.a),
        (elmwood.HierarchicalELMRegressor([3, 9]), frame, frame.a),
        (elmwood.ComplexELMRegressor(4), frame[["a", "b"]], frame.a),
        (elmwood.ELMRegressor(constraints=limits), frame[["a", "b"]], np.tanh(frame.a)),
    ]:
        elmwood.save(model.set_params(random_state=0).fit(x, targets), folder / "seed.elm")
        yield opened(folder / "seed.elm")


def fuzz(folder, seed, count):
    originals, rng, path, refused = list(seeds(folder)), random.Random(seed), folder / "m.elm", 0
    if sys.platform == "linux":
        import resource

        resource.setrlimit(
            resource.RLIMIT_AS, (psutil.Process().memory_info().vms + MOST_GROWTH, -1)
        )
    for _ in range(count):
        path.write_bytes(mutant(*rng.choice(originals), rng))
        start, message = time.process_time(), None
        try:
            with warnings.catch_warnings(action="error"):
                model = elmwood.load(path)
        except ValueError as error:
            message = str(error)
        assert time.process_time() - start < MOST_SECONDS
        if message is not None:
            assert str(path) in message or "your function" in message
            assert message.isprintable()
            assert len(message) < 400 + len(str(path))
            assert "MemoryError" not in message
            assert "Warning" not in message, message
            refused += 1
            continue
        describe_columns(reading_of(model))
        # Enough rows for the compiled loops, which would follow a bad index anywhere.
        n_rows = 4000 if model.n_features_in_ < 100 else 3
        with np.errstate(all="ignore"):
            rows = typical_rows(model.encoder_, n_rows, np.random.default_rng(0))
            try:
                assert len(model.predict(as_table(rows))) == n_rows
            except ValueError as error:
                # A sound polynomial kernel of a high degree gives this error too.
                if "polynomial kernel overflows" not in str(error):
                    raise
    print(f"Refused {refused} of {count}")


def test_seeded_mutations_under_a_memory_and_time_cap(tmp_path):
    command = [sys.executable, "-X", "faulthandler", __file__, tmp_path, "0", "300"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert result.returncode == 0, result.stderr
    assert 150 < int(result.stdout.split()[-3]) < 300


@pytest.fixture
def path(tmp_path):
    rows = np.random.default_rng(0).normal(size=(80, 3))
    model = elmwood.ELMClassifier(effort=0.2, random_state=0).fit(rows, rows.prod(axis=1) > 0)
    elmwood.save(model, tmp_path / "model.elm")
    return tmp_path / "model.elm"


def assert_refused(path, tree, arrays, words):
    path.write_bytes(signed(packed(tree, arrays)))
    with pytest.raises(ValueError, match=f"holds no model .*{words}"):
        elmwood.load(path)


def test_an_index_that_a_compiled_loop_would_follow_is_checked(path):
    tree, arrays = opened(path)
    way = next(way for way in places(tree) if way[-1] == "knots")
    arrays[at(tree, way[:-1])["columns"]["array"]][0] = 10**9
    assert_refused(path, tree, arrays, "a quantile transform")


def test_a_small_file_cannot_build_a_huge_model(path):
    tree, arrays = opened(path)
    tree["model"]["estimator"][2]["importances"] = [{"array": "big"}] * 1000
    assert_refused(path, tree, arrays | {"big": np.zeros(10**5)}, "far larger than the file")
    assert_refused(path, "[" * 10**6, {}, "RecursionError")


def test_the_checks_let_unusual_models_through(path):
    x, y = np.random.default_rng(0).random((40, 16)), np.arange(40) % 2
    for model, rows, targets in [
        (elmwood.KernelELMRegressor(chi2_kernel, scaling="none"), x, y),
        (elmwood.ELMRegressor(5), x * 1.7e308, y * 1e300),
        (elmwood.ComplexELMRegressor(5), x + 1j * x[::-1], y * 1j),
        (elmwood.HierarchicalELMClassifier([3], image_shape=(4, 4)), x, y),
        (elmwood.ELMClassifier(5), x, np.array(["a", "b"], "U5000")[y]),
        (elmwood.ELMClustering(2), x, None),
    ]:
        elmwood.save(model.fit(rows, targets), path)
        own = {"chi2_kernel": chi2_kernel} if hasattr(model, "kernel") else None
        assert (elmwood.load(path, functions=own).predict(rows) == model.predict(rows)).all()
    elmwood.save(elmwood.ELMClassifier(5).partial_fit(x[:1], ["only"]), path)
    assert elmwood.load(path).predict(x[:1]) == ["only"]


def test_a_file_cannot_choose_the_device(path):
    tree, arrays = opened(path)
    tree["model"]["estimator"][1]["device"] = "cuda"
    assert_refused(path, tree, arrays, "")


def test_a_file_past_the_limit_is_refused_unread(path, monkeypatch):
    model = elmwood.load(path)
    monkeypatch.setattr(model_file, "MOST_BYTES", 2 * 10**6)
    monkeypatch.setattr(model_file, "_digest", None)
    os.truncate(path, 3 * 10**6)
    with pytest.raises(ValueError, match="takes 3 MB in all, and a model file's limit is 2 MB"):
        elmwood.load(path)
    model.importances_ = np.zeros(10**6)
    with pytest.raises(ValueError, match="The model takes 8 MB"):
        elmwood.save(model, path)
    monkeypatch.setattr(model_file, "MOST_BYTES", 10**7)
    monkeypatch.setattr(model_file, "MOST_HEADER_BYTES", 100)
    with pytest.raises(ValueError, match="of names and text"):
        elmwood.load(path)


if __name__ == "__main__":
    fuzz(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
