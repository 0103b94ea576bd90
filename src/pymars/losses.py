"""Losses of your own. The built-in ones are chosen by name, with an estimator's `loss` option."""

from pymars._glm.losses.custom import CustomLoss

__all__ = ["CustomLoss"]
