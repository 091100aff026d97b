"""From pairs and dialogues to packed rows."""

import random
from collections import Counter

import numpy as np
import pytest
from dummies import random_turn, write_dialogues

from espnet_speechgpt.bin import show_sample
from espnet_speechgpt.instruct.builder import Builder, Pair
from espnet_speechgpt.instruct.dialogues import read_dialogues
from espnet_speechgpt.instruct.settings import SampleSettings
from espnet_speechgpt.instruct.wordings import Wordings
from espnet_speechgpt.lm.store import PADDING, write_store
from espnet_speechgpt.lm.tokenize import RowBuilder, RowSettings
from espnet_speechgpt.prompt.conversation import (
    CHAIN_TASKS,
    Task,
    Turn,
    read_conversations,
    spans,
    write_conversations,
)

PAIRS = [Pair([1, 2], "Why?", "ann"), Pair([3], "Because.", "ann"), Pair([4], "because", "bob")]
GOOD = '{"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]}'


def test_there_are_a_hundred_wordings_for_each_task():
    wordings = Wordings.load()
    assert len(set(wordings.asr)) == len(set(wordings.tts)) == 100
    assert not set(wordings.asr) & set(wordings.tts)


@pytest.mark.parametrize("p", [0, 0.25, 1])
def test_pairs_become_asr_with_probability_p(p):
    builder = Builder(SampleSettings(asr_probability=p))
    turns = [turn for (turn,) in builder.cross_modal(PAIRS * 1000, 1.5)]
    assert len(turns) == pytest.approx(4500, abs=100)
    assert np.mean([turn.task == Task.ASR for turn in turns]) == pytest.approx(p, abs=0.02)
    for task, pool in ((Task.ASR, Wordings.load().asr), (Task.TTS, Wordings.load().tts)):
        assert {turn.prompt[0].content for turn in turns if turn.task == task} in (set(), set(pool))


def test_own_wordings_and_normalised_text(tmp_path):
    (tmp_path / "own.yaml").write_text("asr: [लिखो]\ntts: [बोलो]")
    settings = SampleSettings(
        asr_probability=0, wordings=tmp_path / "own.yaml", normalize_text=True
    )
    ((turn,),) = Builder(settings).cross_modal(PAIRS[:1], 1)
    assert turn == Turn(Task.TTS, spans(instruction="बोलो", text="why"), spans(speech=[1, 2]))


def test_the_four_chain_formats(tmp_path):
    path = write_dialogues(tmp_path / "d.jsonl", [["Why?", "Because."], ["Unheard", "Unsaid"]])
    builder = Builder(SampleSettings(reply_speakers=["ann"]))
    made = list(builder.chains(path, dict.fromkeys(CHAIN_TASKS, 1), PAIRS))
    heard, typed, answer = spans(speech=[1, 2]), spans(text="Why?"), spans(answer="Because.")
    assert made == [
        [Turn(Task.SPEECH_TO_SPEECH, heard, spans(transcript="Why?") + answer + spans(speech=[3]))],
        [Turn(Task.SPEECH_TO_TEXT, heard, spans(transcript="Why?") + answer)],
        [Turn(Task.TEXT_TO_SPEECH, typed, answer + spans(speech=[3]))],
        [Turn(Task.TEXT_TO_TEXT, typed, answer)],
        [Turn(Task.TEXT_TO_TEXT, spans(text="Unheard"), spans(answer="Unsaid"))],
    ]
    write_conversations(tmp_path / "c.jsonl", made)
    assert list(read_conversations(tmp_path / "c.jsonl")) == made


@pytest.mark.parametrize(
    "line, cause",
    [
        ("{", "one whole JSON record"),
        ("[]", "list of .messages"),
        (GOOD.replace("user", "system"), "message 1 must have the role"),
        (GOOD.replace('"b"', '" "'), "message 2 has no text"),
        ('{"messages": [{"role": "user", "content": "a"}]}', "no answer"),
    ],
)
def test_a_bad_dialogue_gives_its_line(tmp_path, line, cause):
    (tmp_path / "d.jsonl").write_text(f"\ufeff{GOOD}\r\n\r\n{line}\r\n")
    with pytest.raises(ValueError, match=f"d.jsonl:3: .*{cause}"):
        list(read_dialogues(tmp_path / "d.jsonl"))


@pytest.mark.parametrize("seed", range(10))
def test_every_turn_is_stored_whole_or_counted_as_dropped(template, tmp_path, seed):
    rng = random.Random(seed)
    settings = RowSettings(length=rng.randint(50, 150), max_turns=rng.choice([None, 1, 3]))
    conversations = [[random_turn(rng, rng.choice(list(Task)), 60)] for _ in range(100)]
    conversations += [[random_turn(rng, Task.TEXT_TO_TEXT) for _ in range(30)]]
    builder = RowBuilder(template, settings, seed)
    store = write_store(tmp_path, builder.blocks(conversations), settings.length, template)
    assert isinstance(store.rows, np.memmap)

    turns = [[i for run in template.turn(t) for i in run.ids] for c in conversations for t in c]
    fitting = Counter(tuple(turn) for turn in turns if len(turn) <= settings.length)
    found, end = Counter(), template.vocabulary.marker_ids["<eoa>"]
    for sample in store.samples():
        parts = np.split(sample["id"], np.flatnonzero(sample["id"][:-1] == end) + 1)
        found.update(tuple(part.tolist()) for part in parts)
        if sample["task"][0] in (1, 2) and settings.max_turns:
            assert len(parts) <= settings.max_turns
    assert found == fitting
    assert builder.dropped.total() == len(turns) - fitting.total()
    assert builder.split == 1
    assert (store.rows["task"] == PADDING).mean() < 0.2


def test_asr_and_tts_are_chained_up_to_the_limit(template, tmp_path):
    turn = Turn(Task.ASR, spans(instruction="red", speech=[1, 2]), spans(transcript="red"))
    size = sum(len(run.ids) for run in template.turn(turn))
    builder = RowBuilder(template, RowSettings(length=3 * size + 1))
    store = write_store(tmp_path, builder.blocks([[turn]] * 7), 3 * size + 1, template)
    assert sorted(len(sample) // size for sample in store.samples()) == [1, 3, 3]


def test_the_command_prints_a_sample_with_its_mask(recipe, capsys):
    show_sample.main([str(recipe.one("dump/tokens/lm3-train-*")), "--task", "text_to_text"])
    assert capsys.readouterr().out in {
        f"[Human] {question}[in text]⟦[ta] {answer}<eoa>⟧\n"
        for (question, answer), *_ in read_dialogues(recipe.data / "dialogues/train.jsonl")
    }
