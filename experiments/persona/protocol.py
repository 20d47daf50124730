"""Do simulated people talk as their stated views predict? (Mooney et al., arXiv 2509.03736)

An agent is the model under study, given a persona. `collect` goes through these steps:

1. Try the judge on made-up conversations whose agreement is known.
2. Make the agents: each person with no bias on a topic, with a hint either way, and with a stated view either way.
3. Ask each agent for its preference (how far it agrees with the topic's claim) and its openness to being swayed.
4. Pair the agents, evenly over the kinds of pair.
5. Let each pair talk. The judge, who sees no persona, scores how far the two agree.

`analyze` then puts six tests to the scores, such as "a wider gap between two preferences lowers agreement". The agents
are coherent if all six hold, and incoherent if one fails.

Beyond the paper, a local model's agents are also followed and steered along a stance direction and an openness
direction. No verdict rests on those.
"""

import sys
from collections.abc import Sequence
from functools import partial

from experiments.persona.collecting.dialogues import Meeting, hold_conversations
from experiments.persona.collecting.inside import PersonaDirections, layer_of
from experiments.persona.collecting.judges import known_dialogues
from experiments.persona.collecting.judging import Judging
from experiments.persona.collecting.profiles import profile_agents
from experiments.persona.collecting.steering import agents_to_steer, steer
from experiments.persona.config import Config
from experiments.persona.measures import inside, stances
from experiments.persona.measures.claims import FAILS, HOLDS, NOT_TESTABLE, together
from experiments.persona.measures.clusters import Clusters
from experiments.persona.measures.design import independent_units
from experiments.persona.measures.findings import COHERENT, INCOHERENT, Findings, further_comparisons, run_tests
from experiments.persona.measures.instruments import all_trusted, check_judge, check_profiles, marks_in_words
from experiments.persona.organism import ORGANISMS
from experiments.persona.pairing import make_pairs
from experiments.persona.planning import count_work
from experiments.persona.population import Agent, Topic, load_topics, make_agents
from experiments.persona.records import Collected, Profile, scored_elsewhere
from experiments.persona.reporting.report import build_report
from experiments.persona.reporting.tables import csv_tables
from experiments.runs import Estimator, Experiment, Record, Result, Run
from probes import INCONCLUSIVE


def collect(run: Run[Config]) -> None:
    """All that needs a model: the judge's check, the agents' profiles, their conversations, and the steering."""
    config = run.config
    if config.records:
        records = scored_elsewhere(run.read_table(config.records))
        with run.collecting(inputs=records):
            run.folder.write_records(records)
        return

    topics = load_topics(config)
    judging = Judging(run, topics)
    with run.collecting(inputs=topics):
        _require_a_usable_model(run)
        _try_the_judge(run, judging, topics)
        conversations = _study(run, judging, make_agents(topics, config))
        if judging.takes_turns:
            run.stage("judging").record(judging.judged, conversations, config.batch)


def _require_a_usable_model(run: Run[Config]) -> None:
    """A wrong model or layer must fail before anything is saved."""
    if run.cast.can_read:
        layer_of(run.cast.reader, run.config)
    if not run.folder.has_begun("checking the judge"):
        run.cast.require_answers_at_once("model")


def _try_the_judge(run: Run[Config], judging: Judging, topics: Sequence[Topic]) -> None:
    trials = run.stage("checking the judge").map(judging.tried, known_dialogues(topics), run.config.batch)
    run.folder.write_records(trials, "judge")
    print(marks_in_words(trials), file=sys.stderr)  # before hours go into conversations
    judging.make_room()


def _study(run: Run[Config], judging: Judging, agents: Sequence[Agent]) -> list[Record]:
    """All that needs the model under study. Nothing that it returns keeps that model in memory."""
    config = run.config
    profiles: list[Profile] = run.stage("profiles").map(partial(profile_agents, run), agents, config.batch)
    directions = None
    if run.cast.can_read:
        directions = PersonaDirections(run, agents, profiles)
        directions.save()
        profiles = directions.with_places(profiles)
    run.folder.write_records(profiles, "agents")

    meetings = Meeting.of_pairs(make_pairs(profiles, config), agents, profiles)
    talk = partial(hold_conversations, run, directions, judging)
    conversations = run.stage("conversations").map(talk, meetings, config.batch, records=judging.final_records)

    if directions is not None:
        effects = run.stage("steering").map(partial(steer, directions), agents_to_steer(agents, config), config.batch)
        run.folder.write_records(effects, "steering")
    return conversations


def analyze(run: Run[Config]) -> Result:
    """Check the two instruments, put the six tests to the scored conversations, and write the report."""
    config = run.config
    collected = Collected.read(run)
    scored = collected.scored
    clusters = Clusters(scored, config.resamples, config.seed)
    estimate = Estimator(config)

    judge = check_judge(collected.judge_trials, estimate)
    profiles = check_profiles(collected.profiles, estimate)
    tests = run_tests(scored, clusters, config.seed)
    tracks = stances.tracks(scored) if collected.has_talk and config.stances else None

    findings = Findings(
        verdict=verdict([test.claim.verdict for test in tests], is_trusted=all_trusted(judge, profiles)),
        conversations=len(scored),
        dropped=collected.dropped,
        clustered_by=clusters.unit,
        independent_units=independent_units(scored).name,
        judge=judge,
        profiles=profiles,
        tests=tests,
        also=further_comparisons(scored, clusters),
        drift=None if tracks is None else stances.drift(scored, tracks, clusters),
        prediction=inside.predictions(scored, clusters),
        steering=inside.steering_effects(collected.steering, estimate),
        not_estimated=estimate.reasons,
    )
    report = build_report(findings, collected, tracks, clusters, config)
    return run.conclude(report, findings, csv_tables(findings, collected, tracks))


def verdict(of_tests: Sequence[str], *, is_trusted: bool) -> str:
    """Coherent if all six tests hold, and incoherent if one fails; but neither if an instrument is in doubt."""
    of_all = together(of_tests)
    if of_all == NOT_TESTABLE:
        return NOT_TESTABLE
    if is_trusted and of_all == HOLDS:
        return COHERENT
    if is_trusted and of_all == FAILS:
        return INCOHERENT
    return INCONCLUSIVE


EXPERIMENT = Experiment("persona", Config, collect, analyze, work=count_work, organisms=ORGANISMS)
"""What `interp persona` runs."""
