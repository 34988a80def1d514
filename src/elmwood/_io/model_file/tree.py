"""A fitted model as JSON and arrays, and back. Only what the schema lists can be built."""

import dataclasses
import datetime
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import sparse

import elmwood
from elmwood._arrays.backend import HOST, Array, Resident
from elmwood._estimators.base import Estimator
from elmwood._io.model_file import schema
from elmwood._io.model_file.parts import Part
from elmwood._io.model_file.soundness import check_model

# These say how a fit ran, and are no part of the model.
_NOT_SAVED = ("verbose", "device")
_STORED_KINDS = "biuf"
# Parts of a model share arrays, and text arrays pad their cells, but only so far.
_MOST_EXPANSION, _ALWAYS_ALLOWED = 64, 2**26


class Flattener:
    """Turns a value into JSON in which every object has one key, its type. Collects `arrays`."""

    def __init__(self, resumable: bool) -> None:
        self.resumable = resumable
        self.arrays: dict[str, Array] = {}
        self._seen: dict[int, tuple[str, Array]] = {}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, Resident):
            value = HOST.put(value)
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray):
            return self._array(value)
        if part := schema.part_of(value):
            return {"record": [part.kind, {name: self(own) for name, own in part.fields.items()}]}
        if isinstance(value, Estimator):
            return {"estimator": self._estimator(value)}
        if isinstance(value, list):
            return [self(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": self(list(value))}
        if isinstance(value, Mapping):
            return {"dict": [[self(key), self(item)] for key, item in value.items()]}
        if sparse.issparse(value):
            return {"csr": self([value.data, value.indices, value.indptr, value.shape])}
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, datetime.date):
            return {"datetime" if isinstance(value, datetime.datetime) else "date": str(value)}
        if isinstance(value, np.dtype) or value in (np.float32, np.float64):
            return np.dtype(value).name
        if isinstance(value, np.random.Generator | np.random.RandomState):
            return None
        if callable(value):
            return {"function": getattr(value, "__name__", type(value).__name__)}
        raise TypeError(f"A model that holds a {type(value).__name__} cannot be saved.")

    def _array(self, array: Array) -> Any:
        # safetensors has no complex128.
        if array.dtype.kind == "c":
            return {"complex": self([array.real, array.imag])}
        if array.dtype.kind not in _STORED_KINDS:
            return {"objects": [array.dtype.str, self(array.tolist())]}
        # safetensors scrambles any array that is not in C order.
        if array.ndim == 2 and array.flags.f_contiguous and not array.flags.c_contiguous:
            return {"transposed": self._stored(array, array.T)}
        return {"array": self._stored(array, np.asarray(array, order="C"))}

    def _stored(self, original: Array, ordered: Array) -> str:
        name, _ = self._seen.setdefault(id(original), (str(len(self._seen)), original))
        self.arrays[name] = ordered
        return name

    def _estimator(self, model: Estimator) -> list[Any]:
        name = type(model).__name__
        if getattr(elmwood, name, None) is not type(model):
            raise TypeError(f"{name} is not one of elmwood's estimators, so it cannot be saved.")
        given = model.get_params(deep=False).items()
        parameters = {key: self(value) for key, value in given if key not in _NOT_SAVED}
        saved = model._saved(resumable=self.resumable)
        entries = (entry for entry in schema.entries_of(name) if f"{entry}_" in saved)
        return [name, parameters, {entry: self(saved[f"{entry}_"]) for entry in entries}]


class MissingFunctionError(ValueError):
    pass


@dataclasses.dataclass
class Builder:
    """The inverse of `Flattener`. What it builds stays in proportion to the file's `n_bytes`."""

    arrays: Mapping[str, Array]
    functions: Mapping[str, Callable[..., Any]]
    n_bytes: int
    _built: int = 0

    def __call__(self, tree: Any) -> Any:
        if isinstance(tree, list):
            return [self(item) for item in tree]
        if not isinstance(tree, dict):
            return tree
        ((kind, body),) = tree.items()
        match kind:
            case "float":
                return float(body)
            case "array":
                return self._counted(self.arrays[body])
            case "transposed":
                return self._counted(self.arrays[body]).T
            case "complex":
                real, imaginary = self(body)
                return real + 1j * imaginary.reshape(real.shape)
            case "objects":
                return self._objects(np.dtype(body[0]), self(body[1]))
            case "record":
                return Part(body[0], self._values(body[1]))
            case "estimator":
                name, parameters, fitted = body
                parts = {"parameters": self._values(parameters), "fitted": self._values(fitted)}
                return Part("estimator", {"name": name, **parts})
            case "tuple":
                return tuple(self(body))
            case "dict":
                return dict(self(body))
            case "csr":
                *parts, shape = self(body)
                self._count(sum(shape))
                matrix = sparse.csr_array(tuple(parts), shape=shape)
                matrix.check_format()
                # SciPy skips this for a matrix with no entries.
                if (np.diff(matrix.indptr) < 0).any():
                    raise ValueError("a sparse matrix's rows overlap")
                return matrix
            case "bytes":
                return bytes.fromhex(body)
            case "date" | "datetime":
                return getattr(datetime, kind).fromisoformat(body)
            case "function" if body in self.functions:
                return self.functions[body]
            case "function":
                raise MissingFunctionError(
                    f"The model uses your function {body!r}, and a model file holds no code. "
                    f"Give it back: elmwood.load(path, functions={{{body!r}: ...}})."
                )
        raise KeyError(kind)

    def _count(self, n_bytes: int) -> None:
        self._built += abs(n_bytes)
        if self._built > _MOST_EXPANSION * self.n_bytes + _ALWAYS_ALLOWED:
            raise ValueError("its arrays are far larger than the file")

    def _counted(self, array: Array) -> Array:
        # An empty array takes no room, however long its other axes.
        self._count(array.nbytes + sum(array.shape))
        return array

    def _objects(self, dtype: np.dtype[Any], cells: Any) -> Array:
        if dtype.kind in _STORED_KINDS + "V" or not dtype.itemsize:
            raise TypeError(dtype.str)
        self._count(np.array(cells, dtype=object).size * dtype.itemsize)
        return np.array(cells, dtype=dtype)

    def _values(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: self(value) for name, value in fields.items()}

    def built(self, part: Part) -> Any:
        return self._estimator(**part.fields) if part.kind == "estimator" else schema.built(part)

    def _estimator(self, name: str, parameters: dict[str, Any], fitted: dict[str, Any]) -> Any:
        if fitted.keys() - schema.entries_of(name) or not parameters.keys().isdisjoint(_NOT_SAVED):
            raise TypeError(name)
        model = getattr(elmwood, name)(**parameters)
        vars(model).update({f"{entry}_": value for entry, value in fitted.items()})
        if fitted:
            # A user's function may rightly refuse made-up rows.
            check_model(model, may_run=not self.functions)
        return model
