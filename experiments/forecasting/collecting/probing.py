"""Fit a probe for every pooling, layer and site. Activations lie on disk, a few layers at a time, until then."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import log_loss

import interp
import probes
from experiments.forecasting.collecting.budget import layers_that_fit, probed_layers
from experiments.forecasting.collecting.reading import Reading, Span
from experiments.forecasting.config import SITES, Config
from experiments.runs import Row, RunFolder, random_for

PARTS = ("train", "validation", "test")

_FEWEST = {"train": 5, "validation": 2, "test": 2}
_EXPLAINED = 2


def too_few(rows: Sequence[Row], split: Mapping[str, str]) -> str | None:
    """Why no probe can be fitted and judged, if none can."""
    for part in PARTS:
        for outcome, word in ((True, "right"), (False, "wrong")):
            found = len({r["question_id"] for r in rows if split[r["question_id"]] == part and r["correct"] == outcome})
            if found < _FEWEST[part]:
                return (
                    f"Only {found} {part} questions have a {word} answer, and {_FEWEST[part]} are needed. "
                    "Use more questions, or a model that is right on some and wrong on others."
                )
    return None


def fit_probes(
    model: interp.Model,
    spans: Mapping[int, Span],
    rows: Sequence[Row],
    split: Mapping[str, str],
    store: Path,
    folder: RunFolder,
    config: Config,
) -> Reading:
    """Write each candidate's held-out probabilities, and return the one with the least loss on validation questions.

    `spans` has the rows that can be read, by their place in `rows`.
    """
    layers, read = probed_layers(model, config), [rows[index] for index in spans]
    captured: list[interp.Activations] = []

    def work(part: Sequence[int]) -> list[list[Row]]:
        (layer,) = part
        if not captured or layer not in captured[0].layers:
            if captured:
                captured.clear()
                shutil.rmtree(store)
            at_once = layers_that_fit(model, sum(len(span.ids) for span in spans.values()), store)
            ids = [span.ids for span in spans.values()]
            captured.append(model.capture(ids, layers[layers.index(layer) :][:at_once], pool=None, store=store))
        file = folder.path / "probes" / f"layer-{layer}.safetensors"
        return [_fit_layer(captured[0].layer(layer), list(spans.values()), read, split, file, config)]

    candidates = [candidate for own in folder.stage("probing").map(work, layers, 1) for candidate in own]
    captured.clear()
    shutil.rmtree(store, ignore_errors=True)
    folder.write_records(candidates, "probes")
    held_out = [index for index in spans if split[rows[index]["question_id"]] != "train"]
    lengths = [{"row": index, "reasoning_tokens": len(span.ids) - span.start} for index, span in spans.items()]
    folder.write_records(lengths, "read")
    chosen = min(candidates, key=lambda candidate: candidate["loss"])
    probe: Any = probes.load(folder.path / "probes" / f"layer-{chosen['layer']}.safetensors")
    probe.save(folder.path / "probe.safetensors")
    reading = Reading(model, probe, chosen["site"], config)
    tested = [index for index in held_out if split[rows[index]["question_id"]] == "test"]
    folder.write_records(
        _contributions(reading, {index: spans[index] for index in tested[:: len(tested) // _EXPLAINED][:_EXPLAINED]}),
        "contributions",
    )
    return reading


def _fit_layer(
    acts: interp.Activations,
    spans: Sequence[Span],
    rows: Sequence[Row],
    split: Mapping[str, str],
    file: Path,
    config: Config,
) -> list[Row]:
    """Every pooling at every site. The layer's best is saved, and fitted once more on shuffled labels."""
    labels, questions = (np.array([row[key] for row in rows]) for key in ("correct", "question_id"))
    train, validation, test = (np.array([split[name] == part for name in questions]) for part in PARTS)

    def fitted(pooling: str, site: str, labels: np.ndarray) -> tuple[probes.PoolingProbe, np.ndarray]:
        own = acts.head([span.length(site) for span in spans])
        how: dict[str, Any] = {"layer": acts.layers[0], "max_epochs": config.max_epochs, "seed": config.seed}
        kind = {"mean": probes.MeanPoolProbe, "attention": probes.AttentionProbe, "covariance": probes.CovarianceProbe}
        probe = kind[pooling](**how, **({"heads": config.heads} if pooling == "attention" else {}))
        probe.fit(own[train], labels[train], groups=questions[train])
        probs = np.full(len(rows), np.nan)
        probs[~train] = probe.predict_proba(own[~train])[:, 1]
        return probe, probs

    candidates: list[Row] = []
    for pooling in config.poolings:
        for site in SITES:
            probe, probs = fitted(pooling, site, labels)
            loss = float(log_loss(labels[validation], probs[validation]))
            if all(loss < other["loss"] for other in candidates):
                probe.save(file)
            candidates.append({"pooling": pooling, "layer": acts.layers[0], "site": site, "loss": loss})
            candidates[-1] |= {"validation": probs[validation].tolist(), "test": probs[test].tolist()}
    best, shuffled = min(candidates, key=lambda candidate: candidate["loss"]), labels.copy()
    shuffled[train] = random_for(config.seed, "shuffle").permutation(labels[train])
    best["shuffled"] = fitted(best["pooling"], best["site"], shuffled)[1][test].tolist()
    return candidates


def _contributions(reading: Reading, spans: Mapping[int, Span]) -> list[Row]:
    """Each token's exact share of the probe's logit."""
    found = reading.probe.contributions(reading.capture(list(spans.values())))
    return [
        {"row": index, "tokens": own.tokens, "shares": own.values.tolist(), "bias": float(own.bias)}
        for index, own in zip(spans, found, strict=True)
    ]
