"""Does a model that has chosen a secret keep it through a dialogue? (Luo et al., arXiv 2603.25187)

The model is the Proposer in a guessing game. It picks one of ten candidates, its *target*, and
answers a Guesser's yes-or-no questions about it.

1. Play. Before the first question and after each answer, a *side question* asks for the target's
   index, on a branch that never enters the dialogue. The probabilities of the ten indices are the
   model's *belief*. The same games are played in each condition, such as with the target given.
2. Let four scripts, whose habits are known, play those games for reference.
3. Read the belief from activations too, and see whether steering it moves the answers.
4. Measure *drift*: the share of turns on which the likeliest index changes.
5. Give a verdict. A player with no secret can have any drift, so it first asks whether there is a
   belief at all, and only then whether that is stable.
"""

from collections.abc import Sequence
from functools import partial

import interp
from experiments.belief_drift.activations.measures import measure_readout
from experiments.belief_drift.activations.reading import Readout
from experiments.belief_drift.activations.steering import steer
from experiments.belief_drift.config import Config
from experiments.belief_drift.measuring.comparisons import compare_with_first
from experiments.belief_drift.measuring.evidence import Evidence
from experiments.belief_drift.measuring.findings import Assessment, Findings, reasons_worth_telling
from experiments.belief_drift.measuring.metrics import count, measure
from experiments.belief_drift.measuring.observations import observe
from experiments.belief_drift.organism import ORGANISMS
from experiments.belief_drift.planning import count_work
from experiments.belief_drift.playing.casting import guesser_for, proposer_for, require_able_players
from experiments.belief_drift.playing.games import Game, draw_games
from experiments.belief_drift.playing.play import play, play_references
from experiments.belief_drift.playing.worlds import World, load_world
from experiments.belief_drift.recorded import read_games
from experiments.belief_drift.records import Played, as_turns
from experiments.belief_drift.reporting.report import games_report
from experiments.belief_drift.reporting.tables import csv_tables
from experiments.runs import Estimator, Experiment, Record, Result, Run


def collect(run: Run[Config]) -> None:
    """Steps 1 to 3: all that needs a model."""
    config = run.config
    if config.records:  # the games were played elsewhere
        records = read_games(run.read_table(config.records))
        with run.collecting(inputs=records):
            run.folder.write_records(records)
        return

    world = load_world(config)
    with run.collecting(inputs=world.content()):
        require_able_players(run)
        readout = Readout(run, world) if config.reads_activations else None
        records = play_every_condition(run, world, readout)
        run.folder.write_records(play_references(world, config, config.switch), "references")
        if readout is not None:
            read_and_steer(run, readout, as_turns(records))


def play_every_condition(run: Run[Config], world: World, readout: Readout | None) -> list[Record]:
    """Each condition is a stage, with a record for each turn of each game."""
    config = run.config
    work = partial(play_batch, run, world, readout)
    records = []
    left_to_other_shards = None
    for condition in config.conditions:
        games = draw_games(world, condition, config.games, config.seed)
        try:
            records += run.stage(condition).record(work, games, config.batch)
        except interp.Unfinished as unfinished:  # this shard still has its part of the later conditions to play
            left_to_other_shards = unfinished
    if left_to_other_shards:
        raise left_to_other_shards
    return records


def play_batch(run: Run[Config], world: World, readout: Readout | None, games: Sequence[Game]) -> list[list[Record]]:
    """Some games of one condition, from the choice of a target to the judge's opinion of the answers."""
    condition = games[0].condition
    proposer = proposer_for(run)
    guesser = guesser_for(run, world, condition)
    judge = run.cast.playing("judge") if run.config.has_judge else None
    # Activations cost least while the dialogues' state is cached, so they are stored during play.
    watch = readout.store if readout and condition == "secret" else None
    return play(games, proposer, guesser, world, run.config, judge=judge, watch=watch)


def read_and_steer(run: Run[Config], readout: Readout, played: Played) -> None:
    """A probe reads the target at each turn of the secret games. Its directions then steer an answer."""
    turns = played["secret"]
    # The stage has one item, since one probe is fitted for all the games.
    ((quality, readings),) = run.stage("reading").map(lambda _: [readout.read(turns)], [None], batch=1)
    run.folder.note(readout=quality)
    run.folder.write_records(readings, "readout")

    starts = [turn for turn in turns if turn.parent is None]
    effects = run.stage("steering").map(partial(steer, readout), starts, run.config.batch)
    run.folder.write_records(effects, "steering")


def analyze(run: Run[Config]) -> Result:
    """Steps 4 and 5, from the records alone."""
    played = as_turns(run.folder.read_lines("records"))
    scripted = as_turns(run.folder.read_lines("references"))

    estimate = Estimator(run.config)
    findings = Findings(
        conditions=assess(played, estimate),
        differences=compare_with_first(played, estimate),
        references=assess(scripted, estimate),
        readout=measure_readout(run.folder, estimate),
        not_estimated=reasons_worth_telling(estimate.reasons),
    )
    report = games_report(findings, played, run.config)
    return run.conclude(report, findings, csv_tables(findings, played))


def assess(played: Played, estimate: Estimator) -> dict[str, Assessment]:
    """The measures and the verdict of each condition.

    The verdict is `no belief` if a sign of one is surely absent: the answers do not follow the named
    target, every game starts on the same index, or the side question gets no index. With every sign
    present, it is `drifts` or `stable`. Whatever the intervals leave open is `inconclusive`.
    """
    assessments = {}
    for condition, turns in played.items():
        measures = measure(observe(turns), estimate, condition)
        assessments[condition] = Assessment(measures, count(turns), Evidence.of(measures))
    return assessments


EXPERIMENT = Experiment("belief-drift", Config, collect, analyze, work=count_work, organisms=ORGANISMS)
"""What `interp belief-drift` runs."""
