"""Any audio in, mono float samples at the model's rate out."""

import io
import math
import os
import reprlib
import subprocess
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
import soundfile
import soxr
from numpy.typing import ArrayLike

from espnet_speechgpt.artefacts.atomic import atomic_file
from espnet_speechgpt.corpus.truncation import check_complete

SAMPLE_RATE = 16000  # of stored audio and of replies. A tokenizer may resample to its own
MIN_SAMPLES = 400  # 25 ms, the usual analysis window
MAX_CHANNELS = 8
INVERTED = -0.5  # the correlation of two channels, below which one is the other upside down
LOUDEST_FLOAT = 16  # 24 dB over full scale
WRITTEN_FORMATS = {  # libsndfile's format and coding
    ".wav": ("WAV", "PCM_16"),
    ".flac": ("FLAC", "PCM_16"),
    ".mp3": ("MP3", "MPEG_LAYER_III"),
    ".ogg": ("OGG", "VORBIS"),
    ".opus": ("OGG", "OPUS"),
}
# With no protocol allowed, a playlist can't make FFmpeg open other files or hosts.
NO_PROTOCOLS = {"protocol_whitelist": "none"}
# For telling audio from other files by name. Decoding itself goes by the contents.
AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".mp3", ".opus", ".ogg", ".oga", ".m4a", ".mp4", ".aac", ".webm", ".sph"),
    *(".aif", ".aiff", ".au", ".caf", ".wma", ".amr", ".3gp", ".mka", ".mkv", ".mov"),
)

type Audio = str | os.PathLike[str] | tuple[ArrayLike, int] | Mapping[str, Any]


class NoSpeech(ValueError):
    """The audio is empty, or too short to hold a frame."""


class TooLong(ValueError):
    """The audio lasts longer than the caller takes."""


def load_audio(audio: Audio, channel: int | None = None) -> np.ndarray:
    """Read a path, or convert `(samples, rate)` or an audio cell of Hugging Face's datasets."""
    if decode := getattr(audio, "get_all_samples", None):  # what they give in place of a dict
        decoded = decode()
        return _convert(decoded.data, decoded.sample_rate)
    if isinstance(audio, Mapping):
        if audio.get("array") is not None:
            return _convert(audio["array"], audio.get("sampling_rate"))
        if isinstance(data := audio.get("bytes"), bytes):
            return decode_audio(io.BytesIO(data), audio.get("path") or "audio")
        audio = audio.get("path") or audio
    if isinstance(audio, tuple) and len(audio) == 2:
        return _convert(*audio)
    if not isinstance(audio, str | os.PathLike):
        raise ValueError(f"audio must be a path or (samples, rate), not {type(audio).__name__}")
    try:
        with Path(audio).open("rb") as file:
            return decode_audio(file, str(audio), channel=channel)
    except OSError as error:
        raise ValueError(f"{audio}: {error.strerror}") from None


def decode_audio(
    file: BinaryIO, name: str, max_seconds: float = math.inf, channel: int | None = None
) -> np.ndarray:
    """Decode a file of any format. It stops at `max_seconds`, as a small file can hold hours.

    It mixes the channels, unless one is chosen, from 0.
    """
    if not file.read(1):
        raise NoSpeech(f"{name}: the file is empty")
    try:
        samples, signs = _decode(file, name, max_seconds, 1, channel)
        if (signs < 0).any():
            samples, _ = _decode(file, name, max_seconds, signs)
    except av.FFmpegError as error:
        raise ValueError(f"{name}: not readable as audio ({error.strerror})") from None
    return _at_full_scale(checked(samples, name))


def run_for_audio(command: str, text: str = "", channel: int | None = None) -> np.ndarray:
    """Decode what a bash command prints. `text` is its standard input."""
    words = ["bash", "-o", "pipefail", "-c", command]
    result = subprocess.run(words, input=text.encode(), capture_output=True)
    if result.returncode != 0:
        said = " ".join(result.stderr.decode(errors="replace").split())[-300:]
        raise ValueError(f"`{command}` exited with status {result.returncode}: {said}")
    return decode_audio(io.BytesIO(result.stdout), f"`{command}`", channel=channel)


