"""Optimises some variables whose kernel matrix is in memory, while the others stay fixed."""

import math

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.native import core
from hingemix._compute.rows import Floats, Indices
from hingemix.svm._kernel.newton import polish
from hingemix.svm._kernel.problem import DualProblem
from hingemix.svm._kernel.stopping import Budget

_STEPS_PER_MEMBER = 20
#: A round costs about as much as this many steps, however few it takes.
ROUND_WORK = 2_000


def optimise(
    problem: DualProblem,
    members: Indices,
    gram: NDArray,
    tolerance: float,
    budget: Budget,
    most_steps: float = math.inf,
) -> Floats:
    """Better values for the members: by SMO, and by Newton's method if that is slow."""
    values, usual = np.empty(len(members)), _STEPS_PER_MEMBER * len(members) + ROUND_WORK
    allowed = int(min(usual, most_steps, budget.max_steps - budget.steps))
    steps = core().smo(problem.table, problem.split, members, gram, tolerance, allowed, values)
    budget.steps, budget.work = budget.steps + steps, budget.work + steps
    problem.diagonal[members] = np.abs(gram.diagonal()[: len(members)])
    if steps < usual:
        return values
    order = np.argsort(members)
    part, fall = problem.restricted_to(members[order]), problem.beta[members] - values
    change = problem.shift[members] * fall
    core().accumulate_stored(gram, np.arange(len(members)), fall, 0, change)
    part.beta[:], part.residual[:] = values[order], part.residual + change[order]
    budget.work += polish(part, gram, order)
    values[order] = part.beta
    return values
