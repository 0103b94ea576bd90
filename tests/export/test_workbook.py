"""Workbooks of large models, and what exports reveal of the columns that they do not use."""

from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest
from cards import looked_up, portfolio
from export_cases import Case
from export_runners import cells, package, recalculate, run_workbooks, write_row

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
    table = pd.read_excel(tmp_path / "model.xlsx", "tables", engine="openpyxl")[1:]
    effects = dict(zip(table["value"], table["effect"], strict=True))
    assert effects == pytest.approx(
        {"<missing>": -4, "<<missing>>": 0, "a": 4, "<other>": -4}, abs=1e-9
    )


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


def changed(model, X, folder, change, **options):
    """The sheets `predict`, with these rows, and `tables`, recalculated after a change."""
    export.to_workbook(model, folder / "book.xlsx", **options)
    book = openpyxl.load_workbook(folder / "book.xlsx")
    for i, row in enumerate(cells(X), 2):
        write_row(book["predict"], i, row)
    for name, level, value, *_ in book["tables"].iter_rows(min_row=2):
        if (name.value, level.value) in change:
            value.value = change[name.value, level.value](value.value)
    book.save(folder / "book.xlsx")
    recalculate(["book.xlsx"], folder)
    sheets = pd.read_excel(folder / "done" / "book.xlsx", None, engine="openpyxl")
    return sheets["predict"], sheets["tables"]


def test_a_changed_relativity_changes_the_price_of_just_its_rows(tmp_path):
    X, y = portfolio(whole=False)
    model = MARS(14, 2, loss="poisson").fit(X, y, offset=0)
    X = X[:21].assign(years=np.arange(21) / 10)
    change = {("area", "e"): lambda r: r * 1.25, ("base rate", None): lambda r: r * 2}
    change["power", "<missing>"] = lambda r: r * 3
    found, _ = changed(model, X, tmp_path, change, exposure="years")
    factors = 2 * np.where(X["area"] == "e", 1.25, 1) * np.where(X["power"].isna(), 3, 1)
    assert len(set(factors)) > 2
    before = model.predict(X.drop(columns="years"), 0) * X["years"]
    np.testing.assert_allclose(found["prediction"], before * factors)


@pytest.mark.filterwarnings("ignore:The model is extrapolating")
def test_a_cards_workbook_looks_up_its_relativities_and_points(tmp_path):
    X, y = portfolio(whole=False)
    card = MARSClassifier(12, 2).fit(X, y > 12).banded(X, y > 12, {"age": [25, 30, 50]})
    X = X[:21].assign(age=np.resize([-5, 24.9, 25, 30, 49.99, 50, 200], 21))
    found, tables = changed(card, X, tmp_path, {("age", "25 to under 30"): lambda r: r / 4})
    rates, is_changed = export.to_rating_table(card, merge=False), X["age"] == 25
    points = looked_up(rates, X, "points").sum(axis=1)
    np.testing.assert_array_equal(found["points"], points + 40 * is_changed)
    assert (tables["points"] - rates["points"]).sum() == 40
    np.testing.assert_allclose(found["within rows"], 0, atol=1e-12)
    odds = np.exp(card.decision_function(X)) / np.where(is_changed, 4, 1)
    np.testing.assert_allclose(found["probability_True"], odds / (1 + odds))


def test_a_changed_effect_is_added_to_a_regression(tmp_path):
    X, y = portfolio(whole=True)
    model = MARS(10).fit(X, y)
    found, _ = changed(model, X[:21], tmp_path, {("new", "True"): lambda effect: effect + 7})
    np.testing.assert_allclose(found["prediction"], model.predict(X[:21]) + 7 * X["new"][:21])


def test_the_points_of_a_curved_model_follow_its_odds_beyond_the_tables(tmp_path):
    X, y = portfolio(whole=False)
    model = MARSClassifier(8).fit(X, y > 12)
    X = X[:21].assign(age=np.linspace(0, 40, 21))
    found, _ = changed(model, X, tmp_path, {})
    exact = 600 - 20 * np.log2(50 * np.exp(model.decision_function(X)))
    np.testing.assert_allclose(found["points"], exact, atol=2.5)
