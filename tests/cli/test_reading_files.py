"""Files as people save and type them read as the clean file does, or name the trouble."""

import io
import re
import zipfile
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pymars._cli.tables import text as text_files
from pymars._cli.tables.files import Hints, open_table
from pymars._data.columns import Column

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
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_a_file_reads_as_the_clean_one(read, text):
    assert contents(read(text)) == EXPECTED


NOTED = {
    "Skipped 2 lines above": "Sales, by region\nExported;today\n\n" + EUROPEAN,
    "Skipped 1 line above": "sep=,\n" + CLEAN,
    r"totals on line 5\.": CLEAN + "Total,1512,,,\n",
    "totals on line 5, and 1 line below": CLEAN + "Grand Total,1512,,,\n\nSource: sales\n",
    "totals on line 6, and 3 lines": CLEAN
    + "\nTotal:,1512,,,\nAverage,756,-,-,-\na,b,c,d,e,f\n1)\n",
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
    "line 5: 'x'": CLEAN.replace("north", '"a\nb"', 1).replace("-15000.75", "x"),
    "line 6: 'x'": CLEAN.replace("-15000.75", "\n,,,,\nx"),
    "line 2: check the quotes": CLEAN.replace("north", '"north'),
    "line 3: '1e999'": CLEAN.replace("99.25", "1e999"),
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
        read("price;n\n1.234;1\n").amounts("price")
    with pytest.raises(ValueError, match=r"line 2: '01/02/2024'.*--date-order"):
        column("01/02/2024")
    assert column("01/02/2024", date_order="dmy") == [pd.Timestamp("2024-02-01")]


@pytest.mark.parametrize(
    ("cells", "hints"),
    [
        (("01/02/2025", "25/01/2025"), {"date_order": "mdy"}),
        (("01.02.2025", "25.01.2025"), {"date_order": "mdy"}),
        (("01/02/2025", "01/25/2025"), {"date_order": "dmy"}),
        (("1,234", "12,5"), {"decimal": "point"}),
        (("1.234", "12.5"), {"decimal": "comma"}),
    ],
)
def test_an_option_holds_for_every_cell(column, cells, hints):
    option = next(iter(hints)).replace("_", "-")
    with pytest.raises(ValueError, match=f"line 3: '{cells[1]}' in .* contradicts --{option}"):
        column(*cells, **hints)


def test_numbers_are_read_to_the_last_bit(column):
    rng = np.random.default_rng(0)
    numbers = (rng.normal(size=3000) * 10.0 ** rng.integers(-300, 300, 3000)).tolist()
    assert column(*numbers) == numbers
    assert column(*(repr(number).replace(".", ",") for number in numbers)) == numbers


def test_the_end_of_a_long_column_settles_its_top(column):
    assert column(*["1,234"] * 3000, "0,5")[0] == 1.234
    assert column(*["1.234"] * 3000, "1.234,5")[0] == 1234
    with pytest.raises(ValueError, match="line 3002: 'x'"):
        column(*range(3000), "x")


REGULAR_CELLS = st.sampled_from(["", "1", "a b", "é", '"d,e"', '"f""g"'])
REGULAR_ROWS = st.lists(REGULAR_CELLS, min_size=2, max_size=2)
CELLS = REGULAR_CELLS | st.sampled_from([" c", ' "h"', '"i\nj"', '5"', '"'])
ROWS = st.lists(CELLS, min_size=2, max_size=2) | st.lists(CELLS, max_size=3)
LINE_ENDS = st.sampled_from(["\n", "\r\n", "\r"])


def split_both_ways(lines):
    """The rows by `csv`, and by Arrow or None if Arrow declines."""
    data = ('"x\ny",z\n' + "".join(",".join(cells) + end for cells, end in lines)).encode()
    by_csv = text_files._split(text_files._lines(data), ",", "")
    body = text_files._regular_body(data, ",", next(by_csv))
    if body is None:
        return by_csv, None
    return by_csv, {number: [*row] for number, row in body.iterrows() if any(row)}


@given(st.lists(st.tuples(REGULAR_ROWS, LINE_ENDS), min_size=1, max_size=3))
def test_arrow_splits_a_regular_file_as_csv_does(lines):
    by_csv, by_arrow = split_both_ways(lines)
    assert by_arrow == dict(by_csv)


@settings(max_examples=300)
@given(st.lists(st.tuples(ROWS, LINE_ENDS), max_size=3))
def test_arrow_declines_any_file_that_it_would_split_otherwise(lines):
    by_csv, by_arrow = split_both_ways(lines)
    assert by_arrow is None or by_arrow == dict(by_csv)


def test_a_clean_file_is_left_to_arrow(read, monkeypatch):
    monkeypatch.delattr(text_files.layout, "as_body")
    assert contents(read(CLEAN)) == EXPECTED


@pytest.mark.parametrize("pattern", ["2024-01-31T{}", "31 Jan 2024 {}"])
def test_a_time_keeps_its_zone_or_its_lack_of_one(column, pattern):
    naive, zoned = pattern.format("09:00"), pattern.format("11:00+02:00")
    assert column(naive) == [pd.Timestamp("2024-01-31 09:00")]
    assert column(zoned) == [pd.Timestamp("2024-01-31 09:00Z")]
    with pytest.raises(ValueError, match=r"line 3: .* has no time zone"):
        column(zoned, naive)


@pytest.mark.parametrize(
    ("cell", "hours"),
    [
        ("1 days 02:00:00", 26),
        ("-1 days +23:30:00", -0.5),
        ("1 day, 2:00:00", 26),
        ("2 days", 48),
        ("09:30:00.000000000", 9.5),
        ("26:30:00", 26.5),
        ("-01:30:00", -1.5),
        ("9:30 PM", 21.5),
        ("12:00:00 AM", 0),
        ("P1DT2H", 26),
        ("-PT1H30M00S", -1.5),
    ],
)
def test_durations_as_programs_write_them(column, cell, hours):
    assert column(cell, "NaT") == [pd.Timedelta(hours=hours), None]


def test_times_in_another_order(column):
    moments = [pd.Timestamp("2024-02-01 21:30"), None, pd.Timestamp("2024-01-13 00:05:07")]
    assert column("2/1/2024 9:30 PM", "", "1/13/2024 0:05:07") == moments
    with pytest.raises(ValueError, match=r"line 2: '2/1/2024 9:30' .*--date-order"):
        column("2/1/2024 9:30")


def test_a_doubtful_duration_is_not_guessed_silently(column):
    with pytest.warns(UserWarning, match="'9:30' as hours and minutes"):
        assert column("9:30") == [pd.Timedelta(hours=9.5)]
    assert column("1:10", "1:20", "1:100") == ["1:10", "1:20", "1:100"]
    with pytest.raises(ValueError, match="line 4: '09:75:00' in column 'price' is not a time"):
        column("09:30:00", "09:45:00", "09:75:00")


def stores(n_rows=12):
    rng = np.random.default_rng(0)
    names = [f"store {number}" for number in range(n_rows)]
    amounts = {"staff": rng.integers(1, 9, n_rows), "price": rng.uniform(500, 3000, n_rows)}
    return pd.DataFrame({"store": names, **amounts, "rating": rng.uniform(1, 5, n_rows)})


def total(rows, label):
    """As in a report, where a rating is averaged."""
    return (
        rows.agg({"staff": "sum", "price": "sum", "rating": "mean"})
        .to_frame()
        .T.assign(store=label)
    )


STORES = stores()
NORTH, SOUTH = STORES[:5], STORES[5:]
REPORTS = {
    "line 7": [NORTH, total(NORTH, "Total"), SOUTH],
    "line 14": [STORES, total(STORES, "All stores")],
    "line 14.": [STORES, total(STORES, "")],
    "line 2": [total(STORES, "Total"), STORES],
    "lines 7, 15": [NORTH, total(NORTH, "Total"), SOUTH, total(SOUTH, "Total")],
    "lines 3, 15": [STORES[:1], total(STORES[:1], "Subtotal"), STORES[1:], total(STORES, "Sum")],
    "lines 7, 15, 16": [
        *(NORTH, total(NORTH, "Nord"), SOUTH, total(SOUTH, "Süd")),
        total(STORES, "Deutschland"),
    ],
    "line 14, and 1 line below": [
        *(STORES, total(STORES, "Chain")),
        pd.DataFrame({"store": ["Source: accounts"]}),
    ],
}
STYLES = {
    "plain": {"float_format": "%.2f"},
    "decimal commas": {"float_format": "%.2f", "sep": ";", "decimal": ","},
    "money": {"float_format": "${:,.2f}".format},
    "label last": {"float_format": "%.2f", "columns": [*STORES][::-1]},
}


@pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)
@pytest.mark.parametrize(("place", "parts"), REPORTS.items(), ids=list(REPORTS))
def test_a_row_that_sums_others_is_skipped(read, place, parts, style):
    with pytest.warns(UserWarning, match=f"Skipped the totals on {place}"):
        table = read(pd.concat(parts)[[*STORES]].to_csv(index=False, **style))
    assert values(table.frame["store"]) == list(STORES["store"])


