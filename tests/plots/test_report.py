"""The HTML report is complete, self-contained and safe."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from reading_cases import case

from pymars import MARS, MARSClassifier
from pymars._data.parts import Given, OnePart
from pymars.plots import _report


def render(model, X, y=None, offset=None, sample_weight=None, bootstrap=None):
    return _report.render(model, OnePart(Given(X, y, sample_weight, offset)), bootstrap)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.pictures = set(), "", []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        for name, value in attributes:
            if name in ("src", "href"):
                kind, data = value.split(",")
                assert kind == "data:image/svg+xml;base64"
                self.pictures.append(
                    "".join(ElementTree.fromstring(base64.b64decode(data)).itertext())
                )

    def handle_data(self, data):
        self.text += data


def test_names_stay_text_in_the_page_and_its_pictures():
    name, label = '<script>"$\\x$ 重さ', "</title><i>"
    rng = np.random.default_rng(0)
    X = pd.DataFrame({name: rng.normal(size=200)})
    y = np.where(X[name] + rng.normal(size=200) > 0, label, "0")
    model = MARSClassifier().fit(X, pd.Series(y, name=label))
    page = Page(render(model, X, y))
    assert not page.tags & {"script", "i", "link"}
    assert name in page.text
    assert f"Accuracy{np.mean(model.predict(X) == y):.4f}" in page.text
    assert name in page.pictures[0]
    assert len(page.pictures) == 9  # the effect, six of the fit, and two rows' reasons


def test_interactions_several_responses_and_an_offset():
    rng = np.random.default_rng(0)
    X, offset = rng.random((200, 2)), rng.random(200)
    y = np.outer(X[:, 0] * X[:, 1], [1, 2]) + offset[:, None]
    model = MARS(max_degree=2, max_terms=4).fit(X, y, offset=offset)
    page = Page(render(model, X, y, offset))
    assert "Interactions" in page.text
    assert sum("observed - predicted" in picture for picture in page.pictures) == 2
    with pytest.raises(ValueError, match="offset"):
        render(model, X, y)


def test_intercept_only_model_without_responses():
    model, X, _, _ = case("intercept")
    page = Page(render(model, X))
    assert "0 used of 6" in page.text
    assert "Root mean squared error" not in page.text


def test_scores_take_the_weights():
    rng = np.random.default_rng(0)
    X, weights = rng.random((200, 1)), rng.random(200)
    y = X[:, 0] + rng.normal(size=200) * (1 - weights)
    model = MARS(3).fit(X, y, weights)
    assert f"R2{model.score(X, y, weights):.4f}" in Page(render(model, X, y, None, weights)).text
    assert "although the fit had weights" in Page(render(model, X, y)).text
