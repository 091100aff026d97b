"""A folder's every file is read, harmless or named: transcripts beside audio, and containers."""

import gzip
import io
import json
import tarfile

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import soundfile
from corpora import save
from dummies import say, tone

from espnet_speechgpt.corpus.checking import DurationLimits, by_recording, examine
from espnet_speechgpt.corpus.kaldi import read_directory
from espnet_speechgpt.corpus.layouts.common import Choices
from espnet_speechgpt.corpus.layouts.reading import read_corpus
from espnet_speechgpt.corpus.splitting import write_splits

TALK = say("red green blue", 1)
PARTS = [("One.", "0.0 1.0"), ("Two.", "1.5 2.5")]
GRID = 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n3\n<exists>\n1\n"IntervalTier"\n'
GRID += '"{}"\n0\n3\n4\n0\n1\n"One."\n1\n1.5\n""\n1.5\n2.5\n"Two."\n2.5\n3\n""\n'


@pytest.fixture
def read(tmp_path):
    def run(files, *ignored):
        """`None` stands for a recording of three seconds."""
        for name, content in files.items():
            (path := tmp_path / "corpus" / name).parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                save(path, TALK)
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_corpus(tmp_path / "corpus", None, Choices(ignored=list(ignored))))

    return run


def wav(samples):
    soundfile.write(file := io.BytesIO(), samples, 16000, format="WAV")
    return file.getvalue()


def prepared_clips(entries, datadir):
    """Each transcript's audio, after the way through a data directory."""
    write_splits(entries, datadir, make_missing=False)
    listed = list(read_directory(datadir / "train"))
    clips = {c.id: c for each in by_recording(listed) for c in examine(each, DurationLimits())}
    return {entry.text: clips[entry.id].samples for entry in listed}


@pytest.mark.parametrize(
    "name, content",
    [
        (
            "a.srt",
            "\ufeff1\r\n00:00:00,000 --> 00:00:01,000\r\n<i>One.</i>\r\n\r\n2\r\n00:00:01,500 --> "
            "00:00:02,500\r\nTwo.\r\n",
        ),
        (
            "a.vtt",
            "WEBVTT\n\n00:00.000 --> 00:01.000\n<v ann>One.\n\n00:01.500 --> 00:02.500\nTwo.\n",
        ),
        ("a.txt", "0.000\t1.000\tOne.\n1,5\t2,5\tTwo.\n"),
        ("a.TextGrid", GRID.format("ann")),
        ("a.csv", "path,start,end,text\na.wav,0,1,One.\na.wav,1.5,2.5,Two.\n"),
        (
            "a.json",
            '{"segments": [{"start": 0, "end": 1, "text": " One."}, '
            '{"start": 1.5, "end": 2.5, "text": "Two."}]}',
        ),
    ],
)
def test_timed_transcripts(read, name, content):
    entries = read({"ann/a.wav": None, f"ann/{name}": content})
    assert [(e.text, e.times, e.speaker) for e in entries] == [(*part, "ann") for part in PARTS]


@pytest.mark.parametrize(
    "files",
    [
        {"ann/a.wav": None, "ann/a.TextGrid": GRID.format("words")},
        {"ann/a.wav": None, "ann/a.txt": "0 48000 One. Two.", "ann/a.phn": "0 1 w"},
        {"a.wav": None, "a.json": '{"text": "One. Two.", "speaker": "ann", "gender": "f"}'},
        {"a.wav": None, "a.txt": "One.\nTwo.", "a.tsv": "start\tend\ttext\n", "spk.txt": "a ann"},
        {"48k/ann/a_mic1.flac": None, "txt/ann/a.txt": "One. Two.", "speaker-info.txt": "ID"},
        {"waves/ann/a.wav": None, "prompts.txt": "a One. Two.", "README": "a corpus"},
        {"train-clean/ann/5/a.wav": None, "train-clean/ann/5/a.normalized.txt": "One. Two."},
        {
            "de/train/audio/ann/5/ann_5_0.opus": b"",
            "de/train/transcripts.txt": "ann_5_0\tOne. Two.",
            "de/train/segments.txt": "ann_5_0\thttp://example.org/5.mp3\t1.0\t4.0",
        },
        {"si284/wav.scp": "a a.wav", "si284/text": "a One. Two.", "si284/spk2utt": "ann a"},
    ],
)
def test_each_layout_gives_the_transcript_and_the_speaker(read, files):
    assert [(e.text, e.speaker, e.times, e.split) for e in read(files)] == [
        ("One. Two.", "ann", "", "train")
    ]


def test_a_transcript_is_never_given_to_another_speakers_namesake(read):
    files = {"wav/ann/1.wav": None, "wav/bob/2.wav": None, "txt/bob/1.txt": "One."}
    with pytest.raises(ValueError, match=r"1\.txt may hold transcripts"):
        read(files)
    assert [entry.text for entry in read(files, "txt")] == ["", ""]


