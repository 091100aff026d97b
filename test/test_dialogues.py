"""Text instruction formats, the released files, and the JSON reader under them."""

import json
import random

import corpora
import pyarrow.parquet
import pytest

from espnet_speechgpt.bin.speechgpt import main
from espnet_speechgpt.corpus import records
from espnet_speechgpt.corpus.normalizer import Normalizer
from espnet_speechgpt.instruct.dialogues import as_record, read_dialogues
from espnet_speechgpt.instruct.released import read_released, read_unit_lines
from espnet_speechgpt.prompt.conversation import Task, Turn, spans

GOOD = json.dumps(as_record([("a", "b")]))
SPEECH = "<sosp><1> <2><eosp>"


@pytest.mark.parametrize("seed", range(40))
def test_records_and_their_lines_survive_any_layout_and_chunk_size(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(records, "CHUNK", rng.choice([1, 3, 17, 1000]))
    values = ["[", "]},", 'a"\n', "好\u2028😀", None, -1.5e-7, True, [1, [2]]]
    given = [{"n": n, "v": rng.choices(values, k=3)} for n in range(rng.randint(0, 6))]
    style = {"indent": rng.choice([None, 2]), "ensure_ascii": rng.random() < 0.5}
    form = rng.choice(["lines", "array", "under"])
    text = {
        "lines": "\n\n".join(json.dumps(record, **style) for record in given),
        "array": json.dumps(given, **style),
        "under": json.dumps({"first": [0], "audios": given, "last": 1}, **style),
    }[form]
    (tmp_path / "a").write_text(
        rng.choice(["", "\ufeff"]) + text, newline=rng.choice(["\n", "\r\n"])
    )
    found = list(records.read_records(tmp_path / "a", "audios" if form == "under" else None))
    assert [record for _, record in found] == given
    for line, record in found:
        assert f'"n": {record["n"]}' in text.split("\n")[line - 1 + bool(style["indent"])]


@pytest.mark.parametrize(
    "content, error",
    [
        (b'[{},\n{"a": 1}', "a:2: the file ends inside"),
        (b'{}\n{"a": "b\n{}\n', "a:2: not a whole JSON record"),
        (b'{}\n\n{"a": "caf\xe9"}', "a:3: not UTF-8"),
    ],
)
def test_bad_json_gives_its_line(tmp_path, content, error):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(ValueError, match=error):
        list(records.read_records(tmp_path / "a"))


@pytest.mark.parametrize(
    "record",
    [
        {
            "messages": [
                {"role": "system", "content": "Be kind."},
                {"role": "user", "content": [{"type": "text", "text": "Add.\n\n2 and 2"}]},
                {"role": "assistant", "content": "4"},
            ]
        },
        {
            "conversations": [
                {"from": "human", "value": "Add.\n\n2 and 2"},
                {"from": "gpt", "value": "4"},
            ]
        },
        {"instruction": "Add.", "input": "2 and 2", "output": 4},
        {"instruction": "Add.\n\n2 and 2", "input": "", "output": "4"},
        {"instruction": "Add.", "context": "2 and 2", "response": "4", "category": "sums"},
        {"prompt": "Add.\n\n2 and 2", "completion": "<think>A sum.</think>\n4", "id": 7},
        [
            {"role": r, "content": c}
            for r, c in [("gpt", "Hi"), ("user", "Add.\n\n2 and 2"), ("gpt", 4)]
        ],
        {"prefix": "x", "plain_text": "[Human]: Add.\n\n2 and 2<eoh> [MOSS]: 4<eoa>"},
    ],
)
def test_every_text_format_gives_the_same_dialogue(tmp_path, record):
    (tmp_path / "d.json").write_text(json.dumps([record], indent=1))
    assert list(read_dialogues(tmp_path / "d.json")) == [[("Add.\n\n2 and 2", "4")]]


@pytest.mark.parametrize(
    "line, cause",
    [
        ("{", "not a whole JSON record"),
        ("3", "list of .messages"),
        (GOOD.replace("user", "narrator"), "message 1 must have the role"),
        (GOOD.replace("assistant", "tool"), "tool calls are not supported.*--skip-bad-records"),
        (GOOD.replace('"b"', '"b", "weight": 0'), "marked as one not to train on"),
        (GOOD.replace('"a"', '[{"type": "audio"}]'), "a part of 'audio'"),
        ('{"instruction": "a", "output": "b", "audios": ["a.wav"]}', "names audios"),
        ('{"prompt": "a", "completion": "b", "score": 0.1}', "--ignore score"),
        (GOOD.replace('"b"', '" "'), "message 2 has no text"),
        ('{"messages": [{"role": "user", "content": "a"}]}', "no answer"),
        ('{"instruction": "a"}', "message 2 has no text"),
        ('{"plain_text": "[Human]: a<eoh> [MOSS]: b<eoa> [Human]: c"}', "turn 2 is not"),
        (f'{{"plain_text": "[Human]: a<eoh> [SpeechGPT]: {SPEECH}<eoa>"}}', "under speech_data"),
    ],
)
def test_a_bad_dialogue_gives_its_line(tmp_path, line, cause):
    (tmp_path / "d.jsonl").write_text(f"\ufeff{GOOD}\r\n\r\n{line}\r\n")
    with pytest.raises(ValueError, match=f"d.jsonl:3: .*{cause}"):
        list(read_dialogues(tmp_path / "d.jsonl"))


@pytest.mark.parametrize("name", ["d.json", "d.parquet", "d.csv"])
def test_history_and_system_messages_reach_the_recipe(tmp_path, capsys, name):
    turns = [("Hi", "Hello")] * (name != "d.csv") + [("Why, then?", "So.")]
    record = {
        "instruction": "Why, then?",
        "output": "So.",
        "system": "Be brief.",
        "history": turns[:-1],
    }
    if name == "d.parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([record]), tmp_path / name)
    else:
        sheet = "My questions\nSystem;Question;Answer\r\nBe brief.;Why, then?;So.\r\n"
        (tmp_path / name).write_text(sheet if name == "d.csv" else json.dumps(record))
    main(["check", str(tmp_path / name), "--json"])
    assert json.loads(capsys.readouterr().out) == {
        "dialogues": 1,
        "turns": len(turns),
        "with_system": 1,
    }
    main(["prepare-dialogues", str(tmp_path / name), str(tmp_path / "data")])
    (dialogue,) = read_dialogues(tmp_path / "data/dialogues/train.jsonl")
    assert (dialogue, dialogue.system) == (turns, "Be brief.")


def test_bad_records_are_skipped_only_when_asked(tmp_path, caplog):
    (tmp_path / "d.jsonl").write_text(f"{{}}\n{GOOD}\n")
    assert list(read_dialogues(tmp_path / "d.jsonl", skip_bad=True)) == [[("a", "b")]]
    assert "d.jsonl:1: expected" in caplog.text


def released(tmp_path, prompt, reply):
    record = {"prefix": corpora.PREFIX, "plain_text": f"[Human]: {prompt} [SpeechGPT]: {reply}"}
    (tmp_path / "r.jsonl").write_text("\n" + json.dumps(record))
    return list(read_released(tmp_path / "r.jsonl", num_units=3))


HEARD, TYPED, WRITTEN = spans(speech=[1, 2]), spans(text="Why?"), spans(answer="A; b.")
TRANSCRIPT = spans(transcript="Why?")


@pytest.mark.parametrize(
    "prompt, reply, turn",
    [
        (
            "Say it. This is input: Why?<eoh>",
            f"{SPEECH}<eoa> ",
            Turn(Task.TTS, spans(instruction="Say it.") + TYPED, HEARD),
        ),
        (
            f"Write it, this is input: {SPEECH}<eoh>",
            "Why?<eoa> ",
            Turn(Task.ASR, spans(instruction="Write it,") + HEARD, TRANSCRIPT),
        ),
        (
            f"{SPEECH}<eoh>.",
            f"Why?; [ta] A; b.; [ua] {SPEECH}<eoa>.",
            Turn(Task.SPEECH_TO_SPEECH, HEARD, TRANSCRIPT + WRITTEN + HEARD),
        ),
        (
            f"{SPEECH}<eoh>.",
            "[tq] Why?; [ta] A; b.<eoa>.",
            Turn(Task.SPEECH_TO_TEXT, HEARD, TRANSCRIPT + WRITTEN),
        ),
        (
            "Why?<eoh>.",
            f"[ta] A; b.; [ua] {SPEECH}<eoa>.",
            Turn(Task.TEXT_TO_SPEECH, TYPED, WRITTEN + HEARD),
        ),
        ("Why?<eoh>.", "[ta] A; b.<eoa>.", Turn(Task.TEXT_TO_TEXT, TYPED, WRITTEN)),
    ],
)
def test_released_records(tmp_path, prompt, reply, turn):
    assert released(tmp_path, prompt, reply) == [[turn]]


@pytest.mark.parametrize(
    "prompt, reply, cause",
    [
        ("Say. This is input: a<eoh>", "<sosp><3><eosp><eoa>", "unit 3 is outside"),
        ("Say. This is input: a<eoh>", "<sosp><1><2<eoa>", "expected `<sosp>"),
        ("a<eoh>", f"{SPEECH}<eoa>", "expected text"),
        (f"{SPEECH}<eoh>", "a<eoa>", "must be `transcript"),
    ],
)
def test_a_bad_released_record_gives_its_line(tmp_path, prompt, reply, cause):
    with pytest.raises(ValueError, match=f"r.jsonl:2: .*{cause}"):
        released(tmp_path, prompt, reply)


def test_stage_1_files(tmp_path):
    (tmp_path / "train.txt").write_text(f"\ufeff{SPEECH}\r\n\r\n<sosp><eosp>\r\n")
    lines = read_unit_lines(tmp_path / "train.txt", 3)
    assert next(lines) == [Turn(Task.CONTINUATION, [], HEARD)]
    with pytest.raises(ValueError, match=r"train\.txt:3: expected"):
        next(lines)


def test_prepared_dialogue_sets_share_no_question(tmp_path):
    questions = [form.format(n) for n in range(200) for form in ("What is {}?", "what is {}")]
    given = [{"instruction": question, "response": "A number."} for question in questions]
    (tmp_path / "dolly.json").write_text(json.dumps(given))
    main(["prepare-dialogues", str(tmp_path / "dolly.json"), str(tmp_path / "data")])
    sets = [
        [dialogue[0].question for dialogue in read_dialogues(path)]
        for path in (tmp_path / "data/dialogues").glob("*.jsonl")
    ]
    assert sorted(question for asked in sets for question in asked) == sorted(questions)
    assert [bool(asked) for asked in sets] == [True] * 3
    assert sum(len(set(map(Normalizer(), asked))) for asked in sets) == 200
