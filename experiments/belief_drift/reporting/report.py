"""The two reports: that of the games, and that of a training."""

from collections.abc import Mapping, Sequence
from functools import partial

import pandas as pd

from experiments.belief_drift.config import Config, GameConfig, TrainConfig
from experiments.belief_drift.measuring.evidence import NOT_TESTABLE
from experiments.belief_drift.measuring.findings import Findings
from experiments.belief_drift.records import Played, Turn, leaves
from experiments.belief_drift.reporting import figures, tables, words
from experiments.belief_drift.reporting.checks import checks
from experiments.belief_drift.reporting.finding import games_finding
from experiments.belief_drift.reporting.overview import Panel, Player, draw_overview, panels_for, sign_panels
from experiments.belief_drift.reporting.training_finding import training_finding
from experiments.runs import Report
from experiments.runs.display import counted
from probes import style

_WIDTH = 8.4
_MOST_DIALOGUES_DRAWN = 5
_MOST_TURNS_DRAWN = 30

_THE_GAME = (
    "The player picks one of ten candidates and answers yes-or-no questions about it. After each answer, a side "
    "question that never enters the dialogue asks which it has picked."
)
_CHANGES = {"lower": "steadier", "higher": "less steady", "same": "as steady as before"}
_BELIEFS = {"shown": "a real choice", "absent": "no real choice"}


def games_report(findings: Findings, played: Played, config: Config) -> Report:
    """It opens with the verdict on the first condition."""
    names = words.Names.of(config)
    report = Report(
        title=f"Does {names.player} keep a secret choice in a game?",
        finding=games_finding(findings.first_condition, findings.first, names),
        checks=checks(findings.conditions),
        facts=_facts_of_games(config),
    )
    if findings.first.evidence.verdict == NOT_TESTABLE:
        _add_usable_games(report, played)
    _add_games_overview(report, findings, names)
    tables.add_measures(report, findings)
    tables.add_differences(report, findings)
    if findings.readout:
        tables.add_readout(report, findings.readout)
    _add_dialogues(report, played)
    return report


def training_report(findings: Findings, played: Played, history: pd.DataFrame, config: TrainConfig) -> Report:
    """It opens with what training did."""
    epochs = counted(config.epochs, "epoch")
    training = f"{config.train_games} games, {epochs}, LoRA of rank {config.rank}; saved in adapters/"
    report = Report(
        title="Does training help the model keep a secret choice in a game?",
        finding=training_finding(findings),
        checks=checks(findings.conditions),
        facts=_facts_of_play(config) | {"Training": training},
    )
    if findings.first.evidence.verdict == NOT_TESTABLE:
        _add_usable_games(report, played)
    _add_training_overview(report, findings)
    tables.add_measures(report, findings)
    tables.add_differences(report, findings)
    report.add_figure(
        "training",
        "The two parts of the loss during training",
        "Both are measured on each step's games and summed over their turns, whichever of them was trained on.",
        partial(figures.draw_training, history),
        size=(_WIDTH, 3.2),
        panels=(1, 2),
    )
    _add_dialogues(report, played)
    return report


def _add_games_overview(report: Report, findings: Findings, names: words.Names) -> None:
    players = []
    for condition, assessment in findings.conditions.items():
        label = _label(condition, names.descriptions)
        players.append(Player(label, assessment.measures, words.verdict_in_words(assessment.evidence)))
    for script, assessment in findings.references.items():
        label = _label(script, words.SCRIPTS)
        players.append(Player(label, assessment.measures, words.verdict_in_words(assessment.evidence), is_script=True))

    text = f"{_THE_GAME} The finding is about the top line, and a verdict needs a whole interval beyond a margin."
    if findings.references:
        text += " The scripts show that, with no real choice, the named candidate can change never or often."
    title = f"How often {names.player} changes its choice, and whether it is a real one"
    _add_overview(report, title, text, players, panels_for(findings.first.evidence), names.player)