def _decode(
    file: BinaryIO,
    name: str,
    max_seconds: float,
    signs: np.ndarray | int,
    channel: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return (the mean of the channels, each times its sign; the signs that they should have)."""
    blocks, products, seconds = [np.zeros(0, np.float32)], np.zeros((1, 1)), 0.0
    file.seek(0)
    with av.open(file, "r", container_options=NO_PROTOCOLS) as container:
        if not container.streams.audio:
            raise ValueError(f"{name}: the file has no audio track")
        to_float, resampler = av.AudioResampler(format="flt"), None
        for packed in container.decode(audio=0):
            for frame in to_float.resample(packed):
                if (seconds := seconds + frame.samples / frame.sample_rate) > max_seconds + 1e-9:
                    raise TooLong(f"{name}: longer than {max_seconds:g} seconds")
                resampler = resampler or soxr.ResampleStream(frame.sample_rate, SAMPLE_RATE, 1)
                channels = frame.to_ndarray().reshape(frame.samples, -1)
                if channel is not None:
                    if channel >= max(2, count := channels.shape[1]):  # mono may be called 1
                        raise ValueError(
                            f"{name}: its {count} channel(s) count from 0, so none is {channel}"
                        )
                    channels = channels[:, [min(channel, count - 1)]]
                elif channels.shape[1] > 1:
                    products, channels = products + _products(channels), channels * signs
                blocks.append(resampler.resample_chunk(channels.mean(axis=1)))
        if resampler:
            blocks.append(resampler.resample_chunk(np.zeros(0, np.float32), last=True))
        check_complete(file, container, seconds, name)
    return np.concatenate(blocks), _signs(products)


def _products(channels: np.ndarray) -> np.ndarray:
    """(samples, channels) -> (channels, channels)."""
    with np.errstate(all="ignore"):  # NaN and infinity are refused later, by name
        return channels.T @ channels


def _signs(products: np.ndarray) -> np.ndarray:
    """-1 for each channel that is the loudest one inverted, and would cancel it in a mix."""
    powers = np.nan_to_num(products.diagonal(), posinf=0)
    loudest = powers.argmax()
    inverted = products[loudest] < INVERTED * np.sqrt(powers * powers[loudest])
    return np.where(inverted, -1, 1).astype(np.float32)


def _convert(given: Any, rate: Any) -> np.ndarray:
    if hasattr(given, "detach"):  # a tensor, of a type or on a device that NumPy may lack
        given = (given.float() if given.is_floating_point() else given).detach().cpu()
    samples = np.asarray(given)
    rate = rate.item() if np.ndim(rate) == 0 and hasattr(rate, "item") else rate
    if type(rate) not in (int, float) or not 1 <= rate < math.inf or samples.ndim not in (1, 2):
        raise ValueError(
            "audio must be (samples, rate): a 1-D or 2-D array, then a number of Hz, "
            f"not shape {samples.shape} and {reprlib.repr(rate)}"
        )
    if samples.dtype.kind not in "fiu":
        raise ValueError(f"audio samples must be floats or integers, not {samples.dtype}")
    if samples.dtype.kind != "f":
        samples = _from_integers(samples)
    if samples.ndim == 2:
        if not 0 < min(samples.shape) <= MAX_CHANNELS:
            raise ValueError(f"audio of shape {samples.shape} has no axis of 1 to 8 channels")
        channels = (samples.T if np.argmin(samples.shape) == 0 else samples).astype(np.float32)
        samples = (channels * _signs(_products(channels))).mean(axis=1)
    samples = samples.astype(np.float32)
    if rate != SAMPLE_RATE:
        samples = soxr.resample(samples, rate, SAMPLE_RATE)
    return _at_full_scale(checked(samples, "audio"))


def _from_integers(samples: np.ndarray) -> np.ndarray:
    """Scale integers to [-1, 1]. A wide type may hold 16-bit or 24-bit values."""
    signed = samples.dtype.kind == "i"
    peak = np.abs(samples, dtype=float).max(initial=0) / (1 if signed else 2)
    widths = [bits for bits in (16, 24, 32) if bits < 8 * samples.itemsize]
    bits = next((bits for bits in widths if peak <= 2 ** (bits - 1)), 8 * samples.itemsize)
    return samples / 2.0 ** (bits - 1) - (not signed)


def _at_full_scale(samples: np.ndarray) -> np.ndarray:
    """Scale down floats that hold integers' values, as `astype(float)` leaves them."""
    if (peak := max(samples.max(), -samples.min())) <= LOUDEST_FLOAT:
        return samples
    scales = (2.0**bits for bits in (15, 23, 31))
    return samples / next((scale for scale in scales if peak <= 2 * scale), peak)


def checked(samples: np.ndarray, name: str) -> np.ndarray:
    if not np.isfinite(samples).all():
        raise ValueError(f"{name}: the samples include NaN or infinity")
    if len(samples) < MIN_SAMPLES:
        raise NoSpeech(
            f"{name}: too short ({len(samples)} samples at 16 kHz; {MIN_SAMPLES} are needed)"
        )
    return samples


def as_pcm16(samples: np.ndarray) -> bytes:
    return (samples.clip(-1, 1) * 32767).round().astype("<i2").tobytes()


def check_audio_name(path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix in AUDIO_SUFFIXES and suffix not in WRITTEN_FORMATS:
        raise ValueError(f"{path}: can't write {suffix}: use {', '.join(WRITTEN_FORMATS)}")


def write_audio(path: Path, samples: np.ndarray) -> None:
    """Write the format that the extension names, or WAV if it names none."""
    check_audio_name(path)
    kind, coding = WRITTEN_FORMATS.get(path.suffix.lower(), WRITTEN_FORMATS[".wav"])
    soundfile.write(encoded := io.BytesIO(), samples.clip(-1, 1), SAMPLE_RATE, coding, format=kind)
    is_device = path.exists() and not path.is_file()  # such as /dev/stdout, or a named pipe
    with nullcontext(path) if is_device else atomic_file(path) as target:
        target.write_bytes(encoded.getvalue())
