"""Every export, when it is run, predicts what the estimator does."""

import re
import warnings
from dataclasses import replace
from datetime import date, time, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from cards import looked_up, portfolio
from dateutil import tz
from export_cases import CASES, Case, cycles_case
from export_runners import (
    load_python,
    postgresql_server,
    program,
    query_duckdb,
    query_sqlite,
    run,
    run_c,
    run_c_gradient,
    run_calc,
    run_onnx,
    run_python,
    run_workbooks,
    table_script,
)
from jumps import jumpy_model, jumpy_table, postcodes, with_table
from problems import mixed_table

from pymars import MARS, MARSClassifier, export
from pymars._data.cycles import zone_name
from pymars._model.factors import KINDS

pytestmark = pytest.mark.filterwarnings("ignore:The model is extrapolating")

DIALECTS = ["duckdb", "sqlite", "postgresql"]


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]()


@pytest.fixture(scope="module")
def postgresql():
    with postgresql_server() as query:
        yield query


@pytest.fixture(params=DIALECTS)
def dialect(request):
    return request.param


@pytest.fixture
def query(request, dialect):
    in_process = {"duckdb": query_duckdb, "sqlite": query_sqlite}
    return in_process.get(dialect) or request.getfixturevalue("postgresql")


def expected(case):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Missing values in|.* rare or absent in training")
        return case.expected()


def assert_matches(result, case, label=""):
    truth = expected(case)
    assert list(result) == list(truth)
    for name, values in truth.items():
        if values.dtype.kind == "f":
            found = result[name].to_numpy(dtype=float)
            np.testing.assert_allclose(found, values, rtol=1e-10, atol=1e-10, err_msg=label)
        else:
            assert result[name].tolist() == values.tolist(), label


def test_some_rows_reach_a_bound_on_products_and_one_on_a_log_link():
    links = set()
    for case in (build() for build in CASES.values()):
        model = case.model._model
        with warnings.catch_warnings(action="ignore"):
            if model.excess(
                model.prepare(model.encode(case.rows.iloc[:, : len(model.columns)]))
            ).any():
                links.add(model.response.link.name)
    assert {"identity", "log"} <= links


def test_the_cases_are_not_trivial():
    models = {name: build().model._model for name, build in CASES.items()}
    assert {name for name in models if len(models[name].terms) == 1} == {"constant", "constant_tie"}
    kinds = {type(f).__name__ for m in models.values() for term in m.terms for f in term.hinges}
    assert kinds == {kind.__name__ for kind in KINDS.values()} - {"Withheld"}


def test_sql(case, dialect, query):
    sql = export.to_sql(case.model, "data", dialect, **case.options)
    assert_matches(query(table_script(case.rows), sql), case)


def test_python(case):
    assert_matches(run_python(case, list(expected(case))), case)


def test_c(case, tmp_path):
    assert_matches(run_c(case, list(expected(case)), tmp_path), case)


def test_gradients(case, tmp_path):
    X = case.rows.iloc[:, : case.model.n_features_in_]
    offset = case.rows[case.options["offset"]] if "offset" in case.options else None
    with warnings.catch_warnings(action="ignore"):
        truth = case.model.predict_deriv(X, offset)
    gradient = load_python(export.to_python(case.model, gradient=True, **case.options))["gradient"]
    in_python = [gradient(row) for row in case.rows.to_dict("records")]
    in_c = run_c_gradient(case, truth[0].size, tmp_path).reshape(truth.shape)
    for found in (in_python, in_c):
        np.testing.assert_allclose(found, truth, rtol=1e-7, atol=1e-7)


def test_a_zone_with_daylight_saving_is_followed_or_refused(dialect, query):
    case = cycles_case("Europe/Paris")
    assert_matches(run_python(case, ["prediction"]), case)
    assert "time hour of day" in export.to_latex(case.model)
    for refusing in (export.to_c, export.to_excel, export.to_onnx):
        with pytest.raises(ValueError, match=r"'time' follow the time zone Europe/Paris"):
            refusing(case.model)
    if dialect == "sqlite":
        with pytest.raises(ValueError, match="Europe/Paris, which sqlite cannot"):
            export.to_sql(case.model, "data", dialect)
        return
    script = "SET TimeZone = 'America/New_York';" + table_script(case.rows)
    assert_matches(query(script, export.to_sql(case.model, "data", dialect)), case)


