"""What the exports look like, and what they refuse."""

import json
import re
import sqlite3
import sys
from functools import partial

import duckdb
import numpy as np
import pandas as pd
import pytest
from export_cases import CASES, numbers, with_terms
from export_runners import load_python, package, program, query_duckdb, query_sqlite, table_script
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from pymars import MARS, BasisFunction, HingeFunction, export
from pymars._model.factors import LevelSet

CODE = ["to_c", "to_excel", "to_latex", "to_onnx", "to_python"]
EXPORTERS = {name: getattr(export, name) for name in CODE} | {
    "to_sql": partial(export.to_sql, table="data")
}


@pytest.fixture(params=EXPORTERS)
def exporter(request):
    if request.param == "to_onnx":
        package("onnx")
    return EXPORTERS[request.param]


def with_hinges(names, *knots):
    """1 + 2 max(0, x - knot) + 2 max(0, x - next knot) + ..., on the last of the columns."""
    X = pd.DataFrame(dict.fromkeys(names, np.linspace(-5, 5, 20)))
    terms = [BasisFunction([HingeFunction(len(names) - 1, knot, 1)]) for knot in knots]
    return with_terms(MARS().fit(X, np.zeros(20)), terms, [1] + [2] * len(knots))


def with_level(level, other):
    X = pd.DataFrame({"shop": [level, other] * 5})
    model = MARS(categorical_features=["shop"]).fit(X, np.zeros(10))
    return with_terms(model, [BasisFunction([LevelSet(0, (level,))])], [1, 2])


def test_outputs_read_as_equations():
    model = with_hinges(["age"], -3.0)
    assert "+ 2.0 * GREATEST(0.0, x_age + 3.0)\n" in export.to_sql(model, "data")
    assert "+ 2.0 * max(0.0, x_age + 3.0)\n" in export.to_python(model)
    assert "+ 2.0 * fmax(0.0, x_age + 3.0);\n" in export.to_c(model)
    assert re.fullmatch(r'=1\+2\*MAX\(0,IF\(A2="",[-.\d]+,A2\)\+3\)', export.to_excel(model))
    assert export.to_latex(model).splitlines() == [
        r"\begin{align*}",
        r"\text{y} ={}& 1 \\",
        r"& + 2 \cdot \max(0, \text{age} + 3)",
        r"\end{align*}",
    ]


def test_latex_with_17_digits_is_the_model():
    case = CASES["far_from_zero"]()
    source = export.to_latex(case.model, digits=17).partition("={}&")[2]
    source = re.sub(r" \\times 10\^\{(.*?)\}", r"e\1", source)
    source = re.sub(r"\\text\{(.*?)\}", r"\1", source).replace(r"\cdot", "*")
    source = re.sub(r"\\end\{align\*\}|[\\&\n]", "", source)
    values = [eval(source, row) for row in case.rows.to_dict("records")]
    np.testing.assert_allclose(values, case.model.predict(case.rows), rtol=1e-13)


def test_latex_keeps_close_knots_apart():
    source = export.to_latex(with_hinges(["a"], 1.0000001, 1.0000002), digits=3)
    assert re.findall(r"- ([.\d]+)\)", source) == ["1.0000001", "1.0000002"]


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("counts_with_offset", [r"\log \text{y} =", r"+ \text{log exposure}"]),
        ("two_classes", [r"\operatorname{logit} \Pr(\text{y} = \text{True})"]),
        ("three_classes_with_offsets", [r"\eta_{\text{10}} =", r"\Pr(k) ="]),
        ("every_kind_of_column", [r"\text{1969-", "in days", r"\text{east}", "is missing"]),
        ("smooth_and_clipped", [r"\text{count} \text{ is held to } [0, 89]", "s_{1} =", "u_{1} ="]),
        ("awkward_text", [r"\text{two\textbackslash{}nlines}", r"\{0\} \%s", "größe 日本"]),
    ],
)
def test_latex_states(name, parts):
    case = CASES[name]()
    source = export.to_latex(case.model, **case.options)
    assert [part for part in parts if part not in source] == []


def test_python_imports_only_the_standard_library():
    sources = [export.to_python(build().model, **build().options) for build in CASES.values()]
    imported = re.findall(r"^\s*(?:from|import) (\w+)", "".join(sources), re.MULTILINE)
    assert set(imported) == {"datetime", "math", "zoneinfo"}


def test_python_refuses_a_bad_row():
    case = CASES["counts_with_offset"]()
    predict = load_python(export.to_python(case.model, **case.options))["predict"]
    with pytest.raises(ValueError, match="offset is missing"):
        predict([0, 0, None])
    with pytest.raises(ValueError, match="shorter"):
        predict([0, 0])
    with pytest.raises(KeyError, match="'b'"):
        predict({"a": 0, "log exposure": 0})


def test_python_reads_rows_of_text_as_a_csv_reader_gives_them():
    case = CASES["coded_levels"]()
    predict = load_python(export.to_python(case.model))["predict"]
    assert predict(["-7", "2.0", None]) == predict([-7, 2, None]) == 1 + 2 + 8 + 64


def test_sql_reads_a_table_in_a_schema():
    model, script = with_hinges(["a"], 0.0), 'CREATE SCHEMA s; CREATE TABLE s."{}" AS SELECT 3 AS a'
    for table, name in [("s.my t", "my t"), (("s", "t.1"), "t.1")]:
        assert query_duckdb(script.format(name), export.to_sql(model, table)).prediction[0] == 7


def test_sqlite_does_not_read_an_absent_column_as_text():
    sql = export.to_sql(with_hinges(["absent"], 0.0), "data", "sqlite")
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        query_sqlite(table_script(numbers(0, 2)[0]), sql)


