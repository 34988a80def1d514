"""Which form a constrained model takes. Whichever it is, only a proved machine is returned."""

from dataclasses import dataclass, replace

import numpy as np

from elmwood._arrays.backend import HOST, Array
from elmwood._arrays.threads import serial_blas
from elmwood._basis.base import Group
from elmwood._basis.draw import draw_layer
from elmwood._basis.layer import Layer, Machine
from elmwood._data.blocks.rows import Block, Rows
from elmwood._solvers.constrained.construction import (
    SignedModel,
    draw_steps,
    grow_steps,
    solve_models,
)
from elmwood._solvers.constrained.exchange import Exchange
from elmwood._solvers.constrained.problem import ConstrainedProblem
from elmwood._solvers.constrained.signed import SignedNodes
from elmwood._solvers.growth.importance import column_importances
from elmwood._solvers.growth.sample import growth_sample, sample_size
from elmwood._solvers.growth.tuning import TUNING
from elmwood._solvers.interface import FitSettings, MachineFit
from elmwood._solvers.losses import HuberLoss, LogisticLoss, Loss, SquaredLoss
from elmwood._solvers.proofs.certificate import Verdict, certify, verdict_on
from elmwood._solvers.proofs.enclosure import allowed_signs, can_enclose
from elmwood._solvers.proofs.system import ConstraintSystem
from elmwood._solvers.readout import fit_readout
from elmwood._solvers.ridge.solution import HeldOut, Solution
from elmwood.constraints import ProofError

_TRIAL_ROWS = 2000
_ONE_PASS_NODES = 500
# Below this ridge for each row, weights grow so large that no proof finishes.
_MIN_RIDGE = 1e-9


@serial_blas()
def fit_constrained(
    rows: Rows, problem: ConstrainedProblem, settings: FitSettings, rng: np.random.Generator
) -> MachineFit:
    """Raises ProofError if no model is found whose constraints can be proved."""
    search = _Search(rows, problem.system, settings, rng)
    if settings.grow is False:
        found = search.random_smooth_nodes() or search.random_steps()
    elif settings.names_nodes:
        found = search.random_smooth_nodes() or search.grown_steps(may_be_smooth=False)
    else:
        found = search.grown_steps(may_be_smooth=not search.is_binary)
    machine, held_out, space = found.machine, found.held_out, problem.space
    certificate = certify(machine, found.system, found.verdicts, problem.targets, space.numbers)
    if not certificate:
        raise ProofError(f"No model was found that can be proved.\n{certificate}")
    if search.is_binary:
        # These scores differ by the margin times a power of two, so the proof carries over.
        scale, levels = (0.5, [0, 0]) if found.are_logits else (1, [1, 0])
        both = np.array([-scale, scale])
        machine = Machine(machine.layer, machine.beta * both, machine.intercept * both + levels)
        held_out = replace(held_out, x=held_out.x * both + levels, t=held_out.t * [-1, 1] + [1, 0])
    is_huber = search.huber_threshold is not None
    return MachineFit(
        machine=machine,
        dtype="float64",
        alpha=found.alpha,
        kind="constrained",
        solver=f"{'reweighted ' * is_huber}least squares under constraints",
        held_out=lambda _: held_out,
        encoder=problem.encoder,
        are_logits=found.are_logits,
        importances=column_importances(machine, problem.encoder, search.trial.x, 4096, rng),
        certificate=certificate,
        span=problem.span,
        huber_threshold=search.huber_threshold,
    )


@dataclass(frozen=True)
class _Found:
    """`system` says which bounds were left to clipping, and `verdicts` prove the rest."""

    machine: Machine
    system: ConstraintSystem
    verdicts: list[Verdict]
    alpha: float
    held_out: Block
    are_logits: bool = False