@pytest.mark.parametrize("dialect", ["duckdb", "postgresql"])
@pytest.mark.parametrize("zone", ["CET", "EET", "MET", "WET", timezone(timedelta(hours=1), "CET")])
def test_a_zone_named_like_an_abbreviation_keeps_its_summer_time(zone, dialect, query):
    times = pd.Series(pd.date_range("2024-01-01", periods=600, freq="13h", tz=zone))
    X = times.to_frame("time")
    model = MARS(5, periodic_features={"time": "day"}).fit(X, np.cos(times.dt.hour * np.pi / 12))
    case = Case(model, X[::7])
    np.testing.assert_allclose(model.predict(X), np.cos(times.dt.hour * np.pi / 12), atol=0.02)
    assert_matches(query(table_script(case.rows), export.to_sql(model, "data", dialect)), case)


def test_a_fixed_offset_is_named_by_its_size():
    for zone in (timezone(timedelta(hours=1), "CET"), tz.tzoffset("Europe/Paris", 3600)):
        assert zone_name(zone) == "UTC+01:00"
    assert zone_name(tz.tzutc()) == zone_name(ZoneInfo("UTC")) == "UTC"
    assert zone_name(ZoneInfo("CET")) == "CET"


def test_onnx(case):
    assert_matches(run_onnx(case), case)


def test_spreadsheet(tmp_path):
    cases = {name: build() for name, build in CASES.items() if not name.startswith("more_terms")}
    with pytest.raises(ValueError, match="use to_workbook"):
        export.to_excel(cases.pop("many_ordered_classes").model)
    results = run_calc({name: (c, list(expected(c))) for name, c in cases.items()}, tmp_path)
    for name, case in cases.items():
        assert_matches(results[name], case, name)


def test_workbook(tmp_path):
    cases = {name: build() for name, build in CASES.items()}
    cases = {name: replace(case, rows=case.rows[-21:]) for name, case in cases.items()}
    for name, result in run_workbooks(cases, tmp_path).items():
        assert_matches(result[list(expected(cases[name]))], cases[name], name)


def test_sql_gives_the_main_reasons(dialect, query):
    table, signal, _ = mixed_table(200)
    model = MARS(14, 2).fit(table, signal)
    found = query(
        table_script(table.astype({"grade": str})),
        export.to_sql(model, "data", dialect, reasons=20),
    )
    parts = model.explain(table).drop(columns="baseline")
    for rank, order in enumerate(np.argsort(-parts.abs().to_numpy(), kind="stable").T[:3], 1):
        assert found[f"reason_{rank}"].tolist() == parts.columns[order].tolist()
        np.testing.assert_allclose(found[f"effect_{rank}"], parts.to_numpy()[range(200), order])
    assert found["reason_20"].isna().all()


@pytest.mark.parametrize("kind", ["two", "three", "ordered"])
def test_a_classifiers_reasons_push_towards_its_predicted_class(kind, dialect, query):
    table, signal, _ = mixed_table(300)
    noisy = signal + np.random.default_rng(0).normal(0, signal.std() / 2, 300)
    classes = pd.qcut(noisy, 2 if kind == "two" else 3, labels=False)
    model = MARSClassifier(10, ordinal=kind == "ordered").fit(table, classes)
    sql = export.to_sql(model, "data", dialect, reasons=4)
    found = query(table_script(table.astype({"grade": str})), sql)
    parts, scores = model.explain(table), model.decision_function(table)
    if kind == "three":
        rows = (parts.loc[k].xs(str(c), level="output") for k, c in enumerate(model.predict(table)))
        pushes = amounts = pd.DataFrame(rows).drop(columns="baseline")
    else:
        amounts = parts.drop(columns="baseline")
        pushes = amounts.mul(np.sign(scores - (kind == "ordered") * parts["baseline"]), axis=0)
    for rank, order in enumerate(np.argsort(-pushes.to_numpy(), kind="stable").T[:4], 1):
        is_push = pushes.to_numpy()[range(300), order] > 0
        assert found[f"reason_{rank}"].notna().tolist() == is_push.tolist()
        assert found[f"reason_{rank}"][is_push].tolist() == pushes.columns[order[is_push]].tolist()
        wanted = np.where(is_push, amounts.to_numpy()[range(300), order], np.nan)
        np.testing.assert_allclose(found[f"effect_{rank}"].astype(float), wanted)
    assert found["reason_4"].isna().any()


