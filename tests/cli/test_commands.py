"""The commands, run as a user runs them."""

import io
import re
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cards import portfolio
from export_runners import query_duckdb
from numpy.testing import assert_allclose
from problems import cyclic_table

import pymars
from pymars._cli import main
from pymars._glm.losses import LOSSES

CONCRETE = Path(__file__).parents[2] / "examples" / "concrete.csv"
INPUTS = ["x", "shop", "day"]


def sample(n=300):
    rng = np.random.default_rng(0)
    x, days = rng.uniform(0, 10, n).round(2), rng.integers(0, 300, n)
    shop = rng.choice(["01", "02", "1"], n)
    y = 2 * np.maximum(x - 4, 0) + 5 * (shop == "01") + days / 50 + rng.normal(0, 0.3, n)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, unit="D")
    return pd.DataFrame({"x": x, "shop": shop, "day": day, "y": y})


@pytest.fixture
def data():
    """The sample, also as data.csv."""
    frame = sample()
    frame.to_csv("data.csv", index=False)
    return frame


@pytest.fixture
def model(data):
    """A model of the sample, also as model.json."""
    estimator = pymars.MARS().fit(data[INPUTS], data["y"])
    estimator.save("model.json")
    return estimator


def as_frame(output):
    return pd.read_csv(io.StringIO(output), dtype={"id": str})


def score(output, name="R²"):
    return float(re.search(rf"Held-out {name} +(\S+)", output)[1])


def test_fit_explains_itself_and_saves_the_model_of_all_rows(data, model, run):
    out = run("fit data.csv --target Y --categorical shop --output fitted.json")
    assert "Task: regression" in out
    assert re.search(r"shop +category +3 levels: 01, 02, 1\n +day +date +2024-01-02 to", out)
    assert "[shop in {" in out
    assert 0.98 < score(out) < 1
    saved = pymars.load("fitted.json")
    assert np.array_equal(saved.predict(data[INPUTS]), model.predict(data[INPUTS]))


def test_the_held_out_rows_are_really_held_out(data, run):
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(60, 6)), columns=list("abcdey"))
    noise.to_csv("noise.csv", index=False)
    command = "fit noise.csv --target y --penalty 0 --max-degree 2"
    assert score(run(command)) < 0
    assert run(command) == run(command) != run(f"{command} --seed 1")


def test_options_reach_the_estimator(data, run):
    rng = np.random.default_rng(2)
    data = data.assign(w=rng.integers(1, 4, len(data)), e=rng.normal(0, 0.2, len(data)))
    data["y"] = rng.poisson(np.exp(0.2 * data["x"] + data["e"]))
    data.to_csv("counts.csv", index=False)
    out = run(
        "fit counts.csv --target y --loss poisson --weights w --weight-type relative --offset e "
        "--drop shop,day --increasing x --max-terms 7 -o counts.json"
    )
    assert 0.7 < score(out, "mean deviance") < 1.5
    direct = pymars.MARS(7, loss="poisson", weight_type="relative", monotonic_cst={"x": 1})
    direct.fit(data[["x"]], data["y"], data["w"], data["e"])
    predicted = as_frame(run("predict counts.json counts.csv --offset e"))["prediction"]
    assert_allclose(predicted, direct.predict(data[["x"]], data["e"]), rtol=1e-12)


def test_steps_special_values_and_shrinkage_reach_the_estimator(data, run, capsys):
    data["y"] += 9 * (data["x"] >= 7) + 20 * (data.index % 9 == 0)
    data["x"] = data["x"].mask(data.index % 9 == 0, -999)
    data.to_csv("jumps.csv", index=False)
    command = "fit jumps.csv --target y --categorical shop -o m.json"
    for flags, options in (
        ("", ("auto", "auto", "auto")),
        ("--steps all --special none --shrinkage", ("all", None, True)),
        ("--steps none --no-shrinkage", (None, "auto", False)),
        ("--steps X,day --special X=-999 --special x=5", (["x", "day"], {"x": [-999, 5]}, "auto")),
    ):
        out, saved = run(f"{command} {flags}"), pymars.load("m.json")
        assert (saved.step_features, saved.special_values, saved.shrinkage) == options
        assert ("; special values -999" in out) == (options[1] is not None)
    assert re.search(r"\[x (>=|<) 7\]", out)
    assert "[x == -999]" in out
    run("report m.json jumps.csv -o report.html")
    assert "x: -999, 5" in Path("report.html").read_text(encoding="utf-8")
    for flags, words in (
        ("--auto --no-shrinkage", "chooses the shrinkage"),
        ("--special none --special x=1", "takes no other"),
        ("--steps y", "--steps names 'y', which is not an input"),
        ("--special day=1", "applies to numbers"),
    ):
        assert main(shlex.split(f"{command} {flags}")) == 1
        assert words in capsys.readouterr().err


