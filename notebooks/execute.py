"""Run notebooks in an empty folder, and save their outputs in place: python notebooks/execute.py NOTEBOOK..."""

import os
import sys
import tempfile
import time

import nbformat
from nbclient import NotebookClient

os.environ |= {"TQDM_DISABLE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}

for path in sys.argv[1:]:
    notebook, start = nbformat.read(path, as_version=4), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        NotebookClient(notebook, record_timing=False, resources={"metadata": {"path": folder}}).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code":  # bars and warnings hold times and paths, which would change in every commit
            for output in cell.outputs:
                print(output.text if output.get("name") == "stderr" else "", end="", file=sys.stderr)
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    nbformat.write(notebook, path)
    print(f"{path}: {time.perf_counter() - start:.0f} s")
