"""The losses against finite differences, SciPy and scikit-learn. New ones take one class each."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import special
from sklearn import linear_model, metrics

from elmwood._solvers import losses
from elmwood._solvers.losses import LogLink, Loss, weighted_quantile
from elmwood._solvers.norms.datafit import RowDatafit
from elmwood._solvers.norms.design import DesignMatrix
from elmwood._solvers.norms.norms import ElasticNet, PowerNorm, SmoothLoss
from elmwood._solvers.norms.problem import PenalisedProblem
from elmwood._solvers.norms.solve import solve


class Poisson(Loss):
    link = LogLink()

    def evaluate(self, scores, targets):
        mean = self.link.inverse(scores)
        return (mean - targets * scores).sum(axis=0), mean

    def gradient(self, mean, targets):
        return mean - targets

    def hessian(self, mean, targets):
        return mean


class Gamma(Loss):
    link = LogLink()

    def evaluate(self, scores, targets):
        mean = self.link.inverse(scores)
        return (targets / mean + scores).sum(axis=0), mean

    def gradient(self, mean, targets):
        return 1 - targets / mean

    def hessian(self, mean, targets):
        return targets / mean


@dataclass
class Tweedie(Loss):
    link = LogLink()
    power: float

    def evaluate(self, scores, targets):
        mean, p = self.link.inverse(scores), self.power
        return (mean ** (1 - p) * (mean / (2 - p) - targets / (1 - p))).sum(axis=0), mean

    def gradient(self, mean, targets):
        return mean ** (1 - self.power) * (mean - targets)

    def hessian(self, mean, targets):
        p = self.power
        return mean ** (1 - p) * ((2 - p) * mean - (1 - p) * targets)


@dataclass
class Pinball(Loss):
    quantile: float

    def evaluate(self, scores, targets):
        return (self.gradient(scores, targets) * (scores - targets)).sum(axis=0), scores

    def gradient(self, mean, targets):
        return 0.5 * (mean > targets) - 0.5 * (mean < targets) + 0.5 - self.quantile

    def hessian(self, mean, targets):
        return 0.5 / abs(mean - targets).clip(1e-9, None)

    def intercept(self, targets, weights):
        return weighted_quantile(targets.T, weights[:, None], self.quantile)


SMOOTH = [
    losses.SquaredLoss(),
    losses.LogisticLoss(),
    losses.SoftmaxLoss(),
    losses.ProbabilityLogLoss(),
    Poisson(),
    Gamma(),
    Tweedie(1.5),
]
CORNERED = [losses.HuberLoss(0.4), Pinball(0.8)]


def named(value):
    return type(value).__name__


def sample(n_outputs=3):
    """Scores, one-hot targets and a direction, which suit every loss."""
    rng = np.random.default_rng(0)
    scores, change = rng.uniform(0.1, 0.9, (2, n_outputs, 20))
    return scores, np.eye(3)[:n_outputs, rng.integers(n_outputs, size=20)], change - 0.5


@pytest.mark.parametrize("loss", SMOOTH + CORNERED, ids=named)
def test_derivatives_match_finite_differences(loss):
    scores, targets, change = sample()
    value, mean = loss.evaluate(scores, targets)
    np.testing.assert_allclose(mean, loss.link.inverse(scores))
    gradient, step = loss.gradient(mean, targets), 1e-4
    up, down = (loss.value(scores + h * change, targets) for h in (step, -step))
    slope, curvature = (gradient * change).sum(axis=0), loss.curvature_along(mean, targets, change)
    np.testing.assert_allclose(slope, (up - down) / (2 * step), atol=1e-6)
    if loss in SMOOTH:
        np.testing.assert_allclose(curvature, (up - 2 * value + down) / step**2, atol=1e-5)
    else:
        assert (loss.value(scores + change, targets) <= value + slope + curvature / 2 + 1e-12).all()
    np.testing.assert_allclose(loss.backward(scores, targets), value)
    np.testing.assert_allclose(scores, gradient)


@pytest.mark.parametrize("loss", SMOOTH[:4] + CORNERED[:1], ids=named)
def test_tensors_and_float32_give_the_same(loss):
    torch = pytest.importorskip("torch")

    def results(scores, targets, change):
        value, mean = loss.evaluate(scores, targets)
        derivatives = [each(mean, targets) for each in (loss.gradient, loss.curvature)]
        along = loss.curvature_along(mean, targets, change)
        return [value, along, *derivatives, loss.backward(scores, targets), scores]

    for convert in (np.float32, lambda a: torch.tensor(a, dtype=torch.float32)):
        found = results(*map(convert, sample()))
        for actual, expected in zip(found, results(*sample()), strict=True):
            assert np.asarray(actual).dtype == np.float32
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def test_values_match_scipy_even_at_extreme_scores():
    scores, targets, _ = sample()
    scores = (scores - 0.5) * np.geomspace(1, 1e4, 20)
    expected = {
        losses.SoftmaxLoss(): -targets * special.log_softmax(scores, axis=0),
        losses.LogisticLoss(): -special.log_expit((2 * targets - 1) * scores),
        losses.HuberLoss(2.0): special.huber(2.0, scores - targets),
    }
    for loss, values in expected.items():
        np.testing.assert_allclose(loss.value(scores, targets), values.sum(axis=0), atol=1e-11)


def newton(loss, x, y, n_steps):
    """A linear model, by nothing but what every loss offers."""
    x, targets = np.c_[x, np.ones(len(x))], y[None, :]
    beta = np.append(0 * x[0, 1:], loss.intercept(targets, np.ones(len(y))))
    for _ in range(n_steps):
        _, mean = loss.evaluate((x @ beta)[None, :], targets)
        hessian = x.T * loss.curvature(mean, targets) @ x
        beta -= np.linalg.solve(hessian, loss.gradient(mean, targets)[0] @ x)
    return beta


@pytest.fixture(scope="module")
def claims():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 3))
    return x, rng.gamma(3, np.exp(x @ [0.3, -0.2, 0.1]))


def penalised(loss, penalty, weight, x, targets):
    """The same, by the library's own solvers, as (columns + 1, outputs)."""
    matrix, ones = np.c_[x, np.ones(len(x))], np.ones((len(x), 1))
    design = DesignMatrix(matrix.__getitem__, *matrix.shape, 0 * x[0], is_held=True)
    level = loss.intercept(targets.T, ones[:, 0])
    datafit = RowDatafit(design, targets, ones, SmoothLoss(loss, targets), level, targets.std(0))
    found = solve(PenalisedProblem(datafit, penalty, weight, 1e-12, 50), datafit.origin())
    assert found.has_converged
    return found.point


