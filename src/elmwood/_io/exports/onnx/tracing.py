"""Which function puts each kind of record into the graph."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from elmwood._io.exports.outcome import NotExactError

_FORMS: dict[type, Callable[..., Any]] = {}


def form_of[Form: Callable[..., Any]](kind: type) -> Callable[[Form], Form]:
    def register(form: Form) -> Form:
        _FORMS[kind] = form
        return form

    return register


def traced(part: Any, x: Any) -> Any:
    """What `part` makes of x. None makes no change."""
    if part is None:
        return x
    # By exact type, because a subclass may compute something else.
    if (form := _FORMS.get(type(part))) is None:
        raise NotExactError(f"it is made of {type(part).__name__}, which has no form in ONNX.")
    return form(part, x)


def total(terms: Iterable[Any], combine: Any = operator.add) -> Any:
    # With the terms written first, onnxruntime holds one at a time. Otherwise it holds them all.
    return functools.reduce(combine, list(terms))
