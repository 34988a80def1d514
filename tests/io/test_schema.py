"""The schema covers the classes, and a file's names do not follow theirs."""

import dataclasses
import pkgutil
import warnings

import numpy as np
import pytest
from sklearn.base import is_classifier

import elmwood
from elmwood._io.model_file import schema
from elmwood._io.model_file.parts import Part

X = np.random.default_rng(0).normal(size=(40, 3))


def test_no_field_of_a_part_is_lost():
    for kind in schema.KINDS.values():
        fields = dataclasses.fields(pkgutil.resolve_name(kind.home))
        assert list(kind.fields.values()) == [each.name for each in fields if each.init], kind.name


@pytest.mark.parametrize("name", [name for name in elmwood.__all__ if name[0].isupper()])
def test_no_fitted_attribute_is_lost(name, tmp_path):
    model = getattr(elmwood, name)(random_state=0)
    model.fit(X, X[:, 0] > 0 if is_classifier(model) else X[:, 0])
    with warnings.catch_warnings(action="ignore"):
        elmwood.save(model, tmp_path / "model.elm", resumable=True)
    assert vars(elmwood.load(tmp_path / "model.elm")).keys() == vars(model).keys()


@pytest.mark.parametrize("fields", [{"low": X[0]}, {"low": X[0], "high": X[1], "more": 1}])
def test_a_part_has_exactly_the_fields_of_its_kind(fields):
    with pytest.raises(ValueError, match="lacks, or should not have"):
        schema.built(Part("box", fields))
