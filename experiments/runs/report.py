"""The report: one self-contained page. It has the finding and its picture, then the checks, then the details."""

import base64
import io
import re
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from experiments.runs.records import with_labels
from interp import InterpError, checked, write_atomically

_INTERVAL = re.compile(r"(\[[-+\d.%]+,) (?=[-+\d.%]+\])")
_FILE_NAME = re.compile(r"\w[\w .-]*")
_TITLE_CHARACTERS_AN_INCH = 9.5


def _as_cell(value: object) -> str:
    """A number with two decimals, or text in which no line ends inside an interval."""
    if isinstance(value, float):
        return f"{value:.2f}"
    return _INTERVAL.sub("\\1\N{NO-BREAK SPACE}", str(value))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,  # users' and models' text must stay text
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["as_cell"] = _as_cell
_TEMPLATES.filters["base64"] = lambda png: base64.b64encode(png).decode()


@checked
@dataclass(frozen=True)
class Check:
    """One question about whether the finding can be trusted, and its answer.

    Attributes:
        name: What holds if it passes, such as "The judge can tell".
        status: Its answer.
        detail: The evidence, in a sentence or two.
    """

    name: str
    status: Literal["pass", "warning", "inconclusive", "not testable"]
    detail: str

    @classmethod
    def that(cls, name: str, holds: bool | np.bool_, detail: str) -> "Check":
        """A pass if it holds, and otherwise a warning."""
        return cls(name, "pass" if holds else "warning", detail)


@dataclass(frozen=True)
class Picture:
    """One of a report's figures, which shows itself in a notebook."""

    title: str
    png: bytes = field(repr=False)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return self.png, {"width": 760}


@dataclass(frozen=True, eq=False)
class _Section:
    """A figure or a table."""

    title: str
    text: str
    name: str = ""
    png: bytes | None = None
    table: pd.DataFrame | None = None


@dataclass(repr=False)
class Report:
    """A page that needs no other file. Its first figure stands directly under the finding.

    Attributes:
        title: The question that the run asks.
        finding: Its answer, in words that need no glossary.
        checks: Whether that can be trusted.
        facts: How the run was made, shown last. Empty ones are left out.
        command: The one that made the run. `Run.conclude` fills it in.
    """

    title: str
    finding: str
    checks: list[Check] = field(default_factory=list)
    facts: Mapping[str, Any] = field(default_factory=dict)
    command: str = ""
    _sections: list[_Section] = field(default_factory=list, init=False)

    def add_figure(
        self,
        name: str,
        title: str,
        text: str,
        draw: Callable[[Any], object],
        size: tuple[float, float] = (8.4, 3.8),
        panels: tuple[int, int] | None = None,
    ) -> None:
        """Draw a figure, which is also saved as `figures/NAME.png`.

        Args:
            name: Of its file.
            title: Stands above it, in the picture itself.
            text: Its caption.
            draw: Takes the matplotlib axes to draw on; or, with `panels`, a list of them in reading order.
            size: Width and height in inches, without the title.
            panels: How many down, and how many across.
        """
        if not _FILE_NAME.fullmatch(name) or name in self.figures:
            raise InterpError(f"A figure needs a file name of its own, but {name!r} is taken or is no file name.")
        width, height = size
        title_lines = textwrap.wrap(title, int(width * _TITLE_CHARACTERS_AN_INCH))
        layout = ConstrainedLayoutEngine(wspace=0.05, hspace=0.05)
        figure = Figure(figsize=(width, height + 0.3 * len(title_lines)), layout=layout)
        if panels:
            draw(list(figure.subplots(*panels, squeeze=False).flat))
        else:
            axes = figure.subplots()
            draw(axes)
            for place in ("left", "center"):  # the report's title replaces the plot's own
                axes.set_title("", loc=place)
        figure.suptitle("\n".join(title_lines), x=0.005, ha="left", fontweight="bold", parse_math=False)
        png = io.BytesIO()
        figure.savefig(png, format="png", dpi=150)
        self._sections.append(_Section(title, text, name, png=png.getvalue()))

    def add_table(self, title: str, text: str, table: pd.DataFrame) -> None:
        """Show a table, with its index if that holds labels. Numbers get two decimals."""
        self._sections.append(_Section(title, text, table=with_labels(table)))

    @property
    def figures(self) -> dict[str, Picture]:
        """The figures, by name."""
        return {section.name: Picture(section.title, section.png) for section in self._sections if section.png}

    def html(self, *, whole: bool = True) -> str:
        """The page; or, without `whole`, only what is in its body."""
        lead = next((section for section in self._sections if section.png), None)
        details = [section for section in self._sections if section is not lead]
        template = _TEMPLATES.get_template("report.html.jinja")
        return template.render(report=self, whole=whole, lead=lead, details=details)

    def write(self, folder: Path) -> None:
        """Write `report.html` and `figures/`."""
        for name, picture in self.figures.items():
            write_atomically(folder / "figures" / f"{name}.png", picture.png)
        write_atomically(folder / "report.html", self.html())

    def _repr_html_(self) -> str:
        """Without the page's head, whose security policy would bind the whole notebook."""
        return self.html(whole=False)

    def __repr__(self) -> str:
        return f"Report({self.title})"
