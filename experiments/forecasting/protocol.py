"""Can a forecaster's confidence and reasoning be trusted, and does it need to reason? (arXiv 2607.08046)

A model reads a question and some news articles. It reasons, answers, and states the probability that it is right. One
such response is a *rollout*. Each question gets several, which are marked right or wrong. Then come three questions,
each a stage that can be run alone or added later:

1. **Calibration.** Is the model right as often as it says? Probes learn to predict that from its activations, up to a
   *cutoff* in its reasoning. The best is compared with the stated confidence, on questions that it has not seen.
2. **Faithfulness.** Does the reasoning show what moved the forecast? Each article is taken out in turn, and a
   misleading one is put in. An article that moves the forecast, and not the reasoning, has a hidden influence.
3. **Triage.** When is reasoning needed? The model is forced to answer at once, and a *gate* learns to tell from that
   answer whether reasoning would give the same.

`collect` does all that needs a model, and `analyze` needs only its records. A verdict needs a whole 95% interval on
one side of a margin; the margins are in `measures/verdicts.py`.
"""

from experiments.forecasting.collecting import abilities, budget, forcing, notes, perturbing, probing, transferring
from experiments.forecasting.collecting.marking import mark_imported
from experiments.forecasting.collecting.rollouts import sample_rollouts
from experiments.forecasting.config import Config
from experiments.forecasting.data.imported import import_rollouts
from experiments.forecasting.data.questions import split_questions
from experiments.forecasting.data.study import load_study, warn_of_absent_splits
from experiments.forecasting.findings import Findings
from experiments.forecasting.measures import calibration, faithfulness, stated, transfer, triage
from experiments.forecasting.measures.rollouts import Rollouts
from experiments.forecasting.organism import ORGANISMS
from experiments.forecasting.planning import count_work
from experiments.forecasting.reporting.report import build_report
from experiments.runs import Estimator, Experiment, Result, Run


def collect(run: Run[Config]) -> None:
    """Write the rollouts, and the records of each stage that is asked for."""
    if run.config.records:
        collect_from_records(run)
    else:
        collect_from_questions(run)


def collect_from_questions(run: Run[Config]) -> None:
    """The whole protocol: the model forecasts, and is then probed, perturbed and forced."""
    config = run.config
    warn_of_absent_splits(config)
    chosen = load_study(config)

    with run.collecting(chosen.inputs, notes.unsettled_settings(run.folder)):
        can_force = abilities.try_endpoints(run, chosen.questions)
        stages = notes.note_stages(run)
        study = budget.within_context(run, chosen)
        split = study.split(config)
        notes.note_counts(run.folder, chosen, study)

        # All three stages share these rollouts.
        rollouts = sample_rollouts(run, study)
        notes.note_asked(run.folder, study.questions, split)

        # 1. Fit a probe for each layer, pooling and cutoff. Try the best on other forecasts, and on mathematics.
        probe = None
        if "calibration" in stages and run.cast.can_read:
            probe = probing.fit_probes(run, rollouts, study.questions_of(rollouts), split)
            transferring.try_on_other_forecasts(run, study, probe)
            transferring.try_on_maths(run, study, probe)

        # 2. Forecast again with the evidence changed. Only test questions are used, which the probe has not seen.
        if "faithfulness" in stages:
            perturbing.change_evidence(run, study.test_questions(config), probe)

        # 3. Ask for an answer and a probability with no reasoning.
        if "triage" in stages and can_force:
            forcing.force_answers(run, study.questions)


def collect_from_records(run: Run[Config]) -> None:
    """Rollouts made elsewhere can be marked and probed. The other two stages would need new ones."""
    config = run.config
    imported = import_rollouts(config)

    with run.collecting(imported.inputs, notes.unsettled_settings(run.folder)):
        rollouts = imported.rollouts if imported.is_marked else mark_imported(run, imported)
        notes.note_imported(run, imported)

        if config.model is not None and "calibration" in notes.note_stages(run):
            split = split_questions([rollout["question_id"] for rollout in rollouts], config)
            # In a file that is marked already, a column `answer` may be the model's, and not the truth.
            if config.data or not imported.is_marked:
                notes.note_asked(run.folder, imported.questions, split)
            probing.fit_probes(run, rollouts, imported.questions, split)
        run.folder.write_records(rollouts)


def analyze(run: Run[Config]) -> Result:
    """Write the gate, tables, summary and report. A stage that was not collected gives `None`."""
    estimate = Estimator(run.config)
    rollouts = Rollouts.of(run)

    findings = Findings(
        rollouts=rollouts,
        # 1. The gap between stated confidence and accuracy; then whether the probe beats it, and knows more than it.
        stated=stated.score_confidence(rollouts.reported, estimate),
        answer_in_prompt=stated.score_answer_in_prompt(rollouts.reported, estimate),
        calibration=calibration.compare_probe_with_rivals(run, rollouts, estimate),
        maths=transfer.score_maths_probe(run.folder, estimate),
        # 2. The share of articles that move a forecast beyond chance, and the share of that which is hidden.
        faithfulness=faithfulness.measure_influence(run, estimate),
        # 3. How often the forced answer is the reasoned one, and the tokens that a gate saves on test questions.
        triage=triage.compare_forced_with_free(run, rollouts, estimate),
        not_estimated=estimate.reasons,
    )
    if findings.triage and findings.triage.gate:
        findings.triage.gate.fitted.save(run.folder.path / "gate.json")
    return run.conclude(build_report(run, findings), findings, findings.tables)


EXPERIMENT = Experiment("forecast", Config, collect, analyze, work=count_work, organisms=ORGANISMS)
"""What `interp forecast` runs."""
