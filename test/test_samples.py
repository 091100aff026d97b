"""From pairs and dialogues to packed rows."""

import random
from collections import Counter

import numpy as np
import pytest
from dummies import random_turn

from espnet_speechgpt.bin import show_sample
from espnet_speechgpt.corpus.normalizer import Normalizer
from espnet_speechgpt.instruct.builder import Builder
from espnet_speechgpt.instruct.dialogues import Dialogue, read_dialogues
from espnet_speechgpt.instruct.pairs import Pair
from espnet_speechgpt.instruct.settings import SampleSettings, SpeakingSettings
from espnet_speechgpt.instruct.splicing import spliced
from espnet_speechgpt.instruct.spoken import MAX_TAKES, by_speaking, from_recordings, short_enough
from espnet_speechgpt.instruct.wordings import Wordings
from espnet_speechgpt.model.rows import RowBuilder, RowSettings
from espnet_speechgpt.model.token_store import PADDING, write_store
from espnet_speechgpt.prompt.conversation import (
    CHAIN_TASKS,
    Exchange,
    Request,
    Task,
    Turn,
    read_conversations,
    spans,
    write_conversations,
)
from espnet_speechgpt.prompt.template import Role

PAIRS = [Pair("1 2", "Why?", "ann"), Pair("3", "Because.", "ann"), Pair("4", "because", "bob")]


def test_there_are_a_hundred_wordings_for_each_task():
    wordings = Wordings.load()
    assert len(set(wordings.asr)) == len(set(wordings.tts)) == 100
    assert not set(wordings.asr) & set(wordings.tts)


@pytest.mark.parametrize("p", [0, 0.25, 1])
def test_pairs_become_asr_with_probability_p(p):
    builder = Builder(SampleSettings(asr_probability=p), Wordings.load(), Normalizer())
    turns = [turn for (turn,) in builder.cross_modal(PAIRS * 1000, 1.5)]
    assert len(turns) == pytest.approx(4500, abs=100)
    assert np.mean([turn.task == Task.ASR for turn in turns]) == pytest.approx(p, abs=0.02)
    for task, pool in ((Task.ASR, Wordings.load().asr), (Task.TTS, Wordings.load().tts)):
        assert {turn.prompt[0].content for turn in turns if turn.task == task} in (set(), set(pool))


def test_own_wordings_and_normalised_text(tmp_path):
    (tmp_path / "own.yaml").write_text("asr: [लिखो]\ntts: [बोलो]")
    settings = SampleSettings(asr_probability=0, normalize_text=True)
    builder = Builder(settings, Wordings.load(tmp_path / "own.yaml"), Normalizer())
    ((turn,),) = builder.cross_modal([PAIRS[0], Pair("5", "...", "ann")], 1)
    assert turn == Turn(Task.TTS, spans(instruction="बोलो", text="why"), spans(speech=[1, 2]))


def said(text):
    """Two units for each letter, and one for a pause."""
    words = ([2 * "abcdefgh".index(c) + n for c in w for n in (0, 1)] for w in text.lower().split())
    return [16, *(unit for word in words for unit in (*word, 16))]


@pytest.mark.parametrize("seed", range(3))
def test_a_spliced_pair_says_its_text(seed):
    rng, words = random.Random(seed), {"ann": ["a", "bad", "cede", "fab"], "bob": ["egg", "he"]}
    pairs = [Pair("3", "Alone", "ann"), Pair("3", "Too few units", "ann")]
    for speaker in [*words] * 40:
        text = " ".join(rng.choices(words[speaker], k=rng.randint(2, 6))).capitalize()
        pairs.append(Pair(" ".join(map(str, said(text))), text, speaker))
    made = list(spliced(pairs, 2.5, lambda pair: pair.speaker == "ann", rng))
    assert len(made) == 200
    assert len({pair.text for pair in made} - {pair.text for pair in pairs}) > 50
    for pair in made:
        assert pair.units == said(pair.text)
        assert pair.text == pair.text.capitalize()
        assert set(pair.text.lower().split()) <= set(words[pair.speaker])


def test_the_four_chain_formats(tmp_path):
    dialogues = [
        Dialogue([Exchange("Why?", "Because.")]),
        Dialogue([Exchange("Unheard", "Unsaid")]),
    ]
    counts = Counter()
    spoken = list(from_recordings(dialogues, PAIRS, ["ann"], Normalizer(), counts))
    assert counts == {"spoken": 2, "not recorded": 2}
    builder = Builder(SampleSettings(), Wordings.load(), Normalizer())
    made = [c for task in CHAIN_TASKS for c in builder.chains(lambda: spoken, task, 1)]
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


