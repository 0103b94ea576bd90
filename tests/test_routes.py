"""The awkward table gives the same model and the same predictions, by whichever route it comes."""

from functools import cache
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from awkward import CATEGORICAL, MAX_TERMS, awkward_table
from numpy.testing import assert_allclose

import pymars
from pymars._cli import main

X, Y = awkward_table()


def marked(names):
    return [name for name in CATEGORICAL if name in names]


@cache
def reference(left_out):
    inputs = X.drop(columns=list(left_out))
    return pymars.MARS(MAX_TERMS, categorical_features=marked(inputs)).fit(inputs, Y), inputs


def columns_of(estimator):
    """A text file keeps a time's offset but not its zone."""
    return [
        (own.name, own.kind, [*map(str, own.levels)], own.timed, bool(own.zone), own.has_gaps)
        for own in estimator._model.columns
    ]


def terms_of(estimator):
    """Without quotes, since a fraction that is a level in a text file stays as it is written."""
    return [name.replace('"', "") for name in estimator.get_feature_names_out()]


def assert_same(estimator, predictions, left_out):
    expected, inputs = reference(left_out)
    assert columns_of(estimator) == columns_of(expected)
    assert terms_of(estimator) == terms_of(expected)
    assert_allclose(predictions, expected.predict(inputs), atol=1e-8)


def test_the_model_uses_every_column_with_values():
    estimator, _ = reference(())
    assert list(X.columns[estimator.feature_importances_ == 0]) == ["empty"]
    assert estimator.score(X, Y) > 0.999


def as_polars(frame):
    levels = pl.Enum(list(frame["grade"].cat.categories))
    return pl.from_pandas(frame).with_columns(pl.col("grade").cast(pl.String).cast(levels))


def as_dask(frame):
    with dask.config.set({"dataframe.convert-string": False}):  # or every object becomes text
        return dd.from_pandas(frame, npartitions=3)


FRAMES = {
    "pandas on Arrow": (lambda f: pa.table(f).to_pandas(types_mapper=pd.ArrowDtype), ()),
    "polars": (as_polars, ("stars", "shop")),  # its categoricals are of text alone
    "Arrow": (pa.table, ()),
    "Dask": (as_dask, ()),
}


@pytest.mark.parametrize(("convert", "left_out"), FRAMES.values(), ids=FRAMES)
def test_a_frame(convert, left_out):
    expected, inputs = reference(left_out)
    estimator = pymars.MARS(MAX_TERMS, categorical_features=marked(inputs))
    frame = convert(inputs)
    estimator.fit(frame, Y.to_numpy())
    assert_same(estimator, np.asarray(estimator.predict(frame)), left_out)
    assert_same(estimator, np.asarray(expected.predict(frame)), left_out)


def write_csv(frame, path):
    frame.to_csv(path, index=False)


def write_workbook(frame, path):
    book = openpyxl.Workbook()
    book.active.append(list(frame))
    typed = frame.assign(dose=frame["dose"].astype(str).astype(float))  # as a person would
    for row in typed.astype(object).itertuples(index=False):
        book.active.append([None if pd.isna(cell) else cell for cell in row])
    book.save(path)


def write_folder(frame, path):
    path.mkdir()
    for number, first in enumerate(range(0, len(frame), 150)):
        frame[first : first + 150].to_parquet(path / f"{number}.parquet")


CATEGORICALS = ("grade", "stars", "shop")  # text files and sheets have no such type
FILES = {
    "table.csv": (write_csv, CATEGORICALS),
    "table.xlsx": (write_workbook, (*CATEGORICALS, "code", "zoned")),  # 15 digits, and no zones
    "table.parquet": (pd.DataFrame.to_parquet, ()),
    "folder": (write_folder, ()),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file(tmp_path, monkeypatch, capsys, name):
    def predictions(model):
        assert main(["predict", model, name, "-o", "out.parquet"]) == 0
        return pd.read_parquet("out.parquet")["prediction"]

    monkeypatch.chdir(tmp_path)
    write, left_out = FILES[name]
    expected, inputs = reference(left_out)
    expected.save("expected.json")
    write(inputs.assign(y=Y), Path(name))
    options = ["--categorical", ",".join(marked(inputs)), "--max-terms", str(MAX_TERMS)]
    assert main(["fit", name, "--target", "y", *options, "-o", "fitted.json"]) == 0
    estimator = pymars.load("fitted.json")
    assert_same(estimator, predictions("fitted.json"), left_out)
    assert_same(estimator, predictions("expected.json"), left_out)
    assert_same(estimator, estimator.predict(inputs), left_out)
    assert capsys.readouterr().err == ""