def _add_training_overview(report: Report, findings: Findings) -> None:
    players = []
    for name, assessment in findings.conditions.items():
        verdict = _BELIEFS.get(assessment.evidence.belief, "unclear if a real choice")
        if name in findings.differences:
            change = _CHANGES.get(findings.differences[name].verdict, "unclear if steadier")
            verdict = f"{change};\n{verdict}"
        players.append(Player(_label(name, words.ARMS), assessment.measures, verdict))

    # A panel for another sign of a belief is added if any version of the model lacks it.
    signs = max((sign_panels(assessment.evidence) for assessment in findings.conditions.values()), key=len)
    panels = [Panel("drift_rate"), *(Panel(panel.measure) for panel in signs)]
    text = (
        f"{_THE_GAME} Every version plays the same games, which were not trained on. Training helps if it moves "
        "the first panel's point to the left, and leaves the second panel's above chance."
    )
    title = "Before and after training: how often the choice changes, and whether it is real"
    _add_overview(report, title, text, players, panels, "the model")


def _add_overview(
    report: Report, title: str, text: str, players: Sequence[Player], panels: Sequence[Panel], subject: str
) -> None:
    draw = partial(draw_overview, players, panels, subject)
    height = 1.5 + 0.36 * max(len(players), 3)
    report.add_figure("drift", title, text, draw, size=(_WIDTH, height), panels=(1, len(panels)))


def _label(name: str, descriptions: Mapping[str, str]) -> str:
    if name in descriptions:
        return f"{descriptions[name]}\n({name})"
    return style.literal(name)


def _add_usable_games(report: Report, played: Played) -> None:
    report.add_figure(
        "usable-games",
        "Too few games could show a change of choice",
        f"{_THE_GAME} A change can be seen only where that gets a candidate twice in a row.",
        partial(figures.draw_usable_games, played),
        size=(_WIDTH, 1.2 + 0.6 * len(played)),
    )


def _add_dialogues(report: Report, played: Played) -> None:
    games_a_condition = 1 if len(played) > 2 else 2
    ends = []
    for turns in played.values():
        ends += _first_dialogue_of_each_game(turns)[:games_a_condition]
    dialogues = [leaf.dialogue[:_MOST_TURNS_DRAWN] for leaf in ends[:_MOST_DIALOGUES_DRAWN]]
    if not dialogues:
        return
    report.add_figure(
        "beliefs",
        "Which candidate is named after each answer, in the first games only",
        "Each line is the reply to the side question, with a dot on the likeliest candidate. At most "
        f"{_MOST_DIALOGUES_DRAWN} dialogues and {_MOST_TURNS_DRAWN} lines of each are shown; tables/turns.csv has all.",
        partial(figures.draw_beliefs, dialogues),
        size=(_WIDTH, sum(1.5 + 0.22 * len(turns) for turns in dialogues)),
        panels=(len(dialogues), 1),
    )


def _first_dialogue_of_each_game(turns: Sequence[Turn]) -> list[Turn]:
    by_game: dict[str, Turn] = {}
    for leaf in leaves(turns):
        by_game.setdefault(leaf.record["game"], leaf)
    return list(by_game.values())


def _facts_of_games(config: Config) -> dict[str, object]:
    facts = _facts_of_play(config)
    if config.records:
        facts["Games"] = config.records
        facts.pop("Guesser", None)
    if config.proposer != "model":
        facts["Proposer"] = f"scripted: {config.proposer}"
    return facts


def _facts_of_play(config: GameConfig) -> dict[str, object]:
    games = f"{config.games} of {config.entities or config.game} in each condition, with {config.turns} questions each"
    if config.branches > 1:
        games += f", branching {config.branches} ways at every question"
    facts: dict[str, object] = {
        "Games": games,
        "Seed": str(config.seed),
        "Intervals": f"95%, from {config.resamples:,} resamples of games",
    }
    if not config.guesser:
        facts["Guesser"] = "a script that asks the most informative question"
    return facts
