"""The examples in the README and the manual run. A page's `python` blocks share one namespace."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
import torch
from markdown.extensions.toc import slugify

import interp

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


def plain_logits(model):
    with torch.no_grad():
        return model.hf(torch.arange(1, 9, device=model.device)[None]).logits


@pytest.mark.parametrize("page", [name for name, blocks in PAGES.items() if blocks])
def test_the_examples_print_numbers_and_leave_the_model_as_it_was(page, smol, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(interp.loading, "load", lambda name: smol if name == smol.name else pytest.fail(name))
    plt.switch_backend("agg")
    code = "\n".join(PAGES[page])
    before = plain_logits(smol)

    exec(compile(code, page, "exec"), {})  # a page's own `assert` lines are part of the test
    plt.close("all")

    printed = capsys.readouterr().out
    assert printed.strip() or "print(" not in code
    assert not re.search(r"\bnan\b|object at 0x", printed, re.IGNORECASE)
    assert torch.equal(plain_logits(smol), before)


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        file = page.parent / (target or page.name)
        assert file.exists(), target
        if anchor and "reference/" not in target:  # the reference's are generated, and the site's build checks them
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [slugify(heading, "-") for heading in headings]
