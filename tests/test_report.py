"""The report, in a real browser."""

import re
import warnings
from html import unescape

import numpy as np
import pandas as pd
import pytest
from cards import portfolio
from export_cases import AWKWARD, CASES, cycles_case
from export_runners import package, program
from numpy.testing import assert_allclose
from reading_cases import NAMES, case

import pymars
from pymars import MARS, MARSClassifier
from pymars._report import page as pages

HOSTILE = ['</script><img src=x onerror="window.ran=1">', '<a href="//example.org">x</a>', "%{y}"]
TYPE_ROWS = """rows => rows.map(row => {
    calculator.fields.forEach(field => write(field, row[field.j]));
    calculate();
    const cells = id => [...document.querySelectorAll(`#${id} td[data-value]`)];
    const pair = cell => [cell.previousSibling.textContent, Number(cell.dataset.value)];
    return [cells("outputs").map(pair), cells("reasons").map(pair)];
})"""


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    with package("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="module")
def tab(browser):
    """A page, and a list of its errors and of whatever it asks for besides its own file."""
    page, problems = browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda one: one.url.endswith("/report.html") or problems.append(one.url))
    return page, problems


@pytest.fixture
def opened(tab, tmp_path):
    """Opens a report, which must have no problems."""
    (page, problems), path = tab, tmp_path / "report.html"
    problems.clear()

    def open_report(report):
        report.save(path)
        page.goto(path.as_uri())
        return page

    yield open_report
    assert problems == []


@pytest.fixture
def without_plotly(monkeypatch):
    """Its megabytes take most of a second to load."""
    monkeypatch.setattr(pages, "get_plotlyjs", lambda: "const Plotly = { newPlot() {} };")


def source(*arguments, **options):
    return unescape(
        re.search('srcdoc="(.*)"', pymars.report(*arguments, **options)._repr_html_(), re.S)[1]
    )


def scores_of(html):
    rows = re.findall("<tr>(.*?)</tr>", html.partition("</table>")[0])
    return {row[0]: row[1:] for row in (re.findall(">([^<]*)</t", row) for row in rows)}


@pytest.mark.usefixtures("without_plotly")
@pytest.mark.parametrize("name", [*CASES, "summer time"])
def test_the_calculator_equals_predict_and_explain(name, opened):
    one = CASES[name]() if name in CASES else cycles_case("Europe/Paris")
    model, rows = one.model._model, one.rows[-25:]
    X, offsets = rows.iloc[:, : len(model.columns)], one.options.get("offset")
    offset = None if offsets is None else rows[np.atleast_1d(offsets)].to_numpy()
    X = X if model.named else X.to_numpy()
    with warnings.catch_warnings(action="ignore"):  # the rows are awkward on purpose
        page = opened(pymars.report(one.model))
        expected, parts = one.expected()[-25:], one.model.explain(X, offset)
        table = model.encode(X)
    if offset is not None:
        is_exposure = page.get_by_label("exposure", exact=True).count()
        shifts = np.broadcast_to(offset, (len(rows), len(model.output_names)))
        table = np.hstack([table, np.exp(shifts) if is_exposure else shifts])
    typed = page.evaluate(TYPE_ROWS, np.where(np.isnan(table), None, table).tolist())
    found = np.array([[value for _, value in outputs] for outputs, _ in typed])
    outputs = [0] * len(rows)
    if classes := list(model.response.classes):
        expected["prediction"] = [*map(classes.index, expected["prediction"])]
        outputs = expected["prediction"] * model.response.is_matrix
    assert_allclose(found, expected.astype(float), rtol=1e-7, atol=1e-9)
    for (_, own), output, (_, reasons) in zip(parts.iterrows(), outputs, typed, strict=True):
        own = own.iloc[output :: len(model.output_names)]
        own = own.droplevel(-1) if model.response.is_matrix else own
        shown = {label: amount for label, amount in reasons if label in own}
        assert len(shown) == len(model.functions)
        assert_allclose([*shown.values()], own[[*shown]], rtol=1e-7, atol=1e-9)


