"""Which layer of a model represents a label, and can the probe that says so be trusted?

`interp sweep` collects, with the model:

1. Read a table of texts and labels, and refuse one that cannot be probed.
2. Capture each text's activations at every layer, or take those of an earlier run.

Then it analyses, without the model:

3. Leave out massive tokens and rows, which would decide the result alone.
4. Cross-validate a probe at each layer. Each fold is scored at a layer that was chosen without it.
   The label is readable if the whole interval of that score lies above chance. Shuffled labels,
   and the texts' length and words, show what can be had without the model.
5. With `--confound`, see which of the two columns the probe follows on the rows where they conflict.
6. Save the probe and its directions, and write the report.

`interp capture` only reads the texts and captures them.
"""

from pathlib import Path

import interp
import probes
from experiments.layer_sweep.capturing import adopt_activations, capture, noted_reading
from experiments.layer_sweep.config import CaptureConfig, Config
from experiments.layer_sweep.confounding import examine_confound
from experiments.layer_sweep.exports import save_probe_and_directions
from experiments.layer_sweep.findings import Findings, LayerSweep, conclude, scored_rows
from experiments.layer_sweep.inputs import Source, labelled_columns, read_source
from experiments.layer_sweep.planning import count_work
from experiments.layer_sweep.reporting.page import build_report
from experiments.layer_sweep.screening import screen
from experiments.runs import Experiment, Run
from experiments.runs.data import records_from, records_of

_UNSETTLED = ["massive"]  # the store finds rows by their content, so no finished work depends on it


def collect(run: Run[Config]) -> None:
    """Steps 1 and 2. The table is checked before any model is loaded."""
    config = run.config
    table = read_source(config.records or config.data, config)
    columns = labelled_columns(table, config)

    with run.collecting(columns, _UNSETTLED), table.locating():
        if config.records and config.model is None:
            adopt_activations(run, Path(str(config.records)).parent, columns["text"])
        else:
            capture(run, columns["text"])
        run.folder.note(data=Source.of(table, config).to_json())
        run.folder.write_records(records_from({**columns, "place": table.places}))


def analyze(run: Run[Config], *, device: str | None = None, jobs: int | None = None) -> LayerSweep:
    """Steps 3 to 6. `device` and `jobs` are those of `probes.sweep`."""
    config = run.config
    records = run.folder.read_records()
    source = Source.noted_in(run)
    reading = noted_reading(run)
    rows = screen(interp.Activations.load(run.folder.path), records, config, reading)

    sweep = probes.sweep(
        rows.acts,
        rows.column("label"),
        rows.groups,
        config.seed,
        poolings=config.pool.split(",") if rows.acts.ragged else None,
        texts=rows.texts,
        task=config.task,
        folds=config.folds,
        shuffles=config.shuffles,
        resamples=config.resamples,
        device=device,
        jobs=jobs,
    )
    # A direction needs one vector a row. Where the best probe learns its pooling, the mean stands in.
    pooled = rows.acts.pool("last" if sweep.choice.pooling == "last" else "mean")

    confounding = None
    if source.confound is not None:
        confounding = examine_confound(run, sweep, pooled, rows.column("confound"), source.label, source.confound)

    captured_pooling = config.pool if reading is None else reading["pool"]
    findings = Findings(
        source=source,
        sweep=sweep,
        best_pooling=sweep.choice.pooling or captured_pooling,
        confounding=confounding,
        left_out=rows.left_out,
    )
    files = save_probe_and_directions(sweep, pooled, run.folder.path)
    tables = {"layers": sweep.table, "rows": scored_rows(sweep, rows)}
    if confounding is not None and confounding.layers is not None:
        tables["factorial"] = confounding.layers
    report = build_report(run, findings, tables["rows"], files)
    return conclude(run, report, findings, tables)


def collect_texts(run: Run[CaptureConfig]) -> None:
    """`interp capture`. Every column goes into the records, so that any can be a later sweep's label."""
    table = read_source(run.config.data, run.config)
    texts = table.texts(run.config.text)

    with run.collecting(texts, _UNSETTLED), table.locating():
        capture(run, texts)
        run.folder.note(data={"name": table.name, "notes": table.notes})
        run.folder.write_records(records_of(table))


EXPERIMENT = Experiment("sweep", Config, collect, analyze, work=count_work)
"""What `interp sweep` runs."""

CAPTURE = Experiment("capture", CaptureConfig, collect_texts, work=count_work)
"""What `interp capture` runs."""
