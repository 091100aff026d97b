"""Each corpus's reader, the splits that are made, and `speechgpt check` and `prepare`."""

import functools
import http.server
import json
import random
import shutil
import threading

import corpora
import pytest
from corpora import save
from dummies import say, tone

from espnet_speechgpt.artefacts.downloads import download_corpus
from espnet_speechgpt.bin.speechgpt import main
from espnet_speechgpt.corpus.entry import Entry
from espnet_speechgpt.corpus.kaldi import read_directory
from espnet_speechgpt.corpus.splitting import write_splits


@pytest.fixture
def prepared(tmp_path):
    def run(corpus, *options):
        main(["prepare", str(corpus), str(tmp_path / "data"), *options])
        links = filter(lambda path: path.is_symlink(), (tmp_path / "data").iterdir())
        return {path.name: list(read_directory(path)) for path in links}

    return run


@pytest.fixture
def checked(capsys):
    def run(corpus, *options):
        main(["check", str(corpus), "--json", *options])
        return json.loads(capsys.readouterr().out)

    return run


def speakers(sets):
    return {name: sorted({entry.speaker for entry in entries}) for name, entries in sets.items()}


def test_librispeech(tmp_path, prepared, checked):
    root = corpora.librispeech(tmp_path / "ls", ["train-clean-5", "dev-clean", "test-other"])
    assert checked(root) == {
        "utterances": 36,
        "transcribed": 36,
        "speakers": 9,
        "seconds": 14.4,
        "rejected": [],
    }
    sets = prepared(root)
    assert speakers(sets)["test_other"] == ["20", "21", "22"]
    assert sorted(speakers(sets)["train"] + speakers(sets)["test"]) == ["0", "1", "2"]
    first = sets["valid"][0]
    assert (first.id, first.text) == ("10-7-0000", corpora.phrase(10).upper())

    recoded = root / "LibriSpeech/dev-clean/10/7/10-7-0000.flac"
    recoded.rename(recoded.with_suffix(".WAV"))
    recoded.with_stem("10-7-0001").unlink()
    (rejected,) = checked(root, "--subsets", "dev-clean")["rejected"]
    assert rejected["id"] == "10-7-0001"
    assert "No such file" in rejected["reason"]


def test_libri_light_is_cut_at_its_pauses(tmp_path, prepared, checked):
    root = corpora.libri_light(tmp_path / "ll")
    sets = prepared(root)
    assert sorted(speakers(sets)["train"] + speakers(sets)["valid"]) == ["100", "101", "102"]
    assert "test" not in sets
    assert [entry.times for entry in sets["valid"]] == ["0.0 1.4", "5.0 5.4"]
    assert checked(root / "small")["seconds"] == pytest.approx(2 * 1.8)
    assert checked(root, "--subsets", "duplicate")["speakers"] == 1


def test_gigaspeech(tmp_path, prepared, checked):
    root = corpora.gigaspeech(tmp_path / "giga")
    sets = prepared(root, "--subsets", "XS")
    assert [(e.id, e.speaker, e.text) for e in sets["train"]] == [
        ("POD0000000000_S0000000", "POD0000000000", "RED, GREEN."),
        ("POD0000000000_S0000002", "POD0000000000", "BLUE BLACK?"),
    ]
    assert speakers(sets)["test"] == ["POD0000000003"]
    assert checked(root)["seconds"] == pytest.approx(8 * 0.4, abs=0.05)


def test_common_voice_never_trains_on_a_test_speaker(tmp_path, prepared):
    root = corpora.common_voice(tmp_path / "cv")

    def initials(sets):
        return {name: "".join(s[0] for s in names) for name, names in speakers(sets).items()}

    sets = prepared(root)
    assert initials(sets) == {"train": "abc", "valid": "d", "test": "e"}
    assert sets["train"][0].text == '"red green'  # a lone quotation mark swallows no other row
    assert initials(prepared(root, "--subsets", "validated"))["train"] == "abcf"


def test_ljspeech_has_one_speaker_to_share(tmp_path, prepared, caplog):
    sets = prepared(corpora.ljspeech(tmp_path / "LJSpeech-1.1"))
    assert [len(sets[name]) for name in ("train", "valid", "test")] == [6, 1, 1]
    assert sets["train"][0][:4:3] == ("LJ001-0000", '"red green')
    assert "only 1 speaker" in caplog.text
    assert list(prepared(tmp_path / "LJSpeech-1.1", "--no-split")) == ["train"]


