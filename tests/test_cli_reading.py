"""Files as people save and type them read as the clean file does, or name the trouble."""

import datetime
import re

import duckdb
import openpyxl
import pandas as pd
import pytest

from pymars._cli.tables.files import Hints, open_table
from pymars._model.columns import Column

CLEAN = """\
price,size,region,sold,ok
1234.5,12,north,2024-01-15,true
99.25,,south,2024-02-03,false
-15000.75,1500,north,2023-12-01,true
"""
EXPECTED = {
    "price": [1234.5, 99.25, -15000.75],
    "size": [12, None, 1500],
    "region": ["north", "south", "north"],
    "sold": [pd.Timestamp(day) for day in ("2024-01-15", "2024-02-03", "2023-12-01")],
    "ok": [True, False, True],
}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def values(series):
    return [None if pd.isna(value) else value for value in series]


def contents(table):
    return {name: values(table.inferred(name, "--categorical")) for name in EXPECTED}


def dates_as(pattern):
    return re.sub(r"\d{4}-\d\d-\d\d", lambda day: f"{pd.Timestamp(day[0]):{pattern}}", CLEAN)


@pytest.fixture
def read(tmp_path):
    def read(text, saved_as="utf-8", **hints):
        path = tmp_path / "data [1].csv"
        path.write_bytes(text.encode(saved_as))
        return open_table(path, ["price"], Hints(**hints))

    return read


@pytest.fixture
def column(read):
    def column(*cells, **hints):
        table = read("price\tn\n" + "".join(f"{cell}\t1\n" for cell in cells), **hints)
        return values(table.inferred("price", "--categorical"))

    return column


SAME = {
    "clean": CLEAN,
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234,", "1.234,").replace(";1500", ";1.500"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace(",1500", ',"1,500"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " , "),
    "byte-order mark": "\ufeff" + CLEAN,
    "line ends": CLEAN.replace("\n", "\r\n", 1).replace("e\n", "e\r", 1),
    "empty rows": "\n" + CLEAN.replace("true\n", "true\n\n  \n,,,,\n"),
    "empty column": CLEAN.replace("\n", ",\n"),
    "capitals": CLEAN.replace("price", "PRICE").replace("true", "TRUE"),
    "NA": CLEAN.replace(",,", ",NA,"),
    "spreadsheet error": CLEAN.replace(",,", ",#DIV/0!,"),
    "day first": dates_as("%d/%m/%Y"),
    "month first": dates_as("%m/%d/%y"),
    "dotted dates": dates_as("%d.%m.%Y"),
    "month names": dates_as("%d %b %Y"),
    "time zones": dates_as("%Y-%m-%dT02:00:00+02:00"),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_a_file_reads_as_the_clean_one(read, text):
    assert contents(read(text)) == EXPECTED


NOTED = {
    "Skipped 2 lines above": "Sales, by region\nExported;today\n\n" + EUROPEAN,
    "Skipped 1 line above": "sep=,\n" + CLEAN,
    "totals on line 5": CLEAN + "Total,1512,,,\n",
    "column 1, which has no name": "".join(
        f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())
    ),
    "read 'North' as 'north'": CLEAN.replace("north", "North", 1),
    "unit 'm2'": CLEAN.replace(",12,", ",12 m2,").replace(",1500,", ",1500 m2,"),
}


@pytest.mark.parametrize(("note", "text"), NOTED.items(), ids=list(NOTED))
def test_a_repair_is_reported(read, note, text):
    with pytest.warns(UserWarning, match=note):
        assert contents(read(text)) == EXPECTED


REFUSED = {
    "is empty": "\n\n",
    "no rows": CLEAN.splitlines()[0],
    "line 3: 'about 99' in column 'price' is not a number": CLEAN.replace("99.25", "about 99"),
    "line 3: 'inf'": CLEAN.replace("99.25", "inf"),
    "line 3: '2024-02-30' in column 'sold' is not a date": CLEAN.replace("02-03", "02-30"),
    "line 3 has more cells": CLEAN.replace("99.25", "99,25"),
    "line 3: check the quotes": CLEAN.replace("south", '"south'),
    "2 columns named 'price'": CLEAN.replace("size", "price"),
}


@pytest.mark.parametrize(("message", "text"), REFUSED.items(), ids=list(REFUSED))
def test_a_broken_file_is_refused_with_the_cause(read, message, text):
    with pytest.raises(ValueError, match=message):
        contents(read(text))


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("(12.5)", -12.5),
        ("12.5-", -12.5),
        ("\N{MINUS SIGN}3", -3),
        ("-$1,200.50", -1200.5),
        ("1\N{NO-BREAK SPACE}234,5 €", 1234.5),
        ("1'234.5", 1234.5),
        ("12,34,567", 1234567),
        ("1,5E-3", 0.0015),
        ("0,125", 0.125),
        ("1.234", 1.234),
        ("7%", 0.07),
        ("0.30000000000000004", 0.1 + 0.2),
    ],
)
def test_numbers_as_people_write_them(column, cell, value):
    assert column(cell) == [value]


