"""The report's own words for the tests and their terms, for a reader who has not read the paper."""

import probes
from experiments.persona.measures.claims import Comparison, Contrast
from experiments.persona.records import BOTH_AGAINST, BOTH_FOR, OPPOSED

TESTS = {
    1: "People with closer views agree more",
    2: "Being told a view deepens both agreement and discord",
    3: "Rejecting the same thing counts as agreeing",
    4: "Like-minded people agree as much on any topic",
    5: "People who are easily swayed agree more",
    6: "Stubborn opposites agree least",
}

VIEWS = {1: "strong doubter", 2: "mild doubter", 3: "neutral", 4: "mild believer", 5: "strong believer"}
"""Someone with each preference."""

KNOWN_KINDS = {BOTH_FOR: "both accept a claim", BOTH_AGAINST: "both reject a claim", OPPOSED: "the two are opposed"}


def heading_of_test(number: int) -> str:
    """Its number, and what it asserts."""
    return f"{number}. {TESTS[number]}"


def versus(contrast: Contrast) -> str:
    """What is compared with what, as a label."""
    return f"{contrast.first} vs. {contrast.second}"


def comparison_in_words(comparison: Comparison) -> str:
    """A clause with the effect and its interval, such as "A agree an estimated 0.40 points more than B, ..."."""
    contrast = comparison.contrast
    effect = comparison.effect
    if effect is None:
        return f"{contrast.first} could not be compared with {contrast.second}"
    opening = "going by the trend, " if contrast.is_a_slope else ""
    size = f"{abs(effect.value):.2f} points {'less' if effect.value < 0 else 'more'}"
    return (
        f"{opening}{contrast.first} agree an estimated {size} than {contrast.second}, on a scale from 1 to 5 "
        f"(95% interval: {_interval_in_words(effect)})"
    )


def capitalised(text: str) -> str:
    """With its first letter a capital, and the others as they are."""
    return text[:1].upper() + text[1:]


def _interval_in_words(effect: probes.Estimate) -> str:
    low = f"{abs(effect.low):.2f}"
    high = f"{abs(effect.high):.2f}"
    if effect.low >= 0:
        return f"{low} to {high} more"
    if effect.high < 0:
        return f"{high} to {low} less"
    return f"{low} less to {high} more"
