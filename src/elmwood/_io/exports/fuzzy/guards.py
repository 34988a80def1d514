"""Rules that stand in for clipping, in a format that has none.

No standard term is Gaussian within a range and level beyond it, and a rule has one term an input.
So each rule gets copies that fire only beyond the ends, with the memberships that it has there.
"""

import math
from dataclasses import replace
from itertools import combinations, product

import numpy as np

from elmwood._io.exports.fuzzy.system import Input, Step, System

# Engines take time for each rule. One input at a time is worth more rules than several at once.
_MOST_RULES, _MOST_FOR_SEVERAL = 4096, 512


def with_guards(system: System) -> tuple[System, float]:
    """Also gives how many inputs at once may be beyond their ends, which is infinite for all."""
    clipped = [i for i, each in enumerate(system.inputs) if each.ends and each.terms]
    inputs = [replace(each, terms=dict(each.terms)) for each in system.inputs]
    n_rules, log_weights = len(system.classes), [system.log_weights]
    for depth in range(1, len(clipped) + 1):
        count = n_rules * (len(log_weights) + math.comb(len(clipped), depth) * 2**depth)
        if count > (_MOST_RULES if depth == 1 else _MOST_FOR_SEVERAL):
            covered: float = depth - 1
            break
        for chosen, sides in product(combinations(clipped, depth), product((0, 1), repeat=depth)):
            beyond, start = dict(zip(chosen, sides, strict=True)), n_rules * len(log_weights)
            logs = system.log_weights.copy()
            for i, (given, made) in enumerate(zip(system.inputs, inputs, strict=True)):
                terms = given.terms
                if i in beyond and given.ends:
                    logs[list(terms)] += given.log_memberships(np.array(given.ends[beyond[i]]))
                    terms = dict.fromkeys(range(n_rules), _step(given, beyond[i]))
                made.terms |= {start + rule: term for rule, term in terms.items()}
            # As strong as weights may be, to outvote the Gaussians, which go on firing.
            log_weights.append(logs - logs.max())
    else:
        covered = math.inf
    classes = system.classes * len(log_weights)
    return replace(
        system, inputs=inputs, classes=classes, log_weights=np.hstack(log_weights)
    ), covered


def _step(each: Input, side: int) -> Step:
    """It is 0 at the end itself. A trapezoid would not do: FuzzyLite blurs corners by 1e-6."""
    low, high = ends = each.range(0)
    if each.log_scale:
        low, high = ends = each.log_scale(low), each.log_scale(high)
    width = 1e-9 * (max(high - low, 1e-4 * abs(high)) or 1.0) * (2 * side - 1)
    return Step(("below_range", "above_range")[side], ends[side] + 1000 * width, width)
