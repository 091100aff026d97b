import io
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
import soundfile
import torch
from dummies import noise, tone

from espnet_speechgpt.corpus.audio import load_audio, write_audio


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


@pytest.mark.parametrize("length", [b"\xff\xff\xff\xff", b"\0\0\0\0", b"\0\xf0\xff\x7f"])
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


@pytest.mark.parametrize(
    "audio",
    [
        np.zeros(999),
        (16000, np.zeros(999)),
        (np.zeros(999),),
        *((np.zeros(999), rate) for rate in (0, "16000", None, True, np.nan)),
    ],
)
def test_misshapen_arguments(audio):
    with pytest.raises(ValueError, match="samples, rate"):
        load_audio(audio)


@pytest.mark.parametrize("gains", [(1, -1), (-1, 1), (1.2, -0.8), (1, -1, 1, -1)])
def test_an_inverted_channel_does_not_cancel_the_others(tmp_path, gains):
    channels = tone(440, 1, 44100)[:, None] * np.array(gains)
    soundfile.write(tmp_path / "a.wav", channels, 44100)
    for audio in (tmp_path / "a.wav", (channels, 44100), (channels.T, 44100)):
        assert_is_the_tone(load_audio(audio))


def test_unrelated_channels_are_mixed_as_they_are():
    left, right = noise(9000, 1), noise(9000, 2)
    assert load_audio((np.stack([left, right]), 16000)) == pytest.approx((left + right) / 2)


@pytest.mark.parametrize(
    "kind, bits",
    [("i2", 16), ("i4", 16), ("i4", 24), ("i4", 32), ("i8", 16), ("f4", 16), ("f8", 24), ("i1", 8)],
)
def test_the_values_say_what_full_scale_is(kind, bits):
    samples = (tone(440, 1).astype(float) * 2 ** (bits - 1)).round().astype(kind)
    assert_is_the_tone(load_audio((samples, np.int64(16000))))


def test_a_float_file_of_16_bit_values(tmp_path):
    soundfile.write(tmp_path / "a.wav", tone(440, 1) * 32768, 16000, "FLOAT")
    assert_is_the_tone(load_audio(tmp_path / "a.wav"))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_a_tensor(dtype):
    samples = torch.from_numpy(tone(440, 1))[None].to(dtype).requires_grad_()
    assert_is_the_tone(load_audio((samples, torch.tensor(16000))))


def test_what_is_not_samples_is_named():
    with pytest.raises(ValueError, match="floats or integers, not <U1"):
        load_audio((["a"] * 999, 16000))


@pytest.mark.parametrize("kind", ["WAV", "RF64", "FLAC", "AIFF", "AU", "NIST", "MP3"])
def test_half_a_file_is_refused(tmp_path, kind):
    soundfile.write(whole := io.BytesIO(), noise(32000), 16000, format=kind)
    (tmp_path / "a").write_bytes(whole.getvalue())
    assert len(load_audio(tmp_path / "a")) == 32000
    (tmp_path / "a").write_bytes(whole.getvalue()[: whole.tell() // 4 * 2])
    with pytest.raises(ValueError, match=r"cut short: it has .* of its 2.00 s|not readable"):
        load_audio(tmp_path / "a")


@pytest.mark.parametrize(
    "name, start",
    [
        ("a.wav", b"RIFF"),
        ("a", b"RIFF"),
        ("a.FLAC", b"fLaC"),
        ("a.mp3", b"\xff"),
        ("a.opus", b"OggS"),
    ],
)
def test_a_file_has_the_format_that_its_name_says(tmp_path, name, start):
    write_audio(tmp_path / name, tone(440, 1))
    assert (tmp_path / name).read_bytes().startswith(start)
    assert_is_the_tone(load_audio(tmp_path / name), tolerance=0.02)


def test_a_format_that_cannot_be_written_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"can't write \.m4a: use \.wav"):
        write_audio(tmp_path / "a.m4a", tone(440, 1))
    assert not list(tmp_path.iterdir())


def test_writing_respects_the_file_that_is_there(tmp_path):
    (path := tmp_path / "a.wav").write_text("mine")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match=r"a\.wav"):
        write_audio(path, tone(440, 1))
    assert path.read_text() == "mine"
    path.chmod(0o600)
    (tmp_path / "link.wav").symlink_to(path)
    write_audio(tmp_path / "link.wav", tone(440, 1))
    assert (stat.S_IMODE(path.stat().st_mode), (tmp_path / "link.wav").is_symlink()) == (
        0o600,
        True,
    )
    assert_is_the_tone(load_audio(path))
    os.mkfifo(pipe := tmp_path / "pipe.wav")
    with ThreadPoolExecutor(1) as reader:
        read = reader.submit(pipe.read_bytes)
        write_audio(pipe, tone(440, 1))
        assert read.result(60) == path.read_bytes()


def test_threads_that_write_one_path_leave_one_whole_file(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: write_audio(tmp_path / "a.wav", tone(440, 1 + n % 2)), range(64)))
    assert [len(load_audio(path)) for path in tmp_path.iterdir()] in ([16000], [32000])


def test_a_failed_write_ends_with_its_error_and_no_crash(tmp_path):
    script = (
        "import numpy, pathlib, resource; from espnet_speechgpt.bin.errors import user_facing\n"
        "from espnet_speechgpt.corpus.audio import write_audio\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))\n"
        "with user_facing(): write_audio(pathlib.Path('a.wav'), numpy.zeros(99999))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)
    assert b"File too large" in done.stderr
    assert not list(tmp_path.iterdir())
