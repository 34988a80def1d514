"""What every estimator shares: checked parameters, all-or-nothing fits, and encoded rows."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError

from elmwood._arrays.backend import Array, Backend, is_tensor, tensor_like, to_host
from elmwood._blocks.progress import progress_for
from elmwood._blocks.rows import Block, Index, Rows
from elmwood._estimators.parameters import AUTO, COMMON, Allowed
from elmwood._inputs.encoder import Encoder, for_training_again, learn_encoder
from elmwood._inputs.table import Table, as_table
from elmwood._inputs.targets import (
    Classes,
    LabelSets,
    Values,
    learn_labels,
    learn_values,
    require_outputs,
    target_array,
)
from elmwood._inputs.weights import checked_weights, counted_rows, with_class_weights
from elmwood._nodes.layer import Machine
from elmwood._parts.rows import PartedRows
from elmwood._parts.scores import score
from elmwood._parts.source import Source
from elmwood._parts.survey import Survey, survey
from elmwood._parts.training import parted_rows, source_of
from elmwood._tables.account import visible

# Up to this many cells of hidden output, a prediction is one block with no threads.
_DIRECT_CELLS = 2**16


class Estimator(BaseEstimator):
    """Attributes that end in "_" are the fitted model, and are what `save` writes.

    Those named in `_resumable` serve only further learning, and are saved on request.
    Replace fitted attributes and never write into them: that is how a failed fit is undone.
    """

    _allowed: ClassVar[Mapping[str, Allowed]] = {}
    _resumable: ClassVar[tuple[str, ...]] = ()

    encoder_: Encoder
    dtype_: str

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

    def _account(self) -> list[str]:
        """A few lines, however large the model."""
        kinds = list(self.columns_.values())
        counts = ", ".join(f"{kinds.count(kind):,} {kind}" for kind in dict.fromkeys(kinds))
        return [
            type(self).__name__,
            f"Columns: {counts}; encoded as {self.encoder_.width:,} features",
            *self._details(),
            f"Precision: {self.dtype_}",
        ]

    def __sklearn_is_fitted__(self) -> bool:
        return "encoder_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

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
        if not hasattr(self, "encoder_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted. Call fit.")

    @contextmanager
    def _fitting(self, *, afresh: bool = True) -> Iterator[None]:
        """Check the parameters, and put the model back as it was if the body fails."""
        allowed = {**COMMON, **self._allowed}
        for name in allowed.keys() & vars(self).keys():
            allowed[name].check(name, getattr(self, name))
        Backend(str(self.device)).require()
        before = dict(vars(self))
        try:
            # The command line's scores are of the model as it was.
            self.__dict__.pop("findings_", None)
            if afresh:
                for name in before:
                    if name.endswith("_") and not name.endswith("__"):
                        delattr(self, name)
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _rng(self) -> np.random.Generator:
        seed = self.random_state
        if isinstance(seed, np.random.RandomState):
            seed = seed.randint(2**31)
        return np.random.default_rng(seed)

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
        def source(index: Index, dtype: str) -> Block:
            return Block(
                encoder.encode(table, index, dtype),
                None if targets is None else targets(index, dtype),
                None if weights is None else weights[index],
            )

        shape, progress = (table.n_rows, encoder.width, n_outputs), progress_for(self.verbose)
        is_sparse = table.is_sparse and encoder.numbers.stays_sparse
        return Rows(source, *shape, self._backend(), progress, None, is_sparse)

    def _travelling(self) -> Self:
        """A copy that holds only what a worker needs to predict."""
        light = copy.copy(self)
        light.verbose = False
        light.__dict__.update(dict.fromkeys(self._resumable))
        return light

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
        about `width` numbers a row on its way. `finish` runs on the host.
        """
        encoder = self._encoder()
        if (source := source_of(X)) is not None:
            example = function(model, np.zeros((1, encoder.width), self.dtype_))
            light = self._travelling()
            apply = partial(
                light._apply,
                model=model,
                function=function,
                width=width,
                finish=finish,
            )
            source = source.like(light)
            return source.outputs(apply, (example if finish is None else finish(example))[:0])
        if is_tensor(X):
            return tensor_like(self._apply(to_host(X), model, function, width, finish), X)
        table = encoder.table(X, type(self).__name__)
        if table.n_rows * width <= _DIRECT_CELLS and self.device == "cpu":
            result = function(model, encoder.encode(table, slice(0, table.n_rows), self.dtype_))
            return result if finish is None else finish(result)
        rows = self._rows(table, encoder).in_dtype(self.dtype_)
        rows.backend.require()
        if not rows.backend.is_numpy:
            model = rows.backend.put(model)

        def on_block(x: Array) -> Array:
            result = to_host(function(model, x))
            return result if finish is None else finish(result)

        # Activations cost about as much as thirty multiplications.
        return rows.stacked(on_block, work_per_row=width * (rows.n_inputs + 30), width=width)


