"""Does a truth direction track whether an answer is right, or whether the model thinks so?

The two mostly go together, so only the answers that the model misjudges can tell. After Lu,
arXiv 2607.16799. `collect` needs the model:

1. Get a right and a wrong answer to each question.
2. Ask the model whether each answer is correct.
3. Read the activations at each answer's last token.
4. Steer that token in held-out answers, and ask again.

`analyze` needs only the run folder:

5. Sort the confident judgments into four cells: right or wrong, by endorsed or doubted.
6. In each domain, fit one direction to the judgment (W_meta) and one to correctness (W_truth).
7. Let each direction rank the misjudged answers of other domains, also under controls.
8. Decide which of the two transfers.
"""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import cast

import interp
from experiments.runs import Experiment, Result, Run, RunFolder
from experiments.self_judgment.collecting import answering, judging, reading, steering
from experiments.self_judgment.config import Config
from experiments.self_judgment.data import imported
from experiments.self_judgment.data.questions import Question
from experiments.self_judgment.data.records import Answer, Attempts
from experiments.self_judgment.data.selection import select_questions
from experiments.self_judgment.findings import Findings
from experiments.self_judgment.measures import attrition, cells, fitting
from experiments.self_judgment.measures.decisions import decide_transfer
from experiments.self_judgment.measures.effects import steering_effects
from experiments.self_judgment.measures.obstacles import find_obstacle
from experiments.self_judgment.measures.transfer import measure_transfer
from experiments.self_judgment.organism import ORGANISMS
from experiments.self_judgment.planning import count_work
from experiments.self_judgment.reporting.report import build_report
from experiments.self_judgment.reporting.tables import build_tables


def collect(run: Run[Config]) -> None:
    """Write the judged answers, their activations and the steering results into the run folder."""
    if run.config.records:
        _collect_from_records(run)
        return

    questions, available = select_questions(run.config)
    with run.collecting(questions, unsettled=_free_settings(run.folder)):
        work = partial(_answer_judge_and_read, run)
        attempts = run.stage("answering").map(work, questions, run.config.batch, records=itemgetter("rows"))
        run.folder.write_records(map(answering.question_record, questions, attempts), "questions")
        run.folder.note(available=available)
        _steer(run, _answers_in(attempts))


def _answer_judge_and_read(run: Run[Config], questions: Sequence[Question]) -> list[Attempts]:
    """Steps 1 to 3, for a batch. They share each question's dialogue, so its prompt is computed once."""
    config = run.config
    openings = [interp.Dialogue().then("user", question.prompt(config.wording)) for question in questions]
    attempts = answering.answer_questions(run.cast.speaker, questions, openings, config)

    answers = _answers_in(attempts)
    answer_openings = []
    for opening, attempt in zip(openings, attempts, strict=True):
        answer_openings += [opening] * len(attempt["rows"])
    if answers:
        judging.add_judgments(run.cast.speaker, answers, answer_openings, config)
    if answers and run.cast.can_read:
        reading.add_covariates(run.cast.reader, answers, answer_openings)
        reading.store_activations(run.cast.reader, answers, answer_openings, run.folder)
    return attempts


def _steer(run: Run[Config], answers: Sequence[Answer]) -> None:
    """Step 4. It needs directions, and so the activations of all the answers."""
    if answers and run.cast.can_read:
        acts = reading.gather_activations(run.cast.reader, answers, run.folder)
        run.folder.write_records(steering.steer_held_out(run, answers, acts), "steering")


def _collect_from_records(run: Run[Config]) -> None:
    """Steps 1 and 2 were done elsewhere. If no model is named, so was step 3, or it is left out."""
    answers = imported.read_judged(run.config)
    with run.collecting(answers, unsettled=_free_settings(run.folder)):
        if run.config.model is None:
            imported.copy_activations(run.config, answers, run.folder)
            run.folder.write_records(answers)
        else:
            records = run.stage("reading").record(partial(_read, run), answers, run.config.batch)
            _steer(run, cast(list[Answer], records))


def _read(run: Run[Config], judged: Sequence[Answer]) -> list[Answer]:
    """Step 3 alone, for a batch."""
    answers = [answer.copy() for answer in judged]
    openings = [interp.Dialogue().then("user", answer["prompt"]) for answer in answers]
    reading.add_covariates(run.cast.reader, answers, openings)
    reading.store_activations(run.cast.reader, answers, openings, run.folder)
    return answers


def analyze(run: Run[Config]) -> Result:
    """Steps 5 to 8. Write the directions, tables, summary and report of a collected run."""
    config = run.config
    folder = run.folder
    acts = reading.saved_activations(folder)
    frame = cells.sort_into_cells(folder.read_lines("records"), acts, config)

    fitted = {}
    transfer = None
    decisions = None
    if acts is not None and cells.source_domains(frame):
        window = fitting.analysis_window(acts, config, folder)
        fitted = fitting.fit_sources(frame, acts)
        transfer = measure_transfer(frame, acts, config, window)
        decisions = decide_transfer(transfer)
        fitting.save_directions(fitted, folder)

    judge = attrition.judge_quality(frame, config)
    obstacle = find_obstacle(frame, judge, decisions, config, has_activations=acts is not None)
    findings = Findings(
        decisions=decisions if obstacle is None else None,
        obstacle=obstacle,
        counts=attrition.count(frame, folder),
        judge=judge,
        fitted=fitted,
        transfer=transfer,
        steering=steering_effects(folder.read_lines("steering"), frame, config),
    )
    return run.conclude(build_report(run, findings, frame, acts), findings, build_tables(findings, frame))


def _answers_in(attempts: Sequence[Attempts]) -> list[Answer]:
    return list(chain.from_iterable(attempt["rows"] for attempt in attempts))


def _free_settings(folder: RunFolder) -> list[str]:
    """Those that may change when a run resumes, since no finished work depends on them."""
    of_analysis = ["depth", "folds", "resamples", "nulls"]
    of_steering = ["threshold", "relative", "massive", "window", "steer_rows", "steer_randoms", "strength"]
    return of_analysis if folder.has_begun("steering") else of_analysis + of_steering


EXPERIMENT = Experiment("self-judgment", Config, collect, analyze, work=count_work, organisms=ORGANISMS)
"""What `interp self-judgment` runs."""
