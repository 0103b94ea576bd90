"""Run each export on the real thing. A runner returns a data frame of the outputs."""

import ctypes
import datetime
import importlib
import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.formula.translate import Translator

from pymars import export

SQL_TYPES = {"b": "BOOLEAN", "i": "INTEGER", "f": "FLOAT8", "M": "TIMESTAMP", "O": "TEXT"}


def sql_type(series):
    if is_duration(series):
        return "INTERVAL" if series.dtype.kind == "m" else "TIME"
    if getattr(series.dtype, "tz", None):
        return "TIMESTAMPTZ"
    return "FLOAT4" if series.dtype == np.float32 else SQL_TYPES[series.dtype.kind]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def absent(name):
    """Skip the test, or fail it where every export must run, as in CI."""
    if os.environ.get("PYMARS_REQUIRE_PROGRAMS"):
        pytest.fail(f"{name} is not installed, and PYMARS_REQUIRE_PROGRAMS is set")
    pytest.skip(f"{name} is not installed")


def program(name, more_folders=()):
    path = os.pathsep.join([*map(str, more_folders), os.environ["PATH"]])
    return shutil.which(name, path=path) or absent(name)


def package(name):
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        return absent(name)


def cells(rows):
    """Lists of plain values, with None for a gap."""
    return rows.astype(object).where(rows.notna(), None).to_numpy().tolist()


def is_duration(series):
    return series.dtype.kind == "m" or isinstance(series.iloc[0], datetime.time)


def is_text(series):
    return series.dtype.kind == "O" and not is_duration(series)


def doubles(series):
    if series.dtype.kind == "M":
        series = pd.to_datetime(series, utc=True) - pd.Timestamp(0, tz="UTC")
    if is_duration(series):
        series = series if series.dtype.kind == "m" else pd.to_timedelta(series.astype(str))
        series = series / pd.Timedelta(days=1)
    return series.to_numpy(dtype=float, na_value=np.nan)


def table_script(rows):
    """SQL that makes the temporary table `data`, in any of the dialects."""

    def quote(text, mark):
        return mark + str(text).replace(mark, 2 * mark) + mark

    def literal(value):
        if value is None or isinstance(value, bool):
            return "NULL" if value is None else str(value)
        return quote(value, "'").replace(" days +", " days ")

    columns = (quote(name, '"') + " " + sql_type(series) for name, series in rows.items())
    values = (f"({', '.join(map(literal, row))})" for row in cells(rows))
    return (
        f"CREATE TEMPORARY TABLE data ({', '.join(columns)});"
        f"INSERT INTO data VALUES {', '.join(values)};"
    )


def fetch(cursor):
    return pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description])


def query_duckdb(script, query):
    with duckdb.connect(config={"threads": 1}) as connection:
        return fetch(connection.execute(script).execute(query))


def query_sqlite(script, query):
    with closing(sqlite3.connect(":memory:")) as connection:
        return fetch(connection.executescript(script).execute(query))


@contextmanager
def postgresql_server():
    """A private server that listens on a socket in a temporary folder, as a query function."""
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    initdb, control, psql = (program(name, folders) for name in ("initdb", "pg_ctl", "psql"))
    with tempfile.TemporaryDirectory() as folder:
        owner = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL will not run as root
            shutil.chown(folder, "postgres")
            owner["user"] = "postgres"
        data = f"{folder}/data"
        run(initdb, data, "-U", "test", "-E", "UTF8", "--no-locale", "--no-sync", **owner)
        settings = f"-k {folder} -p 5432 -c listen_addresses= -c fsync=off"
        run(control, "start", "-D", data, "-o", settings, "-l", f"{folder}/log", **owner)
        address = f"host={folder} port=5432 user=test dbname=postgres client_encoding=UTF8"

        def query(script, query):
            script += f"SELECT json_agg(result) FROM ({query}) AS result;"
            output = run(psql, "-XqAt", "-v", "ON_ERROR_STOP=1", address, input=script)
            return pd.DataFrame(json.loads(output))

        try:
            yield query
        finally:
            run(control, "stop", "-D", data, "-m", "immediate", **owner)


def load_python(source):
    module = {}
    exec(source, module)
    return module


def run_python(case, names):
    module = load_python(export.to_python(case.model, **case.options))
    results = []
    for row in case.rows.to_dict("records"):
        prediction = module["predict"](row)
        probabilities = module["predict_proba"](row) if "CLASSES" in module else []
        results.append(prediction if isinstance(prediction, list) else [prediction, *probabilities])
    return pd.DataFrame(results, columns=names)


