import functools
import http.server
import math
import random
import shutil
import threading

import pytest
import soundfile
from dummies import tone

from espnet_speechgpt.corpus import an4
from espnet_speechgpt.corpus.formatted import FormattedSet, format_set
from espnet_speechgpt.corpus.tables import IndexedTable, join_sorted, read_table, write_table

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
    joined = join_sorted(((key, None) for key in keys), tmp_path / "sorted")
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

    def run(tables, shortest=0.0, longest=math.inf):
        for name, content in tables.items():
            (tmp_path / name).write_text(content.format(wav=wav))
        (tmp_path / "out").mkdir()
        format_set(tmp_path, tmp_path / "out", shortest, longest, threads=8)
        return list(FormattedSet(tmp_path / "out")), read_table(tmp_path / "out/rejected")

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
        formatted({"wav.scp": "a {wav}\nb {wav}\nc missing.wav"}, longest=0.5)


def test_an4_is_downloaded_and_split_by_speaker(tmp_path):
    root = tmp_path / "site/an4-commit"
    (root / "etc").mkdir(parents=True)
    for part, speakers, form in (("train", "abc", "<s> {} </s> ({})"), ("test", "d", "{} ({})")):
        ids = [f"{part}/{speaker}/an1-{speaker}-b" for speaker in speakers]
        (root / f"etc/an4_{part}.fileids").write_text("\n".join(ids))
        lines = [form.format("GO ON", id.split("/")[-1]) for id in reversed(ids)]
        (root / f"etc/an4_{part}.transcription").write_text("\n".join(lines))
        for id in ids:
            (root / "wav" / id).parent.mkdir(parents=True)
            soundfile.write(root / f"wav/{id}.wav", tone(440, 1), 16000)
    shutil.make_archive(tmp_path / "site/an4", "gztar", root.parent, root.name)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}"
        with pytest.raises(ValueError, match=r"404.*set AN4"):
            an4.download(tmp_path / "an4", f"{site}/gone.tar.gz")
        an4.download(tmp_path / "an4", f"{site}/an4.tar.gz")
        server.shutdown()
    an4.prepare(tmp_path / "an4", tmp_path / "data")
    for name, speakers in {"train": "ac", "valid": "b", "test": "d"}.items():
        folder = tmp_path / "data" / name
        assert read_table(folder / "text") == {f"{s}-an1-{s}-b": "GO ON" for s in speakers}
        assert all(soundfile.info(path).frames for path in read_table(folder / "wav.scp").values())