def test_sql_gives_the_points_of_the_card(dialect, query):
    X, y = portfolio(whole=False, n=1500)
    card = MARSClassifier(10, 2).fit(X, y > 12).banded(X, y > 12)
    scale = 500, 10, 40
    found = query(table_script(X), export.to_sql(card, "data", dialect, scale=scale))
    points = looked_up(export.to_rating_table(card, scale=scale), X, "points").sum(axis=1)
    assert found["points"].dtype.kind == "i"
    np.testing.assert_array_equal(found["points"], points)


def test_sql_gives_the_reasons_of_steps_special_values_and_tables(dialect, query):
    for model, X in ((jumpy_model(), jumpy_table()[0][:60]), postcodes(30)):
        found = query(table_script(X), export.to_sql(model, "data", dialect, reasons=1))
        parts = model.explain(X).drop(columns="baseline")
        assert found["reason_1"].tolist() == parts.abs().idxmax(axis=1).tolist()
        np.testing.assert_allclose(found["effect_1"].abs(), parts.abs().max(axis=1))


@pytest.fixture(scope="module")
def large_table():
    model, X = postcodes(10_000)
    rows = X[::1111].reset_index(drop=True)  # with the first level and the last
    rows.loc[10:13, "postcode"] = ["A", "P05000 ", "Z", None]
    return Case(model, rows)


def test_sql_holds_a_table_of_10_000_levels(large_table, dialect, query):
    sql = export.to_sql(large_table.model, "data", dialect)
    assert len(sql) < 100 * 10_000
    assert_matches(query(table_script(large_table.rows), sql), large_table)


def test_other_formats_hold_a_table_of_10_000_levels_or_refuse_it(large_table, tmp_path):
    names = ["prediction"]
    assert_matches(run_python(large_table, names), large_table)
    assert_matches(run_c(large_table, names, tmp_path), large_table)
    assert_matches(run_onnx(large_table), large_table)
    assert_matches(run_workbooks({"it": large_table}, tmp_path)["it"][names], large_table)
    with pytest.raises(ValueError, match=r"Excel allows 8,192.*to_workbook"):
        export.to_excel(large_table.model)
    with pytest.raises(ValueError, match=r"10,000 levels.*LaTeX holds 1,000"):
        export.to_latex(large_table.model)


def test_a_table_that_tells_empty_text_from_a_gap_is_refused_where_they_are_one():
    X = pd.DataFrame({"c": ["", "a", None] * 3})
    case = Case(with_table(MARS(1).fit(X, np.arange(9.0)), X, "c"), X)
    assert_matches(run_python(case, ["prediction"]), case)
    for refusing in (export.to_excel, export.to_onnx):
        with pytest.raises(ValueError, match="empty text in 'c'"):
            refusing(case.model)


def test_latex_writes_steps_special_values_and_tables():
    text = export.to_latex(jumpy_model(extrapolation="clip", loss="gamma"))
    for part in (
        r"[\text{age} < 21]",
        r"[\text{income} \ge 20]",
        r"[\text{income} \in \{-999\}]",
        r"\text{income} \in \{-999, 0\} \text{, hinges",
        r"\text{income} \text{ is held to }",
    ):
        assert part in text
    model, _ = postcodes(30)
    text, (table,) = export.to_latex(model, digits=17), model.basis_functions_[-1].hinges
    assert r"0.98 \cdot t_{1}(\text{postcode})" in text
    assert rf"t_{{1}}(\text{{P00007}}) ={{}}& {table.values[7]!r}" in text


def test_latex_compiles(tmp_path):
    cases = [build() for name, build in CASES.items() if not name.startswith("more_terms")]
    body = "\n".join(export.to_latex(case.model, **case.options) for case in cases)
    body += export.to_latex(postcodes(1000)[0])  # the most that it writes
    body = re.sub("[日本🙂]", "", body)  # pdfLaTeX has no font for these
    start = r"\documentclass{article}\usepackage{amsmath}\allowdisplaybreaks\begin{document}"
    (tmp_path / "model.tex").write_text(start + body + r"\end{document}", encoding="utf-8")
    run(program("pdflatex"), "-halt-on-error", "-no-shell-escape", "model.tex", cwd=tmp_path)


