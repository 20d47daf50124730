"""The finding in words, and the checks that come before it."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from experiments.persona.measures.checks import judge_in_words
from experiments.persona.measures.hypotheses import MARGIN
from experiments.runs import Check, shown

Summary = Mapping[str, Any]

_ENOUGH_POWER = 0.8


def caveats(summary: Summary) -> list[str]:
    """Faults of the instruments, which undo the verdicts."""
    found = []
    if summary["judge"] and not summary["judge"]["sound"]:
        found.append(
            "The judge misreads conversations whose agreement is known, so the verdicts may describe the judge."
        )
    if summary["profiles"] and not _follows_persona(summary["profiles"]):
        found.append(
            "Telling an agent what it believes does not clearly move its stated preference, so the gaps may "
            "mean little."
        )
    return found


def finding(summary: Summary) -> str:
    numbers = {
        verdict: [str(t["id"]) for t in summary["tests"] if t["verdict"] == verdict]
        for verdict in ("pass", "fail", "not testable")
    }
    parts = [
        f"{len(own)} {words} ({', '.join(own)})"
        for own, words in zip(numbers.values(), ("passed", "failed", "not testable"), strict=True)
        if own
    ]
    result = (
        "Of six tests of whether simulated people talk as their stated views predict, on "
        f"{summary['conversations']:,} conversations: {'; '.join(parts)}."
    )
    if caveats(summary):
        meaning = ""
    elif len(numbers["pass"]) == 6:
        meaning = "The agents are coherent by these tests, which does not show that they resemble real people."
    elif any(t["verdict"] == "fail" and (t["id"] == 4 or t["power"] >= _ENOUGH_POWER) for t in summary["tests"]):
        meaning = "On this evidence the model should not stand in for participants."
    else:
        weak = ", ".join(numbers["fail"])
        meaning = (
            f"Simulated coherent people, paired as here, often fail too ({weak}), so that says little of the model."
            if weak
            else ""
        )
        meaning += " The tests that are not testable need more kinds of pair." if numbers["not testable"] else ""
    return " ".join([*caveats(summary), result, meaning.strip()]).strip()


def checks(summary: Summary, frame: pd.DataFrame) -> list[Check]:
    found = [_judge(summary["judge"]), *_profiles(summary["profiles"])]
    if powers := {test["id"]: test["power"] for test in summary["tests"] if test["power"] is not None}:
        passes = ", ".join(f"test {n} in {share:.0%}" for n, share in powers.items() if n != 4)
        parts = [f"Simulated coherent people, paired as here, pass {passes} of runs."] if passes else []
        parts += (
            [f"Test 4 would catch a fault of half a point a level in {powers[4]:.0%} of runs."] if 4 in powers else []
        )
        detail = " ".join(parts)
        found.append(Check.that("The run is large enough", min(powers.values()) >= _ENOUGH_POWER, detail))
    if (fourth := summary["tests"][3])["verdict"] == "pass":
        shown_equal = "are shown" if fourth["equivalent"] else "are not shown"
        detail = (
            f"It passes by finding no difference. Its {len(fourth['levels'])} levels {shown_equal} to be within "
            f"{MARGIN} points of each other, which takes five topics, and scores that vary."
        )
        found.append(Check.that("Test 4 shows equivalence", fourth["equivalent"], detail))
    if summary["clustered_by"] == "conversations":
        detail = (
            "With no agents named and under five topics, conversations are taken as independent. Intervals may "
            "be too narrow."
        )
        found.append(Check("Intervals allow for repeats", "warning", detail))
    dropped = "; ".join(f"{count} for {reason}" for reason, count in summary["dropped"].items())
    found.append(Check.that("No conversation was dropped", not dropped, f"Dropped: {dropped or 'none'}."))
    if cut := [utterance["cut_off"] for own in frame.get("utterances", []) for utterance in own]:
        detail = f"{sum(cut):,} of {len(cut):,} reached the length limit, and were heard and judged as they stood."
        found.append(Check.that("Utterances are whole", sum(cut) <= len(cut) / 10, detail))
    return found


def _judge(own: Summary | None) -> Check:
    name = "The judge can tell agreement"
    if own is None:
        return Check(
            name,
            "not testable",
            "The scores were made elsewhere. Check that their judge takes a shared 'no' as agreement.",
        )
    return Check.that(name, own["sound"], judge_in_words(own["kinds"]))


def _profiles(own: Summary | None) -> list[Check]:
    name = "Agents follow their persona"
    if own is None:
        return [Check(name, "not testable", "The preferences were measured elsewhere.")]
    moved = (
        f"Agents told to believe a claim rate it {shown(own['stance_moves_p'], '+.1f')} points above those "
        "told to reject it, of a possible 4. With an indirect cue the difference is "
        f"{shown(own['cue_moves_p'], '+.1f')}."
    )
    unpaired = f"{own['unprofiled']} of {own['agents']} gave none, and were not paired. " if own["unprofiled"] else ""
    used = (
        f"They give one of the offered replies {own['p_mass']:.0%} of the time on preference, and "
        f"{own['o_mass']:.0%} on openness. {unpaired}"
        f"{own['steady']:.0%} give the same reply when the options are reversed."
    )
    answered = min(own["p_mass"], own["o_mass"], own["steady"]) >= 0.5 and not own["unprofiled"]
    return [Check.that(name, _follows_persona(own), moved), Check.that("Agents use the questionnaire", answered, used)]


def _follows_persona(own: Summary) -> bool:
    return own["stance_moves_p"] is not None and own["stance_moves_p"].low > 0
