"""Samples that are topped up with rare classes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.blocks.samples import with_rare_classes


@pytest.mark.parametrize("seed", range(3))
def test_rare_classes_are_drawn_evenly_and_their_excess_gives_their_true_sizes(seed):
    rng, sizes = np.random.default_rng(seed), [2, 1000, 0, 49_000]
    labels = np.repeat(np.arange(4), sizes)
    rows = Rows.of(Block(np.arange(len(labels))[:, None] / 7, np.eye(4)[labels]))
    sample, excess = with_rare_classes(rows.sample(500, rng), rows, 100, rng)
    counts = sample.t.sum(axis=0)
    assert counts[:3].tolist() == [2, 100, 0]
    assert_allclose(counts / excess * rows.n_rows / 500, sizes, rtol=0.03)
    assert len(np.unique(sample.x)) == len(sample)
    assert 400 < 7 * sample.x[sample.t[:, 1] == 1].mean() < 600
