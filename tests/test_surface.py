"""The public names and flags: none goes missing, and each can be understood in a notebook."""

import ast
import hashlib
import inspect
import re
from pathlib import Path
from typing import get_origin

import pandas as pd
import pytest

import interp
from tests import surface, zoo
from tests.compatibility import breaks
from tests.experiments.commands import MARKUP

DIGESTS = {
    "v1": "b39c89b61063529f7ae197a502c19cb31fd1f1b72149e1263ec7d685b049d818",
    "v2": "7efc83861a263f880043412e2f3c560f4ebc327073483880b1b192d83b4fcbc6",
}


def released_list(release):
    return (Path(__file__).parent / "fixtures" / release / "public.txt").read_text(encoding="utf-8")


@pytest.mark.parametrize("release", DIGESTS)
def test_a_releases_list_is_never_regenerated(release):
    assert hashlib.sha256(released_list(release).encode()).hexdigest() == DIGESTS[release]


@pytest.mark.parametrize("release", DIGESTS)
def test_todays_names_and_flags_extend_each_releases(release):
    assert breaks(released_list(release).splitlines(), surface.lines()) == []


def test_no_released_command_requires_more_than_it_did():
    """The list does not say which flags are required, so those of the first release are named here."""
    released = released_list("v1").splitlines()
    required = set()
    for name, command in surface.commands():
        if any(line.startswith(f"{name} ") for line in released):
            required |= {f"{name} {each.opts[0]}" for each in command.params if each.required}
    on_a_store = {f"interp store {action} folder" for action in ("list", "verify", "prune")}
    assert required <= {*on_a_store, "interp persona compare folders", "interp report folder"}


@pytest.mark.parametrize(
    ("released", "current"),
    [
        ("p.f(a, b=1)", "p.f(a, b=1, c=2, *, d=None, **options)"),
        ("p.f(a)", "p.f(a=0)"),
        ("p.f(*, a=1, b=2)", "p.f(*, c=3, b=2, a=1)"),
        ("p.f(*parts, **options)", "p.f(*pieces, a=1, **more)"),
        ("p.C(a=<factory>, b='<x>, y')", "p.C(a=<factory>, b='<x>, y', c=<Kind.A: 1>)"),
        ("interp run --kind a|b", "interp run --kind -k c|b|a"),
        ("interp run --kind a|b", "interp run --kind"),
    ],
)
def test_an_extension_is_no_break(released, current):
    assert breaks([released], [current, "p.new(required)", "interp run --new"]) == []


@pytest.mark.parametrize(
    ("released", "current", "complaint"),
    [
        ("p.f(a)", "p.g(a)", "p.f: it is gone"),
        ("p.C.width", "p.C.width()", "exchanged"),
        ("p.f(a, b)", "p.f(b, a)", "positional arguments were"),
        ("p.f(a, b=1)", "p.f(a, c=0, b=1)", "positional arguments were"),
        ("p.f(*parts)", "p.f(a=0, *parts)", "positional arguments were"),
        ("p.f(*, a=1)", "p.f(*, b=1)", "a is gone"),
        ("p.f(a, **options)", "p.f(a)", "** is gone"),
        ("p.f(a, b=1)", "p.f(a, *, b=1)", "b was positional, and is keyword-only"),
        ("p.f(a)", "p.f(a, /)", "a was positional, and is positional-only"),
        ("p.f(a=1)", "p.f(a=2)", "the default of a was 1"),
        ("p.f(*, a=None)", "p.f(*, a)", "the default of a was None"),
        ("p.f(a)", "p.f(a, b)", "b is required"),
        ("p.f(a)", "p.f(a, *, b)", "b is required"),
        ("interp run --out", "interp run again --out", "interp run --out: it is gone"),
        ("interp run data", "interp run --data", "interp run data: it is gone"),
        ("interp run --guided --no-guided", "interp run --guided", "--no-guided: it is gone"),
        ("interp run --kind a|b", "interp run --kind a|c", "no longer takes b"),
        ("interp run --kind", "interp run --kind a|b", "now only some"),
    ],
)
def test_a_break_is_named(released, current, complaint):
    assert complaint in "\n".join(breaks([released], [current]))


def test_every_public_class_has_a_display_and_every_name_a_docstring():
    things = {name: thing for name, thing in surface.public_objects() if callable(thing) and not get_origin(thing)}
    assert [name for name, thing in things.items() if not thing.__doc__] == []
    assert [
        name for name, thing in things.items() if inspect.isclass(thing) and thing.__repr__ is object.__repr__
    ] == []


def test_every_public_function_method_and_property_has_a_docstring():
    things = dict(surface.public_objects(surface.PACKAGES + surface.FOR_BUILDERS))
    for name, kind in list(things.items()):
        things |= {f"{name}.{member}": getattr(kind, member) for member in surface.members(kind)}
    code = {name: thing for name, thing in things.items() if inspect.isroutine(thing) or isinstance(thing, property)}
    assert len(code) > 500
    assert [name for name, thing in code.items() if not inspect.getdoc(thing)] == []


def test_our_experiments_import_only_names_that_are_public():
    """import-linter sees which modules are imported, and not which names."""
    modules = surface.PACKAGES[:3] + surface.FOR_BUILDERS
    public = {name for name, _ in surface.public_objects(modules)}
    used = set()
    for experiment in surface.EXPERIMENTS:
        for file in (Path(__file__).parents[1] / "experiments" / experiment).rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.ImportFrom) and node.module in modules:
                    used |= {f"{node.module}.{alias.name}" for alias in node.names}
    assert "experiments.runs.Experiment" in used
    assert used <= public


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
    names = {name.rpartition(".")[2] for name, _ in surface.public_objects((*surface.PACKAGES, "experiments.runs"))}
    assert [name for name in names if not re.search(rf"`{name}[`(]", page)] == []
