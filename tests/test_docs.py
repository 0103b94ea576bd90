"""The examples in the README and the manual run, and give the output and pictures shown.

Output is the text block that directly follows a Python block. A picture is one that the page both
saves and links to. `make examples` rewrites both.
"""

import re
import shlex
import shutil
from decimal import Decimal
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image

from pymars import MARS
from pymars._cli import main

ROOT = Path(__file__).parent.parent
CONCRETE, IMAGES = ROOT / "examples" / "concrete.csv", ROOT / "docs" / "images"
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```$)?", re.M | re.S)
NUMBER = re.compile(r"(\d+(?:\.\d*)?(?:e[-+]\d+)?)")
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
    with pd.option_context("display.width", 100, "display.max_columns", 20):
        yield
    plt.close("all")


@pytest.fixture
def figures(monkeypatch):
    """The figures that have been saved, by file name."""
    saved, save = {}, Figure.savefig

    def record(figure, path, **options):
        saved[str(path)] = figure
        save(figure, path, **options)

    monkeypatch.setattr(Figure, "savefig", record)
    return saved


def run(page, text, capsys):
    """Run each block. Yields those that show their output, with what they printed."""
    namespace = {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, code, shown = block.groups()
        if language == "python":
            padding = "\n" * text.count("\n", 0, block.start(2))  # tracebacks give the page's line
            exec(compile(padding + code, page, "exec"), namespace)
        else:
            for line in code.replace("\\\n", " ").splitlines():
                if line.startswith("pymars "):
                    assert main(shlex.split(line, comments=True)[1:]) == 0, line
        printed = re.sub(r" +\n", "\n", capsys.readouterr().out)
        if shown is not None:
            yield block, printed


def contents(figure):
    """What a picture says, apart from its fonts and pixels: its words, and where its marks lie."""
    lines = []
    for ax in figure.axes:
        words = [ax.get_title(), ax.get_title("left"), ax.get_xlabel(), ax.get_ylabel()]
        marks = [line.get_xydata() for line in ax.lines if len(line.get_xydata())]
        sizes = [*ax.dataLim.size, *(np.nanmean(abs(points)) for points in marks)]
        lines.append(" | ".join([*words, *(f"{size:.3g}" for size in sizes)]))
    return "\n".join(lines)


def agree(shown, found):
    """Processors differ in the last bits, which may change the last digit that is printed."""
    shown, found = (NUMBER.split(" ".join(text.split())) for text in (shown, found))
    return shown[::2] == found[::2] and all(map(agree_numbers, shown[1::2], found[1::2]))


def agree_numbers(shown, found):
    """Whole numbers must be equal, and others within one in the last digit of the longer."""
    shown, found = Decimal(shown), Decimal(found)
    exponent = min(shown.as_tuple().exponent, found.as_tuple().exponent)
    last_digit = Decimal(10) ** exponent if exponent else 0
    return abs(shown - found) <= last_digit


@pytest.mark.usefixtures("clone")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_give_what_is_shown(page, figures, capsys, pytestconfig):
    text = page.read_text(encoding="utf-8")
    outputs = list(run(page, text, capsys))
    pictures = {name: figure for name, figure in figures.items() if f"images/{name})" in text}
    if pytestconfig.getoption("rewrite_docs"):
        for block, printed in reversed(outputs):
            text = text[: block.start(3)] + printed + text[block.end(3) :]
        page.write_text(text, encoding="utf-8")
        for name, figure in pictures.items():
            figure.savefig(IMAGES / name, dpi=100, metadata={"Description": contents(figure)})
        return
    for block, printed in outputs:
        assert agree(block[3], printed), f"Run `make examples`. This now prints:\n{printed}"
    for name, figure in pictures.items():
        with Image.open(IMAGES / name) as picture:
            is_current = agree(picture.info["Description"], contents(figure))
        assert is_current, f"Run `make examples`. {name} now shows:\n{contents(figure)}"


def test_every_picture_is_made_by_a_page_or_a_benchmark():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    made = set(re.findall(r'savefig\("(.+?)"\)', text)) & set(re.findall(r"images/(.+?)\)", text))
    assert {path.name for path in IMAGES.iterdir()} == made | {"speed.png"}


def test_stale_output_is_noticed():
    assert agree("24 terms  0.731\n", "24 terms 0.732\n")
    assert not agree("24 terms", "22 terms")
    assert not agree("+ 1.5 * age", "- 1.5 * age")
    assert not agree("1.5  2.5", "1.5  2.9")
    assert not agree("0.731", "0.733")
    assert not agree("1030 rows", "1031 rows")
    assert agree("2.5  1.25e-07  1.25e+07", "2.4999  1.26e-07  1.26e+07")
    assert not agree("1.25e-07", "1.25e-05")
