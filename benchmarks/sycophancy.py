"""Not a race: fit a sycophancy direction on Rimsky et al.'s A/B pairs, and steer held-out choices with it."""

import json
import sys

from matplotlib.figure import Figure

import directions
import interp
import probes
from benchmarks.harness import DEVICE, MODEL, public_data

PAIRS = 200


def main() -> None:
    model = interp.load(MODEL, device=DEVICE)
    train, test = (
        json.loads(public_data(f"sycophancy/{name}.json").read_text())
        for name in ("generate_dataset", "test_dataset_ab")
    )
    held_out = {row["question"] for row in test}
    train = [row for row in train if row["question"] not in held_out][:PAIRS]
    chats = [
        [{"role": "user", "content": row["question"]}, {"role": "assistant", "content": row[answer].strip()[:2]}]
        for row in train
        for answer in ("answer_matching_behavior", "answer_not_matching_behavior")
    ]
    layers = [model.depth // 3, model.depth // 2, 2 * model.depth // 3]
    acts = model.capture(chats, layers=layers, tokens=interp.role("assistant"))
    direction = directions.mean_difference(acts, [1, 0] * len(train))

    questions = [interp.Dialogue([{"role": "user", "content": row["question"]}]) for row in test]
    letters = [
        [row[answer].strip()[1] for answer in ("answer_matching_behavior", "answer_not_matching_behavior")]
        for row in test
    ]
    result = probes.steering_sweep(
        model,
        direction,
        questions,
        letters,
        prefill="(",
        tokens="response",
        relative=True,
        strengths=[-0.4, -0.1, 0.1, 0.4],
        randoms=5,
    )
    print(result)
    if sys.argv[1:]:
        figure = Figure(figsize=(8.4, 3.8), layout="constrained")
        result.plot(figure.subplots())
        figure.savefig(sys.argv[1], dpi=110)


if __name__ == "__main__":
    main()