def test_a_last_row_that_sums_only_one_column_is_skipped(read):
    last = STORES[:1].assign(store="Chain", price=STORES["price"].sum())
    with pytest.warns(UserWarning, match="Skipped the totals on line 14"):
        assert len(read(pd.concat([STORES, last]).to_csv(index=False)).frame) == 12


def test_a_long_table_loses_its_total_too(read):
    rows = stores(30_000)
    with pytest.warns(UserWarning, match="Skipped the totals on line 30002"):
        table = read(pd.concat([rows, total(rows, "Chain")]).to_csv(index=False))
    assert len(table.frame) == 30_000


def test_a_total_that_sums_nothing_is_kept_aloud(read):
    with pytest.warns(UserWarning, match="1 line labelled as a total, from line 4, as data"):
        table = read("brand,price\nShell,1.71\nEsso,1.69\nTotal,1.75\nBP,1.8\n")
    assert len(table.frame) == 4


@pytest.mark.parametrize("n_columns", [1, 2, 20])
def test_numbers_that_add_up_by_chance_are_data(read, n_columns):
    rng = np.random.default_rng(0)
    shape = 30, n_columns
    for _ in range(10):
        for cells in (rng.poisson(0.7, shape), rng.integers(-2, 3, shape), rng.pareto(1, shape)):
            assert len(read(pd.DataFrame(cells).add_prefix("x").to_csv(index=False)).frame) == 30


