"""A folder of audio with a list of transcripts, as people save one."""

import csv
import io
import json
import random

import pytest
from corpora import save
from dummies import say

from espnet_speechgpt.corpus.columns import parse_columns
from espnet_speechgpt.corpus.layouts.common import Choices
from espnet_speechgpt.corpus.layouts.reading import read_corpus

TEXTS = ["नमस्ते, दुनिया", 'he said "go"; then left', "a|b", "こんにちは\u3000世界", "x\u2028y", "007"]


@pytest.fixture
def read(tmp_path):
    for name in ("wavs/a.wav", "wavs/b c.wav", "wavs/é.flac"):
        save(tmp_path / name, say("red"))

    def run(content, name="list.csv", columns=""):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_corpus(tmp_path, None, Choices(columns=parse_columns(columns))))

    return run


@pytest.mark.parametrize("seed", range(60))
def test_every_way_of_saving_a_list_gives_the_same_corpus(read, tmp_path, seed):
    rng = random.Random(seed)
    spellings = {
        "wavs/a.wav": ["wavs/a.wav", "wavs\\a.wav", "a", "./wavs/a.mp3", "C:\\me\\wavs\\A.WAV"],
        "wavs/b c.wav": ["b c.wav", f"{tmp_path}/wavs/b c.wav", "/old/disk/wavs/b c.wav"],
        "wavs/é.flac": ["wavs/é.flac", "wavs/e\u0301.flac"],
    }
    expected = {path: (rng.choice(TEXTS), rng.choice(["ann", "李"])) for path in spellings}
    header = [
        rng.choice(["path", "File Name", "audio_filepath"]),
        rng.choice(["text", " Transcript", "SENTENCE"]),
        rng.choice(["speaker", "Speaker ID"]),
        "notes",
    ]
    rows = [[rng.choice(spellings[path]), *expected[path], ""] for path in spellings]
    if seed % 4 == 0:
        records = [dict(zip(header, row, strict=True)) for row in rows]
        name, content = "list.jsonl", "\r\n".join(map(json.dumps, records))
    else:
        order, delimiter = rng.sample(range(4), 4), rng.choice(",;\t")
        file = io.StringIO(newline="")
        file.write(rng.choice(["", f"sep={delimiter}\r\n", "My recordings, May\n\n"]))
        writer = csv.writer(
            file,
            delimiter=delimiter,
            quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
            lineterminator=rng.choice(["\n", "\r\n", "\r"]),
        )
        writer.writerows([row[n] for n in order] for row in [header, *rows, [""] * 4])
        name, content = rng.choice(["list.csv", "LIST.TSV"]), file.getvalue()
    entries = read(rng.choice(["", "\ufeff"]) + content, name)
    assert {e.source: (e.text, e.speaker) for e in entries} == {
        str(tmp_path / path): fields for path, fields in expected.items()
    }
    assert [entry.id for entry in entries] == ["wavs/a.wav", "wavs/b%20c.wav", "wavs/é.flac"]


@pytest.mark.parametrize(
    "content, columns, fields",
    [
        ("a.wav,one\n", "", {"text": "one"}),
        ("a|one, two\n", "", {"text": "one, two"}),
        ('path,text\na.wav,"one\r\ntwo"\n', "", {"text": "one two"}),
        ('path\ttext\na.wav\t"Go," he said\n', "", {"text": '"Go," he said'}),
        ('path\ttext\na.wav\t"one\ntwo"\n', "", {"text": "one two"}),
        ("a one, two\n", "", {"text": "one, two"}),
        ('( a "one" )\n', "", {"text": "one"}),
        ("a|Send a letter, text, or call.\n", "", {"text": "Send a letter, text, or call."}),
        ("path,raw_text,normalized_text\na,1,one\n", "", {"text": "one"}),
        ("path,text,age,is_wrong\na.wav,one,30,\n", "", {"text": "one"}),
        ("path,text,channel\na.wav,one,right\n", "", {"times": "0.0 -1 1"}),
        ("path,text\n/other/machine/a.wav,one\n", "", {"text": "one"}),
        ('{"audio": "a.wav", "text": NaN}', "", {"text": ""}),
        ("path\na.wav\n", "", {"text": ""}),
        ("path,age\na.wav,30\n", "text=", {"text": ""}),
        ("Datei;Satz\na.wav;eins\n", "audio=Datei,text=Satz", {"text": "eins"}),
        ("a|ann|one\n", "audio=1,speaker=2,text=3", {"text": "one", "speaker": "ann"}),
        ("path;text;start;end\na.wav;one;0,05;0,2\n", "", {"times": "0.05 0.2"}),
        ("path,text,offset,duration\na.wav,one,1,2\n", "", {"times": "1.0 3.0"}),
        ("id,path,text,split\nu1,a.wav,one,Dev\n", "", {"id": "u1", "split": "valid"}),
    ],
)
def test_other_forms(read, content, columns, fields):
    (entry,) = read(content, columns=columns)
    assert entry.source.endswith("wavs/a.wav")
    assert {name: getattr(entry, name) for name in fields} == fields