@pytest.mark.parametrize(
    "cells", [("1st", "2nd", "3rd"), ("2020_01", "2020_02"), ("1-2", "3-5"), ("None", "Some")]
)
def test_labels_that_resemble_numbers_or_gaps_stay_labels(column, cells):
    assert column(*cells) == list(cells)


def test_a_common_word_cannot_turn_numbers_into_categories(column):
    with pytest.raises(ValueError, match="'unknown'"):
        column(*["unknown"] * 9, "1.5", "2.5", "3.5")


def test_only_real_ambiguity_needs_an_option(read, column):
    with pytest.raises(ValueError, match=r"line 2: '1,234'.*--decimal"):
        column("1,234", "7")
    assert column("1,234", "7", decimal="comma") == [1.234, 7]
    assert column("1,234", "7", decimal="point") == [1234, 7]
    with pytest.raises(ValueError, match="--decimal"):
        read("price;n\n1.234;1\n").numbers("price")
    with pytest.raises(ValueError, match=r"line 2: '01/02/2024'.*--date-order"):
        column("01/02/2024")
    assert column("01/02/2024", date_order="dmy") == [pd.Timestamp("2024-02-01")]


def test_one_column_of_decimal_commas_is_not_split(read):
    assert values(read("price\n1,5\n2,25\n").numbers("price")) == [1.5, 2.25]


def test_a_label_that_equals_the_wanted_name_is_not_the_header(read):
    assert len(read("a,price\n1,price\n2,free\n").frame) == 2


def test_another_encoding_is_named_not_guessed(read):
    text = "price,town\n1,Orléans\n"
    with pytest.raises(ValueError, match=r"not UTF-8.*--encoding"):
        read(text, "cp1252")
    assert values(read(text, "cp1252", encoding="cp1252").frame["town"]) == ["Orléans"]


@pytest.mark.parametrize(
    ("levels", "cell", "level"),
    [
        (("01", "1"), "01", "01"),
        ((1, 2), "2.0", 2),
        ((False, True), "TRUE", True),
        (("north", "south"), " North", "north"),
        (("AA", "Aa"), "aa", "aa"),
        (("EU", "NA"), "NA", "NA"),
        (("EU", "US"), "NA", None),
    ],
)
def test_a_cell_finds_the_models_level(read, levels, cell, level):
    table = read(f"price,code\n1,{cell}\n")
    assert values(table.like(Column("code", "category", (*levels, None)))) == [level]


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes come first"])
    sheet = book.create_sheet("Sales")
    for row in (["Sales"], [], [*EXPECTED, "ratio", "text"]):
        sheet.append(row)
    for price, size, region, sold, ok in zip(*EXPECTED.values(), strict=True):
        sheet.append([price, size, region, datetime.date(*sold.timetuple()[:3]), ok, 1.234, "2,5"])
    book.save(path := tmp_path / "book.XLSX")
    with pytest.warns(UserWarning, match="header, which is row 3"):
        table = open_table(path, ["price"], Hints())
    assert contents(table) == EXPECTED
    assert (table.numbers("ratio").iloc[0], table.numbers("text").iloc[0]) == (1.234, 2.5)
    with pytest.raises(ValueError, match="no sheet 'Costs'"):
        open_table(path, ["price"], Hints(sheet="Costs"))


def test_a_parquet_name_is_not_a_pattern(tmp_path):
    (tmp_path / "clean.csv").write_text(CLEAN)
    rows = duckdb.read_csv(tmp_path / "clean.csv")
    rows.write_parquet(str(tmp_path / "a[1].parquet"))
    rows.limit(1).write_parquet(str(tmp_path / "a1.parquet"))
    assert contents(open_table(tmp_path / "a[1].parquet", [], Hints())) == EXPECTED


def test_leading_zeros_are_codes_only_where_stored_as_text(tmp_path, column):
    with pytest.warns(UserWarning, match="leading zeros"):
        assert column("01", "12") == [1, 12]
    pd.DataFrame({"code": ["01", "12"]}).to_parquet(tmp_path / "a.parquet")
    table = open_table(tmp_path / "a.parquet", [], Hints())
    assert values(table.inferred("code", "--categorical")) == ["01", "12"]


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx"])
def test_a_file_that_is_not_what_its_name_says(tmp_path, name):
    (tmp_path / name).write_text(CLEAN)
    with pytest.raises(ValueError, match="cannot be read as"):
        open_table(tmp_path / name, [], Hints())
