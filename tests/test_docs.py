"""The examples in the README and the manual run as they are printed."""

import re
import shlex
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest

from pymars import MARS
from pymars._cli import main

ROOT = Path(__file__).parent.parent
CONCRETE = ROOT / "examples" / "concrete.csv"
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """Work beside the example data, with stand-ins for the reader's own model and table."""
    monkeypatch.chdir(tmp_path)
    Path("examples").mkdir()
    shutil.copy(CONCRETE, "examples")
    shutil.copy(CONCRETE, "data.csv")
    X = pd.read_csv(CONCRETE)
    y = X.pop("compressive_strength")
    MARS(max_terms=5).fit(X, y).save("model.json")
    yield
    plt.close("all")


@pytest.mark.usefixtures("clone")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language == "python":
            padding = "\n" * text.count("\n", 0, block.start(2))  # tracebacks give the page's line
            exec(compile(padding + code, page, "exec"), namespace)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("pymars "):
                assert main(shlex.split(line, comments=True)[1:]) == 0, line