def test_a_quantile_is_scored_as_one(data, run):
    out = run("fit data.csv --target y --categorical shop --loss quantile --quantile 0.9")
    assert 0.75 < score(out, "share below") < 1


@pytest.mark.parametrize("labels", [("no", "=yes"), (0, 1), ("a", "b", "c")])
def test_classification(data, run, labels):
    data["y"] = np.array(labels)[pd.qcut(data["y"], len(labels), labels=False)]
    data["day"] = data["day"].dt.day_of_year  # no date, so that random rows are held out
    data.to_csv("classes.csv", index=False)
    out = run("fit classes.csv --target y --categorical shop --max-terms 9 -o classes.json")
    assert "Task: classification" in out
    assert score(out, "accuracy") > 0.85
    result = as_frame(run("predict classes.json classes.csv"))
    assert list(result) == ["prediction", *(f"probability_{label}" for label in sorted(labels))]
    assert_allclose(result.iloc[:, 1:].sum(axis=1), 1)
    assert (result["prediction"] == data["y"].replace("=yes", "'=yes")).mean() > 0.9


def test_rows_without_a_target_are_left_out_aloud(data, run):
    data.assign(y=data["y"].mask(data.index < 3)).to_csv("gaps.csv", index=False)
    assert "297 rows" in run("fit gaps.csv --target y --drop shop", "3 rows with no 'y'")


def test_a_tiny_table_gets_a_model_but_no_score(data, run):
    data.head(4).to_csv("tiny.csv", index=False)
    assert "needs 10 rows" in run("fit tiny.csv --target y --drop shop")


def test_auto_gives_intervals(data, run):
    run("fit data.csv --target y --categorical shop --auto --max-terms 9 -o auto.json")
    result = as_frame(run("predict auto.json data.csv --interval 0.8"))
    assert 0.7 < data["y"].between(result["lower"], result["upper"]).mean() < 0.92


def test_predict_matches_by_name_and_keeps_the_rows(data, model, run):
    shuffled = data.assign(id=[f"{n:05d}" for n in data.index]).iloc[::-1, ::-1]
    text = shuffled.rename(columns=str.upper).to_csv(
        index=False, sep=";", decimal=",", date_format="%d.%m.%Y"
    )
    Path("new.csv").write_text(text.replace("\n", "\n;;;;\n", 5))
    result = as_frame(run("predict model.json new.csv --id id").replace("ID", "id"))
    assert list(result["id"]) == list(shuffled["id"])
    assert_allclose(result["prediction"], model.predict(shuffled[INPUTS]), atol=1e-12)


def test_one_row_reads_as_it_did_in_training(data, model, run):
    row = data[data["shop"] == "01"].head(1)
    row.to_csv("one.csv", index=False)
    run("predict model.json one.csv -o out.csv")
    assert_allclose(pd.read_csv("out.csv")["prediction"], model.predict(row[INPUTS]))


def test_an_unseen_level_among_numbered_ones(data, run):
    X = data[["x"]].assign(shop=np.where(data["shop"] == "01", 1, 2))
    estimator = pymars.MARS(categorical_features=["shop"]).fit(X, data["y"])
    estimator.save("coded.json")
    Path("new.csv").write_text("x,shop\n5,new\n")
    result = as_frame(run("predict coded.json new.csv", "'new'"))
    with pytest.warns(UserWarning, match="'shop'"):
        expected = estimator.predict(pd.DataFrame({"x": [5], "shop": [9]}))
    assert_allclose(result["prediction"], expected)


