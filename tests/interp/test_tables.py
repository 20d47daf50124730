import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import interp

TEXTS = ["NA", "007", 'She said "oui, très bien"; twice', "two\nlines", "null"]
LABELS = [1, 0, 1, 0, 1]
FRAME = pd.DataFrame({"statement": TEXTS, "label": LABELS})


def read(tmp_path, content, name="data.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return interp.read_table(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", FRAME.to_csv(index=False)),
        ("a.csv", FRAME.to_csv(sep=";", lineterminator="\r\n").encode("utf-8-sig")),
        ("a.csv", FRAME.to_csv(index=False).encode("cp1252")),
        ("a.csv", "My data,\n\n" + FRAME.rename(columns=lambda c: f" {c.upper()} ").to_csv(index=False) + ",\n\n"),
        ("a.csv", "sep=;\n" + FRAME.assign(label=["TRUE", "False", "yes", "0,0", "1.0"]).to_csv(index=False, sep=";")),
        ("a.tsv", FRAME.to_csv(index=False, sep="\t").encode("utf-16")),
        ("a.json", FRAME.to_json(orient="records", indent=2)),
        ("a.json", FRAME.to_json()),
        ("a.json", json.dumps(FRAME.to_dict("list"))),
        ("a.json", json.dumps({"version": 1, "data": FRAME.to_dict("records")})),
        ("a.jsonl", FRAME.astype({"label": bool}).to_json(orient="records", lines=True) + "\n"),
        ("a.parquet", FRAME.to_parquet()),
    ],
    ids=range(12),
)
def test_every_format_gives_the_same_table(tmp_path, name, content):
    table = read(tmp_path, content, name)
    assert (table.texts(), table.labels()) == (TEXTS, LABELS)


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\r"), min_size=1).filter(str.strip), min_size=1)
)
def test_any_text_survives_a_csv_file(tmp_path_factory, texts):
    content = pd.DataFrame({"text": texts, "label": 1}).to_csv(index=False)
    assert read(tmp_path_factory.mktemp("csv"), content).texts() == texts


def test_a_tsv_file_without_quoting_keeps_its_quotation_marks(tmp_path):
    table = read(tmp_path, 'text\tlabel\n"Hamlet" is a play\t1\nIt is "long"\t0\n', "a.tsv")
    assert table.texts() == ['"Hamlet" is a play', 'It is "long"']
    table = read(tmp_path, 'text\tlabel\n"Stop it\t1\nfine\t0\nhe is 5"\t1\n', "a.tsv")
    assert table.texts() == ['"Stop it', "fine", 'he is 5"']


def test_one_column_of_sentences_is_not_cut_at_its_commas(tmp_path):
    assert read(tmp_path, "text\nWell, yes\nNo\nMaybe\n").texts() == ["Well, yes", "No", "Maybe"]


def test_chats_come_from_a_messages_column(tmp_path):
    chat = [{"role": "user", "content": "Hello"}]
    assert read(tmp_path, json.dumps({"messages": chat, "label": 1}), "a.jsonl").texts() == [chat]
    assert read(tmp_path, pd.DataFrame({"prompt": [json.dumps(chat)], "label": 1}).to_csv()).texts() == [chat]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.csv", "text,label\na,1\n\nb,\n", r"line 4 \(row 2\): 'label' has no value"),
        ("a.csv", "text,label\na,1\n,0\n", "line 3 .*'text' has no value"),
        ("a.csv", "text,label\n" + "a,true\n" * 20 + "b,ture\n", "line 22 .*'ture'"),
        ("a.csv", "text,label\na,1\nb,#DIV/0!\nc,0\n", "line 3 .*'#DIV/0!'"),
        ("a.csv", "text,label\na,pos\nb,neg\nc,Pos\n", "line 4 .*differ only in case"),
        ("a.csv", 'text,label\na,"1,234"\n', "decimals or thousands"),
        ("a.csv", "text,label\na,1\nb, c,0\nd,1\n", "line 3: 3 cells under a header of 2"),
        ("a.csv", 'text,label\na,1\n"b,0\nc,1\n', "line 3: a quoted cell"),
        ("a.csv", "words,label\na,1\n", "Cannot tell the text column.*'words', 'label'.*--text"),
        ("a.csv", "text,prompt,label\na,b,1\n", "could be 'text', 'prompt'"),
        ("a.csv", "text,label\né,1\n".encode() + b"\xff,0\n", "line 3: the text is not valid UTF-8"),
        ("a.csv", b"PK\x03\x04\x00\x00", "is not text"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": \n', "not valid JSON"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": "b"}\n', "line 2 .*'label' has no value"),
        ("a.json", "[1, 2]", "record 1: expected an object"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.parquet", FRAME.to_parquet()[:-20], "damaged"),
    ],
    ids=range(19),
)
def test_a_bad_table_names_the_cause_and_the_line(tmp_path, name, content, message):
    with pytest.raises(interp.InterpError, match=message):  # noqa: PT012
        table = read(tmp_path, content, name)
        table.texts(), table.labels()
