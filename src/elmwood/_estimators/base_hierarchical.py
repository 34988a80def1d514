"""What the hierarchical classifier and regressor share: which layers to build, and how often."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from elmwood._arrays.backend import Backend
from elmwood._arrays.threads import serial_blas
from elmwood._basis.layer import Machine, counted_by_type
from elmwood._data.blocks.rows import Rows
from elmwood._data.encoding.encoder import Encoder
from elmwood._data.encoding.table import as_table
from elmwood._data.encoding.weights import checked_weights, counted_rows
from elmwood._data.sources.training import source_of
from elmwood._estimators.parameters import (
    AUTO,
    FLAG,
    NONE,
    PROJECTION_NODE,
    SPARSITY,
    Allowed,
    one_of,
    unless_auto,
    whole,
)
from elmwood._estimators.supervised import Supervised
from elmwood._methods.hierarchy.codes import Coding
from elmwood._methods.hierarchy.fields import FieldDesign, ReceptiveFields, draw_fields
from elmwood._methods.hierarchy.images import flattened, pixel_encoder, square_shape, with_channels
from elmwood._methods.hierarchy.stack import (
    Member,
    RidgeReadout,
    Stack,
    levels_of,
    mean_of_machines,
    pooled,
)
from elmwood._solvers.growth.pipeline import Plan
from elmwood._solvers.ridge.solution import Ridge

_SIZE = AUTO | whole(1)
# For the calibration, from all members together.
_HELD_OUT_ROWS, _FEWEST_HELD_OUT = {"labels": 4000, "values": 1000}, 800


def _listed(description: str, item: Allowed, lengths: range) -> Allowed:
    return Allowed(
        description,
        lambda value: (
            isinstance(value, list | tuple)
            and len(value) in lengths
            and all(map(item.contains, value))
        ),
    )


class BaseHierarchicalELM(Supervised):
    _allowed: ClassVar[Mapping[str, Allowed]] = {
        "layer_sizes": _SIZE | _listed("a list of up to 100 of those", _SIZE, range(1, 101)),
        "autoencoder": one_of("orthogonal", "sparse"),
        "sparsity": SPARSITY,
        "node": PROJECTION_NODE,
        "direct_links": FLAG,
        "subnetwork_size": NONE | whole(1),
        "image_shape": AUTO
        | NONE
        | _listed("(height, width) or (height, width, channels)", whole(1), range(2, 4)),
        "field_size": _SIZE,
        "pooled_size": whole(1),
        "n_members": whole(1),
    }

    machine_: Machine
    image_shape_: tuple[int, ...] | None
    n_members_: int
    alpha_: float

    @property
    def layer_sizes_(self) -> tuple[int, ...]:
        """Each layer's nodes or filters, from the inputs up, in the first member."""
        return tuple(
            level[0].shape[2]
            if isinstance(level[0], ReceptiveFields)
            else sum(g.size for g in level)
            for level in self._levels()
        )

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Build the layers from the inputs up, and solve for the readout."""
        with self._fitting(X):
            X, stacked = (X, None) if source_of(X) is not None else flattened(X)
            encoder, rng = self._pixel_encoder(X, y, sample_weight, stacked), self._rng()
            with serial_blas():
                rows = self._training_rows(
                    X, y, sample_weight, scaling=self.scaling, encoder=encoder
                )
            ridge = Ridge(unless_auto(self.alpha, float))
            readout = RidgeReadout(ridge, any_precision=AUTO.contains(self.dtype), rng=rng)
            most = max(_HELD_OUT_ROWS[self._kind] // self.n_members, _FEWEST_HELD_OUT)
            machines, held_out, dtypes = [], [], []
            with self._noting_span(rows) as rows:
                # A member's sums are large, so each is let go before the next is made.
                for _ in range(self.n_members):
                    member = self._member(rows, readout)
                    machines.append(member.machine)
                    dtypes.append(member.dtype)
                    held_out.append(member.held_out(most))
                    self.alpha_, are_logits = member.alpha, member.are_logits
                    del member
            self.n_members_, self.dtype_ = len(machines), max(dtypes)
            self.machine_ = Backend(dtype=self.dtype_).put(mean_of_machines(machines))
            self._learn_calibration(lambda _: pooled(held_out), rows.n_rows, are_logits=are_logits)
        return self

    def _pixel_encoder(
        self, X: Any, y: Any, weights: Any, stacked: tuple[int, ...] | None
    ) -> Encoder | None:
        """Set `image_shape_`, and give the encoder for images if that is what X holds."""
        self.image_shape_ = None
        if self.image_shape is None:
            return None
        shape = stacked if AUTO.contains(self.image_shape) else with_channels(self.image_shape)
        if stacked not in (None, shape):
            raise ValueError(f"image_shape is {shape}, but the images in X are {stacked}.")
        is_stack = self.subnetwork_size or self.autoencoder != "orthogonal" or self.node != "auto"
        if shape and is_stack:
            raise ValueError(
                "Receptive fields take no node, autoencoder or subnetwork_size. Leave those out, "
                "or set image_shape=None to treat the pixels as a table."
            )
        if shape is None and (is_stack or not AUTO.contains(self.layer_sizes)):
            return None
        if (source := source_of(X)) is None:
            table = as_table(X)
        else:
            sample = self._surveyed(source, y, weights, self._kind).sample
            table, weights = sample.X, sample.weights
        counted = counted_rows(checked_weights(weights, table.n_rows))
        self.image_shape_ = shape = shape or square_shape(table, counted)
        return None if shape is None else pixel_encoder(table, shape, counted)

    def _member(self, rows: Rows, readout: RidgeReadout) -> Member:
        given = self.layer_sizes
        if AUTO.contains(given):
            given = [given] * (1 if self.image_shape_ else 2)
        listed = given if isinstance(given, list | tuple) else [given]
        sizes = tuple(unless_auto(size, int) for size in listed)
        if self.image_shape_:
            field = unless_auto(self.field_size, int)
            design = FieldDesign(self.image_shape_, sizes, field, self.pooled_size)
            with serial_blas():
                layer = draw_fields(rows, design, readout.rng)
            return readout.fit(rows, layer)
        nodes = () if self.node == "auto" else (self.node,)
        task, alpha = self.targets_.task, readout.ridge.alpha
        if task == "values":
            plan = Plan(nodes=nodes, blend=alpha is None)
        else:
            plan = Plan(task=task, alpha=alpha, nodes=nodes, blend=True)
        sparsity = self.sparsity if self.autoencoder == "sparse" else None
        stack = Stack(
            sizes=sizes,
            coding=Coding(nodes[0] if nodes else "tanh", sparsity),
            direct_links=self.direct_links,
            subnetwork_size=self.subnetwork_size,
            plan=plan,
        )
        return stack.fit(rows, readout)

    def _as_read(self, X: Any) -> Any:
        flat, stacked = flattened(X)
        if self.image_shape_ and stacked not in (None, self.image_shape_):
            raise ValueError(f"The images in X are {stacked}, but the model's {self.image_shape_}.")
        return super()._as_read(flat)

    def _width(self) -> int:
        return max(self.machine_.layer.size, *self.layer_sizes_)

    def _levels(self) -> list[list[Any]]:
        self._require_fitted()
        layer = self.machine_.layer
        return levels_of(layer if self.n_members_ == 1 else layer.groups[0])

    def _holds_rows(self) -> bool:
        return any(group.on_rows for group in self._levels()[-1])

    def _details(self) -> list[str]:
        lines = super()._details()
        if self.image_shape_:
            lines.append(f"Images: {' × '.join(map(str, self.image_shape_))}")
        if self.n_members_ > 1:
            lines.append(f"Ensemble: the mean of {self.n_members_} members, the first of them:")
        levels = self._levels()
        for depth, level in enumerate(levels, 1):
            is_coded = depth < len(levels) and not self.image_shape_
            kind = f" ({self.autoencoder} autoencoder)" if is_coded else ""
            lines.append(f"Layer {depth}{kind}: {counted_by_type(level)}")
        return [*lines, self._readout_line()]