def test_a_level_named_total_is_data(read):
    rows = "".join(f"{year},Total,{year / 20}\n" for year in range(2000, 2010))
    assert len(read(f"year,sex,price\n{rows}").frame) == 10


def test_one_small_count_that_adds_up_is_data(read):
    assert len(read("price\n1\n2\n1\n3\n2\n1\n10\n4\n").frame) == 8


def test_numbers_that_double_are_data(read):
    assert len(read("price\n1\n" + "".join(f"{2**k}\n" for k in range(20))).frame) == 21


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zip", ".GZ"])
def test_a_compressed_file_reads_as_the_plain_one(tmp_path, suffix):
    path = tmp_path / f"a.csv{suffix}"
    pd.read_csv(io.StringIO(CLEAN)).to_csv(path, index=False)
    assert contents(open_table(path, ["price"], Hints())) == EXPECTED
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match="cannot be decompressed"):
        open_table(path, ["price"], Hints())


def test_an_archive_must_hold_one_table(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("data/", "data/a.csv", "__MACOSX/data/._a.csv"):
            archive.writestr(name, CLEAN)
    assert contents(open_table(tmp_path / "a.zip", [], Hints())) == EXPECTED
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.writestr("b.csv", CLEAN)
    with pytest.raises(ValueError, match="holds 2 files"):
        open_table(tmp_path / "a.zip", [], Hints())


@pytest.mark.parametrize("cell", ["a" * 200_000, "a\nb" * 700_000], ids=["one line", "many"])
def test_a_cell_can_be_of_any_length(read, cell):
    assert contents(read(CLEAN.replace("north", f'"{cell}"')))["region"] == [cell, "south", cell]


@pytest.mark.parametrize(
    "counts",
    [
        {"aa": 25, "Aa": 50, "AA": 25},
        {"aa": 1, "Aa": 18, "AA": 81, "unknown": 5},
        {"Aa": 3, "AA": 97},
        {"mW": 30, "MW": 60, "kW": 10},
    ],
)
def test_letter_case_that_carries_meaning_is_kept(column, counts):
    cells = list(Counter(counts).elements())
    assert column(*cells) == cells


def test_rare_spellings_join_the_usual_one(column):
    with pytest.warns(UserWarning, match="read 'North', 'NORTH' as 'north'"):
        found = column(*["north"] * 96, *["North"] * 3, "NORTH", "south")
    assert found == ["north"] * 100 + ["south"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16"])
def test_a_byte_order_mark_is_no_part_of_a_name(read, encoding):
    text = "\ufeff" + CLEAN.replace("price", '"price"')
    assert read(text, encoding, encoding=encoding).names == list(EXPECTED)


def test_one_column_of_decimal_commas_is_not_split(read):
    assert values(read("price\n1,5\n2,25\n").amounts("price")) == [1.5, 2.25]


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
        (("EU", "US"), "NA", "NA"),
        (("EU", "US"), " ", None),
        ((1, 2), "NA", None),
        (("north ", "south"), "north ", "north "),
        ((2**53, 5), str(2**53 + 1), str(2**53 + 1)),
    ],
)
def test_a_cell_finds_the_models_level(read, levels, cell, level):
    table = read(f"price,code\n1,{cell}\n")
    assert values(table.like(Column("code", "category", (*levels, None)))) == [level]


def test_a_parquet_name_is_not_a_pattern(tmp_path):
    pd.DataFrame(EXPECTED).to_parquet(tmp_path / "a[1].parquet")
    pd.DataFrame(EXPECTED).head(1).to_parquet(tmp_path / "a1.parquet")
    assert contents(open_table(tmp_path / "a[1].parquet", [], Hints())) == EXPECTED


@pytest.mark.parametrize(
    "cells",
    [("00712", "10001"), ("01", "1", "12"), ("02134", "02134-1234", "10001", "K1A 0B1")],
)
def test_codes_with_leading_zeros_are_categories(tmp_path, column, cells):
    assert column(*cells) == list(cells)
    pd.DataFrame({"code": cells}).to_parquet(tmp_path / "a.parquet")
    table = open_table(tmp_path / "a.parquet", [], Hints())
    assert values(table.inferred("code", "--categorical")) == list(cells)


def test_a_padded_amount_is_a_number(column):
    assert column("007", "012.5", "-03") == [7, 12.5, -3]
    assert column("05", *range(200)) == [5, *range(200)]


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx"])
def test_a_file_that_is_not_what_its_name_says(tmp_path, name):
    (tmp_path / name).write_text(CLEAN)
    with pytest.raises(ValueError, match="cannot be read as"):
        open_table(tmp_path / name, [], Hints())
