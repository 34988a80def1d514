"""The ELM autoencoder, for feature learning, compression and sparse coding."""

import operator
import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if

from elmwood._arrays.backend import Array, Backend, dense, tensor_like, to_host
from elmwood._arrays.memory import require_memory
from elmwood._arrays.threads import serial_blas
from elmwood._basis.layer import Layer, Machine
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.encoding.encoder import learn_encoder
from elmwood._data.encoding.numbers import SCALINGS
from elmwood._data.encoding.table import as_table
from elmwood._data.encoding.weights import checked_weights, counted_rows
from elmwood._data.sources.training import parted_rows, source_of
from elmwood._estimators.base import Estimator
from elmwood._estimators.parameters import (
    AUTO,
    NOT_NEGATIVE,
    PROJECTION_NODE,
    SPARSITY,
    Allowed,
    one_of,
    unless_auto,
    whole,
)
from elmwood._methods.hierarchy.autoencoder import (
    Autoencoder,
    explained,
    learn_decoder,
    linear_decoder,
    usual_decoder_nodes,
)
from elmwood._methods.hierarchy.codes import (
    ALIGNING_ROUNDS,
    GAIN_TO_COMPRESS,
    Coding,
    centred_nodes,
    learn_codes,
    without_outliers,
)
from elmwood._methods.hierarchy.nonnegative import NonNegativeCodes, learn_parts
from elmwood._methods.hierarchy.plain import encoded_scatter, is_plain, plain_codes, plain_scatter
from elmwood._methods.hierarchy.reconstruction import require_room
from elmwood._methods.hierarchy.restoring import Restorer, learn_restorer
from elmwood._methods.hierarchy.subspace import principal_subspace

_MOST_COMPONENTS, _MOST_ROUNDS = 64, 1000


class ELMAutoencoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Codes for the rows of a raw table, and the rows back from their codes.

    Untrained orthogonal nodes h are read out to rebuild the inputs, x ≈ h(x) β, and the code of
    a row is g(x βᵀ). A second ELM decodes it.

    Parameters
    ----------
    n_components : "auto" or int
        The size of a code. "auto" is half the encoded features, and at most 64.
    kind : "orthogonal", "sparse" or "nonnegative"
        β is fitted by ridge, or by the lasso, or codes and β are held above zero as in NMF.
    node : "auto", or the name of a function of a projection, as for `ELMRegressor`
        The function g, which "auto" takes as tanh. Linear orthogonal nodes converge to PCA.
    alpha : "auto" or float
        The ridge on β, for orthogonal nodes that are not linear.
    sparsity : float between 0 and 1
        For the sparse kind, the lasso penalty as a share of that which leaves no weight.
    decoder_nodes : "auto" or int
        The most hidden nodes between the codes and the rebuilt rows. With 0 the decoder is linear,
        as "auto" makes it for linear codes and wide sparse rows.
    max_iter : "auto" or int
        The most rounds, each of which starts from the last one's β. 1 is a single random pass.
    tol : "auto" or float
        For PCA, the relative misfit of each axis; for NMF, the error's relative fall in a round.
    scaling : "auto", "standard", "range" or "none"
        "auto" leaves columns as they are for linear and non-negative codes, as PCA and NMF do.
    random_state, dtype, device, verbose : as for `ELMRegressor`
        A float32 array gets float32 codes, as in PCA, unless they are non-negative.

    Attributes
    ----------
    components_ : array of shape (n_components_, encoded features)
    n_components_, n_iter_ : int
    explained_ : float
        The share of the variance that is rebuilt, on a sample of the training rows.

    References
    ----------
    .. [1] L. Kasun, H. Zhou, G.-B. Huang and C. Vong, "Representational learning with ELMs for big
       data", IEEE Intelligent Systems 28 (2013), 31–34.
    .. [2] J. Tang, C. Deng and G.-B. Huang, "Extreme learning machine for multilayer perceptron",
       IEEE Trans. Neural Netw. Learn. Syst. 27 (2016), 809–821.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from elmwood import ELMAutoencoder
    >>> X = load_iris().data
    >>> model = ELMAutoencoder(2, random_state=0).fit(X)
    >>> codes = model.transform(X)
    >>> codes.shape, model.inverse_transform(codes).shape
    ((150, 2), (150, 4))
    """

    _allowed: ClassVar[Mapping[str, Allowed]] = {
        "n_components": AUTO | whole(1),
        "kind": one_of("orthogonal", "sparse", "nonnegative"),
        "node": PROJECTION_NODE,
        "sparsity": SPARSITY,
        "decoder_nodes": AUTO | whole(0),
        "max_iter": AUTO | whole(1),
        "tol": AUTO | NOT_NEGATIVE,
        "scaling": one_of("auto", *SCALINGS),
    }

    machine_: Autoencoder
    n_iter_: int
    explained_: float

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        kind: str = "orthogonal",
        node: str = "auto",
        alpha: float | str = "auto",
        sparsity: float = 0.2,
        decoder_nodes: int | str = "auto",
        max_iter: int | str = "auto",
        tol: float | str = "auto",
        scaling: str = "auto",
        random_state: Any = None,
        dtype: Any = "auto",
        device: str = "cpu",
        verbose: Any = False,
    ) -> None:
        self.n_components = n_components
        self.kind = kind
        self.node = node
        self.alpha = alpha
        self.sparsity = sparsity
        self.decoder_nodes = decoder_nodes
        self.max_iter = max_iter
        self.tol = tol
        self.scaling = scaling
        self.random_state = random_state
        self.dtype = dtype
        self.device = device
        self.verbose = verbose

    @property
    def n_components_(self) -> int:
        self._require_fitted()
        return self.machine_.codes.size

    @property
    def components_(self) -> Array:
        """One row for each component: its weights over the encoded features."""
        width = self._encoder().width
        codes = self.machine_.codes
        return codes.parts if isinstance(codes, NonNegativeCodes) else codes.parameters(width)[0].T

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the codes and their decoder. `y` is not used."""
        # NMF works on whole matrices, which BLAS shares out best.
        with self._fitting(X), nullcontext() if self.kind == "nonnegative" else serial_blas():
            scatter, rng = self._plain_scatter(X, sample_weight), self._rng()
            rows, restorer = self._training_rows(X, y, sample_weight, is_complete=bool(scatter))
            # As in PCA, codes keep the precision of an array. A ridge is still solved in float64.
            keeps_precision = is_plain(X) and self.kind != "nonnegative"
            self.dtype_ = self._backend(X.dtype.name if keeps_precision else "float64").dtype
            learnt: tuple[Layer | NonNegativeCodes, Machine]
            if self._is_pca():
                learnt = self._fit_axes(rows.in_dtype(self.dtype_), scatter, rng)
            elif self.kind == "nonnegative":
                with self._noting_span(rows) as rows:
                    learnt = self._fit_parts(rows, rng)
            else:
                with self._noting_span(rows) as rows:
                    rows = rows if self.node == "linear" else without_outliers(rows)
                    learnt = self._fit_nodes(rows, rng)
            codes, decoder = Backend(dtype=self.dtype_).put(learnt)
            self.machine_ = Autoencoder(codes, decoder, restorer)
            self.explained_ = explained(rows.sample(256, rng), *learnt)
        return self

    # Finding the ranges could double the time that PCA takes.
    outside_training = available_if(lambda self: not self._is_pca())(Estimator.outside_training)

    def transform(self, X: Any) -> Array:
        """The code of each row."""
        size = self.n_components_
        n_rows = getattr(X, "shape", (0,))[0]
        require_memory(16.0 * n_rows * size, "The codes", "Transform fewer rows at once.")
        codes = self.machine_.codes
        if isinstance(codes, Layer) and self.device == "cpu":
            found = plain_codes(self.encoder_, codes.groups[0], X)
            if found is not None:
                return found
        return self._apply(X, codes, operator.call, size)

    def inverse_transform(self, X: Any) -> Array:
        """Rows in their own units, with nothing missing. Categories and dates make them objects."""
        encoder, size, table = self._encoder(), self.n_components_, as_table(X)
        if table.n_columns != size:
            raise ValueError(
                f"X has {table.n_columns} columns, but a code has {size}. "
                "Pass what transform returns."
            )
        require_memory(
            24.0 * table.n_rows * max(encoder.n_columns, encoder.width),
            "The rebuilt rows",
            "Pass fewer rows at once.",
        )
        codes = dense(table.numbers(slice(0, table.n_rows), np.arange(size))).astype(self.dtype_)
        if not np.isfinite(codes).all():
            raise ValueError("X contains NaN or infinity. Pass what transform returns.")
        backend = Backend(str(self.device), self.dtype_)
        backend.require()
        decoder, width = backend.put(self.machine_.decoder), max(self.machine_.decoder.beta.shape)
        parts = Rows.of(Block(codes), backend).map(
            lambda block: self.machine_.restorer(encoder, to_host(decoder(block.x))),
            work_per_row=self.machine_.decoder.beta.size,
            width=width,
        )
        return tensor_like(np.concatenate(parts), X)

    def _plain_scatter(self, X: Any, sample_weight: Any) -> tuple[Array, Array] | None:
        if not (self._is_pca() and self.device == "cpu" and is_plain(X)):
            return None
        weights = checked_weights(sample_weight, len(X))
        if counted_rows(weights) is not None:
            return None
        return plain_scatter(Block(X, w=weights), self._backend(X.dtype.name))

    def _training_rows(
        self, X: Any, y: Any, sample_weight: Any, *, is_complete: bool
    ) -> tuple[Rows, Restorer]:
        """Set `encoder_`. Rows of zero weight are left out."""
        if (source := source_of(X)) is None:
            table = as_table(X)
        else:
            found = self._surveyed(source, y, sample_weight, None)
            table, sample_weight = found.sample.X, found.sample.weights
            if len(found.pool) < found.n_rows:
                parts = parted_rows(found, None, None, None, None, self._scaling(), False)
                return self._rows_in_parts(parts), learn_restorer(table, parts.encoder, None)
        weights = checked_weights(sample_weight, table.n_rows)
        counted = counted_rows(weights)
        # With nothing missing and no scale to learn, one row says it all.
        telling = np.zeros(1, int) if is_complete and self._scaling() == "none" else counted
        self.encoder_ = learn_encoder(table, self._scaling(), None, telling)
        rows = self._rows(table, self.encoder_, weights=weights).subset(counted)
        return rows, learn_restorer(table, self.encoder_, counted)

    def _scaling(self) -> str:
        if self.kind != "nonnegative":
            usual = "none" if self.node == "linear" else "standard"
            return usual if self.scaling == "auto" else self.scaling
        if self.node not in ("auto", "linear") or self.scaling not in ("auto", "none"):
            raise ValueError(
                "kind='nonnegative' is linear in the columns as they are. "
                "Leave node and scaling at 'auto'."
            )
        return "none"

    def _count(self, rows: Rows) -> int:
        if not rows.n_inputs:
            raise ValueError(
                f"No column varies over the {rows.n_rows:,} sample(s), so there is nothing to code."
            )
        count = unless_auto(self.n_components, int) or min(-(-rows.n_inputs // 2), _MOST_COMPONENTS)
        if self._is_pca() and count > rows.n_inputs:
            raise ValueError(
                f"n_components is {count}, but linear codes of {rows.n_inputs} "
                "features have no more than that. Lower it, or use node='tanh'."
            )
        require_room(count, rows.n_inputs, "Lower n_components.")
        return count

    def _is_pca(self) -> bool:
        return self.kind == "orthogonal" and self.node == "linear"

    def _fit_axes(
        self, rows: Rows, scatter: tuple[Array, Array] | None, rng: np.random.Generator
    ) -> tuple[Layer, Machine]:
        """PCA, whose axes are also the decoder unless that is to have nodes."""
        known = scatter and encoded_scatter(self.encoder_, *scatter)
        found = principal_subspace(rows, self._count(rows), *self._stopping(1e-6), rng, known)
        self._note_rounds(found.n_rounds, converged=found.converged)
        codes = centred_nodes(found.axes, found.mean)
        if n_nodes := self._decoder_nodes(rows):
            return codes, learn_decoder(rows, codes, n_nodes, rng)
        return codes, linear_decoder(found.axes.T, found.mean)

    def _fit_parts(self, rows: Rows, rng: np.random.Generator) -> tuple[NonNegativeCodes, Machine]:
        """NMF, whose parts are also the decoder."""
        count = self._count(rows)
        if self.decoder_nodes not in ("auto", 0):
            raise ValueError("kind='nonnegative' has a linear decoder. Omit decoder_nodes.")
        self._refuse_negative(rows)
        codes, n_rounds, converged = learn_parts(rows, count, *self._stopping(1e-4), rng)
        self._note_rounds(n_rounds, converged=converged)
        return codes, linear_decoder(codes.parts, np.zeros(rows.n_inputs))

    def _fit_nodes(self, rows: Rows, rng: np.random.Generator) -> tuple[Layer, Machine]:
        """An ELM's readout as the codes' weights. Its few rounds do not aim to converge."""
        coding = Coding(
            "tanh" if self.node == "auto" else self.node,
            sparsity=self.sparsity if self.kind == "sparse" else None,
            alpha=unless_auto(self.alpha, float),
            rounds=unless_auto(self.max_iter, int) or ALIGNING_ROUNDS,
            gain=GAIN_TO_COMPRESS,
        )
        codes, self.n_iter_ = learn_codes(rows, self._count(rows), coding, rng)
        return codes, learn_decoder(rows, codes, self._decoder_nodes(rows), rng)

    def _decoder_nodes(self, rows: Rows) -> int:
        if self.decoder_nodes != "auto":
            return int(self.decoder_nodes)
        # Between sparse rows there is little that more nodes could rebuild, and each is dense.
        is_linear = self.node == "linear" or self.encoder_.numbers.stays_sparse
        return 0 if is_linear else usual_decoder_nodes(rows)

    def _stopping(self, usual_tol: float) -> tuple[int, float]:
        tol = usual_tol if self.tol == "auto" else float(self.tol)
        return unless_auto(self.max_iter, int) or _MOST_ROUNDS, tol

    def _note_rounds(self, n_rounds: int, *, converged: bool) -> None:
        self.n_iter_ = n_rounds
        if not converged:
            message = f"The components did not converge in {n_rounds:,} rounds."
            warnings.warn(f"{message} Raise max_iter or tol.", ConvergenceWarning, stacklevel=4)

    def _refuse_negative(self, rows: Rows) -> None:
        def on_block(block: Block) -> list[Array]:
            return [to_host((block.x < 0).sum(0))]

        if len(negative := np.flatnonzero(rows.sum(on_block, width=1, stage="Checking")[0])):
            name = self.encoder_.name(self.encoder_.owners()[negative[0]])
            raise ValueError(
                f"Negative values in data: column {name!r} has some, and kind='nonnegative' "
                "takes none. Shift that column, or use kind='orthogonal'."
            )

    def _holds_rows(self) -> bool:
        return any(group.on_rows for group in self.machine_.decoder.layer.groups)

    def _details(self) -> list[str]:
        codes = self.machine_.codes
        node = "linear" if isinstance(codes, NonNegativeCodes) else codes.groups[0].label()
        decoder = "linear"
        if n_nodes := self.machine_.decoder.layer.size - self.n_components_:
            decoder = f"direct connections, and {n_nodes:,} nodes"
        return [
            f"Codes: {self.n_components_:,} ({self.kind}, {node}), after {self.n_iter_:,} rounds",
            f"Weights that are zero: {np.mean(self.components_ == 0):.0%}",
            f"Decoder: {decoder}",
            f"Variance rebuilt, on a sample of the training rows: {self.explained_:.1%}",
        ]

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64"]
        if self.kind != "nonnegative":
            tags.transformer_tags.preserves_dtype.append("float32")
        tags.input_tags.positive_only = self.kind == "nonnegative"
        return tags
