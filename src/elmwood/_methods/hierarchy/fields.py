"""Local receptive fields: untrained filters slid over an image, and pooled onto a coarse grid."""

import math
from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import Array, Backend, dense, is_tensor, namespace
from elmwood._arrays.memory import require_memory
from elmwood._basis.base import Basis
from elmwood._basis.layer import Layer
from elmwood._data.blocks.rows import Rows
from elmwood._tracing.traced import as_traced

# One strip of responses should stay in a core's cache, but fill a GPU.
_STRIP_CELLS = 2**17
_TENSOR_STRIP_CELLS = 2**20
_IMAGES_AT_ONCE = 8192
_SAMPLE_IMAGES = 256
_SAMPLE_PATCHES = 16384
_ALIKE = 16
_MOST_PLACES = 32
_WIDEST_FIELD = 16


@dataclass(frozen=True, eq=False)
class ReceptiveFields(Basis):
    """√(mean of |a·patch + b| around each cell), for each filter (a, b).

    `pixels[i, j]` lists the inputs in the patch at place (i, j). `down` and `across` give each
    place's share in each cell. Images, in and out, are flat in the order row, column, channel.
    `on_rows` if a filter is a single patch of a training image.
    """

    pixels: Array
    weights: Array
    biases: Array
    down: Array
    across: Array
    on_rows: bool

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.down), len(self.across), len(self.biases)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def label(self) -> str:
        height, width, count = self.shape
        return f"pooled, {height} × {width} for each of {count:,} filters"

    def write(self, x: Array, out: Array) -> None:
        xp, (n_strips, n_places, area) = namespace(out), self.pixels.shape
        most = _TENSOR_STRIP_CELLS if is_tensor(out) else _STRIP_CELLS
        step = 16 * max(most // (16 * n_places * max(len(self.biases), area)), 1)
        # A last input that is always 1 lets the product add the biases.
        filters = xp.concat([self.weights.T, self.biases[:, None]], axis=1)
        pixels = xp.concat([self.pixels, xp.full_like(self.pixels[..., :1], -1)], axis=2)
        for start in range(0, x.shape[0], step):
            part = dense(x[start : start + step]).T
            images = xp.ones((len(part) + 1, part.shape[1]), dtype=out.dtype, device=out.device)
            images[:-1] = part
            shape = (n_strips, len(self.across), len(filters) * part.shape[1])
            strips = xp.empty(shape, dtype=out.dtype, device=out.device)
            for places, strip in zip(pixels, strips, strict=True):
                responses = (filters @ images[places]).reshape(n_places, -1)
                xp.matmul(self.across, xp.abs(responses, out=responses), out=strip)
            pooled = self.down @ strips.reshape(n_strips, -1)
            out[start : start + step] = xp.sqrt(pooled, out=pooled).reshape(self.size, -1).T

    def trace(self, x: Array) -> Array:
        weights, biases, across = (
            as_traced(part, x.dtype) for part in (self.weights, self.biases, self.across)
        )
        width = len(self.across) * len(self.biases)
        strips = [across @ abs(x[:, places] @ weights + biases) for places in self.pixels]
        pooled = self.down @ np.hstack([strip.reshape(-1, 1, width) for strip in strips])
        outputs: Array = np.sqrt(pooled.reshape(-1, self.size))
        return outputs


@dataclass(frozen=True)
class FieldDesign:
    """`field` is the side of the first layer's patches, and `cells` of the last one's grid."""

    shape: tuple[int, ...]
    counts: tuple[int | None, ...]
    field: int | None
    cells: int


def draw_fields(rows: Rows, design: FieldDesign, rng: np.random.Generator) -> Layer:
    """Layers of fields, each on the one before. Those before the last halve the grid."""
    require_memory(
        20.0 * min(rows.n_rows, _IMAGES_AT_ONCE) * rows.n_inputs,
        f"Images of {rows.n_inputs:,} values",
        "Make them smaller.",
    )
    images, shape = dense(rows.sample(_SAMPLE_IMAGES, rng).x), design.shape
    field = design.field or int(np.clip(round(max(shape[:2]) / 4.5), 3, _WIDEST_FIELD))
    layer = None
    for depth, count in enumerate(design.counts, 1):
        is_last = depth == len(design.counts)
        places = [_places(length, field) for length in shape[:2]]
        down, across = (
            _pooling(len(each), design.cells if is_last else max(len(each) // 2, design.cells))
            for each in places
        )
        if count is None:
            wanted = np.clip(rows.n_rows // 2, 768, 3200) // (len(down) * len(across))
            count = int(np.clip(wanted, 8, 256)) if is_last else 24
        area = places[0].shape[1] * places[1].shape[1] * shape[2]
        n_places = len(places[0]) * len(places[1])
        require_memory(
            8.0 * (area * (3 * _SAMPLE_PATCHES + 4 * area + n_places + count))
            + 8.0 * _SAMPLE_IMAGES * count * len(down) * len(across),
            f"{count:,} filters of {area:,} inputs",
            "Lower layer_sizes or field_size.",
        )
        pixels = _pixels(places[0], places[1], shape)
        fields = ReceptiveFields(
            pixels, *_filters(images, pixels, count, rng), down, across, on_rows=False
        )
        # Values that float32 can hold give the same filters in either precision.
        fields = Backend(dtype="float32").put(fields)
        layer, shape, field = Layer((fields,), layer), fields.shape, 3
        if not is_last:
            images = Layer((Backend().put(fields),))(images)
    assert layer is not None
    return layer


def _places(length: int, field: int) -> Array:
    """Along one axis, the pixels of each patch. Past the border, the last pixel repeats."""
    side = min(field, length)
    margin = side // 3 if side < length else 0
    stride = min(-(-length // _MOST_PLACES), max(side // 2, 1))
    starts = np.arange(-margin, length + margin - side + 1, stride)
    pixels: Array = starts[:, None] + np.arange(side)
    return pixels.clip(0, length - 1)


def _pixels(down: Array, across: Array, shape: tuple[int, ...]) -> Array:
    flat = down[:, None, :, None] * shape[1] + across[None, :, None, :]
    inputs: Array = flat[..., None] * shape[2] + np.arange(shape[2])
    return inputs.reshape(len(down), len(across), -1)


def _pooling(n_places: int, n_cells: int) -> Array:
    """Overlapping triangles, so that a small shift of the image changes each cell a little."""
    n_cells = min(n_cells, n_places)
    places = (np.arange(n_places) + 0.5) * n_cells / n_places - 0.5
    shares: Array = np.maximum(1 - np.abs(places - np.arange(n_cells)[:, None]), 0)
    shares /= shares.sum(axis=1, keepdims=True)
    return shares


def _filters(
    images: Array, pixels: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Means of alike patches, drawn by contrast and partly whitened, which sharpens edges."""
    places = pixels.reshape(-1, pixels.shape[-1])
    size = min(_SAMPLE_PATCHES, 2 * len(images) * len(places))
    patches = images[rng.integers(len(images), size=(size, 1)), rng.choice(places, size)]
    mean = patches.mean(axis=0)
    patches -= mean
    variances, axes = np.linalg.eigh(patches.T @ patches / size)
    whitening = axes / np.sqrt(np.abs(variances) + (variances.mean() or 1))
    patches = patches @ whitening
    contrasts = np.square(patches).sum(axis=1) + 1e-12
    chosen = rng.choice(size, count, replace=count > size, p=contrasts / contrasts.sum())
    patches /= np.sqrt(contrasts)[:, None]
    most = min(_ALIKE, size)
    # One at a time, since the likeness of every patch to every filter could be large.
    alike = [np.argpartition(patches @ -patches[each], most - 1)[:most] for each in chosen]
    means = np.array([patches[each].mean(axis=0) for each in alike])
    weights = whitening @ (means.T / np.sqrt(np.square(means).sum(axis=1) + 1e-12))
    # Folded at the mean, a filter could not tell a bright mark from a dark one.
    spreads = np.sqrt(np.abs(variances) @ (axes.T @ weights) ** 2)
    return weights, spreads * rng.uniform(-1, 1, count) - mean @ weights