class Supervised(Estimator):
    _kind: ClassVar[str]
    targets_: Any

    def predict(self, X: Any) -> Array:
        """Each row's most probable class, its 0/1 labels, or its outputs in the units of y."""
        self._require_fitted()
        return self._scores(X, self.targets_.decode)

    def _scores(self, X: Any, finish: Callable[[Array], Array]) -> Array:
        """`finish` of the model's raw outputs. Most models are one layer under a readout."""
        width = self.n_nodes_
        return self._apply(X, self.machine_, Machine.__call__, width, finish)

    def _training_rows(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        *,
        scaling: str = "standard",
        target_means: bool = True,
        encoder: Encoder | None = None,
        targets: Any = None,
    ) -> Rows:
        """Check and encode the data, and set `encoder_` and `targets_`.

        An `encoder` or `targets` coding from an earlier fit is used instead of a new one.
        `target_means=False` codes categories by their levels alone. Rows of zero weight
        are left out. The rows are in float64 unless `dtype` says otherwise.
        """
        owner = type(self).__name__
        if (source := source_of(X)) is not None:
            if source.checkpoint is not None and not isinstance(self.random_state, int):
                raise ValueError(
                    "A checkpoint needs the same nodes again. Give random_state a number."
                )
            found = self._surveyed(source, y, sample_weight, self._kind)
            X, y, sample_weight = found.sample.X, found.sample.y, found.sample.weights
            if len(found.pool) < found.n_rows:
                labels = (
                    found.census.coding.labels if isinstance(found.census.coding, Classes) else y
                )
                coding = self.targets_ = self._coding(labels, targets)[0]
                class_weight = getattr(self, "class_weight", None)
                settings = class_weight, encoder, scaling, target_means
                return self._rows_in_parts(parted_rows(found, self._kind, coding, *settings))
        table = as_table(X) if encoder is None else encoder.table(X, owner)
        y = target_array(y, table.n_rows, owner)
        weights = checked_weights(sample_weight, table.n_rows)
        coding, y, weights = self._learn_targets(y, weights, targets)
        counted = counted_rows(weights)
        if counted is not None and self._kind == "values":
            coding = self._coding(y[counted], targets)[0]

        def encoded(index: Index, dtype: str = "float64") -> Array:
            return coding.encode(y[index], dtype)

        if encoder is None:
            encoder = learn_encoder(table, scaling, encoded if target_means else None, counted)
        else:
            encoder = for_training_again(encoder, table, encoded, counted)
        self.encoder_, self.targets_ = encoder.for_prediction(), coding
        return self._rows(table, encoder, encoded, coding.n_outputs, weights).subset(counted)

    def _score(self, X: Any, y: Any, sample_weight: Any, in_memory: Callable[..., float]) -> float:
        if (source := source_of(X)) is None:
            return float(in_memory(self, to_host(X), to_host(y), to_host(sample_weight)))
        self._require_fitted()
        model = self._travelling()
        return score(source.like(model).labelled(y, sample_weight), model.predict, self._kind)

    def _learn_targets(self, y: Array, weights: Array | None, known: Any) -> tuple[Any, Any, Any]:
        """The targets' coding, y as it encodes it, and the rows' weights."""
        coding, y = self._coding(y, known)
        return (
            coding,
            y,
            with_class_weights(weights, getattr(self, "class_weight", None), coding, y),
        )

    def _coding(self, y: Array, known: Any) -> tuple[Any, Array]:
        raise TypeError("A supervised estimator is a Classifier or a Regressor.")


class Classifier(ClassifierMixin, Supervised):
    _kind = "labels"
    _multilabel: ClassVar[bool] = False
    targets_: Classes | LabelSets

    @property
    def classes_(self) -> Array:
        self._require_fitted()
        return self.targets_.labels

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self._multilabel
        return tags

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The share of the rows that are predicted rightly."""
        return self._score(X, y, sample_weight, ClassifierMixin.score)

    def _coding(self, y: Array, known: Any) -> tuple[Any, Array]:
        coding, y = learn_labels(y, multilabel=self._multilabel)
        if known is not None:
            new = set(coding.labels.tolist()) - set(known.labels.tolist())
            if new or type(known) is not type(coding):
                raise ValueError(f"y does not match the model's classes {known.labels.tolist()}.")
            coding = known
        elif coding.n_outputs < 2:
            raise ValueError(
                f"y has only one class, {coding.labels.tolist()[0]!r}. A classifier needs rows "
                "of at least two."
            )
        return coding, y

    def _details(self) -> list[str]:
        labels = [str(label) for label in self.classes_[:20].tolist()]
        more = ", ..." if len(self.classes_) > 20 else ""
        kind = "Labels" if isinstance(self.targets_, LabelSets) else "Classes"
        return [f"{kind}: {len(self.classes_):,} ({', '.join(labels)}{more})"]


class Regressor(RegressorMixin, Supervised):
    _kind = "values"
    targets_: Values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R², averaged over the outputs."""
        return self._score(X, y, sample_weight, RegressorMixin.score)

    def _coding(self, y: Array, known: Any) -> tuple[Any, Array]:
        coding, y = learn_values(y, centred=getattr(self, "fit_intercept", True))
        if known is not None:
            require_outputs(coding.n_outputs, known)
        return known or coding, y

    def _details(self) -> list[str]:
        return [f"Outputs: {self.targets_.n_outputs:,}"]
