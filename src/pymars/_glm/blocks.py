"""Blocks of coefficients with a quadratic penalty: ridge regression, or a normal prior."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from pymars._glm.newton import Expand, Expansion
from pymars._model.terms import Terms
from pymars._numeric.arrays import Floats


class Block(ABC):
    """Adds `sum(precision * coefficient^2)` to the loss, over whichever terms belong to it."""

    @abstractmethod
    def precisions(self, terms: Terms) -> Floats:
        """(n_outputs, n_terms), with 0 for a term outside the block."""


def penalised(expand: Expand, blocks: Sequence[Block], terms: Terms) -> Expand:
    """The expansion of the loss plus the blocks' penalties on these terms."""
    if not blocks:
        return expand
    precisions = np.sum([block.precisions(terms) for block in blocks], axis=0)

    def expand_penalised(coefficients: Floats, hessian: Floats | None) -> Expansion:
        here, slopes = expand(coefficients, hessian), precisions * coefficients
        if here.hessian is not hessian:  # one that was handed in has the penalty already
            n_blocks, size, _ = here.hessian.shape
            hessian = here.hessian + precisions.reshape(n_blocks, -1, 1) * np.eye(size)
        costs = (slopes * coefficients).sum(axis=1)
        return here._replace(
            loss=here.loss + float(np.vdot(slopes, coefficients)),
            gradient=here.gradient - slopes,
            hessian=hessian,
            losses=None if here.losses is None else here.losses + costs,
        )

    return expand_penalised
