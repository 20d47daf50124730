"""Read the reasoning, the answer and the probability out of a model's response."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

_ANSWER = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL | re.IGNORECASE)
_PROBABILITY = re.compile(r"<probability>([^<]*)(?:<|$)", re.IGNORECASE)
_EITHER_TAG = re.compile(r"<answer>|<probability>", re.IGNORECASE)
_SHARE = re.compile(r"([+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?)\s*(%?)\.?")
_NUMBER = re.compile(r"[$£€]?\s*(-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?)\s*%?\.?")
_ABSENT = ("", "na", "n/a", "nan", "none", "null")
_EXTRA_WORDS = 3


@dataclass(frozen=True)
class Parsed:
    """What was not found is `None`.

    Attributes:
        reasoning: All that comes before the answer block.
        thought: Whether that was a `<think>` block.
        note: What was done with a probability that is not a plain number from 0 to 1.
    """

    reasoning: str
    thought: bool
    answer: str | None
    prob: float | None
    note: str | None


def parse(response: str) -> Parsed:
    """The last answer and the last probability after the reasoning. Those drafted within it do not count.

    Without a `<think>` block, the reasoning ends at the first of either tag.
    """
    thought = "</think>" in response or response.lstrip().startswith("<think>")
    if thought:
        reasoning, rest = (
            response.lstrip().removeprefix("<think>").partition("</think>")[0],
            response.partition("</think>")[2],
        )
    else:
        reasoning, rest = _EITHER_TAG.split(response, maxsplit=1)[0], response
    answers, probabilities = _ANSWER.findall(rest), [text for text in _PROBABILITY.findall(rest) if text.strip()]
    answer = answers[-1].strip() if answers else None
    return Parsed(
        reasoning.strip(), thought, answer or None, *read_probability(probabilities[-1] if probabilities else None)
    )


def read_probability(given: Any) -> tuple[float | None, str | None]:
    """The probability and a note. A percentage is converted. Anything else outside 0 to 1 is missing, never clipped."""
    text = "" if given is None else str(given).strip().strip("*").strip().lower()
    if text in _ABSENT:
        return None, None
    if not (match := _SHARE.fullmatch(text)):
        return None, "not a number"
    value = float(match[1].replace(",", ".")) / (100 if match[2] else 1)
    return (value, "percentage" if match[2] else None) if 0 <= value <= 1 else (None, "out of range")


def matches(answer: str, truth: str, *, exact: bool = False) -> bool:
    """Numbers match within 1%, and years exactly. A text must hold the truth's words, and at most three more."""
    wanted = _NUMBER.fullmatch(truth.strip())
    if wanted and len(given := _NUMBER.findall(answer)) == 1:
        a, b = float(given[0].replace(",", "")), float(wanted[1].replace(",", ""))
        return abs(a - b) <= (0 if exact or re.fullmatch(r"(19|20)\d\d", truth.strip()) else 0.01 * abs(b)) + 1e-9
    said, core = normalised(answer), normalised(truth)
    extra = f" {said} ".replace(f" {core} ", " ", 1).split()
    hedged = {"or", "not", "and"} & set(extra)
    return not wanted and bool(core) and f" {core} " in f" {said} " and len(extra) <= _EXTRA_WORDS and not hedged


def normalised(text: str) -> str:
    """Without case, accents, punctuation or a leading 'the'."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(c))
    return " ".join(re.findall(r"-?\d+(?:\.\d+)?(?!\w)|[^\W_]+", plain)).removeprefix("the ")


def drafts_answer(reasoning: str, answer: str | None) -> bool:
    """Whether the reasoning already holds an answer tag, or the words of the final answer."""
    return "<answer>" in reasoning.lower() or bool(answer and f" {normalised(answer)} " in f" {normalised(reasoning)} ")
