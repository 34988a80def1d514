"""What every estimator shares: checked parameters, all-or-nothing fits, and encoded rows."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from elmwood._arrays.backend import HOST, Array, Backend, is_tensor, tensor_like, to_host
from elmwood._data.blocks.progress import progress_for
from elmwood._data.blocks.rows import Block, Index, Rows
from elmwood._data.encoding.boxes import Box, SpanWatch, span_of
from elmwood._data.encoding.categories import Category
from elmwood._data.encoding.encoder import Encoder
from elmwood._data.encoding.messages import visible
from elmwood._data.encoding.queries import Pooled, Queries, Tally
from elmwood._data.encoding.reading import carried_by
from elmwood._data.encoding.rows import encoded_rows
from elmwood._data.encoding.table import Table
from elmwood._data.sources.rows import PartedRows
from elmwood._data.sources.source import Source
from elmwood._data.sources.survey import Survey, survey
from elmwood._data.sources.training import source_of
from elmwood._estimators.parameters import AUTO, COMMON, Allowed

# Up to this many cells of hidden output, a prediction is one block with no threads.
_DIRECT_CELLS = 2**16
# A table of up to this many cells is encoded once for the whole fit.
_CACHED_CELLS = 2**16


class Estimator(BaseEstimator):
    """Attributes that end in "_" are the fitted model. The file's schema lists those it saves.

    Those named in `_resumable` serve only further learning, and are saved on request.
    Replace fitted attributes and never write into them: that is how a failed fit is undone.
    """

    _allowed: ClassVar[Mapping[str, Allowed]] = {}
    _resumable: ClassVar[tuple[str, ...]] = ()

    _tally = Tally(is_open=False)

    encoder_: Encoder
    dtype_: str
    span_: Box | None = None
    """The box that the encoded training rows fill."""

    @property
    def n_features_in_(self) -> int:
        return self._encoder().n_columns

    @property
    def feature_names_in_(self) -> Array:
        if (names := self._encoder().names) is None:
            raise AttributeError("The model was fitted on columns without names.")
        return np.array(names, dtype=object)

    @property
    def columns_(self) -> dict[str, str]:
        """How each input was read: "number", "category", "date" or "ignored"."""
        return self._encoder().kinds()

    def describe(self) -> str:
        """What the fitted model holds, and what "auto" chose, as lines of text."""
        return "\n".join(map(visible, self._account()))

    def outside_training(self, X: Any) -> Array:
        """Whether each row has what no training row had.

        That is a number beyond their range, a new level, or a missing value in a column that had
        none.
        """
        encoder, span = self._encoder(), self._span()
        if source_of(X) is not None or is_tensor(X):
            return self._in_form_of(X, "outside_training", np.zeros(0, bool))
        return Queries(encoder, self._table(X)).outside(span)

    def _account(self) -> list[str]:
        """A few lines, however large the model."""
        kinds = list(self.columns_.values())
        counts = ", ".join(f"{kinds.count(kind):,} {kind}" for kind in dict.fromkeys(kinds))
        return [
            type(self).__name__,
            f"Columns: {counts}; encoded as {self.encoder_.width:,} features",
            *self._details(),
            f"Precision: {self.dtype_}",
            *self._contents(),
        ]

    def __sklearn_is_fitted__(self) -> bool:
        return "encoder_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def _contents(self) -> list[str]:
        """What a reader of the model's file could learn of the training rows."""
        lines = [*(in_sums := self._rows_in_sums()), *self._disclosures()]
        if not (in_sums or self._holds_rows()):
            lines.insert(0, "A saved file holds no training row, unless it is resumable")
        if few := [each for each in self.encoder_.categories if not each.has_means]:
            lines.append(f"A saved file holds the names of {self._levels_in(few)}")
        return lines

    def _disclosures(self) -> list[str]:
        """What may be private: rows, and the targets of levels, which may be people."""
        lines = ["Training rows can be read back from a saved file"] * self._holds_rows()
        if many := [each for each in self.encoder_.categories if each.has_means]:
            lines.append(
                f"A saved file holds the names and mean targets of {self._levels_in(many)}"
            )
        return lines

    def _levels_in(self, categories: list[Category]) -> str:
        names = ", ".join(repr(self.encoder_.name(each.column)) for each in categories[:8])
        count = sum(len(each.levels) for each in categories)
        return f"{count:,} levels, in {names}{', ...' * (len(categories) > 8)}"

    def _holds_rows(self) -> bool:
        """Whether training rows can be read back from the fitted model."""
        return False

    def _rows_in_sums(self) -> list[str]:
        """What to say if rows can be worked out from a stream's sums, which no export holds."""
        return []

    def _n_kept_rows(self) -> int:
        """How many training rows serve further learning, here or in a model that this inherits."""
        given = (value for name, value in vars(self).items() if not name.endswith("_"))
        return sum(each._n_kept_rows() for each in given if isinstance(each, Estimator))

    def _details(self) -> list[str]:
        return []

    def _chosen(self, name: str) -> str:
        """What `describe` puts after a parameter's value."""
        return " (chosen)" if AUTO.contains(getattr(self, name)) else ""

    def _readout_line(self) -> str:
        solver = f", by {self.solver_}" if hasattr(self, "solver_") else ""
        return f"Readout: alpha {self.alpha_:.3g}{self._chosen('alpha')}{solver}"

    def _encoder(self) -> Encoder:
        self._require_fitted()
        return self.encoder_

    def _require_fitted(self) -> None:
        if "encoder_" not in self.__dict__:
            raise NotFittedError(f"This {type(self).__name__} is not fitted. Call fit.")

    @contextmanager
    def _fitting(self, X: Any = None, *, afresh: bool = True) -> Iterator[None]:
        """`_changing`, with checked parameters and, if `afresh`, from no model at all."""
        self._check_parameters()
        with self._changing(X, afresh=afresh):
            yield

    @contextmanager
    def _changing(self, X: Any = None, *, afresh: bool = False) -> Iterator[None]:
        """Put the model back if the body fails. A new one keeps how X was read from its file."""
        before, is_new = vars(self).copy(), afresh or not self.__sklearn_is_fitted__()
        try:
            # The command line's scores are of the model as it was.
            self.__dict__.pop("findings_", None)
            if afresh:
                for name in filter(is_fitted_attribute, before):
                    delattr(self, name)
            yield
            if is_new and (reading := getattr(self, "reading_", None) or carried_by(X)):
                from elmwood._data.readers.fitted import adopt

                adopt(self, reading)
        except BaseException:
            self.__dict__ = before
            raise

    def _saved(self, *, resumable: bool) -> dict[str, Any]:
        """The attributes for a model file."""
        names = filter(is_fitted_attribute, vars(self))
        return {
            name: vars(self)[name] for name in names if resumable or name not in self._resumable
        }

    def _check_parameters(self) -> None:
        for name, value in vars(self).items():
            if allowed := self._allowed.get(name) or COMMON.get(name):
                allowed.check(name, value)
        if self.device != "cpu":
            Backend(str(self.device)).require()

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self.random_state)

    def _backend(self, auto: str = "float64") -> Backend:
        """The device and precision asked for, with `auto` standing in for "auto"."""
        dtype = auto if AUTO.contains(self.dtype) else np.dtype(self.dtype).name
        return Backend(str(self.device), dtype)

    def _rows(
        self,
        table: Table,
        encoder: Encoder,
        targets: Callable[[Index, str], Array] | None = None,
        n_outputs: int = 0,
        weights: Array | None = None,
    ) -> Rows:
        settings = {"backend": self._backend(), "verbose": self.verbose}
        return encoded_rows(table, encoder, targets, n_outputs, weights, **settings)

    def _on_host(self, table: Table) -> Rows:
        return replace(self._rows(table, self.encoder_), backend=HOST)

    @contextmanager
    def _noting_span(self, rows: Rows) -> Iterator[Rows]:
        """The same training rows, whose span is in `span_` afterwards at no extra pass."""
        if rows.parts is not None:
            yield rows
            # Another pass over files would cost as much as the fit.
            span = span_of(Rows.of(rows.sample(len(rows.parts.pool), np.random.default_rng(0))))
        elif rows.n_rows * rows.n_inputs <= _CACHED_CELLS:
            rows = replace(replace(rows, backend=HOST).cached(), backend=rows.backend)
            yield rows
            span = span_of(rows)
        else:
            yield replace(rows, source=(watch := SpanWatch(rows)))
            span = watch.span()
        # A warm start has learnt from earlier rows too.
        self.span_ = span if self.span_ is None else span.hull(self.span_)

    def _span(self) -> Box:
        if self.span_ is None:
            raise ValueError("This model does not hold the range of its training rows. Use fit.")
        return self.span_

    def _travelling(self) -> Self:
        """A copy that holds only what a worker needs to predict."""
        light = copy.copy(self)
        light.verbose = False
        light.__dict__.update(dict.fromkeys(self._resumable))
        return light

    @contextmanager
    def _in_parts(self) -> Iterator[Self]:
        """A travelling copy, which warns once for all the parts that it predicts."""
        light = self._travelling()
        light._tally = Tally()
        yield light
        light._tally.close()

    def _in_form_of(self, X: Any, method: str, empty: Array) -> Array:
        """What a method of tables in memory gives for data in parts, or for a tensor."""
        if (source := source_of(X)) is None:
            return tensor_like(getattr(self, method)(to_host(X)), X)
        with self._in_parts() as light:
            return source.like(light).outputs(getattr(light, method), empty)

    def _table(self, X: Any) -> Table:
        """X with the fitted model's columns."""
        return self._encoder().table(self._as_read(X), type(self).__name__)

    def _as_read(self, X: Any) -> Any:
        if not hasattr(self, "reading_") or isinstance(X, Table):
            return X
        from elmwood._data.readers.frames import as_read

        return as_read(X, self)

    def _queries(self, X: Any) -> Queries:
        """X ready to predict."""
        queries = Queries(self._encoder(), self._table(X))
        self._warn_of(X, queries)
        return queries

    def _warn_of(self, X: Any, queries: Queries) -> None:
        """A `Table` is our own doing, so only other data gets a warning."""
        if not isinstance(X, Table):
            self._tally.add(queries)

    def _surveyed(self, source: Source, y: Any, weights: Any, kind: str | None) -> Survey:
        progress = progress_for(self.verbose)
        source = source.labelled(y, weights, kind, progress)
        if source.reading is not None:
            self.reading_ = source.reading
        return survey(source, kind, progress)

    def _rows_in_parts(self, parts: PartedRows) -> Rows:
        parts = parts.journalled(type(self).__name__, self.get_params(False) | {"verbose": None})
        self.encoder_, progress = parts.encoder.for_prediction(), progress_for(self.verbose)
        shape = parts.survey.n_rows, parts.encoder.width, getattr(parts.coding, "n_outputs", 0)
        return Rows(parts, *shape, self._backend(), progress, parts)

    def _apply(
        self,
        X: Any,
        model: Any,
        function: Callable[[Any, Array], Array],
        width: int,
        finish: Callable[[Array], Array] | None = None,
    ) -> Array:
        """`finish(function(model, x))` over blocks of encoded X, joined on the host.

        `model` is a record, moved to the device once. `function` runs there, and makes
        about `width` numbers a row on its way. `finish` runs on the host. A row with an
        unknown level or missing value gets the mean of its stand-ins' results.
        """
        encoder = self._encoder()
        if (source := source_of(X)) is not None:
            example = function(model, np.zeros((1, encoder.width), self.dtype_))
            example = example if finish is None else finish(example)
            with self._in_parts() as light:
                named = {"model": model, "function": function, "width": width, "finish": finish}
                return source.like(light).outputs(partial(light._apply, **named), example[:0])
        if is_tensor(X):
            return tensor_like(self._apply(to_host(X), model, function, width, finish), X)
        queries = Queries(encoder, self._table(X))
        table, given = queries.table, (model, function, width)
        is_sparse = table.is_sparse and encoder.numbers.stays_sparse
        result = self._run(*given, finish, queries.encode, table.n_rows, is_sparse)
        self._warn_of(X, queries)
        if not queries.unfamiliar:
            return result
        for rows, mixture, x in queries.stand_ins(self.dtype_, result[:1].size):
            encoded = partial(_rows_of, x)
            if isinstance(finish, Pooled):
                result[rows] = finish.pool(mixture, self._run(*given, None, encoded, len(x)))
            else:
                result[rows] = mixture.mean(self._run(*given, finish, encoded, len(x)))
        return result

    def _run(
        self,
        model: Any,
        function: Callable[[Any, Array], Array],
        width: int,
        finish: Callable[[Array], Array] | None,
        encode: Callable[[Index, str], Array],
        n_rows: int,
        is_sparse: bool = False,
    ) -> Array:
        if n_rows * width <= _DIRECT_CELLS and self.device == "cpu":
            result = function(model, encode(slice(0, n_rows), self.dtype_))
            return result if finish is None else finish(result)

        def source(index: Index, dtype: str) -> Block:
            return Block(encode(index, dtype))

        shape, progress = (n_rows, self.encoder_.width, 0), progress_for(self.verbose)
        rows = Rows(source, *shape, self._backend(), progress, None, is_sparse).in_dtype(
            self.dtype_
        )
        rows.backend.require()
        if not rows.backend.is_numpy:
            model = rows.backend.put(model)

        def on_block(x: Array) -> Array:
            result = to_host(function(model, x))
            return result if finish is None else finish(result)

        # Activations cost about as much as thirty multiplications.
        return rows.stacked(on_block, work_per_row=width * (rows.n_inputs + 30), width=width)


def is_fitted_attribute(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__")


def _rows_of(x: Array, index: Index, dtype: str) -> Array:
    return x[index].astype(dtype, copy=False)