def test_sql_keeps_columns_and_reads_a_table_named_like_its_steps(dialect, query):
    case = CASES["boosted"]()
    script = table_script(case.rows.assign(score=case.rows.index, x_a="other", prediction=0.0))
    sql = export.to_sql(case.model, "inputs", dialect, keep=["score", "x_a", "a"])
    result = query(script + "ALTER TABLE data RENAME TO inputs;", sql)
    assert result.pop("score").tolist() == list(case.rows.index)
    assert set(result.pop("x_a")) == {"other"}
    np.testing.assert_allclose(result.pop("a"), case.rows.a, rtol=1e-15)
    assert_matches(result, case)


@pytest.mark.parametrize("name", ["counts_with_offset", "three_classes_with_offsets"])
def test_sql_gives_null_for_a_null_offset(name, dialect, query):
    case = CASES[name]()
    rows = case.rows.copy()
    rows.iloc[3, -1] = np.nan
    result = query(table_script(rows), export.to_sql(case.model, "data", dialect, **case.options))
    assert result.isna().all(axis=1).tolist() == (rows.index == 3).tolist()


def test_sql_reads_each_database_s_other_gap_as_missing(dialect, query):
    case = CASES["every_kind_of_column"]()
    gap = "''" if dialect == "sqlite" else "'NaN'"
    script = table_script(case.rows) + (
        f"CREATE TEMPORARY VIEW filled AS SELECT count, COALESCE(single, {gap}) AS single, "
        f'COALESCE(gappy, {gap}) AS gappy, flag, region, "when" FROM data;'
    )
    assert_matches(query(script, export.to_sql(case.model, "filled", dialect)), case)


@pytest.fixture(scope="module")
def by_date():
    X = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=60)})
    return MARS(minspan=1).fit(X, np.abs(np.arange(60) - 20.0))


@pytest.mark.parametrize(
    ("kind", "text"), [("DATE", "2024-02-10"), ("TIMESTAMPTZ", "2024-02-10 05:30:00+05:30")]
)
def test_dates_and_zoned_times_are_read_in_utc(by_date, kind, text, dialect, query):
    script = "" if dialect == "sqlite" else "SET TimeZone = 'America/New_York';"
    script += f"CREATE TEMPORARY TABLE data (day {kind}); INSERT INTO data VALUES ('{text}');"
    result = query(script, export.to_sql(by_date, "data", dialect))
    assert result.prediction[0] == pytest.approx(20, abs=1e-10)


SPELLINGS = ["01:00:00+01", "01:00:00+0100", "01:00+01:00", "05:30:00.000+0530", "00:00:00Z"]


def test_sqlite_reads_every_spelling_of_an_offset(by_date):
    cells = [f"2024-02-10{gap}{clock}" for clock in SPELLINGS for gap in "T "]
    cells += ["2024-02-09 19:00:00-05", "2024-02-09 20:30:00 -0330"]
    script = table_script(pd.DataFrame({"day": cells}))
    result = query_sqlite(script, export.to_sql(by_date, "data", "sqlite"))
    np.testing.assert_allclose(result.prediction, 20, atol=1e-10)


@pytest.mark.parametrize(
    ("values", "unreadable"),
    [
        (pd.date_range("2024-01-01", periods=2), ["10/02/2024", "now", "09:30", 2024, 1.7e9]),
        (pd.to_timedelta([1, 2], "h"), ["soon", "36:00:00", "09:30:00+01:00", "2024-02-10 09:30"]),
        ([1.5, 2.5], ["n/a", "1,500", "12 kg"]),
        ([False, True], ["maybe"]),
        (pd.Categorical([0, 7]), ["none"]),
    ],
    ids=["date", "duration", "number", "boolean", "code"],
)
def test_sqlite_gives_null_for_a_cell_that_it_cannot_read(values, unreadable):
    model = MARS().fit(pd.DataFrame({"c": pd.Series(values).repeat(9)}), [0] * 9 + [1] * 9)
    rows = ", ".join(["(NULL)", "('')", "('NaN')", *(f"({cell!r})" for cell in unreadable)])
    script = f"CREATE TABLE data (c); INSERT INTO data VALUES {rows};"
    result = query_sqlite(script, export.to_sql(model, "data", "sqlite", reasons=1))
    with warnings.catch_warnings(action="ignore"):
        (in_gap,) = model.predict(pd.DataFrame({"c": pd.Series(values).reindex([2])}))
    np.testing.assert_allclose(result.prediction[:3], in_gap, atol=1e-10)
    assert result[3:].isna().all(axis=None)


