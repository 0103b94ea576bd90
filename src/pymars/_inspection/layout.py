"""Lay out a titled list of sections, as plain text and as HTML."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any

_WIDTH = 100


@dataclass(frozen=True)
class Section:
    """A table of text, with a heading above and a note below. Any of the three may be empty."""

    heading: str
    rows: Sequence[Sequence[str]]
    align: str  # "<" or ">" for each column
    header: Sequence[str] = ()
    note: str = ""
    is_code: bool = False

    def text(self) -> str:
        rows = [self.header, *self.rows] if self.header else self.rows
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        formats = [f"{side}{width}" for side, width in zip(self.align, widths, strict=False)]
        gap = " " if self.is_code else "  "
        lines = [f"  {gap.join(map(format, row, formats))}".rstrip() for row in rows]
        note = textwrap.wrap(self.note, _WIDTH, initial_indent="  ", subsequent_indent="  ")
        return "\n".join(filter(None, [self.heading, *lines, *note]))

    def html(self) -> str:
        rows = [self._html_row("th", self.header)] if self.header else []
        rows += [self._html_row("td", row) for row in self.rows]
        heading = self.heading and f"<h4>{escape(self.heading)}</h4>"
        note = self.note and f"<p><small>{escape(self.note)}</small></p>"
        font = "; font-family: monospace" if self.is_code else ""
        return f'{heading}<table style="margin-left: 0{font}">{"".join(rows)}</table>{note}'

    def _html_row(self, tag: str, row: Sequence[str]) -> str:
        # Notebooks right-align every cell unless the cell itself says otherwise.
        sides = ("text-align: left" if side == "<" else "text-align: right" for side in self.align)
        cells = (
            f'<{tag} style="{side}">{escape(cell)}</{tag}>'
            for cell, side in zip(row, sides, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"


@dataclass(frozen=True, repr=False)
class Summary(Mapping[str, Any]):
    """An account of a model. It prints as text, and shows as HTML in a notebook.

    It also maps a few names to the main figures.
    """

    title: str
    sections: tuple[Section, ...]
    figures: Mapping[str, Any] = field(default_factory=dict, compare=False)
    equation: str = ""  # that section alone, as text

    def __getitem__(self, name: str) -> Any:
        return self.figures[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.figures)

    def __len__(self) -> int:
        return len(self.figures)

    def __repr__(self) -> str:
        return "\n\n".join([self.title, *(section.text() for section in self.sections)])

    def _repr_html_(self) -> str:
        sections = "\n".join(section.html() for section in self.sections)
        # These classes keep MathJax away from dollar signs in the user's names.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><h3>{escape(self.title)}</h3>\n'
            f"{sections}</div>"
        )


def figure(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
