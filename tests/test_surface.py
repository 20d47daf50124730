"""The public names and flags: none goes missing, and each can be understood in a notebook."""

import inspect
import re
from pathlib import Path

import pandas as pd
import pytest

import interp
from tests import surface, zoo
from tests.experiments.commands import MARKUP

LISTED = Path(__file__).parent / "fixtures" / "public.txt"


def test_the_public_names_and_flags_are_those_listed():
    """A line may gain an optional argument at its end. Any other change to a released line breaks a program."""
    listed, found = set(LISTED.read_text(encoding="utf-8").splitlines()), set(surface.lines())
    assert sorted(listed - found) == [], "These are gone or changed."
    assert sorted(found - listed) == [], "List the new ones: python -m tests.surface > tests/fixtures/public.txt"


def test_every_public_class_has_a_display_and_every_name_a_docstring():
    things = {name: thing for name, thing in surface.public_objects() if callable(thing)}
    assert [name for name, thing in things.items() if not thing.__doc__] == []
    assert [
        name for name, thing in things.items() if inspect.isclass(thing) and thing.__repr__ is object.__repr__
    ] == []


def test_every_plot_takes_axes():
    plots = [line for line in surface.lines() if ".plot" in line]
    assert len(plots) >= 9
    assert [line for line in plots if "ax=None" not in line] == []


def test_displays_are_tables_in_which_text_stays_text():
    model = zoo.model("llama", template="llama3")
    scores, samples = model.score(["a", "b"], [["c", MARKUP], ["d"]], warn_below=0), model.generate("a", 2, 3)
    assert scores.table["option"].tolist() == ["c", MARKUP, "d"]
    assert scores.table.groupby("row")["prob"].sum().tolist() == pytest.approx([1, 1])
    assert samples.table["text"].tolist() == samples.texts[0]
    for shown in (scores, interp.read_table(pd.DataFrame({MARKUP: [MARKUP]}))):
        assert ("<script>" in shown._repr_html_(), "&lt;script&gt;" in shown._repr_html_()) == (False, True)


def test_the_manual_lists_every_public_name():
    page = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
    names = {name.rpartition(".")[2] for name, _ in surface.public_objects()}
    assert [name for name in names if not re.search(rf"`{name}[`(]", page)] == []
