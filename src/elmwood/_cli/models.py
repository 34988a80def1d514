"""An estimator from --model and --set, and the rows that it learns from."""

import ast
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import elmwood
from elmwood._cli.choices import MODELS
from elmwood._data.encoding.messages import nearest
from elmwood._data.readers.dataset import Dataset
from elmwood._data.readers.options import Roles
from elmwood._data.readers.wide import stacked

WORDS = {"true": True, "false": False, "none": None}


def new_model(name: str, task: str, seed: int, settings: Sequence[str] = ()) -> Any:
    """An unfitted estimator. Each setting is NAME=VALUE."""
    if task not in MODELS[name]:
        raise ValueError(
            f"--model {name} predicts classes, but the target was read as continuous. "
            "Pass --task classify, or choose another model."
        )
    model = getattr(elmwood, MODELS[name][task])(random_state=seed)
    known = model.get_params()
    for setting in settings:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise ValueError(f"--set takes NAME=VALUE, not {setting!r}.")
        if key not in known:
            near = nearest(key, known)
            hint = f"Did you mean {near}?" if near else f"It has {', '.join(known)}."
            raise ValueError(f"{type(model).__name__} has no parameter {key!r}. {hint}")
        model.set_params(**{key: _value(text)})
    return model


def roles_for(names: Collection[str], roles: Roles) -> Roles:
    """The semi-supervised model learns from the rows that the others must skip."""
    if "semi" not in names:
        return roles
    if roles.time:
        raise ValueError("--model semi would learn from later rows, so it cannot go with --time.")
    return replace(roles, task=roles.task or "classify", skip_unlabelled=True)


def trained(model: Any, X: Any, y: Any, data: Dataset) -> Any:
    """`model`, fitted on these of the data's rows, and on the unlabelled ones if it can be."""
    if type(model).__name__ not in MODELS["semi"].values():
        return model.fit(X, y)
    if "-1" in data.reading.targets[0].categories:
        raise ValueError(
            "--model semi cannot take -1 as a class. Empty those cells if they mean no label, "
            "or else rename the class."
        )
    if data.unlabelled is not None:
        X = stacked(X, data.unlabelled)
        y = np.concatenate([y, np.full(data.unlabelled.shape[0], -1, y.dtype)])
    return model.fit(X, y)


def _value(text: str) -> Any:
    """A Python literal, a word, or words joined by commas."""
    try:
        return ast.literal_eval(text)
    except ValueError, SyntaxError:
        if "," in text:
            return [_value(part.strip()) for part in text.strip("[]()").split(",")]
        return float(text) if text == "inf" else WORDS.get(text.lower(), text)
