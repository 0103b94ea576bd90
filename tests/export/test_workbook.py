"""Workbooks of large models, and what exports reveal of the columns that they do not use."""

from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest
from export_cases import Case
from export_runners import package, run_workbooks

from pymars import MARS, MARSClassifier, export
from pymars._data.columns import Column


def cells_of(path):
    book = openpyxl.load_workbook(path)
    return [cell for sheet in book for row in sheet.values for cell in row if cell is not None]


def crossed_levels(spell):
    """An interaction of two columns of 600 levels, whose rating table would be too large."""
    rng = np.random.default_rng(0)
    codes = pd.DataFrame({name: rng.permutation(3600) % 600 for name in "ab"})
    X = codes.map(spell).astype("category")
    y = rng.poisson(np.exp(1 + 2 * (codes["a"] % 2) * (codes["b"] % 2)))
    model = MARS(3, 2, loss="poisson").fit(X, y)
    assert model.terms()["degree"].max() == 2
    rows = codes[:21].map(spell)
    return Case(model, rows.mask(np.eye(21, 2, dtype=bool)))


def many_classes(labels):
    X = pd.DataFrame({"a": np.arange(4.0 * len(labels))})
    return Case(MARSClassifier(2).fit(X, np.repeat(labels, 4)), X[:: len(X) // 20][:21])


@pytest.mark.filterwarnings("ignore:.* rare or absent in training")
def test_long_lists_of_levels_and_classes_are_written_and_calculate(tmp_path):
    cases = {
        "long levels": crossed_levels(lambda k: f"={k}* {'long ' * 70}"),
        "codes": crossed_levels(int),
        "days": crossed_levels(lambda k: pd.Timestamp("2020-01-01") + pd.Timedelta(days=k)),
        "long classes": many_classes(["", *(f"={k} {'long ' * 50}" for k in range(39))]),
        "numbered classes": many_classes(range(1000, 1060)),
        "two classes": many_classes(["a" * 5000, "b" * 5000] * 5),
    }
    results = run_workbooks(cases, tmp_path)
    for k, (name, case) in enumerate(cases.items()):
        formulas = openpyxl.load_workbook(tmp_path / f"{k}.xlsx")["predict"][2]
        assert max(len(cell.value) for cell in formulas if cell.data_type == "f") <= 8192
        for output, values in case.expected().items():
            found = results[name][output]
            if values.dtype.kind == "f":
                np.testing.assert_allclose(found.astype(float), values, atol=1e-10, err_msg=name)
            else:
                assert found.fillna("").tolist() == values.tolist(), name


def test_a_gap_and_a_level_spelt_like_one_have_their_own_rows(tmp_path):
    X = pd.DataFrame({"c": ["<missing>", None, "a"] * 9})
    export.to_workbook(MARS().fit(X, [1, 5, 9] * 9), tmp_path / "model.xlsx")
    table = pd.read_excel(tmp_path / "model.xlsx", "tables", engine="openpyxl")
    effects = dict(zip(table["value"], table["effect"], strict=True))
    assert effects == pytest.approx({"<missing>": -4, "<<missing>>": 0, "a": 4}, abs=1e-9)


@pytest.fixture(scope="module", params=["squared_error", "gamma"])
def with_secrets(request):
    X = pd.DataFrame({"email": [f"secret{k // 2}@example.org" for k in range(200)]})
    X["number"] = 7_654_321_000.0 + np.random.default_rng(0).permutation(200)
    X["hour"] = np.tile([3.0, 39.0], 100)
    model = MARS(2, loss=request.param, periodic_features={"hour": 24}).fit(X, X["hour"])
    assert model._model.used == (2,)
    return model


def everything(model, path):
    package("onnx")
    export.to_workbook(model, path)
    exports = [
        cells_of(path),
        export.to_onnx(model),
        export.to_excel(model),
        export.to_latex(model),
    ]
    exports += [export.to_c(model, gradient=True), export.to_python(model, gradient=True)]
    exports += [export.to_sql(model, "data", name, reasons=1) for name in ("duckdb", "sqlite")]
    return "\n".join(map(str, exports))


def test_no_export_shows_or_needs_a_value_of_an_unused_column(with_secrets, tmp_path):
    text = everything(with_secrets, tmp_path / "model.xlsx")
    assert "secret" not in text
    assert "7654321" not in text
    *unused, hour = with_secrets._model.columns
    columns = (*(Column(column.name, column.kind) for column in unused), hour)
    with_secrets._adopt(replace(with_secrets._model, columns=columns))
    assert everything(with_secrets, tmp_path / "model.xlsx") == text
