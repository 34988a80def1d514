"""The verifier's bounds, against planted faults, dense samples and exact arithmetic."""

from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest
import scipy.optimize

from elmwood import ELMRegressor
from elmwood._basis.dense import Projection, Radial
from elmwood._basis.layer import Layer, Machine
from elmwood._basis.steps import Steps
from elmwood._basis.types import TYPES
from elmwood._data.encoding.boxes import Box
from elmwood._solvers.constrained.program import QuadraticProgram
from elmwood._solvers.proofs import taylor
from elmwood._solvers.proofs.enclosure import enclose
from elmwood._solvers.proofs.system import Inequality, Term
from elmwood.constraints import Bounded, Convex, Monotonic, Slope, Value

SMOOTH = [name for name, kind in TYPES.items() if kind.series]


def inequality_of(features, box, offset=0.0):
    return Inequality(0, (Term(0, features, 1.0),), offset, box, Fraction(0), False)


def planted(n_inputs, spike, weights):
    """x0 on [-1, 1] in each input, plus these nodes."""
    x = np.repeat([[-1.0], [1.0]], n_inputs, axis=1)
    model = ELMRegressor(1, scaling="none").fit(x, [-1.0, 1.0])
    line = Projection("linear", np.eye(n_inputs, 1), np.zeros(1), False)
    model.machine_ = Machine(Layer((line, spike)), np.append(1.0, weights)[:, None], np.zeros(1))
    return model


@pytest.mark.parametrize("n_inputs", [1, 2, 3])
@pytest.mark.parametrize(
    ("constraint", "harmless", "harmful"),
    [(Monotonic(0), 1e-7, 2e-7), (Bounded(high=1.5), 1.1, 1.3)],
)
def test_a_spike_between_any_samples_is_found(n_inputs, constraint, harmless, harmful):
    centre = np.array([0.3141592, -0.2718281, 0.5772156])[:n_inputs, None]
    spike = Radial("gaussian", centre, np.array([1e7]), False)
    assert planted(n_inputs, spike, harmless).verify([constraint])
    model = planted(n_inputs, spike, harmful)
    (proof,) = (certificate := model.verify([constraint])).proofs
    assert not certificate
    assert "VIOLATED" in str(certificate)
    assert np.allclose(list(proof.counterexample.values()), centre[:, 0], atol=1e-6, rtol=0)
    samples = np.random.default_rng(0).uniform(-1, 1, (10**5, n_inputs))
    assert np.allclose(model.predict(samples), samples[:, 0])


def test_a_thin_cliff_is_found():
    cliff = Projection("tanh", np.array([[1e9], [3e8]]), np.array([1.234e8]), False)
    assert not planted(2, cliff, -2e-9).verify([Monotonic(0)])
    assert planted(2, cliff, 2e-9).verify([Monotonic(0)])


def test_an_undecided_search_is_no_proof():
    wave = Projection("fourier", np.full((3, 1), 1e4), np.zeros(1), False)
    (proof,) = planted(3, wave, 0.9e-4).verify([Monotonic(0)]).proofs
    assert (proof.is_proved, proof.counterexample) == (False, None)


def test_verifying_works_in_the_users_units():
    x = np.linspace(100, 300, 200)[:, None]
    model = ELMRegressor(20, random_state=0).fit(x, 7 + 1e-3 * x[:, 0] ** 2)
    holding = [Slope(0, 0.19, 0.61), Convex(0), Bounded(16.9, 97.1)]
    certificate = model.verify(holding)
    assert certificate
    assert 0 <= certificate.proofs[0].margin <= 0.0101
    for failing in (Slope(0, low=0.21), Bounded(high=96), Value([200], 48), Monotonic(0, False)):
        assert [proof.is_proved for proof in model.verify([holding[0], failing]).proofs] == [1, 0]
    with pytest.raises(ValueError, match="Only a model of"):
        ELMRegressor(20, node="relu").fit(x, x[:, 0]).verify(holding)


@pytest.mark.parametrize("node", SMOOTH)
def test_each_series_is_its_activations_and_stays_below_its_ceiling(node):
    kind, z, step = TYPES[node], np.linspace(-9, 9, 3601), 1e-5
    values = kind.series.derivatives(z, 8)
    activated = z**2 if kind.form == "radial" else z.copy()
    kind.activate(activated)
    assert np.allclose(values[0], activated)
    after, before = (kind.series.derivatives(z + way * step, 7) for way in (1, -1))
    for order in range(1, 9):
        slopes = (after[order - 1] - before[order - 1]) / (2 * step)
        assert np.allclose(values[order], slopes, atol=1e-6 * np.abs(slopes).max() + 1e-9)
        assert (np.abs(values[order]) <= kind.series.ceiling(order, np.abs(z))).all()


@pytest.mark.parametrize("node", SMOOTH)
@pytest.mark.parametrize("features", [(), (0,), (1, 1), (0, 1)])
def test_a_cells_bound_lies_below_every_point_in_it(node, features):
    rng = np.random.default_rng(0)
    form = Radial if TYPES[node].form == "radial" else Projection
    group = form(node, rng.normal(size=(2, 6)), rng.uniform(0.5, 2, 6), False)
    machine = Machine(Layer((group,)), rng.normal(size=(6, 1)), np.ones(1))
    inequality, centres = inequality_of(features, None), rng.normal(size=(30, 2))
    for radius in np.array([[2, 1], [0.5, 0.6], [0.01, 0.02]]):
        lows = taylor._expanded(machine, inequality, centres, radius)[0]
        points = centres[:, None] + radius * rng.uniform(-1.3, 1.3, (200, 2)).clip(-1, 1)
        least = (
            taylor.sums_at(machine, inequality, points.reshape(-1, 2)).reshape(30, -1).min(axis=1)
        )
        assert (lows <= least).all()
    assert np.allclose(lows, least, atol=0.05)