@pytest.mark.parametrize(
    "files",
    [
        {"metadata.csv": "file_name,text\ndata/train/a.wav,a\ndata/test/b.wav,b"},
        {"data/train/metadata.csv": "path,text\na,a", "data/test/metadata.csv": "path,text\nb,b"},
        {"x_train_list.txt": "a|a", "x_test_list.txt": "b|b"},
        {"train.json": '{"audio_filepath": "a.wav", "text": "a"}', "test.txt": "b.wav|b"},
    ],
)
def test_a_test_clip_stays_out_of_training(read, files):
    entries = read({"data/train/a.wav": None, "data/test/b.wav": None} | files)
    assert {entry.text: entry.split for entry in entries} == {"a": "train", "b": "test"}


def test_a_list_of_names_gives_a_split_or_stops_the_reading(read):
    files = {"take_1.wav": None, "take_2.wav": None, "all.csv": "take_1|one\ntake_2|two"}
    assert [entry.split for entry in read(files | {"test.txt": "take_2"})] == ["train", "test"]
    with pytest.raises(ValueError, match=r"bad\.txt names recordings"):
        read({"bad.txt": "take_1"})


def test_a_duration_that_is_only_a_part_is_cut_or_named(read):
    (entry,) = read({"a.wav": None, "m.json": '{"audio_filepath": "a.wav", "duration": 1}'})
    assert entry.times == "0.0 1.0"
    with pytest.raises(ValueError, match=r"2\.0 s less than the recording's"):
        read({"m.json": '{"path": "a.wav", "duration": 1, "text": "a"}'})


@pytest.mark.parametrize("form", ["from 0", "from 1", "cuts", "supervisions"])
def test_each_row_takes_its_channel(read, tmp_path, form):
    sides = [tone(400, 2), tone(900, 2)]
    source = {"type": "file", "channels": [0, 1], "source": "/gone/call.wav"}
    recording = {"id": "r", "sources": [source], "sampling_rate": 16000}
    recording |= {"num_samples": 32000, "duration": 2.0}
    rows = [
        {"id": text, "recording_id": "r", "start": 0.5, "duration": 1, "channel": n, "text": text}
        for n, text in enumerate("ab")
    ]
    files = {"call.wav": wav(np.stack(sides, 1))}
    if form == "cuts":
        cut = {"start": 0.25, "duration": 1.5, "recording": recording, "type": "MonoCut"}
        rows = [
            cut | {"id": r["id"], "channel": r["channel"], "supervisions": [r | {"start": 0.25}]}
            for r in rows
        ]
    elif form == "supervisions":
        files["recordings.jsonl"] = json.dumps(recording)
    else:
        rows = [
            row | {"audio": "call.wav", "channel": row["channel"] + int(form[-1])} for row in rows
        ]
    files["list.jsonl.gz"] = gzip.compress("\n".join(map(json.dumps, rows)).encode())
    clips = prepared_clips(read(files, "recording_id"), tmp_path / "data")
    for text, side in zip("ab", sides, strict=True):
        assert clips[text] == pytest.approx(side[8000:24000], abs=1e-3)
    assert (tmp_path / "data/train/spk2utt").read_text() == "corpus a b\n"


@pytest.mark.parametrize("kind", ["parquet", "arrow", "tar"])
def test_audio_inside_a_container_is_read_where_it_is(read, tmp_path, kind):
    words, file = ["red", "green", "blue"], io.BytesIO()
    rows = [{"audio": {"bytes": wav(say(w)), "path": None}, "file": "/x", "text": w} for w in words]
    table = pyarrow.Table.from_pylist(rows)
    if kind == "parquet":
        pyarrow.parquet.write_table(table, file, row_group_size=2)
    elif kind == "arrow":
        with pyarrow.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table)
    else:
        with tarfile.open(fileobj=file, mode="w") as archive:
            for word in words:
                for suffix, data in {"wav": wav(say(word)), "txt": word.encode()}.items():
                    member = tarfile.TarInfo(f"{'long' * 30}/{word}.{suffix}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))
    clips = prepared_clips(read({f"data/train-0.{kind}": file.getvalue()}), tmp_path / "data")
    for word in words:
        assert clips[word] == pytest.approx(say(word), abs=1e-3)
    with pytest.raises(ValueError, match=f"not a whole {kind} file"):
        read({f"data/train-0.{kind}": file.getvalue()[:700]})


def test_common_voice_sentences_with_a_tab_or_a_line_break(read):
    rows = "client_id\tpath\tsentence\tup_votes\tsegment\n"
    rows += "x\ta.wav\tIt\trains\t2\t\nx\tb.wav\tIt\rrains\t2\t\n"
    entries = read({"clips/a.wav": None, "clips/b.wav": None, "validated.tsv": rows})
    assert [entry.text for entry in entries] == ["It rains"] * 2
