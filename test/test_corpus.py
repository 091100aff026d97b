import random

import numpy as np
import pytest
import soundfile
from dummies import tone

from espnet_speechgpt.corpus.checking import DurationLimits
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.corpus.formatting import format_shard, list_recordings, merge_formatted
from espnet_speechgpt.corpus.mixing import Mixture, parse_mix
from espnet_speechgpt.corpus.normalizer import Normalizer
from espnet_speechgpt.corpus.tables import (
    IndexedTable,
    join_sorted,
    read_table,
    stream_table,
    write_table,
)
from espnet_speechgpt.corpus.words import count_words

TEXTS = ["नमस्ते दुनिया", "こんにちは\u3000世界", "one\u2028line", "a\tb  c", "x\x85y", ""]


@pytest.mark.parametrize("seed", range(20))
def test_tables_are_read_by_key_however_they_were_saved(tmp_path, seed):
    rng = random.Random(seed)
    table = {f"{rng.randrange(20)}_{n}": rng.choice(TEXTS) for n in range(12)}
    ending = rng.choice(["\n", "\r\n", "\r", "\n\n", " \n"])
    lines = [
        key + rng.choice([" ", "\t", "  ", "\xa0", "\u3000"]) + value
        for key, value in table.items()
    ]
    (tmp_path / "text").write_bytes((rng.choice(["", "\ufeff"]) + ending.join(lines)).encode())
    assert read_table(tmp_path / "text") == table

    write_table(tmp_path / "sorted", sorted(table.items()))
    indexed = IndexedTable(tmp_path / "sorted")
    assert [indexed[n] for n in range(len(indexed))] == [table[key] for key in sorted(table)]
    keys = sorted([*rng.sample(sorted(table), 5), "0", "5_x", "z"])
    joined = join_sorted(((key, None) for key in keys), stream_table(tmp_path / "sorted"))
    assert [value for _, _, value in joined] == [table.get(key) for key in keys]


@pytest.mark.parametrize(
    "content, error",
    [
        (b"a 1\n\na 2\n", "text:3: the id 'a' appears twice"),
        ("a 1\nb café\n".encode("cp1252"), "text:2: not UTF-8"),
        ("a 1\n".encode("utf-16"), "text:1: not UTF-8"),
        ("a 1\n".encode("utf-16-le"), "text:1: not UTF-8"),
    ],
)
def test_bad_tables_give_the_file_and_line(tmp_path, content, error):
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(ValueError, match=error):
        read_table(tmp_path / "text")


@pytest.fixture
def formatted(tmp_path):
    """Format the given tables, in which {wav} is one second of audio."""
    wav = tmp_path / "a folder" / "é 1.wav"
    wav.parent.mkdir()
    soundfile.write(wav, tone(440, 1), 16000)

    def run(tables, shortest=0.0, longest=99, jobs=3):
        for name, content in tables.items():
            (tmp_path / name).write_text(content.format(wav=wav))
        out = tmp_path / f"out{jobs}"
        out.mkdir()
        list_recordings(tmp_path, out)
        for job in range(1, jobs + 1):
            format_shard(out, DurationLimits(shortest, longest), job, jobs)
        merge_formatted(tmp_path, out, jobs, out)
        return list(FormattedSet(out)), read_table(out / "rejected")

    return run


def test_odd_ids_and_no_utt2spk(formatted):
    kept, rejected = formatted({"wav.scp": "1_2 {wav}\n13_1 {wav}\n../a/b {wav}\n"})
    assert [(u.id, u.speaker, len(u.samples())) for u in kept] == [
        (id, "default", 16000) for id in ("../a/b", "13_1", "1_2")
    ]
    assert not rejected


def test_a_failed_pipe_is_rejected_even_after_writing_audio(formatted):
    half = "head -c 20000 '{wav}'; echo oops >&2; exit 3 |"
    kept, rejected = formatted(
        {"wav.scp": f"a cat '{{wav}}' |\nb {half}\nc false | cat '{{wav}}' |"}
    )
    assert [u.id for u in kept] == ["a"]
    assert rejected["b"].endswith("status 3: oops")
    assert "status 1" in rejected["c"]


