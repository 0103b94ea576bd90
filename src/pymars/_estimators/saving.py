"""Save an estimator as JSON."""

from pymars._estimators.fitted import FittedModel


class Savable(FittedModel):
    pass
