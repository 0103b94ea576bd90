"""Workbooks, Parquet files and folders, and what `predict` writes and warns of."""

import io
import re
import zipfile
from datetime import date, datetime, time, timedelta
from pathlib import Path

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from python_calamine import CalamineWorkbook

import pymars
from pymars._cli.tables import parquet
from pymars._cli.tables.files import Hints, open_table

X = np.arange(60.0)
LINE = pd.DataFrame({"x": X, "y": 2 * X})


@pytest.fixture
def predict(run):
    def predict(arguments, *messages):
        return pd.read_csv(io.StringIO(run(f"predict {arguments}", *messages)))["prediction"]

    return predict


@pytest.fixture
def line():
    """line.json, a model of y = 2x for x from 0 to 59."""
    pymars.MARS().fit(LINE[["x"]], LINE["y"]).save("line.json")


def write_book(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("book.XLSX")


def write_folder(frames):
    for name, frame in frames.items():
        Path("parts", name).parent.mkdir(parents=True, exist_ok=True)
        frame.to_parquet(Path("parts", name))


def columns(path, **hints):
    table = open_table(Path(path), ["x"], Hints(**hints))
    return {name: table.inferred(name, "").tolist() for name in table.names}


def inputs_of(path):
    return list(pymars.load(path).feature_names_in_)


@pytest.mark.parametrize("decimal", [None, "comma"])
def test_a_workbooks_cells_keep_their_meaning(decimal):
    cells = {"x": 1.234, "typed": "2,5", "day": date(2024, 1, 31), "ok": True}
    cells |= {"wait": timedelta(hours=26), "clock": time(9, 30)}
    write_book(Notes=[["Notes come first"]], Sales=[["Sales"], [], [*cells], [*cells.values()]])
    with pytest.warns(UserWarning, match="header, which is row 3"):
        found = columns("book.XLSX", decimal=decimal)
    read = {"typed": 2.5, "day": pd.Timestamp("2024-01-31"), "clock": timedelta(hours=9.5)}
    assert found == {name: [value] for name, value in (cells | read).items()}


def test_a_time_of_day_in_a_workbook_can_pass_midnight():
    write_book(Shifts=[["x"], [0.5], [0.75], [0.875], [1], [1.25]])
    book = openpyxl.load_workbook("book.XLSX")
    for cell in book.active["A"]:
        cell.number_format = "h:mm"
    book.save("book.xlsx")
    assert columns("book.xlsx")["x"] == [timedelta(hours=h) for h in (12, 18, 21, 24, 30)]


@pytest.mark.parametrize(
    ("ending", "is_stored"),
    [("><f>1</f><v/>", False), ("><f>1</f><v>0</v>", False), (' t="str"><f>""</f><v/>', True)],
    ids=["openpyxl", "XlsxWriter", "an empty result"],
)
def test_formulas_with_no_stored_value_are_named(run, line, ending, is_stored):
    write_book(Notes=[["=1"]], Data=[["x", "z"], [1, 1], [2, "=1"]])
    with zipfile.ZipFile("book.XLSX") as old, zipfile.ZipFile("new.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub("><f>1</f><v.*?(?=</c>)", ending, old.read(name).decode()))
    cause = "sheet 'Data' has 1 formula with no stored value, from cell B3"
    assert len(run("predict line.json new.xlsx", *[cause] * (not is_stored)).splitlines()) == 3


def test_an_error_describes_the_sheet_that_nearly_fits(run):
    write_book(Notes=[["author", "date"], ["me", 1]], Sales=[["size", "prices"], [1, 2]])
    run("fit book.XLSX --target price", "sheet 'Sales' has no .* mean 'prices'", status=1)
    run("fit book.XLSX --target price --sheet Costs", "no sheet 'Costs'", status=1)


def test_every_named_column_helps_to_choose_the_sheet(run):
    write_book(Old=[["x", "y"], [1, 2]], New=[["x", "y", "w"], [1, 2, 1], [2, 3, 1]])
    assert "sheet 'New'" in run("fit book.XLSX --target y --weights w")


@pytest.mark.parametrize("data", ["parts", "parts/0.parquet"])
@pytest.mark.parametrize("labels", [pd.RangeIndex(5, 65), pd.Index(X**2)], ids=["range", "stored"])
def test_an_index_is_no_input_unless_asked_for(run, data, labels):
    write_folder({"0.parquet": LINE.set_axis(labels.rename("rank"))})
    run(f"fit {data} --target y -o m.json", "Left out 'rank'.*--keep-index")
    assert inputs_of("m.json") == ["x"]
    copied = pd.read_csv(io.StringIO(run(f"predict m.json {data} --id rank")))
    assert list(copied["rank"]) == list(labels)
    run(f"fit {data} --target y --keep-index -o m.json")
    assert inputs_of("m.json") == ["x", "rank"]


def test_a_folder_skips_unnamed_indexes_and_what_spark_skips(run):
    write_folder({"0.parquet": LINE[:30], "1.parquet": LINE.iloc[[40, 31, 59]]})
    write_folder(dict.fromkeys(["_temporary/0/2.parquet", ".old/2.parquet", ".2.parquet"], LINE))
    assert "33 rows" in run("fit parts --target y -o m.json")
    assert inputs_of("m.json") == ["x"]


def test_folder_names_are_columns(run, predict):
    names = ["year=2023/_shop=a%2Fb", "year=2024/_shop=__HIVE_DEFAULT_PARTITION__"]
    write_folder({f"{name}/0.pq": LINE.assign(y=2 * X + 50 * k) for k, name in enumerate(names)})
    out = run("fit parts --target y -o m.json")
    assert re.search("year +category +2 levels: 2023, 2024\n +_shop .* a/b; has gaps", out)
    assert_allclose(predict("m.json parts"), [*2 * X, *2 * X + 50], atol=1e-9)


def test_files_with_other_columns_are_refused(run):
    write_folder({"0.parquet": LINE, "1.parquet": LINE.assign(z=1)})
    run("fit parts --target y", "1.parquet has a column 'z', which other files lack", status=1)


def test_a_repeated_name_is_refused(run):
    pq.write_table(pa.table([X, -X, X], names=["x", "x", "y"]), "a.parquet")
    run("fit a.parquet --target y", "several columns named 'x'", status=1)


def test_a_large_file_is_read_in_pieces(run, line, monkeypatch):
    monkeypatch.setattr(parquet, "_PIECE_CELLS", 70)
    Path("parts").mkdir()
    LINE.rename_axis("n").to_parquet("parts/0.parquet", row_group_size=10)
    assert open_table(Path("parts"), [], Hints()).frame.npartitions == 3
    result = pd.read_csv(io.StringIO(run("predict line.json parts --id n")))
    assert_allclose(result, LINE, atol=1e-9)


def test_an_order_is_gathered_from_all_the_files(run):
    rows = LINE.assign(x=pd.Categorical(X // 15, ordered=True))
    write_folder({"0.parquet": rows[30:], "1.parquet": rows[:30], "2.parquet": rows[:0]})
    assert re.search("x +ordered +4 levels: 0, 1, 2, 3", run("fit parts --target y"))


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([f"{x},5" for x in range(60)], "number"),
        ([None] * 30 + [str(x) for x in range(30)], "number"),
        (pd.date_range("2024-01-20", periods=60).strftime("%d/%m/%Y"), "date"),
        (["true"] * 20 + ["false"] * 40, "boolean"),
        (["10001"] * 40 + ["00712"] * 20, "category"),
    ],
)
def test_text_in_a_folder_is_read_as_in_one_file(run, predict, cells, kind):
    rows = LINE.assign(x=pd.array(cells, "string"))
    write_folder({"0.parquet": rows[:30], "1.parquet": rows[30:]})
    rows.to_parquet("all.parquet")
    assert re.search(f"x +{kind} ", run("fit parts --target y -o parts.json"))
    run("fit all.parquet --target y -o all.json")
    assert_allclose(predict("parts.json parts"), predict("all.json all.parquet"), atol=1e-8)


def test_a_stray_cell_in_a_folder_is_refused(run):
    texts = LINE.astype(str)
    write_folder({"0.parquet": texts[:30], "1.parquet": texts[30:].replace("40.0", "forty")})
    run("fit parts --target y", "'forty' in column 'x' is not a number", status=1)


def test_a_folder_key_keeps_its_leading_zeros(run, predict):
    shifts = {"01234": 50, "1234": 0, "56789": 0}
    write_folder({f"zip={code}/0.pq": LINE.assign(y=2 * X + k) for code, k in shifts.items()})
    pd.concat(LINE.assign(zip=code, y=2 * X + k) for code, k in shifts.items()).to_csv(
        "all.csv", index=False
    )
    for fitted, predicted in (("all.csv", "parts"), ("parts", "all.csv")):
        assert "3 levels: 01234, 1234, 56789" in run(f"fit {fitted} --target y -o m.json")
        assert_allclose(predict(f"m.json {predicted}"), [*2 * X + 50, *2 * X, *2 * X], atol=1e-9)


def test_parquet_is_known_by_its_contents(run):
    write_folder({"0.parquet": LINE[:20], "000000_0": LINE[20:40], "2.parquet.gzip": LINE[40:]})
    Path("parts/README").write_text("PAR1 is how these files begin.")
    assert "60 rows" in run("fit parts --target y")
    assert "20 rows" in run("fit parts/000000_0 --target y")


@pytest.mark.parametrize("data", ["parts", "parts/0.parquet"])
def test_sparks_times_reach_any_year(run, data):
    ends = [datetime(1500, 1, 1), datetime(2024, 1, 31, 9, 30, 0, 5), datetime(9999, 12, 31)]
    Path("parts").mkdir()
    rows = pa.table({"x": ends * 20, "y": X % 3})
    pq.write_table(rows, "parts/0.parquet", use_deprecated_int96_timestamps=True)
    assert columns("parts/0.parquet")["x"][:3] == ends
    assert "1500-01-01 to 9999-12-31" in run(f"fit {data} --target y")


@pytest.mark.parametrize("data", ["parts", "parts/0.parquet"])
@pytest.mark.parametrize(("unit", "last"), [("M", "2024-12-01"), ("Q", "2034-10-01")])
def test_a_period_is_the_date_on_which_it_starts(run, data, unit, last):
    periods = pd.Series(pd.period_range("2020-01", periods=60, freq=unit))
    write_folder({"0.parquet": LINE.assign(x=periods.mask(X == 7))})
    assert re.search(f"x +date +2020-01-01 to {last}; has gaps", run(f"fit {data} --target y"))


def test_parquets_own_intervals_and_uuids():
    key = "f838d362-7fbd-40a6-9210-c19b18b503fa"
    duckdb.sql(f"SELECT INTERVAL 26 HOUR AS x, '{key}'::UUID AS id").write_parquet("a.parquet")
    assert columns("a.parquet") == {"x": [timedelta(hours=26)], "id": [key]}


@pytest.mark.parametrize("data", ["parts", "parts/0.parquet"])
def test_long_codes_are_copied_exactly(run, line, data):
    codes = [2**53 + 1, None, 2**63 - 1]
    Path("parts").mkdir()
    pl.DataFrame({"id": codes, "x": [1, 2, 3]}).write_parquet("parts/0.parquet")
    for name in ("out.csv", "out.parquet", "out.xlsx"):
        run(f"predict line.json {data} --id id -o {name}")
    assert pl.read_csv("out.csv")["id"].to_list() == codes
    assert pl.read_parquet("out.parquet")["id"].to_list() == codes
    cells = openpyxl.load_workbook("out.xlsx").active["A"][1:]
    assert [cell.value for cell in cells] == [code and str(code) for code in codes]


def test_the_outputs_name_chooses_its_format(run, line):
    ids = ["=1+1", "007", "#N/A"]
    LINE[:3].assign(id=ids).to_csv("new.csv", index=False)
    for name in ("out.tsv", "out.parquet", "out.xlsx"):
        run(f"predict line.json new.csv --id id -o {name}")
    assert Path("out.tsv").read_text().startswith("id\tprediction\n'=1+1\t")
    assert list(pd.read_parquet("out.parquet")["id"]) == ids
    labels, predictions = openpyxl.load_workbook("out.xlsx").active.iter_cols(min_row=2)
    assert [(cell.value, cell.data_type) for cell in labels] == [(own, "s") for own in ids]
    assert_allclose([cell.value for cell in predictions], [0, 2, 4], atol=1e-9)


@pytest.mark.parametrize(
    "ids",
    [
        ["a_x0020_b", "_x000D__x005F_", "_x0041_x0042_", " _x0020_ ", "a\nb\tc"],
        [0.1 + 0.2, 2.0**60 + 256, 1.5],
        [date(1850, 6, 1), date(1899, 12, 31), date(1900, 2, 28), date(1900, 3, 1)],
        [datetime(1850, 6, 1, 9), datetime(2024, 1, 1, 9, 0, 0, 5), datetime(2024, 1, 1, 9)],
        [timedelta(hours=-1), timedelta(microseconds=5), timedelta(hours=26)],
    ],
    ids=["text", "floats", "dates", "times", "durations"],
)
def test_a_workbook_gets_ids_exactly(run, line, ids):
    pq.write_table(pa.table({"x": X[: len(ids)], "id": ids}), "new.parquet")
    run("predict line.json new.parquet --id id -o out.xlsx")
    with CalamineWorkbook.from_path("out.xlsx") as book:
        by_calamine = [row[0] for row in book.get_sheet_by_index(0).to_python()[1:]]
    by_openpyxl = [cell.value for cell in openpyxl.load_workbook("out.xlsx").active["A"][1:]]
    parse = {date: pd.Timestamp, datetime: pd.Timestamp, timedelta: pd.Timedelta}
    exact = parse.get(type(ids[0]), lambda cell: cell)
    assert [*map(exact, by_calamine)] == [*map(exact, by_openpyxl)] == [*map(exact, ids)]
    assert type(by_calamine[-1]) is type(ids[-1])


@pytest.mark.parametrize(
    "text",
    ["a\x01", "a\r\nb", "a\uffff", "\t", "a" * 40_000],
    ids=["control", "return", "FFFF", "blank", "long"],
)
def test_text_that_a_workbook_cannot_hold_is_refused(run, line, text):
    LINE.assign(id=text).to_csv("new.csv", index=False)
    run("predict line.json new.csv --id id -o out.xlsx", "cannot hold.*column 'id'", status=1)
    assert not Path("out.xlsx").exists()


def test_rows_far_outside_get_one_warning_and_can_be_clipped(run, predict, line):
    new = pd.DataFrame({"x": [61, 100]})
    write_folder({"0.parquet": new, "1.parquet": -new})
    warning = r"3 rows far outside the training range of 'x' \(3\)"
    assert_allclose(predict("line.json parts", f"{warning}.*--clip"), [122, 200, -122, -200])
    assert_allclose(predict("line.json parts --clip"), [118, 118, 0, 0], atol=1e-9)
    LINE.to_csv("line.csv", index=False)
    run("fit line.csv --target y --extrapolation clip -o m.json")
    assert_allclose(predict("m.json parts", f"{warning}.*holds"), [118, 118, 0, 0], atol=1e-9)


def test_extrapolation_defaults_to_the_estimators_own(run):
    LINE.to_csv("line.csv", index=False)
    for options, rule in {"": "auto", "--extrapolation linear": "linear"}.items():
        run(f"fit line.csv --target y --auto --max-terms 3 {options} -o m.json")
        assert pymars.load("m.json").extrapolation == rule


def test_next_years_dates_are_noticed_and_read_by_the_training_clock(run, predict):
    days = pd.date_range("2024-01-01", periods=60, tz="Asia/Tokyo")
    LINE.assign(x=days).to_csv("days.csv", index=False)
    run("fit days.csv --target y -o m.json")
    Path("new.csv").write_text("x\n2025-01-01 09:00\n")
    message = "1 row far outside the training range of 'x'"
    assert_allclose(predict("m.json new.csv", message), 2 * 366.375)


def test_merged_spellings_are_recorded_and_new_ones_are_reported(run, predict):
    shops = ["north"] * 20 + ["North", "north "] + ["south"] * 38
    pd.DataFrame({"shop": shops, "y": 5.5 * (X < 22)}).to_csv("shops.csv", index=False)
    run("fit shops.csv --target y -o m.json", "read 'North' as 'north'")
    assert_allclose(pymars.load("m.json").predict(pd.DataFrame({"shop": shops[20:22]})), 5.5)
    assert_allclose(predict("m.json shops.csv")[:22], 5.5)
    Path("new.csv").write_text("shop\nNorth\nNORTH\n")
    assert_allclose(predict("m.json new.csv", "read 'NORTH' as 'north', which an export"), 5.5)


def test_a_target_of_durations_counts_in_days(run, predict):
    LINE.assign(y=pd.to_timedelta(6 * X, unit="h")).to_csv("waits.csv", index=False)
    assert "y holds durations" in run("fit waits.csv --target y -o m.json")
    assert_allclose(predict("m.json waits.csv"), X / 4, atol=1e-9)


@pytest.mark.parametrize(
    ("levels", "cell"),
    [
        ([date(2024, 1, 31), date(2024, 2, 1)], "31/01/2024"),
        ([timedelta(hours=26.5), timedelta(hours=1)], "26:30:00"),
        ([time(21, 30), time(1)], "9:30 PM"),
    ],
)
def test_a_category_of_times_matches_any_spelling(predict, levels, cell):
    estimator = pymars.MARS(categorical_features=["x"])
    estimator.fit(pd.DataFrame({"x": [levels[0]] * 10 + [levels[1]] * 50}), X < 10).save("m.json")
    Path("new.csv").write_text(f"x\n{cell}\n")
    assert_allclose(predict("m.json new.csv"), 1)


def test_times_that_a_model_has_as_text_still_match(predict):
    waits = [timedelta(hours=26)] * 10 + [time(9, 30)] * 10 + [time(1)] * 40
    texts, y = pd.DataFrame({"x": [*map(str, waits)]}), (X < 10) + 1.0 * (X < 20)
    pymars.MARS().fit(texts, y).save("m.json")
    texts.to_csv("new.csv", index=False)
    write_book(Waits=[["x"], *zip(waits)])
    assert_allclose(predict("m.json new.csv"), y, atol=1e-9)
    assert_allclose(predict("m.json book.XLSX"), y, atol=1e-9)


@pytest.mark.parametrize("unit", ["us", "days"])
def test_durations_are_refused_where_the_model_takes_numbers(run, unit):
    waits = pd.DataFrame({"x": pd.to_timedelta(X, unit="h").as_unit("us")})
    waits.to_parquet("waits.parquet")
    pymars.MARS().fit(waits / pd.Timedelta(1, unit), X).save("m.json")
    run("predict m.json waits.parquet", "durations in 'x', but the model takes numbers", status=1)


def test_a_folder_is_tuned_judged_and_predicted_as_a_file_is(run):
    rows = LINE.assign(y=LINE["y"] + np.sin(X), shop=np.where(X % 3, "north", "south"))
    write_folder({"0.parquet": rows[:25], "1.parquet": rows[25:]})
    rows.to_parquet("all.parquet")
    run("fit parts --target y --auto --max-terms 4 --max-degree 1 -o m.json")
    assert run("evaluate m.json parts --by shop") == run("evaluate m.json all.parquet --by shop")
    run("report m.json parts -o page.html")
    assert "Actual against expected" in Path("page.html").read_text()
    run("report m.json parts --bootstrap 20 -o page.html", "needs the rows in memory", status=1)

    run("predict m.json parts --id x --interval 0.8 -o out/")
    assert len(list(Path("out").glob("*.parquet"))) == 2
    expected = pd.read_csv(io.StringIO(run("predict m.json all.parquet --id x --interval 0.8")))
    assert_allclose(pd.read_parquet("out"), expected)
    run("predict m.json parts -o out/", "empty", status=1)


def test_only_a_visible_sheet_is_read_unless_one_is_named(run):
    write_book(Old=[["x", "y"], [1, 2], [2, 3], [3, 5]], New=[["x", "y"], [1, 2], [2, 3]])
    book = openpyxl.load_workbook("book.XLSX")
    book["Old"].sheet_state = "hidden"
    book.active = 1
    book.save("book.xlsx")
    assert "2 rows from book.xlsx, sheet 'New'" in run("fit book.xlsx --target y")
    assert "3 rows from book.xlsx, sheet 'Old'" in run("fit book.xlsx --target y --sheet Old")


def test_a_far_cell_matters_only_on_the_sheet_that_is_needed(run):
    write_book(Notes=[["z"]], Data=[["x", "y"], [1, 2], [2, 3]])
    book = openpyxl.load_workbook("book.XLSX")
    book["Notes"]["XFD1048576"] = "stray"
    book.save("book.xlsx")
    assert "sheet 'Data'" in run("fit book.xlsx --target y")
    run("fit book.xlsx --target z", "sheet 'Notes' cannot be read", status=1)


@pytest.mark.parametrize("options", ["", "--categorical region"])
@pytest.mark.parametrize("word", ["NA", "N/A", "null"])
def test_a_word_for_a_gap_is_a_level_of_text_on_every_route(run, predict, word, options):
    effects = {"EU": 0.5, word: 10.5, None: 4.5, "APAC": 0.5}
    rows = pd.DataFrame({"region": [*effects] * 15, "y": [*effects.values()] * 15})
    rows.to_csv("a.csv", index=False)
    run(f"fit a.csv --target y {options} -o m.json")
    assert_allclose(predict("m.json a.csv"), rows["y"])
    assert_allclose(pymars.load("m.json").predict(rows[["region"]]), rows["y"])
    query = run("export m.json --to sql --table rows")
    assert_allclose(duckdb.sql(query).df()["prediction"], rows["y"])


def test_na_is_a_class_among_codes_and_a_gap_among_other_labels(run):
    LINE.assign(y=np.repeat(["EU", "NA", "APAC"], 20)).to_csv("codes.csv", index=False)
    run("fit codes.csv --target y --max-terms 3 -o m.json")
    assert list(pymars.load("m.json").classes_) == ["APAC", "EU", "NA"]
    LINE.assign(y=np.repeat(["YES", "NA", "NO"], 20)).to_csv("answers.csv", index=False)
    run("fit answers.csv --target y --max-terms 3 -o m.json", "Left out 20 rows with no 'y'")
    assert list(pymars.load("m.json").classes_) == ["NO", "YES"]
    run("evaluate m.json answers.csv", "Left out 20 rows")


def test_padded_digits_are_numbers_where_an_option_needs_numbers(run):
    LINE.assign(x=[f"{hour % 24:02}" for hour in range(60)]).to_csv("a.csv", index=False)
    assert re.search("x +category +24 levels", run("fit a.csv --target y"))
    for option in ("--increasing x", "--periodic x=24"):
        assert re.search("x +number +0 to 23", run(f"fit a.csv --target y {option}"))


def sorted_rows(**counter):
    y = np.repeat([0.5, 1.5, 2.5], 20)
    return pd.DataFrame({**counter, "size": y + np.sin(X), "y": y})


COUNTERS = {
    "Id": X + 1,
    "Unnamed: 0": X,
    "Probe": X + 1,
    "X": X + 1,
    "ticket": X + 50_001,
    "rank": X[::-1] + 1,
    "customerID": X**2,
    "row_id": np.random.default_rng(0).permutation(X),
}


@pytest.mark.parametrize(("name", "numbers"), COUNTERS.items(), ids=list(COUNTERS))
def test_a_column_that_numbers_the_rows_is_left_out(run, name, numbers):
    rows = sorted_rows(**{name: numbers.astype(int)})
    rows.to_csv("a.csv", index=False)
    write_folder({"0.parquet": rows[:30], "1.parquet": rows[30:]})
    for data in ("a.csv", "parts"):
        run(f"fit {data} --target y -o m.json", f"Left out '{name}', which numbers the rows")
        assert inputs_of("m.json") == ["size"]


@pytest.mark.parametrize(
    "option", ["--keep-index", "--increasing n", "--periodic n=7", "--keep 'max(0, n - 9)'"]
)
def test_row_numbers_are_an_input_if_asked_for(run, option):
    sorted_rows(n=X).to_csv("a.csv", index=False)
    run(f"fit a.csv --target y {option} -o m.json")
    assert inputs_of("m.json") == ["n", "size"]


@pytest.mark.parametrize(
    "column", [{"Jahr": X + 1960}, {"day": X + 1}, {"cm": X + 140}, {"store_id": X // 2}]
)
def test_a_quantity_that_rises_with_the_rows_is_an_input(run, column):
    sorted_rows(**column).to_csv("a.csv", index=False)
    run("fit a.csv --target y -o m.json")
    assert inputs_of("m.json") == [*column, "size"]


@pytest.mark.parametrize("name", ["voltage", "X"])
def test_a_sweep_in_steps_of_one_is_an_input(run, name):
    pd.DataFrame({name: X + 1, "size": np.sin(X), "y": abs(X - 20)}).to_csv("a.csv", index=False)
    run("fit a.csv --target y -o m.json")
    assert inputs_of("m.json") == [name, "size"]


def test_a_count_that_starts_again_in_each_file_is_an_input(run):
    write_folder(dict.fromkeys(["0.parquet", "1.parquet"], sorted_rows(flight=X)))
    run("fit parts --target y -o m.json")
    assert inputs_of("m.json") == ["flight", "size"]


def test_a_cycle_follows_the_offset_that_times_are_written_with(run):
    hours = pd.date_range("2024-01-01", periods=60, freq="h", tz="Asia/Tokyo")
    pd.DataFrame({"x": hours, "y": np.cos((X - 19) * np.pi / 12)}).to_csv("a.csv", index=False)
    out = run("fit a.csv --target y --periodic x=day -o m.json", r"follow UTC\+09:00.*--zone")
    assert re.search(r"hour of day; (19|7) ", out)


@pytest.mark.parametrize("data", ["a.csv", "parts"])
def test_categories_reach_the_estimator_as_categoricals(run, monkeypatch, data):
    def refuse(estimator, inputs, *_):
        raise ValueError(f"Got {inputs['zip'].dtype}.")

    rows = LINE.assign(zip=["00712", "10001"] * 30)
    rows.to_csv("a.csv", index=False)
    write_folder({"0.parquet": rows})
    monkeypatch.setattr(pymars.MARS, "fit", refuse)
    run(f"fit {data} --target y", "Got category", status=1)