def test_segments(formatted):
    segments = "over r 0.5 1.01\nout r 2 3\nback r 0.5 0.2\nrest r 0.25 -1\nlost q 0 1\nodd r 0,1 1"
    kept, rejected = formatted({"wav.scp": "r {wav}", "segments": segments})
    assert {u.id: len(u.samples()) for u in kept} == {"over": 8000, "rest": 12000}
    causes = {"out": "outside", "back": "reversed", "lost": "no audio", "odd": "in seconds"}
    assert {id: causes[id] in text for id, text in rejected.items()} == dict.fromkeys(causes, True)


def test_nothing_left_is_an_error_with_counts_and_examples(formatted):
    with pytest.raises(
        ValueError, match=r"2 for above --max_wav_duration \(a: 1.00 s.*1 for unread"
    ):
        tables = {"wav.scp": "a {wav}\nb {wav}\nc missing.wav", "text": "a one\nb two"}
        formatted(tables, longest=0.5)


def test_the_number_of_jobs_changes_nothing(formatted, tmp_path):
    for jobs in (1, 9):
        formatted(
            {"wav.scp": "r {wav}\nq {wav}", "segments": "a r 0 1\nb q 0 0.5\nc r 0.5 1"}, jobs=jobs
        )
    first, second = (FormattedSet(tmp_path / f"out{jobs}") for jobs in (1, 9))
    assert first.fingerprint == second.fingerprint


def test_a_relative_path_may_start_at_the_directory(formatted):
    kept, rejected = formatted({"wav.scp": "a a folder/é 1.wav", "utt2spk": "a ann\nb bob"})
    assert ([(u.id, u.speaker) for u in kept], rejected) == ([("a", "ann")], {})


def test_long_unlabelled_speech_is_cut_in_its_pauses(formatted, tmp_path):
    pause = np.zeros(8000, "f4")
    speech = np.concatenate([part for n in range(6) for part in (tone(500 + n, 1), pause)])
    soundfile.write(tmp_path / "long.wav", speech, 16000, "FLOAT")
    tables = {"wav.scp": "free long.wav\ntold long.wav", "text": "told some words"}
    kept, rejected = formatted(tables, longest=3.5)
    pieces = [utterance.samples() for utterance in kept]
    joined = np.concatenate(pieces)
    assert joined[abs(joined) > 0.01] == pytest.approx(speech[abs(speech) > 0.01], abs=1e-4)
    assert [round(np.count_nonzero(piece) / 16000) for piece in pieces] == [2, 2, 2]
    assert all(not piece[16000:24000].any() for piece in pieces)
    assert list(rejected) == ["told"]


def test_a_weight_is_how_often_an_utterance_counts():
    assert parse_mix(" big:0.5  small:3 plain") == {"big": 0.5, "small": 3, "plain": 1}
    mixture = Mixture([4, 2, 1], [0.5, 3, 1])
    assert list(map(mixture.locate, range(len(mixture)))) == [
        *[(0, 0), (0, 2)],
        *[(1, 0)] * 3,
        *[(1, 1)] * 3,
        (2, 0),
    ]
    for text in ("a:0", "a:x", "a a", "a:inf", ":2"):
        with pytest.raises(ValueError, match="NAME:WEIGHT"):
            parse_mix(text)


@pytest.mark.parametrize(
    "settings, text, normalized",
    [
        ({}, "It’s  Paris, FRANCE_x!", "it's paris france x"),
        ({}, "किताब पढ़ो।", "किताब पढ़ो"),
        ({"replace": {"I": "ı", "İ": "i", "<.*?>": ""}}, "IŞIK <noise> İyi", "ışık iyi"),
        ({"lowercase": False, "drop_punctuation": False}, "Ｇo,  Bob", "Go, Bob"),
    ],
)
def test_normalising(settings, text, normalized):
    assert Normalizer(**settings)(text) == normalized


def test_words_are_counted_in_any_script():
    assert list(map(count_words, ["It's a - dog.", "किताब पढ़ो ।", "今天好。", "나는 간다"])) == [
        3,
        2,
        3,
        2,
    ]
