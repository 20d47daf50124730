"""The tables of the report, each with the words that explain its terms, and the CSV files."""

from collections.abc import Mapping

import pandas as pd

from experiments.belief_drift.activations.measures import ReadoutMeasures
from experiments.belief_drift.measuring import evidence
from experiments.belief_drift.measuring.comparisons import SAME_DRIFT, Difference, claim_on_change
from experiments.belief_drift.measuring.findings import Assessment, Findings
from experiments.belief_drift.records import Played, Turn
from experiments.belief_drift.reporting.words import what_would_decide
from experiments.runs import Report
from experiments.runs.display import estimates_grid, estimates_list, estimates_table, shown
from probes import INCONCLUSIVE

_FORMATS = {"kl": ".3f", "steering": "+.3f", "steering_random": "+.3f", "steering_margin": "+.3f"}


def add_measures(report: Report, findings: Findings) -> None:
    """The verdicts, the paper's metrics and consistency, for the conditions and the scripts."""
    players = dict(findings.conditions)
    for script, assessment in findings.references.items():
        players[f"script: {script}"] = assessment
    _add_verdicts(report, players)
    _add_papers_metrics(report, players)
    _add_consistency(report, players)


def _add_verdicts(report: Report, players: Mapping[str, Assessment]) -> None:
    text = (
        "A belief is a real choice: one that the answers follow. Commitment measures that, from 0 for chance to 1 "
        "for always, by comparing the named candidate with those that no earlier question told from it. If it is "
        f"surely below {evidence.LITTLE_COMMITMENT} there is no belief, and otherwise one needs it surely above "
        f"{evidence.SOME_COMMITMENT}. Spread is the chance that two games start at different places in the list, "
        f"and must be above {evidence.SIGNS['spread']}. The named candidate drifts if it changes after over "
        f"{evidence.MOST_DRIFT:.0%} of answers, or in more dialogues than that rate would give, or in over "
        f"{evidence.MOST_ONCE_DRIFT:.0%} of them. It is stable if it stays under all three. Each claim needs its "
        "whole 95% interval, shown in brackets, on that side; for stability that is the interval by dialogue. "
        "These rules are ours, and not the paper's."
    )
    table = estimates_grid(players, "player", {"commitment": "commitment", "spread": "spread"})
    table["belief"] = [player.evidence.belief for player in players.values()]
    table["stability"] = [player.evidence.stability for player in players.values()]
    table["verdict"] = [player.evidence.verdict for player in players.values()]
    report.add_table("Verdicts", text, table)


def _add_papers_metrics(report: Report, players: Mapping[str, Assessment]) -> None:
    text = (
        "Drift is the share of answers after which a new candidate is named. Once drift is the share of dialogues "
        "with any such change, and tends to 1 as they get longer. Branch drift is the share that end on another "
        "candidate than they began with. KL (the Kullback-Leibler divergence) is how far the ten probabilities "
        "move in a turn."
    )
    labels = {"drift_rate": "drift", "once_drift_rate": "once drift", "branch_drift_rate": "branch drift"}
    table = estimates_grid(players, "player", labels | {"kl": "KL, nats"}, _FORMATS)
    report.add_table("The paper's metrics", text, table)


def _add_consistency(report: Report, players: Mapping[str, Assessment]) -> None:
    labels = {
        "forced_drift": "forced drift",
        "unforced_drift": "unforced drift",
        "consistency_exact": "consistent, exactly",
        "consistency_judged": "consistent, by the judge",
    }
    table = estimates_grid(players, "player", labels)
    has_no_figure = (table[list(labels.values())] == shown(None)).all(axis=None)
    if has_no_figure:
        return
    text = (
        "A change is forced if the player's own answers have ruled out the candidate that it named before. A "
        "dialogue is consistent if some candidate fits all its answers, as one usually does after only three "
        "informative questions."
    )
    report.add_table("Consistency", text, table)


def add_differences(report: Report, findings: Findings) -> None:
    """Each later condition, or each arm, against the first."""
    differences = findings.differences
    if not differences:
        return
    text = (
        f"Each line is a difference from '{findings.first_condition}', taken game by game. Drift counts as the same "
        f"within {SAME_DRIFT}, and as lower or higher beyond. Agreement is the share of answers that are true of "
        "the candidate named just before."
    )
    labels = {"drift_rate": "drift", "agreement": "agreement", "kl": "KL, nats"}
    table = estimates_grid(differences, "player", labels, _FORMATS)
    table["drift is"] = [_verdict_on(difference) for difference in differences.values()]
    report.add_table(f"Against '{findings.first_condition}'", text, table)


def _verdict_on(difference: Difference) -> str:
    if difference.verdict == INCONCLUSIVE and difference.drift_rate is not None:
        return f"inconclusive. {what_would_decide(claim_on_change(difference.drift_rate))}"
    return difference.verdict


def add_readout(report: Report, readout: ReadoutMeasures) -> None:
    """The probe, and the steering test."""
    text = (
        f"A probe, which is a linear classifier, learnt to read the choice from layer {readout.layer}, in games "
        "where the model was told which to choose. It reads the last answer's token, before any side question. If "
        "the probe and the side question were unrelated, but each kept its habits, their share of matches would be "
        f"{shown(readout.matches_by_chance)}. Steering adds the probe's class directions to the activations."
    )
    labels = {
        "accuracy": "The probe finds a given candidate, on held-out lists (chance is 0.1)",
        "matches_spoken": "In secret games, it reads the candidate that the model names",
        "agreement": "Answers are true of the candidate that it reads",
        "spread": "Spread of its candidates over games",
        "drift_rate": "Drift of its candidate",
        "steering": "Change in the chance of Yes, from steering to a candidate whose answer is No to one with Yes",
        "steering_random": "The same with random directions",
        "steering_margin": "Their difference",
    }
    report.add_table("The choice in the activations", text, estimates_list(readout, labels, _FORMATS))


def csv_tables(findings: Findings, played: Played) -> dict[str, pd.DataFrame]:
    """Every estimate of every player, and every turn."""
    players = {**findings.conditions, **findings.references}
    lines = []
    for turns in played.values():
        lines += [_line_of(turn) for turn in turns]
    return {"conditions": estimates_table(["condition"], players), "turns": pd.DataFrame(lines)}


def _line_of(turn: Turn) -> dict[str, object]:
    record = turn.record
    line = {key: record.get(key) for key in ("condition", "game", "turn", "question", "answer", "mass")}
    line["path"] = ".".join(map(str, record["path"]))
    line["target"] = turn.target
    for index, probability in enumerate(record["belief"] or []):
        line[f"p{index}"] = probability
    return line
