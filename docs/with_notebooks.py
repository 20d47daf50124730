"""A hook of MkDocs: the notebooks, with their saved outputs, become pages of the site."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from nbconvert import HTMLExporter

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
WAY_BACK = '<p><a href="../index.html" style="font-family: sans-serif; color: #4051b5">Back to the manual</a></p>'


def on_files(files: Files, config: MkDocsConfig) -> Files:
    exporter = HTMLExporter()
    for notebook in sorted(NOTEBOOKS.glob("*.ipynb")):
        page, _ = exporter.from_filename(str(notebook))
        page = without_remote_scripts(page)
        page = page.replace("<main>", f"<main>{WAY_BACK}", 1)
        page = re.sub(r'href="\.\./docs/([\w-]+)\.md', r'href="../\1.html', page)
        page = re.sub(r'href="([\w-]+)\.ipynb', r'href="\1.html', page)
        files.append(File.generated(config, f"notebooks/{notebook.stem}.html", content=page))
    return files


def without_remote_scripts(page: str) -> str:
    """nbconvert fetches scripts for formulas, diagrams and widgets. No notebook has any, so none needs a network."""
    head, end_of_head, body = page.partition("</head>")
    return re.sub(r"<script.*?</script>", "", head, flags=re.DOTALL) + end_of_head + body


def on_page_markdown(markdown: str, **_: object) -> str:
    """The sources are written to be read in a checkout too, which differs in two ways."""
    markdown = markdown.replace(r"\|", "|")  # a Git host needs a table's bars escaped even in code; MkDocs does not
    return re.sub(r"\]\(\.\./notebooks/([\w-]+)\.ipynb\)", r"](notebooks/\1.html)", markdown)