def test_made_splits_can_share_their_speakers(tmp_path, prepared, caplog):
    root = corpora.librispeech(tmp_path / "ls", ["train-clean-5"])
    sets = prepared(root, "--share-speakers")
    assert [len(sets[name]) for name in ("train", "valid", "test")] == [10, 1, 1]
    assert speakers(sets)["train"] == ["0", "1", "2"]
    assert len({entry.id for entries in sets.values() for entry in entries}) == 12
    assert "must share" not in caplog.text


def test_a_folder_with_no_list(tmp_path, checked, prepared):
    root = tmp_path / "my corpus"
    for name in ("ann/a b.WAV", "ann/a_b.wav", "ann/a_b.flac", "wavs/bob/é.wav", "loose.wav"):
        save(root / name, say("red"))
    (root / "ann/._a_b.wav").write_bytes(b"a resource fork")
    (root / "wavs/bob/é.txt").write_text("लाल\n")
    (root / "again").symlink_to(root)
    (root / "empty.mp3").touch()
    report = checked(root)
    assert [report[key] for key in ("utterances", "transcribed", "speakers")] == [5, 1, 3]
    assert [rejected["id"] for rejected in report["rejected"]] == ["empty.mp3"]
    (root / "wavs/bob/é.txt").unlink()
    sets = prepared(root)
    assert sorted(sum(speakers(sets).values(), [])) == ["ann", "bob", "my_corpus"]  # noqa: RUF017


def test_check_fails_if_nothing_is_usable(tmp_path, capsys):
    (tmp_path / "wav.scp").write_text("a gone.wav\n")
    (tmp_path / "text").write_text("b words\n")
    with pytest.raises(SystemExit, match="1"):
        main(["check", str(tmp_path)])
    out, err = capsys.readouterr()
    assert "a  unreadable audio: gone.wav: No such file" in out
    assert "b  unreadable audio: wav.scp gives no audio" in out
    assert err.endswith("has no usable utterance\n")


def test_prepare_keeps_a_users_own_directory(tmp_path, prepared, capsys):
    own = save(tmp_path / "data/train/mine.wav", say("red"))
    with pytest.raises(SystemExit):
        prepared(corpora.ljspeech(tmp_path / "lj"))
    assert "is in the way" in capsys.readouterr().err
    assert own.exists()


def test_another_corpus_leaves_no_stale_test_set(tmp_path, prepared):
    assert "test" in prepared(corpora.ljspeech(tmp_path / "lj"))
    assert "test" not in prepared(corpora.libri_light(tmp_path / "ll"))


@pytest.mark.parametrize("seed", range(15))
def test_made_splits_share_no_speaker_and_lose_nothing(tmp_path, seed):
    rng = random.Random(seed)
    sizes = [rng.choice([1, 2, 30, 100]) for _ in range(rng.randint(3, 25))]
    entries = [
        Entry(f"{n}_{k}", "/a.wav", rng.choice("sS") + str(n), "text")
        for n, size in enumerate(sizes)
        for k in range(size)
    ]
    write_splits(rng.sample(entries, len(entries)), tmp_path)
    sets = {name: list(read_directory(tmp_path / name)) for name in ("train", "valid", "test")}
    assert sorted(e.id for es in sets.values() for e in es) == sorted(e.id for e in entries)
    assert sum(len({e.speaker.lower() for e in es}) for es in sets.values()) == len(sizes)
    assert all(sets.values())
    assert len(sets["train"]) >= max(len(sets["valid"]), len(sets["test"]))


def test_an4_is_downloaded_and_split_by_speaker(tmp_path, prepared):
    root = tmp_path / "site/an4-commit"
    (root / "etc").mkdir(parents=True)
    for part, names, form in (("train", "abc", "<s> {} </s> ({})"), ("test", "d", "{} ({})")):
        ids = [f"{part}/{speaker}/an1-{speaker}-b" for speaker in names]
        (root / f"etc/an4_{part}.fileids").write_text("\n".join(ids))
        lines = [form.format("GO ON", id.split("/")[-1]) for id in reversed(ids)]
        (root / f"etc/an4_{part}.transcription").write_text("\n".join(lines))
        for id in ids:
            save(root / f"wav/{id}.wav", tone(440, 1))
    shutil.make_archive(tmp_path / "site/an4", "gztar", root.parent, root.name)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}"
        with pytest.raises(ValueError, match=r"404.*set AN4"):
            download_corpus(f"{site}/gone.tar.gz", tmp_path / "an4", "AN4")
        download_corpus(f"{site}/an4.tar.gz", tmp_path / "an4", "AN4")
        server.shutdown()
    sets = prepared(tmp_path / "an4")
    assert speakers(sets) == {"train": ["a", "c"], "valid": ["b"], "test": ["d"]}
    assert {(e.text, e.source[-4:]) for es in sets.values() for e in es} == {("GO ON", ".wav")}