def test_a_model_of_several_responses_from_an_array(data, run):
    X = data[["x"]].to_numpy()
    estimator = pymars.MARS().fit(X, np.column_stack([data["y"], -data["y"]]))
    estimator.save("two.json")
    data.rename(columns={"x": "x0"}).to_csv("x0.csv", index=False)
    result = as_frame(run("predict two.json x0.csv"))
    assert list(result) == ["prediction_y0", "prediction_y1"]
    assert_allclose(result, estimator.predict(X), atol=1e-12)


def test_text_stays_text_for_a_spreadsheet(data, model, run):
    data.head(5).assign(id=["=1+1", "@a", "-b", "-5", 'a,"b"']).to_csv("new.csv", index=False)
    result = as_frame(run("predict model.json new.csv --id id"))
    assert list(result["id"]) == ["'=1+1", "'@a", "'-b", "-5", 'a,"b"']


def test_summary_export_and_report(data, model, run):
    assert run("summary model.json") == f"{model.summary()}\n"
    query = run("export model.json --to sql --dialect sqlite --table sales")
    with closing(sqlite3.connect(":memory:")) as database:
        data.to_sql("sales", database)
        predicted = pd.read_sql(query, database)["prediction"]
    assert_allclose(predicted, model.predict(data[INPUTS]), atol=1e-9)
    run("export model.json --to onnx -o model.onnx")
    assert Path("model.onnx").read_bytes() == pymars.export.to_onnx(model).SerializeToString()
    assert "Actual against expected" in run("report model.json data.csv")


@pytest.fixture
def folder(data):
    Path("parts [1]").mkdir()
    for number in range(12):
        data[25 * number : 25 * number + 25].to_parquet(f"parts [1]/part.{number}.parquet")
    return "'parts [1]'"


def test_a_folder_is_predicted_in_order(data, model, folder, run):
    result = as_frame(run(f"predict model.json {folder}"))
    assert_allclose(result["prediction"], model.predict(data[INPUTS]), atol=1e-12)


def test_a_folder_is_fitted_on_a_cluster(data, folder, run):
    from distributed import LocalCluster

    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, **local) as cluster:
        address = cluster.scheduler_address
        out = run(f"fit {folder} --target y --max-terms 6 --scheduler {address} -o parts.json")
        assert cluster.scheduler.n_tasks > 0
    assert "300 rows" in out
    assert "the last 59 rows by day" in out
    assert score(out) > 0.98
    assert pymars.load("parts.json").score(data[INPUTS], data["y"]) > 0.98


MISTAKES = {
    "": "required: COMMAND",
    "fit data.csv": "required: --target",
    "fit data.csv --target shops": "no column 'shops'. Did you mean 'shop'?",
    "fit absent.csv --target y": "absent.csv: No such file",
    "fit . --target y": "no Parquet files",
    "fit data.csv --target day": "numbers or labels",
    "fit data.csv --target y --task classification": "too many to classify",
    "fit data.csv --target y --max-terms 0": "--max-terms must be",
    "fit data.csv --target y --penalty -1": "--penalty must be",
    "fit data.csv --target y --loss tweedie --power 0": "--power must be",
    "fit data.csv --target y --loss quantile --quantile 2": "--quantile must be",
    "fit max_terms.csv --target y": "max_terms.csv: No such file",
    "fit data.csv --target y --drop a/max_terms": "no column 'a/max_terms'",
    "fit data.csv --target y --keep-index": "needs a named pandas index",
    "fit data.csv --target y --quantile 0.5": "--quantile needs --loss quantile",
    "fit data.csv --target y --auto --penalty 2": "takes no --penalty",
    "fit data.csv --target y --weights y": "both --target and --weights",
    "fit data.csv --target y --drop x,shop,day": "no columns left",
    "fit data.csv --target y --sheet a": "--sheet does not apply",
    "fit data.csv --target y --encoding klingon": "not a known encoding",
    "fit data.csv --target y -o ./data.csv": "would overwrite",
    "fit data.csv --target y -o absent/model.json": "does not exist",
    "predict model.json data.csv -o model.json": "would overwrite",
    "predict model.json data.csv --id z -o out.csv": "no column 'z'",
    "predict model.json data.csv --offset x": "without an offset",
    "predict model.json data.csv --interval": "--auto",
    "predict model.json data.csv -o out.xls": "cannot write .xls",
    "predict model.json data.csv -o out.ODS": "cannot write .ods",
    "predict model.json data.csv -o out.csv.gz": "cannot write .gz",
    "predict data.csv model.json": "data.csv",
    "export model.json --to c --table t": "--table needs --to sql",
}