def test_sql_reasons_grow_in_step_with_the_effects():
    """DuckDB's own parse is measured, since it expands some short queries into large trees."""

    def size(n_effects):
        X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, n_effects))).add_prefix("c")
        model = MARS(n_effects + 1, keep_terms=list(X)).fit(X, X.sum(axis=1))
        sql = export.to_sql(model, "data", reasons=3)
        with duckdb.connect() as database:
            parse = "SELECT json_serialize_sql(CAST(? AS TEXT))"
            (tree,) = database.execute(parse, [sql]).fetchone()
        assert not json.loads(tree)["error"]
        return len(tree)

    assert size(40) < 4.4 * size(10)


def test_sql_refuses_names_that_the_database_confuses():
    by_case, by_tail = with_hinges(["a", "A"], 0.0), with_hinges(["n" * 63, "n" * 64], 0.0)
    for dialect, confused, distinct in [
        ("duckdb", by_case, by_tail),
        ("sqlite", by_case, by_tail),
        ("postgresql", by_tail, by_case),
    ]:
        assert export.to_sql(distinct, "data", dialect)
        with pytest.raises(ValueError, match=f"same name in {dialect}"):
            export.to_sql(confused, "data", dialect)
    with pytest.raises(ValueError, match="'Prediction' and 'prediction'"):
        export.to_sql(with_hinges(["a"]), "data", keep="Prediction")


def test_spreadsheet_addresses_columns_beyond_z():
    assert 'IF(AB2=""' in export.to_excel(with_hinges([f"c{j}" for j in range(28)], 0.0))


def test_spreadsheet_gives_several_responses_in_neighbouring_cells():
    to_excel = partial(export.to_excel, CASES["two_responses"]().model, offset="b")
    assert to_excel().split("\t") == [to_excel(output=f"prediction_{n}") for n in ("up", "Down!")]


def test_spreadsheet_literals_are_within_excel_s_limits():
    formula = export.to_excel(CASES["far_from_zero"]().model)
    mantissas = re.findall(r"(?<![A-Z\d])[\d.]+", formula)
    assert max(len(text.replace(".", "").lstrip("0")) for text in mantissas) == 15
    pieces = re.findall('"(.*?)"', export.to_excel(with_level("n" * 600, "m")))
    assert "".join(pieces) == "n" * 600
    assert max(map(len, pieces)) <= 255


def test_spreadsheet_refuses_a_formula_too_long_for_excel():
    with pytest.raises(ValueError, match=r"Excel allows 8,192.*fewer terms"):
        export.to_excel(CASES["more_terms_than_a_parser_nests"]().model)


@pytest.mark.parametrize(
    ("level", "other", "refusers", "message"),
    [
        ("", "b", {"to_excel", "to_onnx"}, "empty text in 'shop'"),
        ("a\0", "b", {"to_sql", "to_c", "to_excel"}, "NUL"),
        (2**53 + 1, 2**53, {"to_c", "to_excel", "to_onnx"}, "in 'shop' has more digits"),
    ],
)
def test_levels_that_a_format_cannot_hold_are_refused(level, other, refusers, message):
    package("onnx")
    model = with_level(level, other)
    for name, exporter in EXPORTERS.items():
        if name in refusers:
            with pytest.raises(ValueError, match=message):
                exporter(model)
        else:
            assert exporter(model)


def test_an_offset_is_needed_exactly_when_training_had_one(exporter):
    with pytest.raises(ValueError, match="fitted with an offset"):
        exporter(CASES["counts_with_offset"]().model)
    with pytest.raises(ValueError, match="fitted without an offset"):
        exporter(CASES["constant"]().model, offset="exposure")
    with pytest.raises(ValueError, match="offset must name 3 column"):
        exporter(CASES["three_classes_with_offsets"]().model, offset="o1")
    with pytest.raises(TypeError, match="offset must be the name"):
        exporter(CASES["counts_with_offset"]().model, offset=np.zeros(3))


def test_custom_factors_are_refused_by_name(exporter):
    class Wave(HingeFunction):
        def __call__(self, X):
            return np.sin(X[:, self.variable] - self.knot)

    model = with_terms(with_hinges(["age"]), [BasisFunction([Wave(0, 1.0, 1)])], [1, 2])
    with pytest.raises(ValueError, match="custom factor, Wave on 'age'"):
        exporter(model)


def test_only_a_fitted_estimator_is_exported(exporter):
    with pytest.raises(NotFittedError):
        exporter(MARS())
    with pytest.raises(TypeError, match="got Pipeline"):
        exporter(make_pipeline(MARS()))


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("to_sql", "dialect", "postgres"),
        ("to_sql", "table", ""),
        ("to_excel", "output", "probability_1"),
        ("to_latex", "digits", 0),
        ("to_latex", "digits", 2.5),
    ],
)
def test_a_bad_option_is_named(name, option, value):
    with pytest.raises(ValueError, match=f"^{option} must be"):
        EXPORTERS[name](CASES["constant"]().model, **{option: value})


def test_onnx_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"pip install onnx"):
        export.to_onnx(CASES["constant"]().model)


@pytest.mark.parametrize("find", [program, package])
def test_an_absent_program_skips_a_test_unless_programs_are_required(find, monkeypatch):
    for required, outcome in [("", pytest.skip.Exception), ("1", pytest.fail.Exception)]:
        monkeypatch.setenv("PYMARS_REQUIRE_PROGRAMS", required)
        with pytest.raises(BaseException, match="no_such_program is not installed") as caught:
            find("no_such_program")
        assert caught.type is outcome
