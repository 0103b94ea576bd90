"""Write a fitted model as code that runs without PyMARS, or as an equation."""

from pymars.export._c import to_c
from pymars.export._excel import to_excel
from pymars.export._latex import to_latex
from pymars.export._onnx import to_onnx
from pymars.export._python import to_python
from pymars.export._sql import to_sql

__all__ = ["to_c", "to_excel", "to_latex", "to_onnx", "to_python", "to_sql"]