@pytest.mark.parametrize(("command", "message"), MISTAKES.items(), ids=list(MISTAKES))
def test_a_mistake_is_one_line_and_changes_no_file(model, capsys, command, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(command.split()) != 0
    out, err = capsys.readouterr()
    assert out == ""
    assert re.fullmatch(f"pymars: error: .*{re.escape(message)}.*\n", err)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_ctrl_c_is_quiet(data, capsys, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(pymars.MARS, "fit", interrupt)
    assert main(["fit", "data.csv", "--target", "y", "--drop", "shop", "-o", "m.json"]) == 130
    assert capsys.readouterr() == ("", "")
    assert not Path("m.json").exists()


def test_a_terminal_gets_a_progress_bar(data, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(["fit", "data.csv", "--target", "y", "--drop", "shop"]) == 0
    shown = capsys.readouterr().err
    assert "100%|" in shown
    assert shown.count("\n") == 1  # one bar for both fits


def test_help_and_version(run):
    assert run("--version") == f"pymars {pymars.__version__}\n"
    for command in ("fit", "predict", "summary", "export", "report"):
        assert run(f"{command} --help").startswith(f"usage: pymars {command} ")


def test_a_closed_pipe_is_quiet_and_loses_no_model(tmp_path):
    command = [sys.executable, "-m", "pymars", "fit", CONCRETE, "--target", "compressive_strength"]
    with subprocess.Popen(
        [*command, "-o", tmp_path / "m.json"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141
    assert pymars.load(tmp_path / "m.json").n_features_in_ == 8


def test_a_pricing_job_from_the_shell(data, capsys):
    data.assign(y=data["y"].round().clip(0), branch=["p", "q"] * 150).to_csv(
        "data.csv", index=False
    )
    for command in (
        "fit data.csv --target y --drop branch --loss negative_binomial --keep 'max(0, x - 4)' "
        "--refine --max-terms 7 -o model.json",
        "evaluate model.json data.csv --by branch,x",
        "export model.json --to sql --reasons 2",
        "export model.json --to rating-table -o rates.csv",
        "export model.json --to workbook -o model.xlsx",
        "report model.json data.csv --bootstrap 4 -o report.html",
    ):
        assert main(shlex.split(command)) == 0, capsys.readouterr().err
    text = capsys.readouterr().out
    assert all(word in text for word in ("never pruned", "Gini", "By branch", "Drift", "reason_2"))
    assert pd.read_csv("rates.csv")["input"][0] == "base rate"
    assert list(pd.read_excel("model.xlsx", None, engine="openpyxl")) == [
        "predict",
        "terms",
        "tables",
        "labels",
    ]
    assert "resamples that bend" in Path("report.html").read_text(encoding="utf-8")


def test_the_latest_rows_are_held_out_and_cycles_follow_the_zone(data, run):
    X, y = cyclic_table(1000)
    X.assign(y=y).to_csv("load.csv", index=False)
    command = "fit load.csv --target y --periodic time=day,Week,year --periodic angle=360"
    run(command, "'time' follow UTC.*--zone")
    tuning = "--auto --max-terms 12 --max-degree 2"
    out = run(f"{command} --zone Europe/Paris --holdout-by time {tuning} -o m.json")
    assert re.search(r"Tested on the last (199|20[01]) rows by time", out)
    assert score(out) > 0.98
    assert score(out, "share in 90% intervals") > 0.85
    predicted = as_frame(run("predict m.json load.csv"))["prediction"]
    assert_allclose(predicted, pymars.load("m.json").predict(X))
    assert "def gradient(row)" in run("export m.json --to python --gradient")


@pytest.mark.parametrize("auto", ["", "--auto --max-terms 8"])
def test_whole_groups_are_held_out(data, run, auto):
    rng, group = np.random.default_rng(0), np.arange(400) // 20
    x, y = rng.normal(size=(2, 20))[:, group] + rng.normal(0, 0.01, (2, 400))
    pd.DataFrame({"x": x, "y": y, "site": [f"s{k}" for k in group]}).to_csv("g.csv", index=False)
    command = f"fit g.csv --target y --drop site {auto}"
    out = run(f"{command} --holdout-by site")
    assert "80 rows in 4 groups of site" in out
    assert score(out) < 0.05 < 0.3 < score(run(command))


def test_several_quantiles(data, run):
    out = run("fit data.csv --target y --drop shop --loss quantile --quantile 0.1,0.9 -o q.json")
    assert score(out, "share below 0.1") < 0.3 < 0.7 < score(out, "share below 0.9")
    assert list(as_frame(run("predict q.json data.csv"))) == ["prediction_0.1", "prediction_0.9"]
    assert "Below 0.9" in run("evaluate q.json data.csv")
    assert "The highest row" in run("report q.json data.csv --show-rows")


def test_help_offers_every_loss(run):
    assert ", ".join(LOSSES) in " ".join(run("fit --help").split())


def test_a_reports_bootstrap_needs_the_fits_weights_and_groups(data, run, capsys):
    data = data.assign(w=1 + data["x"], site=np.arange(300) // 10)
    data.to_csv("data.csv", index=False)
    tuned = pymars.MARSCV(3, 1, cv=2).fit(data[["x"]], data["y"], data["w"], groups=data["site"])
    tuned.save("m.json")
    command = "report m.json data.csv --bootstrap 2 -o page.html"
    for option, column in (("--weights", "w"), ("--groups", "site")):
        assert main(shlex.split(command)) == 1
        assert option in capsys.readouterr().err
        command += f" {option} {column}"
    run(command)
    assert "resamples that bend" in Path("page.html").read_text(encoding="utf-8")


def test_a_class_that_the_model_lacks_is_an_error(data, capsys):
    labels = np.where(data["y"] > 8, "high", "low")
    pymars.MARSClassifier(3).fit(data[["x"]], labels).save("m.json")
    data.assign(y=np.where(data["y"] > 14, "huge", labels)).to_csv("data.csv", index=False)
    assert main(["evaluate", "m.json", "data.csv"]) == 1
    assert "'y' holds 'huge', which is not among the model's classes" in capsys.readouterr().err


def test_a_survival_model_is_fitted_judged_and_reported(data, run):
    rng = np.random.default_rng(1)
    frame = data.assign(days=rng.exponential(np.exp(-data["x"] / 3)), died=rng.random(300) < 0.8)
    frame.drop(columns=["y", "day"]).to_csv("data.csv", index=False)
    options = "--loss cox --event died --keep-features shop --convex x"
    assert "Held-out C-index" in run(f"fit data.csv --target days {options} -o cox.json")
    y = frame[["days", "died"]].set_axis(["time", "event"], axis=1)
    model = pymars.MARS(loss="cox", keep_features=["shop"], convex_cst={"x": 1})
    expected = model.fit(frame[["x", "shop"]], y).predict(frame[["x", "shop"]])
    assert_allclose(as_frame(run("predict cox.json data.csv"))["prediction"], expected)
    assert "Risk of an event by 0.2" in run(
        "evaluate cox.json data.csv --time days --event died --horizon 0.2"
    )
    run("report cox.json data.csv --time days --event died -o cox.html")
    assert "C-index" in Path("cox.html").read_text(encoding="utf-8")


def test_ordered_classes_are_listed_from_the_lowest(data, run):
    grades = pd.qcut(data["y"] + np.resize([-2, 0, 2], 300), 3, ["low", "fair", "high"])
    data.assign(y=grades).to_csv("data.csv", index=False)
    assert "low < fair < high" in run("fit data.csv --target y --ordinal Low,fair,high -o m.json")
    assert list(as_frame(run("predict m.json data.csv")))[1] == "probability_low"
    run("report m.json data.csv -o m.html")
    assert "Brier score" in Path("m.html").read_text(encoding="utf-8")


@pytest.fixture
def policies(run):
    X, y = portfolio(whole=True, n=1200)
    years = np.random.default_rng(0).uniform(0.2, 1, len(X)).round(2)
    table = X.assign(years=years, claims=(y * years).round(), sex=np.resize(["f", "m"], len(X)))
    table.to_csv("policies.csv", index=False)
    table.assign(tariff=12 * years).to_csv("in_force.csv", index=False)
    assert "poisson" in run("fit policies.csv --target claims --exposure years -o m.json")
    table = pd.read_csv("policies.csv")
    return table.drop(columns=["years", "claims"]), table["claims"], np.log(table["years"])


def test_an_exposure_is_logged_by_every_command(policies, run):
    X, y, offset = policies
    expected = pymars.MARS(loss="poisson").fit(X, y, offset=offset).predict(X, offset)
    run("predict m.json policies.csv --exposure years -o out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv")["prediction"], expected)
    query = run("export m.json --to sql --exposure years")
    found = query_duckdb("CREATE TABLE data AS FROM 'policies.csv'", query)
    np.testing.assert_allclose(found["prediction"], expected)
    assert f"{y.sum():,.0f}" in run("evaluate m.json policies.csv --exposure years")
    assert "held out" in run("report m.json in_force.csv --exposure years --training policies.csv")
    run("fit policies.csv --target claims --exposure years --loss gamma", "--weights", status=1)
    X.assign(years=0).to_csv("empty.csv", index=False)
    run("predict m.json empty.csv --exposure years", "line 2 has an exposure of 0", status=1)


def test_edit_does_what_refit_and_banded_do(policies, run):
    X, y, offset = policies
    edits = (
        "--drop new --fix sex=f:1,m:1.1 --fix power=4:1,11:2 --ratios --bands 3 --bands age=25,40"
    )
    assert "Cost of the edits" in run(
        f"edit m.json policies.csv --exposure years {edits} -o c.json"
    )
    fix = {"sex": {"f": 0, "m": np.log(1.1)}, "power": {4: 0, 11: np.log(2)}}
    model = pymars.load("m.json").refit(X, y, ["new"], fix=fix, offset=offset)
    card = model.banded(X, y, dict.fromkeys(X, 3) | {"age": [25, 40]}, offset=offset)
    np.testing.assert_allclose(pymars.load("c.json").predict(X, 0), card.predict(X, 0))
    assert "age,25 to under 40," in run("export c.json --to rating-table")
    for options, words in (
        ("--fix age", "--fix takes TERM=COEFFICIENT"),
        ("--fix age=high", "needs a number"),
        ("--fix sex=f:0,m:1 --ratios", "a ratio above 0"),
        ("--bands many", "--bands takes N"),
        ("--move age=30", "--move takes COL=OLD:NEW"),
        ("-o m.json", "would overwrite"),
    ):
        run(f"edit m.json policies.csv --exposure years {options}", words, status=1)


def test_compare_takes_models_and_columns(policies, run):
    X, y, offset = policies
    expected = pymars.compare(12 * np.exp(offset), pymars.load("m.json"), X, y, offset=offset)
    printed = run("compare tariff m.json in_force.csv --exposure years --plot lift.png")
    assert str(expected.metrics["first"]["loss"].round(3)) in printed
    assert "The second has the lower loss" in printed
    assert Path("lift.png").read_bytes().startswith(b"\x89PNG")
    run("edit m.json policies.csv --exposure years --drop age -o short.json")
    assert "The first has the" in run("compare m.json short.json policies.csv --exposure years")
    run("compare tarif m.json in_force.csv --exposure years", "tariff", status=1)
