"""kaldiio and we read each other's archives."""

import kaldiio
import numpy as np
import pytest
from dummies import CODEBOOK, tone

from espnet_speechgpt.corpus.archive import read_audio
from espnet_speechgpt.corpus.checking import DurationLimits
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.corpus.kaldi import read_directory
from espnet_speechgpt.corpus.summary import summarize
from espnet_speechgpt.corpus.tables import read_table
from espnet_speechgpt.tokenizer.dump import UnitDump
from espnet_speechgpt.tokenizer.given import given_units, import_units

FRAMES = {"b": [3, 3, 1, 11], "é": [0], "a": [5, 5, 5]}


@pytest.mark.parametrize(
    "options", [{}, {"write_function": "soundfile", "write_kwargs": {"format": "flac"}}]
)
@pytest.mark.parametrize("rate", [8000, 16000])
def test_we_read_its_audio(tmp_path, options, rate):
    pcm = (tone(440, 1, rate) * 32768).astype(np.int16)
    clips = {"mono": (rate, pcm), "stereo": (rate, np.stack([pcm, pcm], 1))}
    kaldiio.save_ark(str(tmp_path / "a b.ark"), clips, scp=str(tmp_path / "wav.scp"), **options)
    for location in read_table(tmp_path / "wav.scp").values():
        assert read_audio(location)[99:-99] == pytest.approx(tone(440, 1)[99:-99], abs=1e-3)
    (tmp_path / "segments").write_text("u stereo 0.25 0.75\n")
    assert summarize(read_directory(tmp_path), DurationLimits(), 1).seconds == 0.5


def test_entries_that_are_not_audio_are_rejected(tmp_path):
    ark, scp = str(tmp_path / "wav.ark"), str(tmp_path / "wav.scp")
    kaldiio.save_ark(ark, {"features": np.ones((2, 2), "f4")}, scp=scp)
    pickled = {"pickled": (16000, np.ones(9999))}
    kaldiio.save_ark(ark, pickled, scp=scp, append=True, write_function="pickle")
    with (tmp_path / "wav.scp").open("a") as file:
        print(f"stale {ark}:999999", file=file)
    found = summarize(read_directory(tmp_path), DurationLimits(), 1)
    assert found.utterances == 0
    assert ["not audio" in r.detail for r in found.rejected] == [True, False, False]


@pytest.mark.parametrize("form", ["scp", "ark", "text", "float", "column", "table"])
def test_we_read_its_units(tmp_path, form):
    arrays = {
        id: np.array(f, "f4" if form in ("float", "column") else "i4") for id, f in FRAMES.items()
    }
    if form == "table":
        (tmp_path / "units").write_text("b 3 3 1 11\r\né [ 0 ]\na\t5 5 5\n")
    elif form == "scp":
        kaldiio.save_ark(str(tmp_path / "other.ark"), arrays, scp=str(tmp_path / "units.scp"))
    else:
        shaped = {id: a[:, None] if form == "column" else a for id, a in arrays.items()}
        kaldiio.save_ark(str(tmp_path / "units.ark"), shaped, text=form == "text")
    (tmp_path / "dump").mkdir()
    import_units(given_units(tmp_path), CODEBOOK, tmp_path / "dump")
    assert list(UnitDump(tmp_path / "dump")) == [("a", [5]), ("b", [3, 1, 11]), ("é", [0])]
    assert read_table(tmp_path / "dump/durations") == {"a": "3", "b": "2 1 1", "é": "1"}


@pytest.mark.parametrize(
    "line, cause",
    [("b 1 12", "unit 12 is outside"), ("b 1.5", "whole number"), ("a 2", "appears twice")],
)
def test_bad_units_give_the_line(tmp_path, line, cause):
    (tmp_path / "units").write_text(f"a 1\n{line}\n")
    (tmp_path / "dump").mkdir()
    with pytest.raises(ValueError, match=f"units:2: .*{cause}"):
        import_units(tmp_path / "units", CODEBOOK, tmp_path / "dump")


def test_it_reads_our_audio_and_units(recipe):
    audio, dump = recipe.one("dump/audio/train-*"), recipe.one("dump/units/train-*")
    theirs = kaldiio.load_scp(str(audio / "wav.scp"))
    assert len(theirs) == FormattedSet(audio).size
    for utterance in FormattedSet(audio):
        rate, samples = theirs[utterance.id]
        assert rate == 16000
        assert np.array_equal(samples, utterance.samples())
    read = [(id, units.tolist()) for id, units in kaldiio.load_ark(str(dump / "units"))]
    assert read == list(UnitDump(dump))
