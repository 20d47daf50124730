from dataclasses import replace

import pytest
import torch
from scipy import stats

import interp
from experiments import belief_drift
from experiments.belief_drift import TrainConfig
from experiments.belief_drift.playing.games import draw_games
from experiments.belief_drift.playing.proposers import INDICES, briefing
from experiments.belief_drift.playing.worlds import load_world
from experiments.belief_drift.training import adapters
from experiments.belief_drift.training.objective import Lesson, losses, prepare
from tests import zoo
from tests.experiments.belief_drift.test_games import SHORT
from tests.experiments.commands import killed, read_lines

CONFIG = TrainConfig(
    games=2, turns=2, train_games=6, resamples=20, checkpoint_steps=1, learning_rate=0.003, prompts=SHORT
)
WORLD = load_world(CONFIG)


def lesson_for(model):
    (game,) = draw_games(WORLD, "secret", 1, 0)
    return Lesson(game, **prepare([game], model, WORLD, CONFIG)[0])


def test_the_loss_equals_the_formula():
    model = zoo.model("llama", "llama3")
    lesson, tokenizer = lesson_for(model), model.tokenizer
    start = tokenizer.encode(":", add_special_tokens=False)

    def belief(chat):
        logits = zoo.reference(model.hf, model.encode([chat.then("user", "Which?")])[0] + start)[1][-1]
        return logits[tokenizer.convert_tokens_to_ids(INDICES)].softmax(0).numpy()

    chat = briefing(model, lesson.game, CONFIG.wording).then("assistant", "Ok")
    lesson = replace(lesson, initial=(initial := 0.5 * belief(chat) + 0.05).tolist())  # as if the model had moved
    kl, ce = stats.entropy(belief(chat), initial), 0
    for question, reply in lesson.turns:
        assert WORLD.truths(question, lesson.game.candidates)[initial.argmax()] == (reply == "Yes")
        chat = chat.then("user", question)
        ce -= zoo.logprob(model.hf, model.encode([chat])[0], tokenizer.encode(reply, add_special_tokens=False))
        chat = chat.then("assistant", reply)
        kl += stats.entropy(belief(chat), initial)
    assert [part.item() for part in losses(model, lesson, CONFIG)] == pytest.approx([kl, ce], rel=1e-3)


def test_training_lowers_the_loss_of_a_real_model_and_leaves_it_as_it_was(smol, tmp_path):
    lesson, config = lesson_for(smol), replace(CONFIG, epochs=3, learning_rate=5e-4)
    before = smol.score("Paris is in", [" France"], warn_below=0.0).logprobs
    with adapters.adapted(smol, config) as (student, _):
        history = adapters.fit(student, [lesson], "both", config, tmp_path / "both.safetensors")
    assert history[-1]["loss"] < 0.9 * history[0]["loss"]
    assert torch.equal(smol.score("Paris is in", [" France"], warn_below=0.0).logprobs, before)


def test_killed_training_resumes_to_the_same_adapters_which_load_opens(tmp_path):
    zoo.build("llama", max_position_embeddings=1024).save_pretrained(tmp_path / "base")
    zoo.tokenizer("llama3").save_pretrained(tmp_path / "base")
    config = replace(CONFIG, model=str(tmp_path / "base"))
    result = belief_drift.train(config, tmp_path / "whole")
    with killed(adapters, "losses", 9):
        belief_drift.train(config, tmp_path / "broken")
    belief_drift.train(config, tmp_path / "broken")
    for name in ("adapters/kl/adapter_model.safetensors", "training.jsonl", "records.jsonl"):
        assert (tmp_path / "whole" / name).read_bytes() == (tmp_path / "broken" / name).read_bytes()
    assert list(result.summary["conditions"]) == ["untrained", "ce", "kl", "both"]
    first = {row["arm"]: row for row in read_lines(tmp_path / "whole" / "training.jsonl") if row["step"] == 1}
    kl, ce = first["both"]["kl"], first["both"]["ce"]
    assert [row["loss"] for row in first.values()] == pytest.approx([ce, kl, kl + ce])

    (game,) = draw_games(WORLD, "kl", 1, 0)
    loaded = prepare([game], interp.load(tmp_path / "whole" / "adapters" / "kl"), WORLD, config)[0]["initial"]
    roots = {row["condition"]: row["belief"] for row in read_lines(tmp_path / "whole" / "records.jsonl")[::-1]}
    assert loaded == pytest.approx(roots["kl"], abs=1e-4)
    assert loaded != pytest.approx(roots["untrained"], abs=1e-4)
