"""Write a fitted model as code that runs without PyMARS, as an equation, or as tables."""

from pymars.export._c import to_c
from pymars.export._excel import to_excel
from pymars.export._latex import to_latex
from pymars.export._onnx import to_onnx
from pymars.export._python import to_python
from pymars.export._rating import to_rating_table
from pymars.export._sql import to_sql
from pymars.export._workbook import to_workbook

__all__ = [
    "to_c",
    "to_excel",
    "to_latex",
    "to_onnx",
    "to_python",
    "to_rating_table",
    "to_sql",
    "to_workbook",
]
