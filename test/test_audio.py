import av
import numpy as np
import pytest
import soundfile
from dummies import tone

from espnet_speechgpt.corpus.audio import load_audio


def assert_is_the_tone(samples, tolerance=0.01):
    """One second of 440 Hz, as loud as it was written."""
    assert samples.dtype == np.float32
    assert abs(len(samples) - 16000) < 1500  # lossy codecs pad
    middle = samples[4000:12000]
    assert np.abs(np.fft.rfft(middle)).argmax() * 2 == 440
    assert middle.std() == pytest.approx(0.3 / 2**0.5, abs=tolerance)


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 44100, 48000])
@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize(
    "name, kind, width",
    [("a.wav", "WAV", width) for width in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "ULAW")]
    + [("A.WAV", "WAV", "PCM_16"), ("a.flac", "FLAC", "PCM_24"), ("a.sph", "NIST", "PCM_16")],
)
def test_lossless_formats(tmp_path, rate, channels, name, kind, width):
    samples = np.stack([tone(440, 1, rate)] * channels, axis=1)
    soundfile.write(tmp_path / name, samples, rate, width, format=kind)
    assert_is_the_tone(load_audio(tmp_path / name))


@pytest.mark.parametrize(
    "name, codec",
    [("a.mp3", "mp3"), ("a.opus", "libopus"), ("a.m4a", "aac"), ("a.webm", "libopus")],
)
def test_lossy_formats(tmp_path, name, codec):
    frame = av.AudioFrame.from_ndarray(np.stack([tone(440, 1, 48000)] * 2), "fltp", "stereo")
    frame.sample_rate, frame.pts = 48000, 0
    with av.open(str(tmp_path / name), "w") as container:
        stream = container.add_stream(codec, rate=48000)
        container.mux(stream.encode(frame) + stream.encode())
    assert_is_the_tone(load_audio(tmp_path / name), tolerance=0.02)


@pytest.mark.parametrize("length", [b"\xff\xff\xff\xff", b"\0\0\0\0"])
def test_wav_header_with_unknown_length(tmp_path, length):
    path = tmp_path / "piped.wav"
    soundfile.write(path, tone(440, 1), 16000)
    data = path.read_bytes()
    path.write_bytes(data[:4] + length + data[8:40] + length + data[44:])
    assert_is_the_tone(load_audio(path))


def test_arrays_match_the_file(tmp_path):
    stereo = (np.stack([tone(440, 1, 44100)] * 2, axis=1) * 32768).astype(np.int16)
    soundfile.write(tmp_path / "a.wav", stereo, 44100)
    for samples in (stereo, stereo.T, stereo / 32768, stereo[:, 0]):
        assert load_audio((samples, 44100)) == pytest.approx(
            load_audio(tmp_path / "a.wav"), abs=1e-5
        )


@pytest.mark.parametrize(
    "write, cause",
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "Is a directory"),
        (lambda path: path.touch(), "empty"),
        (lambda path: path.write_text("not audio\n" * 99), "not readable as audio"),
        (lambda path: soundfile.write(path, np.full(999, np.nan), 16000, "FLOAT"), "NaN"),
        (lambda path: soundfile.write(path, np.zeros(399), 16000), "too short"),
        (lambda path: soundfile.write(path, np.zeros(0), 16000), "too short"),
    ],
)
def test_bad_audio_names_the_file_and_the_cause(tmp_path, write, cause):
    write(tmp_path / "bad.wav")
    with pytest.raises(ValueError, match=f"bad.wav: .*{cause}"):
        load_audio(tmp_path / "bad.wav")


def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("other.wav", tone(440, 1), 16000)
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(ValueError, match="not readable"):
        load_audio("list.wav")


@pytest.mark.parametrize("audio", [np.zeros(999), (16000, np.zeros(999)), (np.zeros(999), 0)])
def test_misshapen_arguments(audio):
    with pytest.raises(ValueError, match="samples, rate"):
        load_audio(audio)