@pytest.mark.parametrize(("loss", "power"), [(Poisson(), 1), (Tweedie(1.5), 1.5), (Gamma(), 2)])
def test_new_likelihoods_fit_as_scikit_learns_do(claims, loss, power):
    x, y = claims
    both = np.c_[y, y[::-1]]
    for beta, target in zip(penalised(loss, PowerNorm(2), 10, x, both).T, both.T, strict=True):
        theirs = linear_model.TweedieRegressor(power=power, alpha=20 / len(x), tol=1e-10)
        theirs.fit(x, target)
        np.testing.assert_allclose(beta, np.append(theirs.coef_, theirs.intercept_), atol=1e-6)


def test_a_loss_takes_any_convex_penalty(claims):
    x, labels = claims[0], claims[1] > 3
    theirs = linear_model.LogisticRegression(alpha=10, l1_ratio=1, solver="saga", tol=1e-10)
    expected = np.append(theirs.set_params(random_state=0).fit(x, labels).coef_, theirs.intercept_)
    found = penalised(losses.LogisticLoss(), ElasticNet(), 10, x, 1.0 * labels[:, None])[:, 0]
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert 0 < np.count_nonzero(found[:-1]) < 3


def test_a_new_pinball_loss_fits_as_scikit_learns_does(claims):
    x, y = claims
    theirs = linear_model.QuantileRegressor(quantile=0.8, alpha=0).fit(x, y).predict(x)
    beta = newton(Pinball(0.8), x, y, 300)
    found = Pinball(0.8).value((x @ beta[:-1] + beta[-1])[None, :], y[None, :]).mean()
    assert found == pytest.approx(metrics.mean_pinball_loss(y, theirs, alpha=0.8), rel=1e-4)
