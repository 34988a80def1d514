"""The sampler and the splitter."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.blocks.samples import draw_sample
from elmwood._data.blocks.splits import hold_out, k_fold


@pytest.mark.parametrize("seed", range(3))
def test_rare_classes_are_drawn_evenly_and_their_oversampling_gives_their_true_sizes(seed):
    rng, sizes = np.random.default_rng(seed), [2, 1000, 0, 49_000]
    labels = np.repeat(np.arange(4), sizes)
    rows = Rows.of(Block(np.arange(len(labels))[:, None] / 7, np.eye(4)[labels]))
    sample, oversampling = draw_sample(rows, 500, rng, least_per_class=100)
    counts = sample.t.sum(axis=0)
    assert counts[:3].tolist() == [2, 100, 0]
    assert_allclose(counts / oversampling * rows.n_rows / 500, sizes, rtol=0.03)
    assert len(np.unique(sample.x)) == len(sample)
    assert 400 < 7 * sample.x[sample.t[:, 1] == 1].mean() < 600


def classified(sizes, n_copies=1):
    labels = np.tile(np.repeat(np.arange(len(sizes)), sizes), n_copies)
    x = np.tile(np.arange(sum(sizes)), n_copies)[:, None] / 7
    return Block(x, np.eye(len(sizes))[labels])


def test_folds_are_stratified_hold_each_row_out_once_and_keep_copies_together():
    block = classified([8, 40, 100], n_copies=2)
    splits = k_fold(block, 4, np.random.default_rng(0), has_classes=True)
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(len(block)))
    for train, test in splits:
        assert block.t[test].sum(axis=0).tolist() == [4, 20, 50]
        assert len(train) == 222
        assert not np.isin(block.x[test], block.x[train]).any()


def test_folds_of_a_continuous_target_have_like_means_and_few_rows_give_fewer():
    rng = np.random.default_rng(0)
    block = Block(rng.normal(size=(400, 2)), rng.permutation(400)[:, None] / 1)
    means = [block.t[test].mean() for _, test in k_fold(block, 4, rng, has_classes=False)]
    assert np.ptp(means) == 3
    assert [len(test) for _, test in k_fold(block[:3], 5, rng, has_classes=False)] == [1, 1, 1]


@pytest.mark.parametrize(
    ("sizes", "n_test"), [([1] * 9 + [2, 2, 36], 10), ([1, 2], 1), ([1, 1], 0)]
)
def test_a_hold_out_leaves_every_class_a_row_to_train_on(sizes, n_test):
    block = classified(sizes)
    train, test = hold_out(block, 4, np.random.default_rng(0), has_classes=True)
    assert block.t[train].any(axis=0).all()
    assert (len(train), len(test)) == (len(block) - n_test, n_test)
