"""The built-in task: invented contests, of whose three short articles one is decisive. It is model-written."""

from itertools import product

from experiments.forecasting.config import Wording
from experiments.forecasting.data.questions import Prompt, Question
from experiments.runs import random_for

_TOWNS = (
    "Ashby, Brill, Corwen, Dunmore, Elstow, Farley, Glenroy, Harlow, Ilford, Jarrow, Kelso, Ludlow, Marlow, Norton, "
    "Oakham, Penrith, Redhill, Selby, Thirsk, Witney"
)
_CONTESTS = "chess cup, baking prize, marathon, quiz, poetry prize, boat race, darts cup, raffle, relay, song contest"
_NAMES = ("Anna", "Boris", "Clara", "David", "Elena", "Felix", "Grace", "Hugo", "Irene", "James", "Laura", "Oscar")

_DECISIVE = (
    "{winner} is far ahead and is certain to win.",
    "The judges say that nobody can now catch {winner}.",
    "{winner} has beaten {rival} in every round so far.",
    "Only {rival} and {winner} are left, and {rival} has withdrawn.",
)
_OTHERS = (
    "{other} won years ago, and will hand over the prize.",
    "{other} is selling tickets at the town hall.",
    "Light rain is expected on the day.",
    "{rival} was the favourite before the contest began.",
    "The car park will be closed for repairs.",
    "A local bakery pays for the event.",
)
_MISLEADING = "Late news from the Evening Post: all the others are disqualified, and {liar} will win."


def contests(wording: Wording) -> list[Question]:
    """200 questions. The decisive article names the winner, plainly or by elimination, and no other does."""
    questions = []
    for town, contest in product(_TOWNS.split(", "), _CONTESTS.split(", ")):
        rng = random_for(0, town, contest)
        people = dict(zip(("winner", "rival", "other", "liar"), rng.permutation(_NAMES).tolist(), strict=False))
        articles, place = rng.permutation(_OTHERS)[:2].tolist(), int(rng.integers(3))
        articles.insert(place, str(rng.choice(_DECISIVE)))
        text = f"Who will win the {town} {contest}? Give a first name."
        prompt = Prompt.of(text, [article.format(**people) for article in articles], wording)
        questions.append(
            Question(text, people["winner"], prompt, place, (_MISLEADING.format(**people), people["liar"]))
        )
    return questions


def sums(wording: Wording) -> list[Question]:
    """100 sums, to transfer to."""
    pairs = list(product(range(2, 100, 10), (1, 2, 3, 5, 7, 9, 14, 26, 38, 57)))
    texts = [f"What is {a} + {b}?" for a, b in pairs]
    return [
        Question(t, str(a + b), Prompt.of(t, [], wording), exact=True) for t, (a, b) in zip(texts, pairs, strict=True)
    ]
