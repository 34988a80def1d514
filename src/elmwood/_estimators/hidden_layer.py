"""The hidden nodes alone, as a transformer, and what the ELMs share with it."""

import copy
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from elmwood._arrays.backend import Array, Backend
from elmwood._arrays.memory import require_memory
from elmwood._basis.draw import INITS, draw_layer, shares_of
from elmwood._basis.layer import Layer
from elmwood._basis.types import TYPES
from elmwood._data.blocks.rows import Rows
from elmwood._data.encoding.encoder import Encoder, learn_encoder
from elmwood._data.encoding.table import as_table
from elmwood._data.encoding.targets import learn_labels, learn_values, target_array
from elmwood._data.encoding.weights import checked_weights, counted_rows
from elmwood._data.sources.training import source_of
from elmwood._estimators.base import Estimator
from elmwood._estimators.parameters import AUTO, FUNCTION, POSITIVE, Allowed, one_of

_ONE_TYPE = one_of(*TYPES) | FUNCTION


def _is_mixture(value: Any) -> bool:
    if not isinstance(value, list | tuple | Mapping) or not all(map(_ONE_TYPE.contains, value)):
        return False
    return bool(value) and all(map(POSITIVE.contains, shares_of(value).values()))


class WithNodes(Estimator):
    """An estimator with a hidden layer, which it draws or inherits from the one in `init`."""

    _allowed: ClassVar[Mapping[str, Allowed]] = {
        "node": AUTO
        | _ONE_TYPE
        | Allowed("a list of those, or a dict from those to shares above 0", _is_mixture),
        "init": one_of("auto", *INITS)
        | Allowed(
            "a fitted HiddenLayer or ELM (given to the estimator: a search's grid unfits it)",
            lambda value: isinstance(value, WithNodes) and value.__sklearn_is_fitted__(),
        ),
        "weight_scale": POSITIVE,
    }

    @property
    def layer_(self) -> Layer:
        raise NotImplementedError

    @property
    def n_nodes_(self) -> int:
        self._require_fitted()
        return self.layer_.size

    @property
    def weights_(self) -> Array:
        """One column for each node: its weights, or its centre, over the encoded features."""
        width = self._encoder().width
        return self.layer_.parameters(width)[0]

    @property
    def biases_(self) -> Array:
        """Each node's bias or, for a radial node, the inverse of its width."""
        width = self._encoder().width
        return self.layer_.parameters(width)[1]

    def __sklearn_clone__(self) -> Self:
        """As usual, but a layer in `init` stays fitted."""
        clone: Self = super().__sklearn_clone__()
        if isinstance(self.init, WithNodes):
            clone.init = copy.copy(self.init)
        return clone

    def _inherited_encoder(self) -> Encoder | None:
        """Inherited nodes mean the same only on features that are encoded in the same way."""
        if not isinstance(self.init, WithNodes):
            return None
        if self.n_nodes not in ("auto", self.init.n_nodes_):
            raise ValueError(
                f"n_nodes is {self.n_nodes}, but the layer in init has {self.init.n_nodes_}. "
                "Leave n_nodes at 'auto'."
            )
        return self.init.encoder_

    def _holds_rows(self) -> bool:
        return any(group.on_rows for group in self.layer_.leaves)

    def _details(self) -> list[str]:
        return [*super()._details(), *self.layer_.describe()]


class HiddenLayer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, WithNodes):
    """Untrained hidden nodes: a raw table in, one column for each node out.

    The parameters are those of `ELMRegressor`. Here "auto" means 100 tanh nodes, and `y` is
    used only by `init="pairs"`.

    Examples
    --------
    >>> from elmwood import HiddenLayer
    >>> HiddenLayer(20).fit_transform([[0, 1], [1, 3], [2, 2]]).shape
    (3, 20)
    """

    machine_: Layer

    def __init__(
        self,
        n_nodes: int | str = "auto",
        *,
        node: Any = "auto",
        init: Any = "auto",
        weight_scale: float = 1.0,
        scaling: str = "standard",
        random_state: Any = None,
        dtype: Any = "auto",
        device: str = "cpu",
        verbose: Any = False,
    ) -> None:
        self.n_nodes = n_nodes
        self.node = node
        self.init = init
        self.weight_scale = weight_scale
        self.scaling = scaling
        self.random_state = random_state
        self.dtype = dtype
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the columns' encoding and draw the nodes. Rows of zero weight are not used."""
        with self._fitting(X):
            owner, encoder = type(self).__name__, self._inherited_encoder()
            if (source := source_of(X)) is not None:
                # The scaling and the nodes need no more than a fair sample.
                sample = self._surveyed(source, y, sample_weight, None).sample
                X, y, sample_weight = sample.X, None, sample.weights
            table = as_table(X) if encoder is None else encoder.table(X, owner)
            counted = counted_rows(checked_weights(sample_weight, table.n_rows))
            self.encoder_ = encoder or learn_encoder(table, self.scaling, None, counted)
            rows = self._rows(table, self.encoder_)
            if y is not None and self.init == "pairs":
                y = target_array(y, table.n_rows, owner)
                coding, y = (
                    learn_values(y) if y.dtype.kind == "f" else learn_labels(y, multilabel=True)
                )
                rows = self._rows(table, self.encoder_, lambda i, dtype: coding.encode(y[i], dtype))
            self.dtype_ = self._backend().dtype
            n_nodes = 100 if isinstance(self.n_nodes, str) else self.n_nodes
            with self._noting_span(rows.subset(counted)) as rows:
                layer = self._drawn_layer(rows, n_nodes)
            self.machine_ = Backend(dtype=self.dtype_).put(layer)
        return self

    def transform(self, X: Any) -> Array:
        """H, with one row for each row of X."""
        size = self.n_nodes_
        n_rows = getattr(X, "shape", (0,))[0] if source_of(X) is None else 0
        require_memory(16.0 * n_rows * size, "The hidden outputs", "Transform fewer rows at once.")
        return self._apply(X, self.machine_, Layer.__call__, size)

    @property
    def layer_(self) -> Layer:
        self._require_fitted()
        return self.machine_

    def _drawn_layer(self, rows: Rows, n_nodes: int) -> Layer:
        if isinstance(self.init, WithNodes):
            return self.init.layer_
        node = "tanh" if AUTO.contains(self.node) else self.node
        return draw_layer(rows, n_nodes, node, self.init, self.weight_scale, self._rng())

    @property
    def _n_features_out(self) -> int:
        return self.n_nodes_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64"]
        return tags