@pytest.mark.parametrize("features", [(), (0,), (1, 1), (0, 2)])
def test_steps_stay_within_their_enclosures(features):
    rng, step = np.random.default_rng(0), 1e-4
    seen = np.array([rng.permutation(3) for _ in range(200)]).T.copy()
    starts, rates, shapes = *rng.normal(size=(2, 3, 200)), rng.integers(3, size=(3, 200))
    layer = Layer((Steps("step", starts, rng.random(200), False, seen, 2 * rates, shapes),))

    def derivative(x, features):
        if not features:
            return layer(x)
        shift = step * np.eye(3)[features[0]]
        after, before = (derivative(x + way * shift, features[1:]) for way in (1, -1))
        return (after - before) / (2 * step)

    for radius in (1.0, 0.1):
        centre = rng.normal(size=(1, 3)) / 2
        cell = Box(centre - radius, centre + radius)
        low, high = (end[0, 1:, 0] for end in enclose(layer, inequality_of(features, cell), cell))
        values = derivative(centre + (radius - 3 * step) * rng.uniform(-1, 1, (500, 3)), features)
        assert (low - 1e-5 <= values.min(axis=0)).all()
        assert (values.max(axis=0) <= high + 1e-5).all()
    assert (
        np.median((high - low - np.ptp(values, axis=0))[high > low] / (high - low)[high > low])
        < 0.2
    )


def exact_node(group, j, z):
    weights = [Decimal(w) for w in group.weights[:, j]]
    if isinstance(group, Projection):
        argument = sum(w * x for w, x in zip(weights, z, strict=True)) + Decimal(group.biases[j])
        return 1 - 2 / ((2 * argument).exp() + 1)
    value = Decimal(group.biases[j])
    for k, start in enumerate(weights):
        t = (z[group.features[k, j]] - start) * Decimal(group.rates[k, j])
        s = min(max(t, Decimal(0)), Decimal(1))
        value *= [1, 3 * s**2 - 2 * s**3, s**3 - s**4 / 2 + max(t - 1, 0)][group.shapes[k, j]]
    return value


@pytest.mark.parametrize(("n_inputs", "node"), [(1, "tanh"), (4, "auto")])
def test_rounding_stays_within_the_stated_bound(n_inputs, node):
    x = np.random.default_rng(0).uniform(1000, 1010, (3000, n_inputs))
    model = ELMRegressor(node=node, constraints=[Convex(0)], random_state=0, effort=0.2)
    model.fit(x, 1e3 * np.exp((x[:, 0] - 1000) / 3))
    scaling, (group,), machine = model.encoder_.numbers, model.layer_.groups, model.machine_
    with localcontext(prec=60):
        for row, computed in zip(x[:10], model.predict(np.tile(x, (2, 1))), strict=False):
            parts = zip(row, scaling.centre, scaling.scale, strict=True)
            z = [(Decimal(v) - Decimal(c)) / Decimal(s) for v, c, s in parts]
            score = sum(
                Decimal(b) * exact_node(group, j, z) for j, b in enumerate(machine.beta[:, 0])
            )
            score += Decimal(machine.intercept[0])
            exact = score * Decimal(model.targets_.scale[0]) + Decimal(model.targets_.centre[0])
            assert abs(exact - Decimal(computed)) <= model.certificate_.rounding < 1e-4


@pytest.mark.parametrize("seed", range(3))
def test_the_program_agrees_with_slsqp(seed):
    rng = np.random.default_rng(seed)
    hidden, rows, pinned = (rng.normal(size=(count, 8)) for count in (30, 12, 2))
    gram, right, inside = hidden.T @ hidden, 10 * rng.normal(size=8), rng.normal(size=8)
    least, program = rows @ inside - 0.1, QuadraticProgram(gram, right, pinned, pinned @ inside)
    constraints = [
        scipy.optimize.LinearConstraint(rows, least),
        scipy.optimize.LinearConstraint(pinned, pinned @ inside, pinned @ inside),
    ]
    expected = scipy.optimize.minimize(
        lambda x: x @ gram @ x / 2 - right @ x, inside, constraints=constraints, tol=1e-12
    )
    assert np.allclose(program.solve(rows, least)[0], expected.x, atol=1e-5)
    assert program.solve(np.vstack([rows[0], -rows[0]]), np.ones(2)) is None


def test_a_region_never_stops_short_of_the_training_rows():
    x = np.random.default_rng(0).random((200, 2))
    x[0, 1] = 1e30
    with pytest.raises(ValueError, match="'x1' has values too extreme"):
        ELMRegressor(constraints=[Monotonic(0)]).fit(x, x[:, 0])
    for fine in (Monotonic(0, region={1: (0, 1)}), Bounded(0, 1)):
        assert ELMRegressor(5, constraints=[fine]).fit(x, x[:, 0]).certificate_


def test_no_ridge_and_a_region_of_levels_in_any_container():
    x = np.random.default_rng(0).random((60, 2)).astype(object)
    x[:, 1] = [*"uvw"] * 20
    for levels in ({"v", "u"}, np.array(["u", "v"])):
        rising = Monotonic(0, region={0: (0.2, 0.6), 1: levels})
        model = ELMRegressor(10, alpha=0, constraints=[rising], random_state=0)
        model.fit(x, x[:, 0].astype(float))
        assert model.outside_certified([[0.4, "u"], [0.4, "w"]]).tolist() == [False, True]
