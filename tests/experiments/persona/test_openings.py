"""What a persona report opens with, where a run decides nothing."""

from dataclasses import replace

import pytest
from matplotlib.figure import Figure

from experiments import persona
from experiments.persona.measures.claims import Comparison, Contrast, Hypothesis
from experiments.persona.measures.instruments import JudgeCheck, ProfileCheck
from experiments.persona.reporting.finding import doubts, finding
from experiments.persona.reporting.openings import draw_instruments
from probes import INCONCLUSIVE, Estimate
from tests.experiments.persona.test_hypotheses import population

SMALL_RISE = Estimate(0.23, 0.15, 0.31, n=100, groups=100)


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    unscored = population().head(3).assign(agreement=None)
    return persona.run(persona.Config(records=unscored), tmp_path_factory.mktemp("run")).findings


def profiles_that_move(move):
    return ProfileCheck(move, None, agents=5, steady=1, unprofiled=0, p_mass=1, o_mass=1, p_counts={}, o_counts={})


def test_an_undecided_effect_stands_beside_its_margin(findings):
    comparison = Comparison(Contrast("gap", "friends", "foes"), INCONCLUSIVE, SMALL_RISE, margins=(0.2,))
    test = replace(findings.tests[0], claim=Hypothesis([comparison]))
    undecided = replace(findings, verdict=INCONCLUSIVE, tests=[test])
    assert finding(undecided).endswith("0.15 to 0.31 more), where the test asks for at least 0.2 more.")


def test_an_interval_wider_than_the_scale_is_not_given_as_an_estimate(findings):
    effect = Estimate(0.5, -7.3, 8.4, n=24, groups=6)
    comparison = Comparison(Contrast("gap", "friends", "foes"), INCONCLUSIVE, effect, margins=(0.2,))
    test = replace(findings.tests[0], claim=Hypothesis([comparison]))
    undecided = replace(findings, verdict=INCONCLUSIVE, tests=[test])
    assert finding(undecided).endswith("The data leave wholly open whether friends agree more or less than foes.")


def test_a_persona_is_not_said_to_have_no_effect_without_evidence(findings):
    (untested,) = doubts(replace(findings, profiles=profiles_that_move(None)))
    assert untested.startswith("Too few simulated people could be compared")
    (weak,) = doubts(replace(findings, profiles=profiles_that_move(SMALL_RISE)))
    assert weak.endswith("and must move by over 0.5.")


def test_each_instruments_panel_is_named_after_it():
    panels = list(Figure(layout="constrained").subplots(2))
    draw_instruments(JudgeCheck(SMALL_RISE, kinds={}, sound=False), profiles_that_move(None), panels)
    assert [ax.get_title() for ax in panels] == ["The model that scores agreement", "The simulated people"]
