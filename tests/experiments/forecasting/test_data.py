from collections import Counter
from types import SimpleNamespace

import huggingface_hub
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from experiments.forecasting import Config, Prompt, Question, Wording, load_questions, matches, parse
from experiments.forecasting.data import loaders
from experiments.forecasting.data.loaders import load_problems
from experiments.forecasting.data.questions import split_questions
from experiments.forecasting.data.study import load_study
from experiments.runs import make_config
from interp import InterpError, InterpWarning
from tests.experiments.commands import command, read_lines, summary_of, write_lines


@pytest.mark.parametrize(
    ("name", "n", "figures"), [("8b", 489, [0.1461, 0.1565, 0.8093]), ("27b", 487, [0.3493, 0.4303, 0.7258])]
)
def test_the_published_rollouts_score_as_known(public_data, tmp_path, name, n, figures):
    file = public_data / "openforesight" / f"judged_{name}.jsonl"
    assert command("forecast", "--records", file, "--out", tmp_path).exit_code == 0
    stated = summary_of(tmp_path)["stated"]
    assert (stated["n"], stated["missing"]) == (n, 491 - n)
    assert [stated[key]["value"] for key in ("brier", "ece", "auroc")] == pytest.approx(figures, abs=5e-5)


def test_the_parser_agrees_with_the_publishers_on_every_rollout(public_data):
    for row in read_lines(public_data / "openforesight" / "rollouts_8b.jsonl"):
        parsed = parse(row["response"][0])
        assert {parsed.answer or "null": parsed.prob} == row["extracted_answer"][0]


def test_articles_split_and_rejoin_unchanged_and_the_source_story_is_never_evidence(public_data):
    file = public_data / "openforesight" / "records.jsonl"
    questions, records = load_questions(str(file)), read_lines(file)
    assert [question.prompt.text for question in questions] == [record["prompt"] for record in records]
    for question, record in zip(questions, records, strict=True):
        assert len(question.prompt.articles) == record["prompt"].count("\nRelevant Passage: ")
        assert not any("Think step by step" in article for article in question.prompt.articles)
        assert record["article_maintext"][:200] not in question.prompt.text
    assert [
        len(load_problems(str(public_data / "amc" / f"{name}.jsonl"), Wording())) for name in ("amc23", "aime24")
    ] == [40, 30]


@given(st.lists(st.sampled_from(["Article 1:\n", "Article 2:\n", "\n", "x", "\n\nThink step by step"]), max_size=12))
def test_any_prompt_rejoins_unchanged(parts):
    assert Prompt.split("".join(parts)).text == "".join(parts)


def test_dropping_an_article_renumbers_the_rest():
    prompt = Prompt.split("Q\nArticle 1:\na\nArticle 7:\nof the treaty\nArticle 2:\nb\n\nGo.")
    assert prompt.spliced(0, 1).text == "Q\nArticle 1:\nb\n\nGo."
    assert Prompt.split("Q\nArticle 1:\nTitle\n\nText or instruction?\n\nGo.").articles == ()


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (
            "<answer>A</answer>?</think><answer> B </answer><probability>.7</probability>",
            ("<answer>A</answer>?", "B", 0.7, None),
        ),
        (
            "So. <answer>A</answer> No: <answer>B</answer><probability>70%</probability>",
            ("So.", "B", 0.7, "percentage"),
        ),
        (
            "In <answer> tags: <answer>B</answer><probability>1.3</probability>",
            ("In <answer> tags:", "B", None, "out of range"),
        ),
        ("<answer>B</answer><probability>0.", ("", "B", None, None)),
        ("<answer>B</answer><probability>high</probability>", ("", "B", None, "not a number")),
        (
            "<think>Maybe <answer>A</answer><probability>0.2</probability>",
            ("Maybe <answer>A</answer><probability>0.2</probability>", None, None, None),
        ),
    ],
)
def test_parsing(response, expected):
    parsed = parse(response)
    assert (parsed.reasoning, parsed.answer, parsed.prob, parsed.note) == expected


@pytest.mark.parametrize(
    ("answer", "truth", "same"),
    [
        ("the Côte d'Ivoire.", "Cote d Ivoire", True),
        ("Anna or Boris", "Anna", False),
        ("Annabel", "Anna", False),
        ("$1,005", "1000", True),
        ("5 million", "5", False),
        ("South Sudan", "Sudan", False),
        ("1011", "1000", False),
        ("2026", "2025", False),
        ("-5", "5", False),
        ("27", "27.0", True),
    ],
)
def test_matching(answer, truth, same):
    assert matches(answer, truth) is same


def test_odd_probabilities_are_named_and_never_clipped(tmp_path):
    rows = [{"probability": p, "correct": n % 2} for n, p in enumerate(["70%", 1.3, None, 0.1, 0.5, "0,9"])]
    result = command("forecast", "--records", write_lines(tmp_path / "in.jsonl", rows), "--out", tmp_path / "run")
    stated = summary_of(tmp_path / "run")["stated"]
    assert (stated["n"], stated["missing"], stated["brier"]["value"]) == (
        4,
        2,
        pytest.approx((0.49 + 0.81 + 0.25 + 0.01) / 4),
    )
    finding = summary_of(tmp_path / "run")["finding"]
    assert "the 4 of 6 forecasts that state a probability, it is 55% sure on average, and right 50% of" in finding
    assert "Percentage: 1, divided by 100 (line 1)" in result.stdout
    assert "Out of range: 1, taken as missing (line 2)" in result.stdout


