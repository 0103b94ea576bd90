"""Where the first release kept `CustomLoss`."""

from pymars._losses.custom import CustomLoss

__all__ = ["CustomLoss"]