def compiled(case, folder, **options):
    """The library, and the arguments for each row."""
    source, library = folder / "model.c", folder / "model.so"
    source.write_text(export.to_c(case.model, **case.options, **options), encoding="ascii")
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Werror", "-shared", "-fPIC"]
    run(program("gcc"), *flags, source, "-o", library, "-lm")
    columns = [series for _, series in case.rows.items()]
    x = np.column_stack([np.zeros(len(s)) if is_text(s) else doubles(s) for s in columns])
    calls = []
    for numbers, row in zip(x, cells(case.rows), strict=True):
        calls.append([(ctypes.c_double * len(row))(*numbers)])
        if any(map(is_text, columns)):
            text = [cell.encode() if isinstance(cell, str) else None for cell in row]
            calls[-1].append((ctypes.c_char_p * len(row))(*text))
    return ctypes.CDLL(str(library)), calls


def run_c_gradient(case, size, folder):
    model, calls = compiled(case, folder, gradient=True)
    slopes = np.empty((len(calls), size))
    for arguments, out in zip(calls, slopes, strict=True):
        model.gradient(*arguments, np.ctypeslib.as_ctypes(out))
    return slopes


def run_c(case, names, folder):
    model, calls = compiled(case, folder)
    kind = case.model.classes_.dtype.kind if hasattr(case.model, "classes_") else None
    kind = "U" if kind == "O" else kind
    types = {"U": ctypes.c_char_p, "b": ctypes.c_int, "i": ctypes.c_longlong}
    model.predict.restype = types.get(kind, ctypes.c_double)
    results = []
    for arguments in calls:
        out = (ctypes.c_double * (len(names) - bool(kind)))()
        if kind:
            label = model.predict(*arguments)
            model.predict_proba(*arguments, out)
            results.append([label.decode() if kind == "U" else label, *out])
        elif len(names) > 1:
            model.predict(*arguments, out)
            results.append(list(out))
        else:
            results.append([model.predict(*arguments)])
    return pd.DataFrame(results, columns=names)


def run_onnx(case):
    onnx, runtime = package("onnx"), package("onnxruntime")
    graph = export.to_onnx(case.model, **case.options)
    onnx.checker.check_model(graph, full_check=True)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    session = runtime.InferenceSession(graph.SerializeToString(), options)
    columns = [series for _, series in case.rows.items()]
    values = [s.fillna("").to_numpy(object) if is_text(s) else doubles(s) for s in columns]
    if not any(map(is_text, columns)):
        width = case.model.n_features_in_
        values = [np.column_stack(values[:width]), *values[width:]]
    feed = {put.name: value for put, value in zip(session.get_inputs(), values, strict=True)}
    names = [output.name for output in session.get_outputs()]
    return pd.DataFrame(dict(zip(names, session.run(None, feed), strict=True)))


def recalculate(names, folder):
    """LibreOffice writes each workbook, with its results, into the subfolder `done`."""
    profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"
    run(program("soffice"), profile, "--convert-to", "xlsx", "--outdir", "done", *names, cwd=folder)


def run_calc(cases, folder):
    """One sheet for each case, all in one workbook, since LibreOffice is slow to start."""
    book = openpyxl.Workbook()
    for title, (case, names) in cases.items():
        sheet, width = book.create_sheet(title[:31]), case.rows.shape[1]
        formulas = [export.to_excel(case.model, output=name, **case.options) for name in names]
        formulas = [Translator(formula, "A2") for formula in formulas]
        for i, row in enumerate(cells(case.rows), 2):
            write_row(sheet, i, row)
            for j, formula in enumerate(formulas, width + 1):
                sheet.cell(i, j, formula.translate_formula(f"A{i}"))
    book.save(folder / "book.xlsx")
    recalculate(["book.xlsx"], folder)
    book = openpyxl.load_workbook(folder / "done" / "book.xlsx", data_only=True)
    return {
        title: pd.DataFrame(
            book[title[:31]].iter_rows(min_row=2, min_col=case.rows.shape[1] + 1, values_only=True),
            columns=names,
        )
        for title, (case, names) in cases.items()
    }


def write_row(sheet, i, row):
    for j, value in enumerate(row, 1):
        if getattr(value, "tzinfo", None):  # a sheet has no zones
            value = value.tz_convert(None)
        cell = sheet.cell(i, j)
        cell.value = value
        if isinstance(value, str):
            cell.data_type = "s"  # even with a leading =


def run_workbooks(cases, folder):
    """Each case's rows go over the examples in its workbook, which LibreOffice recalculates."""
    files = {title: f"{k}.xlsx" for k, title in enumerate(cases)}
    for title, case in cases.items():
        export.to_workbook(case.model, folder / files[title], **case.options)
        book = openpyxl.load_workbook(folder / files[title])
        for i, row in enumerate(cells(case.rows), 2):
            write_row(book["predict"], i, row)
        book.save(folder / files[title])
    recalculate(files.values(), folder)
    results = {}
    for title, case in cases.items():
        sheet = openpyxl.load_workbook(folder / "done" / files[title], data_only=True)["predict"]
        header, *rows = sheet.iter_rows(min_col=case.rows.shape[1] + 1, values_only=True)
        results[title] = pd.DataFrame(rows[: len(case.rows)], columns=header)
    return results