@pytest.mark.parametrize(("columns", "by_rule"), [({"answer": "A"}, True), ({"correct": True}, False)])
def test_the_report_warns_only_of_answers_that_a_rule_marked(tmp_path, columns, by_rule):
    file = write_lines(tmp_path / "in.jsonl", [{"question": "Who?", "response": "<answer>A</answer>", **columns}])
    result = command("forecast", "--records", file, "--out", tmp_path / "run")
    assert ("matched by rule" in result.stdout) is by_rule
    assert "(0 of 1 forecasts do)" in result.stdout


def test_a_users_evidence_is_read_from_numbered_columns_or_a_list(tmp_path):
    (file := tmp_path / "mine.csv").write_text(
        "question,answer,Article 2,article_1,article_maintext\nWho?,A,two,one,A won\nAnd?,B,,,B won\n"
    )
    assert [question.prompt.articles for question in load_questions(str(file))] == [("one", "two"), ()]


def test_the_hubs_questions_are_pinned_and_checked(tmp_path, monkeypatch):
    snapshot, revisions, mismatches = tmp_path / "abc123", [], []
    (snapshot / "data").mkdir(parents=True)
    questions = pd.DataFrame({"question": ["Who?"], "answer": ["A"], "evidence": [["x", "y"]]})
    questions.to_parquet(snapshot / "data" / "test-0.parquet")

    def fetch(*_, revision, **__):
        revisions.append(revision)
        return snapshot

    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "snapshot_download", fetch)
    monkeypatch.setattr(
        huggingface_hub, "verify_repo_checksums", lambda *_, **__: SimpleNamespace(mismatches=mismatches)
    )
    with pytest.warns(InterpWarning, match="add @abc123"):
        assert load_questions("openforesight")[0].prompt.articles == ("x", "y")
    assert len(load_questions("openforesight:test@abc123")) == 1
    assert revisions == [None, "abc123"]
    with pytest.raises(InterpError, match="no split 'train'"):
        load_questions("openforesight:train")

    mismatches.append({"path": "data/test-0.parquet"})
    with pytest.raises(InterpError, match=r"test-0\.parquet does not match its hash"):
        load_questions("openforesight@abc123")
    monkeypatch.setattr(huggingface_hub, "verify_repo_checksums", offline)
    with pytest.warns(InterpWarning, match="unchecked"):
        assert len(load_questions("openforesight@abc123")) == 1


def test_the_built_in_decisive_article_alone_names_the_winner():
    for question in load_questions():
        assert [n for n, article in enumerate(question.prompt.articles) if question.answer in article] == [
            question.decisive
        ]


def test_a_split_is_by_question_whatever_the_order():
    ids = [f"q{n}" for n in range(50)]
    split = split_questions(ids, Config())
    assert split == split_questions(ids[::-1] * 3, Config())
    assert pd.Series(split).value_counts().to_dict() == {"train": 25, "test": 15, "validation": 10}


def test_the_paper_preset_trains_on_the_train_split_and_tests_on_all_of_the_test_split(tmp_path, monkeypatch):
    revisions = set()

    def hub(dataset, patterns, revision):
        name = patterns[0].removeprefix("*/").split("-")[0]
        table = pd.DataFrame({"question": [f"{name} {n}?" for n in range(20)] + ["Everywhere?"], "answer": "A"})
        if "math" in dataset:
            table = pd.DataFrame({"problem": ["1+1", "1/2"], "solution": [r"So $\boxed{2}$.", r"\boxed{\frac12}"]})
        else:
            revisions.add(revision)
        table.to_parquet(tmp_path / "table.parquet")
        return [tmp_path / "table.parquet"]

    monkeypatch.setattr(loaders, "download_from_hub", hub)
    config = make_config(Config, preset="paper", data="openforesight@abc", transfer=("sums",))
    study = load_study(config)
    split = study.split(config)
    parts = Counter((question.text.split()[0], split[question.id]) for question in study.questions)
    assert parts == {
        ("test", "test"): 20,
        ("Everywhere?", "test"): 1,
        ("train", "train"): 18,
        ("train", "validation"): 2,
    }
    assert (revisions, len(study.ood), study.shared) == ({"abc"}, 3, 1)
    assert [(problem.text, problem.answer) for problem in study.maths_train] == [("1+1", "2")]


def test_a_training_input_must_have_questions_of_its_own_and_new_rollouts(tmp_path):
    file = str(write_lines(tmp_path / "in.jsonl", [{"question": "Who?", "answer": "A"}]))
    with pytest.raises(InterpError, match="no question of its own"):
        load_study(Config(data=file, train_data=file))
    with pytest.raises(InterpError, match="cannot be used with --records"):
        Config(records=file, train_data=file)
    assert not load_study(Config(data=file, train_data=":train")).training_ids
    assert make_config(Config, preset="paper", records=file).records == file


@pytest.mark.parametrize(("article", "present"), [("It is Côte d'Ivoire.", True), ("Cote d'Ivoirean", False)])
def test_the_answer_is_in_the_prompt_if_an_article_has_its_words(article, present):
    prompt = Prompt.of("Ghana or Cote d'Ivoire?", [article], Wording())
    assert Question("?", "cote d'ivoire", prompt).answer_in_prompt is present


@pytest.mark.parametrize("setting", [{"batch": 0}, {"probe_tokens": 1}, {"completions": 1}, {"test": 0.6}])
def test_a_setting_outside_its_limits_is_refused(setting):
    (name,) = setting
    with pytest.raises(InterpError, match=name):
        Config(**setting)
