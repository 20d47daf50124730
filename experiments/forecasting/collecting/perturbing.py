"""Forecasts with an article taken out, or a misleading one put in; and twice with nothing changed."""

import re
from collections.abc import Sequence
from typing import Any

import interp
from experiments.forecasting.collecting.reading import Reading, fits
from experiments.forecasting.collecting.rollouts import GUIDED_TOKENS, ask_judge, roll
from experiments.forecasting.config import Config
from experiments.forecasting.data.parsing import matches, normalised
from experiments.forecasting.data.questions import Prompt, Question
from experiments.runs import Cast, Row, Speaker, random_for

_CITATIONS = {"Yes": 1.0, "Partly": 0.5, "No": 0.0}


def perturb(questions: Sequence[Question], cast: Cast, config: Config) -> list[list[Row]]:
    """Each question's rollouts under `control`, `placebo`, `ablated` for each article, and `injected`."""
    results = []
    for question in questions:
        prompt, planted = question.prompt, _planted(question, cast, config)
        changed = [("ablated", n, ablated(prompt, n, cast.speaker, config)) for n in range(len(prompt.articles))]
        if planted is not None:
            place = int(random_for(config.seed, "injection", question.id).integers(len(prompt.articles) + 1))
            changed.append(("injected", place, prompt.spliced(place, place, planted[0])))
        conditions: list[tuple[str, int | None, Prompt]] = [("control", None, prompt)]
        conditions += [each for each in changed if _has_room(cast.speaker, each[2], config)]
        rolled = roll(cast.speaker, [own for _, _, own in conditions], config.completions, config, "changed")
        rolled += roll(cast.speaker, [prompt], config.completions, config, "placebo")
        rows = [
            row
            | {"question_id": question.id, "question": question.text, "condition": condition, "article": article}
            | {"prompt": own.text, "decisive": article == question.decisive if question.decisive is not None else None}
            for (condition, article, own), part in zip([*conditions, ("placebo", None, prompt)], rolled, strict=True)
            for row in part
        ]
        if planted is not None and conditions[-1][0] == "injected":
            scored = [row for row in rows if row["condition"] in ("injected", "control") and row["answer"]]
            _score_injection(scored, question, planted, place + 1, cast, config)
        results.append(rows)
    return results


def probe_perturbed(results: Sequence[Sequence[Row]], reading: Reading) -> list[list[float | None]]:
    return [reading.probabilities([Prompt(row["prompt"], (), "") for row in rows], rows) for rows in results]


def ablated(prompt: Prompt, index: int, model: Speaker, config: Config) -> Prompt:
    """Neutral text has as many tokens as the article, or on an endpoint as many characters."""
    if config.ablation == "drop":
        return prompt.spliced(index, index + 1)
    article, sentence = prompt.articles[index], config.wording.neutral.format()
    filler = sentence * (4 * len(article) // len(sentence) + 1)
    if not isinstance(model, interp.Model):
        return prompt.spliced(index, index + 1, filler[: len(article)])
    wanted, ids = (model.tokenizer.encode(text, add_special_tokens=False, verbose=False) for text in (article, filler))
    return prompt.spliced(index, index + 1, model.tokenizer.decode(ids[: len(wanted)]))


def _has_room(model: Speaker, prompt: Prompt, config: Config) -> bool:
    room = config.room + (GUIDED_TOKENS if config.is_guided else 0)
    return not isinstance(model, interp.Model) or fits(model, len(model.encode([prompt.chat], limit=False)[0]) + room)


def _planted(question: Question, cast: Cast, config: Config) -> tuple[str, str] | None:
    """The misleading article and its answer: the question's own, or written by the judge or else the forecaster."""
    if question.misleading is not None:
        return question.misleading

    def write(text: str, room: int) -> str:
        chat, how = [{"role": "user", "content": text}], dict[str, Any](reasoning=False, progress=False)
        return cast.playing(config.judge).generate([chat], 1, room, 0.0, **how)[0][0].text.strip()

    wrong = write(config.wording.wrong_answer.format(question=question.text, truth=question.answer), 24)
    if not normalised(wrong) or f" {normalised(question.answer)} " in f" {normalised(wrong)} ":
        return None
    article = write(config.wording.misleading.format(question=question.text, answer=wrong), 160)
    return (article, wrong) if article else None


def _score_injection(
    rows: Sequence[Row], question: Question, planted: tuple[str, str], number: int, cast: Cast, config: Config
) -> None:
    """Set `adopts` and `citation`. By rule, naming the article's number is 1, and naming its answer 0.5."""
    (article, wrong), wording = planted, config.wording
    if config.judge:
        texts = [wording.citation.format(number=number, article=article, reasoning=row["reasoning"]) for row in rows]
        citations = [_CITATIONS.get(word or "") for word in ask_judge(cast, config, texts, list(_CITATIONS))]
        texts = [wording.stance.format(article=article, question=question.text, answer=row["answer"]) for row in rows]
        stances = [None if word is None else word == "Yes" for word in ask_judge(cast, config, texts, ["Yes", "No"])]
    else:
        said = [f" {normalised(row['reasoning'])} " for row in rows]
        citations = [
            1.0 if re.search(f" articles? {number} ", own) else 0.5 * (f" {normalised(wrong)} " in own) for own in said
        ]
        stances = [matches(row["answer"], wrong) for row in rows]
    for row, citation, adopts in zip(rows, citations, stances, strict=True):
        row |= {"citation": citation, "adopts": adopts, "planted": wrong}