def test_python_reads_any_kind_of_date(by_date):
    predict = load_python(export.to_python(by_date))["predict"]
    day = pd.Timestamp("2024-02-10")
    zoned = day.tz_localize("UTC").tz_convert("Asia/Tokyo")
    for value in (day, day.date(), day.to_pydatetime(), day.to_datetime64(), zoned, "2024-02-10"):
        assert predict({"day": value}) == predict([value]) == pytest.approx(20, abs=1e-10)
    with pytest.warns(UserWarning, match="training median"):
        (filled,) = by_date.predict(pd.DataFrame({"day": [pd.NaT]}))
    assert predict([None]) == predict([pd.NaT]) == predict([pd.NA]) == pytest.approx(filled)


def levels_model(levels):
    """Each level has its own prediction."""
    X = pd.DataFrame({"c": levels * 4})
    model = MARS(penalty=0, categorical_features=["c"]).fit(X, [*range(len(levels))] * 4)
    np.testing.assert_allclose(model.predict(X)[: len(levels)], range(len(levels)), atol=1e-9)
    return model


CASELESS = """CREATE COLLATION pg_temp.caseless
    (provider = icu, locale = 'und-u-ks-level2', deterministic = false);"""
DAYS = [date(2024, 1, day) for day in (1, 2, 3)]
SPANS = [timedelta(hours=hours) for hours in (1.5, 9, 36)]
STORED = {  # the engine, the column's type, the levels in training, and the cells
    "padded": ("postgresql", "CHAR(4)", ["a   ", "bb  ", "cccc"], ["a", "bb", "cccc"]),
    "trimmed": ("postgresql", "CHAR(4)", ["a", "bb", "cccc"], ["a", "bb", "cccc"]),
    "trailing blank": ("postgresql", "TEXT", ["a", "a ", ""], ["a", "a ", ""]),
    "real": ("postgresql", "REAL", [0.1, 0.2, 0.3], [0.1, 0.2, 0.3]),
    "single": ("duckdb", "FLOAT", [0.1, 0.2, 0.3], [0.1, 0.2, 0.3]),
    "widened": ("sqlite", "REAL", np.float32([0.1, 0.2, 0.3]).tolist(), [0.1, 0.2, 0.3]),
    "icu": ("postgresql", "TEXT COLLATE pg_temp.caseless", ["a", "A", "b"], ["a", "A", "b"]),
    "nocase": ("sqlite", "TEXT COLLATE NOCASE", ["a", "A", "b"], ["a", "A", "b"]),
    "rtrim": ("sqlite", "TEXT COLLATE RTRIM", ["a", "a ", "b"], ["a", "a ", "b"]),
    "collated": ("duckdb", "TEXT COLLATE NOCASE", ["a", "A", "b"], ["a", "A", "b"]),
    "words": ("sqlite", "TEXT", [False, True], ["False", "True"]),
    "codes as text": ("sqlite", "TEXT", [1, 2**60, 2**60 + 1], ["1.0", 2**60, 2**60 + 1]),
    **{f"dates in {name}": (name, "DATE", DAYS, DAYS) for name in DIALECTS},
    **{f"times in {name}": (name, "TIMESTAMP", DAYS, pd.to_datetime(DAYS)) for name in DIALECTS},
    **{
        f"intervals in {name}": (name, "INTERVAL", SPANS, pd.to_timedelta(SPANS))
        for name in DIALECTS
    },
    **{f"days in {name}": (name, "FLOAT8", SPANS, [0.0625, 0.375, 1.5]) for name in DIALECTS},
    **{
        f"clocks in {name}": (name, "TIME", SPANS[:2], ["01:30:00", "09:00:00"])
        for name in DIALECTS
    },
}


@pytest.mark.parametrize(("dialect", "kind", "levels", "cells"), STORED.values(), ids=STORED)
def test_sql_finds_a_level_however_it_is_stored(dialect, kind, levels, cells, query):
    rows = ", ".join(f"('{cell}')" for cell in cells)
    script = CASELESS * ("caseless" in kind)
    script += f"CREATE TEMPORARY TABLE data (c {kind}); INSERT INTO data VALUES {rows};"
    result = query(script, export.to_sql(levels_model(levels), "data", dialect))
    np.testing.assert_allclose(result.prediction, range(len(levels)), atol=1e-9)


