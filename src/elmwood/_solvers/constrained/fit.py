"""Which form a constrained model takes. Whichever it is, only a proved machine is returned."""

from dataclasses import replace

import numpy as np

from elmwood._arrays.backend import HOST
from elmwood._arrays.threads import serial_blas
from elmwood._basis.layer import Layer, Machine
from elmwood._data.blocks.rows import Rows
from elmwood._solvers.constrained.problem import ConstrainedProblem
from elmwood._solvers.growth.importance import column_importances
from elmwood._solvers.interface import FitSettings, MachineFit
from elmwood._solvers.proofs.certificate import certify
from elmwood._solvers.proofs.fitting import Request, fit_proved
from elmwood._solvers.ridge.solution import Ridge
from elmwood.constraints import ProofError


@serial_blas()
def fit_constrained(
    rows: Rows, problem: ConstrainedProblem, settings: FitSettings, rng: np.random.Generator
) -> MachineFit:
    is_binary = settings.targets.task == "classes"
    request = Request(
        lambda count, scale: settings.random_layer(rows, count, rng, scale),
        settings.names_nodes,
        isinstance(settings.init, Layer),
        settings.n_nodes,
        Ridge(settings.readout.alpha, settings.readout.fit_intercept),
        settings.effort,
        is_binary,
    )
    fit = fit_proved(rows, problem.demands, request, rng)
    machine, held_out = fit.machine, fit.unseen
    certificate = certify(
        machine, fit.demands, fit.verdicts, problem.targets, problem.space.numbers
    )
    if not certificate:
        raise ProofError(f"No model was found that can be proved.\n{certificate}")
    if is_binary:
        # These scores differ by the margin times a power of two, so the proof carries over.
        scale, levels = (0.5, [0, 0]) if fit.are_logits else (1, [1, 0])
        both = np.array([-scale, scale])
        machine = Machine(machine.layer, machine.beta * both, machine.intercept * both + levels)
        held_out = replace(held_out, x=held_out.x * both + levels, t=held_out.t * [-1, 1] + [1, 0])
    x = HOST.put(rows.sample(2048, rng).x)
    return MachineFit(
        machine=machine,
        dtype="float64",
        alpha=fit.alpha,
        kind="constrained",
        solver="least squares under constraints",
        held_out=lambda _: held_out,
        encoder=problem.encoder,
        are_logits=fit.are_logits,
        importances=column_importances(machine, problem.encoder, x, 4096, rng),
        certificate=certificate,
        span=problem.span,
    )