class _Search:
    """The forms that a model can take. Each fits the last `n_outputs`: of two classes, the second.

    Unconstrained fits to a few `trial` rows choose scales, ridges and Huber's threshold.
    """

    def __init__(
        self, rows: Rows, system: ConstraintSystem, settings: FitSettings, rng: np.random.Generator
    ) -> None:
        self.system, self.settings, self.rng = system, settings, rng
        self.is_binary = settings.targets.task == "classes"
        self.n_outputs = rows.n_outputs - self.is_binary
        self.sample_size, rows = sample_size(rows, settings.effort), replace(rows, backend=HOST)
        self.rows = rows.cached() if rows.n_rows <= self.sample_size else rows
        self.trial = self.rows.sample(_TRIAL_ROWS, rng)
        self.loss: Loss = SquaredLoss()
        self.huber_threshold = None
        if (readout := settings.readout).loss_norm == "huber":
            trial = Rows.of(self.trial)
            layer = draw_layer(trial, min(200, 2 * trial.n_rows), "tanh", "auto", 1.0, rng)
            pilot = fit_readout(trial, layer, replace(readout, alpha=None), rng)
            assert pilot.huber_threshold is not None
            self.huber_threshold = np.broadcast_to(pilot.huber_threshold, rows.n_outputs).copy()
            thresholds = self.huber_threshold / readout.target_scales
            self.loss = HuberLoss(thresholds[-self.n_outputs :, None])

    def grown_steps(self, *, may_be_smooth: bool) -> _Found:
        """On few features, smooth nodes take their place if they do better on held-out rows."""
        rows, settings, system = self.rows, self.settings, self._for_steps()
        are_logits = self.is_binary and isinstance(self.loss, SquaredLoss)
        loss = LogisticLoss() if are_logits else self.loss
        sample = growth_sample(rows, self.sample_size, self.rng)
        sample = replace(sample, t=sample.t[:, -self.n_outputs :])
        unsolved, held_out, alpha = grow_steps(
            sample, system, loss, settings, self.rng, rows.progress
        )
        tested = Block(HOST.put(held_out.inputs()), held_out.t, held_out.w * sample.mean_weight)
        is_few = rows.n_inputs <= TUNING.branch_and_bound_features
        smooth = self._exchange() if is_few and may_be_smooth else None
        budget = TUNING.branch_and_bound_budget * settings.effort
        # Steps would jump at the edge of a bound's region, and are poor at joining outputs.
        is_preferred = len(system.clipped) > len(self.system.clipped) or system.joins_outputs
        if smooth and (
            is_preferred
            or self._error(smooth.left_out(tested), tested) < self._error(held_out.x, tested)
        ):
            if found := self._proved(smooth, tested, budget):
                return found
            smooth = None
        try:
            machine = self._solve(unsolved, system, loss)
        except ProofError:
            if smooth and (found := self._proved(smooth, tested, budget)):
                return found
            raise
        if system.joins_outputs:
            # The held-out scores are moved as far as those inequalities have moved the model.
            single = tuple(each for each in system.inequalities if len(each.outputs) == 1)
            apart = replace(system, inequalities=single)
            moved = machine(tested.x) - self._solve(unsolved, apart, loss)(tested.x)
            held_out = replace(held_out, x=held_out.x + moved)
        verdicts = [verdict_on(machine, inequality) for inequality in system.inequalities]
        return _Found(machine, system, verdicts, alpha, held_out, are_logits)

    def random_steps(self) -> _Found:
        system = self._for_steps()
        nodes = draw_steps(self.trial.x, system, self._n_random(), self.n_outputs, self.rng)
        return self._by_signs(nodes, system)

    def random_smooth_nodes(self) -> _Found | None:
        """By branch and bound on few features, or else made monotone by their weights' signs."""
        rows, settings, system = self.rows, self.settings, self.system
        if rows.n_inputs <= TUNING.branch_and_bound_features + 1 or not system.inequalities:
            budget = 2 * TUNING.branch_and_bound_budget * max(settings.effort, 1)
            if (smooth := self._exchange()) and (found := self._proved(smooth, self.trial, budget)):
                return found
        layer = HOST.put(settings.random_layer(rows, self._n_random(), self.rng))
        is_given = isinstance(settings.init, Layer)
        are_signs = all(each.is_sign and can_enclose(layer, each) for each in system.inequalities)
        if is_given or system.equalities or self.n_outputs > 1 or not are_signs:
            return None
        layer = Layer(tuple(self._aligned(group) for group in layer.groups))
        may_rise, may_fall = allowed_signs(layer, system.inequalities)
        if not (may_rise | may_fall).all():
            return None
        nodes = SignedNodes(layer, may_rise.astype(int) - may_fall, np.zeros(layer.size, int))
        return self._by_signs(nodes, system)

    def _for_steps(self) -> ConstraintSystem:
        return self.system.with_clipping(in_regions=True).with_room()

    def _n_random(self) -> int:
        return self.settings.n_nodes or min(_ONE_PASS_NODES, 2 * self.rows.n_rows)

    def _aligned(self, group: Group) -> Group:
        """Half of the nodes see the monotone features, all the right way round, and half do not."""
        weights, sees = group.weights.copy(), self.rng.random(group.size) < 0.5
        ways = self.rng.choice([-1, 1], group.size)
        for inequality in self.system.inequalities:
            feature = inequality.terms[0].features[0]
            weights[feature] = np.abs(weights[feature]) * inequality.sign * ways * sees
        biases = group.biases + self.trial.x.mean(axis=0) @ (group.weights - weights)
        return replace(group, weights=weights, biases=biases)

    def _by_signs(self, nodes: SignedNodes, system: ConstraintSystem) -> _Found:
        free, size, last = self._free(self.rows, nodes.layer), nodes.layer.size, -self.n_outputs
        start = np.zeros((1 + size, self.n_outputs))
        machine = self._solve(
            [SignedModel(nodes, np.full(size, free.alpha), start)], system, self.loss
        )
        # Leaving a row out is taken to move its score as far as it would with no constraints.
        left_out = free.left_out(_TRIAL_ROWS, self.rng)
        assert isinstance(left_out, HeldOut)
        moved = left_out.x - free.machine(x := left_out.inputs())
        held_out = replace(left_out, x=machine(x) + moved[:, last:], t=left_out.t[:, last:])
        verdicts = [verdict_on(machine, inequality) for inequality in system.inequalities]
        return _Found(machine, system, verdicts, free.alpha, held_out)

    def _solve(self, unsolved: list[SignedModel], system: ConstraintSystem, loss: Loss) -> Machine:
        fit_intercept = self.settings.readout.fit_intercept
        return solve_models(unsolved, self.rows, system, loss, fit_intercept=fit_intercept)

    def _free(self, rows: Rows, layer: Layer) -> Solution:
        """The readout without constraints."""
        readout = replace(self.settings.readout, any_precision=False)
        return fit_readout(rows, layer, readout, self.rng)

    def _exchange(self) -> Exchange | None:
        """Smooth nodes at the scale that suits the rows, constrained so far only at points."""
        rows, settings, counts = self.rows, self.settings, TUNING.branch_and_bound_nodes
        count = settings.n_nodes or counts[min(rows.n_inputs, len(counts)) - 1]
        is_fixed = settings.n_nodes and (settings.names_nodes or settings.grow is False)
        fits = []
        for scale in (1.0,) if is_fixed else TUNING.branch_and_bound_scales:
            layer = HOST.put(settings.random_layer(rows, count, self.rng, scale))
            free = self._free(Rows.of(self.trial), layer)
            left_out = free.left_out(_TRIAL_ROWS, self.rng)
            fits.append((self._error(left_out.x, left_out), free))
        free = min(fits, key=lambda pair: pair[0])[1]
        alpha = max(free.alpha, _MIN_RIDGE * float(self.trial.weights().mean()) * rows.n_rows)
        start = np.vstack([free.intercept, free.beta])[:, -self.n_outputs :]
        exchange = Exchange(
            rows,
            free.layer,
            start,
            self.system,
            self.rng,
            loss=self.loss,
            alpha=alpha,
            fit_intercept=settings.readout.fit_intercept,
        )
        return exchange if exchange.solve() else None

    def _proved(self, exchange: Exchange, rows: Block, budget: float) -> _Found | None:
        if (verdicts := exchange.prove(budget)) is None:
            return None
        rows = replace(rows, t=rows.t[:, -self.n_outputs :])
        held_out = HeldOut(exchange.left_out(rows), rows.t, rows.weights(), lambda: rows.x)
        return _Found(exchange.machine(), self.system, verdicts, exchange.alpha, held_out)

    def _error(self, scores: Array, rows: Block) -> float:
        losses = self.loss.value(scores.T[-self.n_outputs :], rows.t.T[-self.n_outputs :])
        return float(np.average(losses, weights=rows.w))
