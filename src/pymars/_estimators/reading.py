"""The methods that explain a fitted model."""

from pymars._estimators.fitted import FittedModel


class Readable(FittedModel):
    pass