def test_a_reader_types_hovers_and_zooms_among_awkward_names(opened):
    rng = np.random.default_rng(0)
    number, category, unused = HOSTILE
    levels = [level for level in (*AWKWARD, *HOSTILE) if "\n" not in level]
    X = pd.DataFrame({number: rng.normal(size=900), category: rng.choice(levels, 900), unused: 1.0})
    chance = 2 * X[number] * (1 + X[category].isin(HOSTILE)) + 3 * X[category].isin(HOSTILE)
    y = pd.Series(np.where(rng.logistic(size=900) < chance, "</title><i>", "0"), name=number)
    model = MARSClassifier(6, 2).fit(X, y)
    page = opened(pymars.report(model, X, y))

    page.get_by_label(number, exact=True).fill("0.37")
    page.get_by_label(category, exact=True).select_option(label=HOSTILE[0])
    typed = pd.DataFrame({number: [0.37], category: HOSTILE[0], unused: 1.0})
    label, *chances = page.locator("#outputs td + td").all_inner_texts()
    assert label == model.predict(typed)[0]
    assert_allclose([*map(float, chances)], model.predict_proba(typed)[0], rtol=1e-6)
    page.get_by_label(number, exact=True).fill("99")
    assert page.locator("#warning").inner_text() == f"Outside the training range: {number}."

    curve, dots = (page.locator("figure", has_text=name).first for name in (number, category))
    dots.locator(".scatterlayer .point").nth(sorted(levels).index("%{y}")).hover(force=True)
    effect = model.effect(category, ["%{y}"])["effect"][0]
    assert dots.locator(".hovertext").text_content().startswith(f"%{{y}}: {effect:+.4g}")
    assert "<b>&amp;</b>" in dots.locator(".xtick").all_text_contents()
    curve.scroll_into_view_if_needed()
    box, span = (
        curve.bounding_box(),
        "chart => chart.layout.xaxis.range[1] - chart.layout.xaxis.range[0]",
    )
    before = curve.locator(".chart").evaluate(span)
    page.mouse.move(box["x"] + 150, box["y"] + 120)
    page.mouse.down()
    page.mouse.move(box["x"] + 250, box["y"] + 200, steps=4)
    page.mouse.up()
    assert curve.locator(".chart").evaluate(span) < before / 2

    assert page.locator("h4:text('Inputs that were dropped') + table").inner_text() == unused
    assert page.evaluate("window.ran") is None
    assert page.locator("img, i, a:not(.modebar-btn)").count() == 0
    assert page.locator(".errorbar").count() > 10
    buttons = page.locator(".modebar-btn").evaluate_all("all => all.map(one => one.dataset.title)")
    assert len(set(buttons)) == 4
    assert not re.search("share|cloud", " ".join(buttons), re.I)


def test_it_works_in_a_notebooks_frame(browser):
    X, y = portfolio(whole=False, n=300)
    page = browser.new_page()
    page.set_content(pymars.report(MARS(4).fit(X, y))._repr_html_())
    frame = page.frame_locator("iframe")
    assert float(frame.locator("#outputs td + td").inner_text()) > 0
    assert frame.locator(".chart .js-line").first.get_attribute("d")
    page.close()


@pytest.mark.usefixtures("without_plotly")
@pytest.mark.parametrize("name", NAMES)
def test_every_kind_of_model_has_a_page(name):
    model, X, y, offset = case(name)
    html = source(model, X, y, offset=offset, show_rows=True)
    assert scores_of(html)[""] == ["training", "these rows"]
    assert ("Main effects" in html) == bool(model._model.used)


@pytest.mark.usefixtures("without_plotly")
def test_no_single_rows_values_are_shown_unless_they_are_asked_for():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"pay": rng.uniform(1e6, 9e6, 600).round(), "town": rng.choice([*"ab"], 600)})
    X["id"], y = rng.integers(1e8, 1e9, 600), (X["pay"] / 7 + 1e6 * (X["town"] == "a")).round()
    model = MARS().fit(X[:300], y[:300] + rng.normal(0, 1e4, 300))
    X, y = X[300:].copy(), y[300:].copy()
    X.loc[300], y[300] = (123_456_789, "hamlet", 5), 7_654_321
    with pytest.warns(UserWarning, match="extrapolating|rare or absent"):
        default, asked = (source(model, X, y, show_rows=shown) for shown in (False, True))
    secrets = ["hamlet", "123456789", "123,456,789", "7654321", *X["id"][1:].astype(str)]
    assert not [secret for secret in secrets if secret in default]
    assert "123456789" in asked


@pytest.mark.usefixtures("without_plotly")
@pytest.mark.parametrize(
    "loss", ["squared_error", "poisson", "gamma", "huber", "classes", "ordinal"]
)
def test_training_scores_stand_beside_held_out_ones(loss):
    X, y = portfolio(whole=True, n=900)
    weights = np.random.default_rng(0).random(900)
    y = {"classes": y > 12, "ordinal": np.digitize(y, [9, 14])}.get(loss, y + 1)
    model = (
        MARSClassifier(6, ordinal=True) if loss in ("classes", "ordinal") else MARS(6, loss=loss)
    )
    model.fit(X[:600], y[:600], weights[:600])
    training = pymars.evaluate(model, X[:600], y[:600], sample_weight=weights[:600])
    remembered, given = (
        scores_of(source(model, X[600:], y[600:], sample_weight=weights[600:], training=found))
        for found in (None, training)
    )
    assert (given[""], given["Rows"]) == (["training", "held out"], ["600", "300"])
    explained = pymars.evaluate(model, X[600:], y[600:], sample_weight=weights[600:]).metrics[
        "explained"
    ]
    assert given["Share of the loss explained"][1] == f"{explained:.4f}"
    known = {name: row for name, row in remembered.items() if row[0]}
    assert len(known) == {"huber": 2, "squared_error": 6}.get(loss, 4)
    assert known == {name: given[name] for name in known}


def test_arguments_that_would_be_ignored_are_refused():
    X, y = portfolio(whole=True, n=300)
    model, other = MARS(4).fit(X, y), pymars.evaluate(MARS(2).fit(X, y), X, y)
    for options, words in (
        ({"y": y}, "y needs X"),
        ({"show_rows": True}, "show_rows needs X"),
        ({"X": X, "offset": y}, "offset needs y"),
        ({"training": other}, "pymars.evaluate, for the same model"),
        ({"bootstrap": 200}, "pymars.bootstrap"),
    ):
        with pytest.raises(ValueError, match=words):
            pymars.report(model, **options)