def test_stage_7_speaks_each_clause_on_its_own():
    def speak(texts, are_answers):
        return ["empty" if "bad" in text else [len(text)] for text in texts]

    dialogues = [
        Dialogue([Exchange("Why so, then?", "It is, and it was.")]),
        Dialogue([Exchange("A", "So so, so bad")]),
    ]
    counts = Counter()
    spoken = list(by_speaking(dialogues, speak, counts, interleaved=True))
    builder = Builder(SampleSettings(), Wordings.load(), Normalizer())
    ((turn,),) = builder.chains(lambda: spoken, Task.SPEECH_TO_SPEECH, 1)
    assert turn.prompt == spans(speech=[13])
    assert turn.reply[1:] == [
        *spans(answer="It is,", speech=[6]),
        *spans(answer="and it was.", speech=[11]),
    ]
    assert counts == {"spoken": 3, "empty": 1}


def test_a_recording_stays_one_span():
    said = ["a b, c d", "a b", "e f", "g h"]
    pairs = [Pair(str(number), text, "ann") for number, text in enumerate(said)]
    dialogue = Dialogue([Exchange("a b, c d", "A b, c d."), Exchange("a b", "E f, g h.")])
    ((whole, in_clauses),) = from_recordings([dialogue], pairs, [], Normalizer(), Counter(), True)
    assert (whole.question_takes, whole.clauses) == ([[0]], [("A b, c d.", [[0]])])
    assert in_clauses.clauses == [("E f,", [[2]]), ("g h.", [[3]])]


@pytest.mark.parametrize("seed", range(10))
def test_each_turn_is_trained_once_after_the_history_that_inference_gives_it(template, seed):
    rng = random.Random(seed)
    length = rng.choice([90, 150, 2000])
    turns = [random_turn(rng, rng.choice(CHAIN_TASKS), 12, rng.randint(1, 2)) for _ in range(12)]
    builder = RowBuilder(template, RowSettings(length=length))
    (rows,) = builder.blocks([turns])
    used = rows[rows["task"] != PADDING]
    found = []
    for sample in np.split(used, np.flatnonzero(used["role"] & Role.START)[1:]):
        scored = np.diff((sample["role"] & Role.SCORED) > 0, prepend=False, append=False)
        found += [sample["id"][:end].tolist() for end in np.flatnonzero(scored)[1::2]]

    expected = []
    for number, turn in enumerate(turns):
        runs = template.turn(turn)
        reply = [id for run in runs if run.role & Role.SCORED for id in run.ids]
        if (room := length - sum(len(run.ids) for run in runs)) >= 0:
            history = template.fit_history([earlier.written() for earlier in turns[:number]], room)
            expected.append(template.prompt(Request(*turn[:2], history=history)) + reply)
    assert sorted(found) == sorted(expected)
    assert len(found) + builder.dropped.total() == len(turns)
    assert (builder.shortened == 0) == (length == 2000)


def test_a_much_recorded_message_keeps_a_few_takes_from_all_over():
    pairs = (Pair(str(n), "Yes", "ann") for n in range(5000))
    ((exchange,),) = from_recordings(
        [Dialogue([Exchange("yes", "no")])], pairs, [], Normalizer(), Counter()
    )
    assert len(exchange.question_takes) == MAX_TAKES
    assert max(exchange.question_takes) > [2500]


def test_answers_can_keep_to_one_take():
    pairs, dialogues = (
        [Pair(str(n), "Yes", "ann") for n in range(3)],
        [Dialogue([Exchange("yes", "Yes.")])],
    )
    ((made,),) = from_recordings(dialogues, pairs, [], Normalizer(), Counter(), answer_takes=1)
    assert (made.question_takes, made.clauses) == ([[0], [1], [2]], [("Yes.", [[0]])])


def test_a_dialogue_ends_before_its_first_answer_of_35_words():
    short, long = (Exchange("Why?", "word " * count) for count in (34, 35))
    counts = Counter()
    limit = SpeakingSettings().word_limit
    dialogues = map(Dialogue, [[short, long, short], [long], [short]])
    assert list(short_enough(dialogues, limit, counts)) == [[short]] * 2
    assert counts == {"over the word limit": 2}


def test_rows_that_run_on_hold_every_token_in_order(template):
    turns = [random_turn(random.Random(n), Task.CONTINUATION, 50) for n in range(9)]
    (rows,) = RowBuilder(template, RowSettings(length=16, run_on=True)).blocks([[t] for t in turns])
    stream = [id for turn in turns for run in template.turn(turn) for id in run.ids]
    assert sorted(row["id"][row["task"] != PADDING].tolist() for row in rows) == sorted(
        stream[start : start + 16] for start in range(0, len(stream) - 1, 16)
    )
    assert not (rows["role"][:, 1:] & Role.START).any()


@pytest.mark.parametrize("seed", range(10))
def test_every_turn_is_stored_whole_or_counted_as_dropped(template, tmp_path, seed):
    rng = random.Random(seed)
    settings = RowSettings(length=rng.randint(50, 150), max_turns=rng.choice([None, 1, 3]))
    conversations = [[random_turn(rng, rng.choice(list(Task)), 60)] for _ in range(100)]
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
