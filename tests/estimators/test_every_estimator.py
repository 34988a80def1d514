"""What must hold for every estimator, under hard input and hard use."""

import doctest
import inspect
import multiprocessing
import os
import re
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import elmwood

NAMES = [name for name in elmwood.__all__ if name[0].isupper()]
every_estimator = pytest.mark.parametrize("name", NAMES)
RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 3)) + 3 * np.eye(3)[np.arange(90) % 3]


def made(name):
    model = getattr(elmwood, name)(random_state=0)
    return model.set_params(n_clusters=2) if name == "ELMClustering" else model


def targets(model, n_rows=90):
    return np.arange(n_rows) % 3 if is_classifier(model) else np.resize(X[:, 0] - X[:, 1], n_rows)


def fitted(name, x=X, weights=None):
    model = made(name)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return model.fit(x, targets(model, len(x)), sample_weight=weights)


def outputs(model, x):
    methods = (m for m in ("predict_proba", "transform", "predict") if hasattr(model, m))
    return getattr(model, next(methods))(x)


def manual(name):
    """An estimator's docstring, with those of the estimators that it refers to."""
    own = getattr(elmwood, name).__doc__
    return own + "".join(map(manual, set(re.findall(r"(?:of|for) `(\w+)`", own)) & set(NAMES)))


@every_estimator
def test_each_parameter_is_checked_and_documented_with_its_choices(name):
    text = manual(name)
    for parameter in made(name).get_params():
        assert re.search(rf"^ *(\w+, )*{parameter}(, \w+)* :", text, re.MULTILINE), parameter
        model = made(name).set_params(**{parameter: "?"})
        with pytest.raises(ValueError, match=rf"^{parameter} must be .*, not '\?'\.$") as error:
            model.fit(X, targets(model))
        choices = re.findall(r"'(\w+)'", str(error.value))
        assert [word for word in choices if f'"{word}"' not in text] == []


@every_estimator
def test_shared_parameters_come_last_and_alike(name):
    _, *rest = inspect.signature(getattr(elmwood, name)).parameters.values()
    shared = [("class_weight", None)] * is_classifier(made(name))
    shared += [("random_state", None), ("dtype", "auto"), ("device", "cpu"), ("verbose", False)]
    assert [(each.name, each.default) for each in rest[-len(shared) :]] == shared
    assert all(each.kind is each.KEYWORD_ONLY for each in rest)
    assert list(inspect.signature(made(name).fit).parameters) == ["X", "y", "sample_weight"]


@every_estimator
def test_whatever_needs_a_fit_says_so(name):
    model, learning = made(name), ("fit", "set_", "get_params", "get_meta", "partial_fit", "merge")
    for member in dir(type(model)):
        # An optional part is None until a fit makes it.
        if member.startswith(("_", *learning)) or getattr(type(model), member) is None:
            continue
        if inspect.isfunction(getattr(type(model), member)) and not hasattr(model, member):
            continue
        with pytest.raises(NotFittedError):  # noqa: PT012
            method = getattr(model, member)
            needed = inspect.signature(method).parameters.values()
            method(*(X for each in needed if each.default is each.empty))


@every_estimator
@pytest.mark.parametrize("scale", [2.0**-500, 2.0**500])
def test_the_scale_of_the_table_does_not_matter(name, scale):
    expected, found = outputs(fitted(name), X), outputs(fitted(name, X * scale), X * scale)
    # An autoencoder's codes may be in the table's own units.
    assert any(np.allclose(found / unit, expected, atol=1e-4) for unit in (1, scale))


@every_estimator
@pytest.mark.parametrize(
    "x",
    [
        X[:3],
        X[:, :1],
        np.ones((12, 2)),
        np.repeat(X[:3], 10, axis=0),
        RNG.normal(size=(6, 300)),
        np.where(RNG.random(X.shape) < 0.7, np.nan, X),
        np.vstack([X[:-1], [1e300, -1e300, 1e-300]]),
    ],
    ids=["3 rows", "1 column", "constant", "copies", "wide", "mostly gaps", "a wild row"],
)
def test_an_odd_table_gives_finite_outputs_or_is_refused_as_constant(name, x):
    try:
        model = fitted(name, x)
    except ValueError as error:
        reason = str(error)
    else:
        assert np.isfinite(outputs(model, np.vstack([x, np.full_like(x[0], 1e200)]))).all()
        return
    assert name in ("ELMClustering", "ELMAutoencoder"), reason
    assert np.ptp(x) == 0, reason


@every_estimator
def test_rows_of_zero_weight_have_no_effect_and_inputs_are_not_written_to(name):
    x, weights = np.vstack([X, 50 + X[:9]]), np.repeat([1.0, 0.0], [90, 9])
    x.flags.writeable = weights.flags.writeable = False
    expected = outputs(fitted(name, X, weights[:90]), X)
    np.testing.assert_allclose(outputs(fitted(name, x, weights), X), expected, atol=1e-6)


@every_estimator
def test_many_threads_fit_and_predict_alike(name):
    model, x = fitted(name), np.tile(X, (30, 1))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: outputs(model, x), range(8)))
        others = list(pool.map(lambda _: made(name).fit(X, targets(model)), range(2)))
    for result in [*results, *(outputs(other, x) for other in others)]:
        np.testing.assert_allclose(result, outputs(model, x), atol=1e-6)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_goes_on_working():
    x = np.tile(X, (100, 1)) + RNG.normal(size=(9000, 3))

    def work():
        for model in (elmwood.ELMClassifier(), elmwood.ELMClassifier(300)):
            assert model.fit(x, targets(model, 9000)).score(x, targets(model, 9000)) > 0.8

    work()
    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


@every_estimator
def test_the_docstrings_example_runs(name):
    example = doctest.DocTestParser().get_doctest(getattr(elmwood, name).__doc__, {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > failed == 0
