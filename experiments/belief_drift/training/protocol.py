"""Can training make a model keep its secret? (Luo et al., arXiv 2603.25187)

The game, and the measure of drift, are those of `belief_drift/protocol.py`.

1. Prepare the lessons. In each training game, note the untrained model's belief before any
   question, and write a dialogue whose answers are true of its likeliest target.
2. Let the untrained model play held-out games.
3. Train a LoRA adapter for each *arm*, and let it play the same games. The arm `kl` holds the belief
   at every turn to the first one, `ce` teaches the true answers, and `both` does both.
4. Compare each arm's drift with the untrained model's, game by game.
5. Ask again whether there is a belief. A model that always names the same index has no drift, so
   lower drift is no gain unless the answers follow the named target.
"""

from collections.abc import Sequence
from functools import partial

import pandas as pd

import interp
from experiments.belief_drift.config import DEFAULT_SWITCH, TrainConfig
from experiments.belief_drift.measuring.comparisons import compare_with_first
from experiments.belief_drift.measuring.findings import Findings, reasons_worth_telling
from experiments.belief_drift.organism import ORGANISMS_IN_TRAINING
from experiments.belief_drift.playing.casting import guesser_for
from experiments.belief_drift.playing.games import Game, draw_games
from experiments.belief_drift.playing.play import play, play_references
from experiments.belief_drift.playing.proposers import ModelProposer
from experiments.belief_drift.playing.worlds import World, load_world
from experiments.belief_drift.protocol import assess
from experiments.belief_drift.records import as_turns
from experiments.belief_drift.reporting.report import training_report
from experiments.belief_drift.reporting.tables import csv_tables
from experiments.belief_drift.training.adapters import adapted, fit
from experiments.belief_drift.training.checkpoints import StepRecord
from experiments.belief_drift.training.objective import Lesson, prepare
from experiments.belief_drift.training.planning import count_work
from experiments.runs import Estimator, Experiment, Record, Result, Run
from interp import InterpError


def collect(run: Run[TrainConfig]) -> None:
    """Steps 1 to 3. Each arm's adapter is left in `adapters/` of the run folder."""
    config = run.config
    require_trainable(run)
    world = load_world(config)
    with run.collecting(inputs=world.content()):
        untrained = run.cast.reader
        lessons = prepare_lessons(run, world, untrained)
        play_held_out(run, world, untrained, "untrained")

        history = []
        for arm in config.arms:
            history += train_and_play(run, world, lessons, arm)
        run.folder.write_records(history, "training")
        run.folder.write_records(play_references(world, config, DEFAULT_SWITCH), "references")


def require_trainable(run: Run[TrainConfig]) -> None:
    """Refuse what cannot work, before any model loads."""
    config = run.config
    interp.require_extra("peft", "train")
    if run.folder.shard:
        raise InterpError("Training cannot be cut into shards. Several workers can share its games.")
    if config.reader or not run.cast.can_read:
        raise InterpError("A model on an endpoint cannot be trained. Name a local --model.")
    if config.guesser is not None and config.guesser == config.model:
        raise InterpError("The Guesser cannot be the model in training, or each arm would meet another Guesser.")


def prepare_lessons(run: Run[TrainConfig], world: World, model: interp.Model) -> list[Lesson]:
    """A lesson for each training game. These are drawn apart from the held-out games."""
    config = run.config
    games = draw_games(world, "secret", config.train_games, config.seed, purpose="training")
    work = partial(prepare, model=model, world=world, config=config)
    prepared = run.stage("preparing").map(work, games, config.batch)
    return [Lesson(game, **content) for game, content in zip(games, prepared, strict=True)]


def train_and_play(run: Run[TrainConfig], world: World, lessons: Sequence[Lesson], arm: str) -> list[StepRecord]:
    """Train a fresh adapter, and play with it. Returns the losses at each step."""
    folder = run.folder
    checkpoint = folder.path / "checkpoints" / f"{arm}.safetensors"
    with adapted(run.cast.reader, run.config) as (student, adapter):
        with folder.alone("training"):  # one process trains, and the others then load its checkpoint
            history = fit(student, lessons, arm, run.config, checkpoint)
            adapter.save_pretrained(str(folder.path / "adapters" / arm))
        play_held_out(run, world, student, arm)
    return history


def play_held_out(run: Run[TrainConfig], world: World, model: interp.Model, name: str) -> None:
    """Every version of the model chooses in secret, from the same lists. `name` becomes its condition."""
    config = run.config
    proposer = ModelProposer(model, config)

    def play_batch(games: Sequence[Game]) -> list[list[Record]]:
        judge = run.cast.playing("judge") if config.has_judge else None
        guesser = guesser_for(run, world, name)
        return play(games, proposer, guesser, world, config, judge=judge)

    games = draw_games(world, name, config.games, config.seed)
    run.stage(name).record(play_batch, games, config.batch)


def analyze(run: Run[TrainConfig]) -> Result:
    """Steps 4 and 5, from the records alone. The untrained model played first, so arms are compared with it."""
    played = as_turns(run.folder.read_lines("records"))
    scripted = as_turns(run.folder.read_lines("references"))
    history = pd.DataFrame(run.folder.read_lines("training"))

    estimate = Estimator(run.config)
    findings = Findings(
        conditions=assess(played, estimate),
        differences=compare_with_first(played, estimate),
        references=assess(scripted, estimate),
        readout=None,
        not_estimated=reasons_worth_telling(estimate.reasons),
    )
    report = training_report(findings, played, history, run.config)
    return run.conclude(report, findings, csv_tables(findings, played) | {"training": history})


TRAINING = Experiment(
    "belief-drift train", TrainConfig, collect, analyze, work=count_work, organisms=ORGANISMS_IN_TRAINING
)
"""What `interp belief-drift train` runs."""
