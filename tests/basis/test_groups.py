"""The groups that no `node` parameter names, each against its formula on few rows and on many."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from elmwood._basis.base import Group
from elmwood._basis.gated import Clip, Gate, Gated
from elmwood._basis.kernels import CityBlock, Power
from elmwood._basis.layer import Layer
from elmwood._basis.narrow import Local, direct
from elmwood._basis.soundness import check_part
from elmwood._basis.steps import HINGE, STEP, Steps
from elmwood._basis.transforms import QuantileTransform
from elmwood._tracing.gradient import jacobian_of

RNG = np.random.default_rng(0)
X, A, B = RNG.normal(size=(9000, 4)), RNG.normal(size=(4, 40)), RNG.uniform(0.5, 1, 40)
FEATURES = RNG.permuted(np.tile(np.arange(4)[:, None], 40), axis=0)[:3]
BELOW, ABOVE = RNG.uniform(-0.5, 2, (2, 3, 40)).clip(0)
RATES, SHAPES = RNG.normal(size=(3, 40)), RNG.integers(3, size=(3, 40))
KNOTS, SLOPES = np.sort(A.T[:6], axis=0), RNG.random((5, 4))
EACH, ONES = np.arange(4), np.ones(4)
LOCAL = Local("laplacian", A[:3], B, False, FEATURES, BELOW, ABOVE)
STEPS = Steps("step", A[:3], B, False, FEATURES, RATES, SHAPES)
QUANTILES = Layer((direct(EACH),), QuantileTransform(EACH, KNOTS, SLOPES))
CITY_BLOCK = CityBlock("city-block", A, B, True)


@dataclass(frozen=True, eq=False)
class Ripple(Group):
    """A new group, which has only its value."""

    def write(self, x, out):
        out[...] = np.sin((x * x) @ self.weights) * self.biases


def local(x):
    steps = x[:, FEATURES] - A[:3]
    return np.exp(-B * np.linalg.norm(steps * np.where(steps < 0, BELOW, ABOVE), axis=1))


def steps(x):
    t = (x[:, FEATURES] - A[:3]) * RATES
    step = np.select([t < 0, t < 1], [0, 3 * t**2 - 2 * t**3], 1)
    hinge = np.select([t < 0, t < 1], [0, t**3 - t**4 / 2], t - 0.5)
    return B * np.select([SHAPES == STEP, SHAPES == HINGE], [step, hinge], 1).prod(axis=1)


def quantiles(x):
    heights = np.vstack([np.zeros(4), (np.diff(KNOTS, axis=0) * SLOPES).cumsum(axis=0)])
    return np.transpose([np.interp(x[:, j], KNOTS[:, j], heights[:, j]) for j in EACH])


def gated(x):
    merged = x[:, :3] + x[:, 3:] * [0, 1, 0]
    return merged.clip(-1, 1) / 2 * 3 * (abs(x[:, :1]) - 0.5).clip(0, 1)


CLIP = Clip(EACH[:3], EACH[3:], np.eye(3)[1:2], -ONES[:3], ONES[:3], np.zeros(3), 2 * ONES[:3])
GATE = Gate(EACH[:1], -ONES[:1] / 2, ONES[:1] / 2, ONES[:1], 3.0)
CASES = {
    "local": (LOCAL, local),
    "steps": (STEPS, steps),
    "direct": (direct(EACH[1:], -1, 0.5, weights=2), lambda x: 2 * x[:, 1:].clip(-1, 0.5)),
    "quantiles": (QUANTILES, quantiles),
    "gated": (Gated((direct(EACH[:3]),), CLIP, GATE), gated),
    "city block": (CITY_BLOCK, lambda x: np.exp(-B * cdist(x, A.T, "cityblock"))),
    "power": (Power("poly", A, B, True, 3), lambda x: (x @ A + B) ** 3),
    "new": (Ripple("ripple", A, B, False), lambda x: np.sin(x**2 @ A) * B),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_follow_the_formula(name):
    basis, formula = CASES[name]
    for x in X[:9], X:
        np.testing.assert_allclose(basis(x), formula(x), atol=1e-11)
    slopes = np.stack([formula(X[:9] + h) - formula(X[:9] - h) for h in 1e-6 * np.eye(4)], -1)
    np.testing.assert_allclose(jacobian_of(basis, 4)(X[:9]), slopes / 2e-6, 1e-6, 1e-6)


@pytest.mark.parametrize("features", [(), (2,)])
def test_the_bounds_of_steps_hold_inside_their_box(features):
    inside = RNG.uniform(-0.5, 1, (200, 4))
    low, high = STEPS.bounds(features, np.full((1, 4), -0.5), np.ones((1, 4)))
    found = jacobian_of(STEPS, 4)(inside)[..., 2] if features else steps(inside)
    assert ((low - 1e-12 <= found) & (found <= high + 1e-12)).all()
    assert np.median(high - low) < 2 * np.median(np.ptp(found, axis=0)) + 1e-9


@pytest.mark.parametrize("basis", [LOCAL, STEPS, QUANTILES, CITY_BLOCK])
def test_a_part_that_would_read_past_its_features_is_refused(basis):
    check_part(Layer((basis,)), 4)
    with pytest.raises(ValueError, match="does not fit"):
        check_part(Layer((basis,)), 3)
    with pytest.raises(ValueError, match="does not fit"):
        check_part(Layer((basis,), Layer((direct(EACH[:3]),))), 4)


def test_slots_of_unlike_shapes_are_refused():
    with pytest.raises(ValueError, match="does not fit"):
        check_part(replace(LOCAL, above=ABOVE[:2]), 4)
