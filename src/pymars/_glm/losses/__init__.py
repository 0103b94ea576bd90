"""The losses: one class a family. A regressor can be given any in `LOSSES` by name."""

from pymars._glm.losses.base import Loss, SquaredError
from pymars._glm.losses.cox import Cox
from pymars._glm.losses.likelihoods import Gamma, NegativeBinomial, Poisson, Share, Tweedie
from pymars._glm.losses.robust import AbsoluteError, Huber, Quantile

LOSSES: dict[str, type[Loss]] = {
    family.name: family
    for family in (
        SquaredError,
        AbsoluteError,
        Huber,
        Quantile,
        Poisson,
        Gamma,
        Tweedie,
        NegativeBinomial,
        Share,
        Cox,
    )
}