@pytest.mark.parametrize(
    "content, error",
    [
        ("path,text\na.wav,one, two\n", "csv:2: the row has 3 cells"),
        ('path,text\na.wav,"one\né,two\n', "csv:2: a quotation mark is unmatched"),
        ("path\ttext\na.wav\tone\ntwo\n", "csv:3: the row has 1 cells"),
        ("path\ttext\tage\né\tone\t\na.wav\tone\ttwo\t\n", "csv:3: the row has 4 cells"),
        ("path,text,is_wrong\né,one,\na.wav,two,yes\n", "csv:3: what is the column 'is_wrong'"),
        ("path,text,start_ms\na.wav,one,50\n", "--ignore start_ms"),
        ("a 0.0 0.1 one\n", "csv:1: the text starts with times"),
        ("path,text,channel\na.wav,one,caller\n", "the channel must be a number"),
        ("path,text\na.wav,one\n\na.wav,two\n", "csv:4: the id 'wavs/a.wav' appears twice"),
        ("path,text\n,one\n", "csv:2: the row names no audio"),
        ("path,words\na.wav,one\n", "csv:1: which of .* is the transcript"),
        ("path,text,sentence\na.wav,one,One.\n", "text and sentence could each be"),
        ("a|ann|one\n", "3 columns are ambiguous"),
        ("path,text\na.wav,café\n".encode("cp1252"), "csv:2: not UTF-8"),
        ("path\ttext\na.wav\tone\n".encode("utf-16"), "csv:1: not UTF-8"),
        ("path,text\nx; touch made |,one\n", r"csv:2: a file's name can't end in \|"),
        ("path,text\n", "no usable utterance"),
    ],
)
def test_what_is_ambiguous_or_bad_is_named(read, content, error):
    with pytest.raises(ValueError, match=error):
        read(content)


def test_a_missing_file_is_never_taken_for_a_namesake(read, tmp_path):
    (entry,) = read("path,text\nbob/a.wav,one\n")
    assert entry.source == str(tmp_path / "bob/a.wav")
    save(tmp_path / "more/a.wav", say("red"))
    with pytest.raises(ValueError, match=r"csv:2: a\.wav could be"):
        read("path,text\na.wav,one\n")


def test_lists_named_after_splits(read, caplog):
    read("path,text\na.wav,one\n", "train.csv")
    entries = read("path,text\né,two\n", "dev.tsv")
    assert [entry.split for entry in entries] == ["train", "valid"]
    assert "left out 1 audio files that no list names" in caplog.text
    with pytest.raises(ValueError, match="could each be the list"):
        read("path,text\né,two\n", "old.csv")


@pytest.mark.parametrize("name", ["list.xlsx", "a.eaf", "notes.txt", "words.json", "text"])
def test_what_may_hold_transcripts_is_not_passed_over(read, tmp_path, name):
    with pytest.raises(ValueError, match=f"{name} may hold transcripts.*--ignore {name}"):
        read('{"what": "one"}', name)
    assert len(list(read_corpus(tmp_path, None, Choices(ignored=[name])))) == 3
