"""Run notebooks in an empty folder, and save their outputs in place: python notebooks/execute.py NOTEBOOK..."""

import base64
import io
import os
import sys
import tempfile
import time

import nbformat
from nbclient import NotebookClient
from PIL import Image

os.environ |= {"TQDM_DISABLE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}


def shrink_pictures(notebook: nbformat.NotebookNode) -> None:
    """In 256 colours, a plot looks the same and is much smaller."""
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            if "image/png" in output.get("data", {}):
                picture = Image.open(io.BytesIO(base64.b64decode(output.data["image/png"])))
                smaller = io.BytesIO()
                picture.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(smaller, "PNG", optimize=True)
                output.data["image/png"] = base64.b64encode(smaller.getvalue()).decode()


for path in sys.argv[1:]:
    notebook, start = nbformat.read(path, as_version=4), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        NotebookClient(notebook, record_timing=False, resources={"metadata": {"path": folder}}).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code":  # bars and warnings hold times and paths, which would change in every commit
            for output in cell.outputs:
                print(output.text if output.get("name") == "stderr" else "", end="", file=sys.stderr)
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    shrink_pictures(notebook)
    nbformat.write(notebook, path)
    print(f"{path}: {time.perf_counter() - start:.0f} s")