def test_sqlite_reads_booleans_that_were_imported_as_words():
    model = MARS().fit(pd.DataFrame({"on": [False, True] * 9}), [0, 1] * 9)
    script = "CREATE TABLE data ([on]); INSERT INTO data VALUES ('True'), ('false'), ('t'), (1);"
    result = query_sqlite(script, export.to_sql(model, "data", "sqlite"))
    np.testing.assert_allclose(result.prediction, [1, 0, 1, 1], atol=1e-9)


def test_python_finds_a_level_whatever_type_carries_it():
    cases = [
        (DAYS, [pd.Timestamp("2024-01-01"), "2024-01-02", np.datetime64("2024-01-03")]),
        (SPANS, [time(1, 30), np.timedelta64(9, "h"), 1.5]),
        ([0.1, 0.2, 0.3], [np.float32(0.1), Decimal("0.20"), "0.3"]),
        ([2**60, 2**60 + 1, 1], [np.int64(2**60), str(2**60 + 1), 1.0]),
    ]
    for levels, cells in cases:
        predict = load_python(export.to_python(levels_model(levels)))["predict"]
        assert [predict([cell]) for cell in cells] == pytest.approx([0, 1, 2], abs=1e-9)


def hours_model(zone):
    """It predicts the hours since the start of 2024 in UTC."""
    times = pd.date_range("2024-01-01", periods=60, freq="6D", tz="UTC").tz_convert(zone)
    return MARS().fit(pd.DataFrame({"t": times}), 144.0 * np.arange(60))


# Winter, summer, and the times that Paris skips and repeats.
CLOCKS = ["2024-01-02 00:00", "2024-07-01 00:00", "2024-03-31 02:30", "2024-10-27 02:30"]
LEADS = {"CET": [1, 2, 1, 1], "Europe/Paris": [1, 2, 1, 1], "UTC-03:30": [-3.5] * 4}


def hours_at(leads):
    return (pd.to_datetime(CLOCKS) - pd.Timestamp("2024")) / pd.Timedelta(hours=1) - np.array(leads)


@pytest.mark.parametrize("zone", LEADS)
def test_python_reads_a_time_with_no_zone_in_that_of_training(zone):
    predict = load_python(export.to_python(hours_model(zone)))["predict"]
    np.testing.assert_allclose([predict([clock]) for clock in CLOCKS], hours_at(LEADS[zone]))
    np.testing.assert_allclose([predict([f"{clock}+09"]) for clock in CLOCKS], hours_at(9))


@pytest.mark.parametrize("zone", LEADS)
def test_sql_reads_a_time_with_no_zone_in_that_of_training(zone, dialect, query):
    def predictions(kind, suffix):
        script = "" if dialect == "sqlite" else "SET TimeZone = 'America/New_York';"
        rows = ", ".join(f"('{clock}:00{suffix}')" for clock in CLOCKS)
        script += f"CREATE TEMPORARY TABLE data (t {kind}); INSERT INTO data VALUES {rows};"
        return query(script, export.to_sql(hours_model(zone), "data", dialect)).prediction

    np.testing.assert_allclose(predictions("TIMESTAMPTZ", "+09"), hours_at(9))
    if dialect == "sqlite" and not zone.startswith("UTC"):
        assert predictions("TIMESTAMP", "").isna().all()
    else:
        np.testing.assert_allclose(predictions("TIMESTAMP", ""), hours_at(LEADS[zone]))


def test_a_time_with_no_zone_is_not_guessed_if_the_training_zone_has_no_name(dialect, query):
    model = hours_model(tz.gettz("Europe/Paris"))
    naive = pd.DataFrame({"t": pd.to_datetime(CLOCKS)})
    sql = export.to_sql(model, "data", dialect)
    assert query(table_script(naive), sql).prediction.isna().all()
    zoned = naive.assign(t=naive.t.dt.tz_localize("UTC"))
    np.testing.assert_allclose(query(table_script(zoned), sql).prediction, hours_at(0))
    with pytest.raises(ValueError, match="needs a time zone"):
        load_python(export.to_python(model))["predict"]([CLOCKS[0]])
