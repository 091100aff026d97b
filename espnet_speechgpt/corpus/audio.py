"""Any audio in, mono float samples at the model's rate out."""

import io
import math
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
import soundfile
import soxr
from numpy.typing import ArrayLike

from espnet_speechgpt.artefacts.whole import whole_file

SAMPLE_RATE = 16000
FRAME_SHIFT = 320  # samples between the encoder's frames
FRAME_LENGTH = 400  # samples in one frame, and so in the shortest usable audio
MAX_CHANNELS = 8
# For telling audio from other files by name. Decoding itself goes by the contents.
AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".mp3", ".opus", ".ogg", ".oga", ".m4a", ".mp4", ".aac", ".webm", ".sph"),
    *(".aif", ".aiff", ".au", ".caf", ".wma", ".amr", ".3gp", ".mka", ".mkv", ".mov"),
)

type Audio = str | os.PathLike[str] | tuple[ArrayLike, int]


class NoSpeech(ValueError):
    """The audio is empty, or too short to hold a frame."""


class TooLong(ValueError):
    """The audio lasts longer than the caller takes."""


def load_audio(audio: Audio) -> np.ndarray:
    """Read a path, or convert `(samples, rate)`."""
    if isinstance(audio, tuple):
        return _convert(np.asarray(audio[0]), audio[1])
    if not isinstance(audio, str | os.PathLike):
        raise ValueError(f"audio must be a path or (samples, rate), not {type(audio).__name__}")
    try:
        with Path(audio).open("rb") as file:
            return decode_audio(file, str(audio))
    except OSError as error:
        raise ValueError(f"{audio}: {error.strerror}") from None


def decode_audio(file: BinaryIO, name: str, max_seconds: float = math.inf) -> np.ndarray:
    """Decoding stops at `max_seconds`, as a small file can hold hours."""
    if not file.read(1):
        raise NoSpeech(f"{name}: the file is empty")
    file.seek(0)
    try:
        blocks = list(_decoded_blocks(file, name, max_seconds))
    except av.FFmpegError as error:
        raise ValueError(f"{name}: not readable as audio ({error.strerror})") from None
    return checked(np.concatenate([np.zeros(0, np.float32), *blocks]), name)


def run_for_audio(command: str, text: str = "") -> np.ndarray:
    """Decode what a bash command prints. `text` is its standard input."""
    words = ["bash", "-o", "pipefail", "-c", command]
    result = subprocess.run(words, input=text.encode(), capture_output=True)
    if result.returncode != 0:
        said = " ".join(result.stderr.decode(errors="replace").split())[-300:]
        raise ValueError(f"`{command}` exited with status {result.returncode}: {said}")
    return decode_audio(io.BytesIO(result.stdout), f"`{command}`")


def _decoded_blocks(file: BinaryIO, name: str, max_seconds: float) -> Iterator[np.ndarray]:
    # With no protocol allowed, a playlist can't make FFmpeg open other files or hosts.
    with av.open(file, "r", container_options={"protocol_whitelist": "none"}) as container:
        if not container.streams.audio:
            raise ValueError(f"{name}: the file has no audio track")
        to_float = av.AudioResampler(format="flt")
        resampler, samples = None, 0
        for packed in container.decode(audio=0):
            for frame in to_float.resample(packed):
                if (samples := samples + frame.samples) > max_seconds * frame.sample_rate:
                    raise TooLong(f"{name}: longer than {max_seconds:g} seconds")
                resampler = resampler or soxr.ResampleStream(frame.sample_rate, SAMPLE_RATE, 1)
                mono = frame.to_ndarray().reshape(frame.samples, -1).mean(axis=1)
                yield resampler.resample_chunk(mono)
        if resampler:
            yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def _convert(samples: np.ndarray, rate: int) -> np.ndarray:
    if np.ndim(rate) != 0 or rate <= 0 or samples.ndim not in (1, 2):
        raise ValueError("audio must be (samples, rate): a 1-D or 2-D array, then a rate in Hz")
    if samples.dtype.kind in "iu":
        if samples.itemsize > 4:
            raise ValueError("audio samples must be floats, or integers of 8, 16 or 32 bits")
        half_range = 2.0 ** (8 * samples.itemsize - 1)
        samples = samples / half_range - (samples.dtype.kind == "u")
    if samples.ndim == 2:
        if not 0 < min(samples.shape) <= MAX_CHANNELS:
            raise ValueError(f"audio of shape {samples.shape} has no axis of 1 to 8 channels")
        samples = samples.mean(axis=int(np.argmin(samples.shape)))
    samples = samples.astype(np.float32)
    if rate != SAMPLE_RATE:
        samples = soxr.resample(samples, rate, SAMPLE_RATE)
    return checked(samples, "audio")


def checked(samples: np.ndarray, name: str) -> np.ndarray:
    if not np.isfinite(samples).all():
        raise ValueError(f"{name}: the samples include NaN or infinity")
    if len(samples) < FRAME_LENGTH:
        raise NoSpeech(
            f"{name}: too short ({len(samples)} samples at 16 kHz; {FRAME_LENGTH} are needed)"
        )
    return samples


def as_pcm16(samples: np.ndarray) -> bytes:
    return (samples.clip(-1, 1) * 32767).round().astype("<i2").tobytes()


def write_audio(path: Path, samples: np.ndarray) -> None:
    """Write 16-bit audio in the format that the extension names; WAV unless it is `.flac`."""
    encoded = io.BytesIO()
    kind = "FLAC" if path.suffix.lower() == ".flac" else "WAV"
    soundfile.write(encoded, samples.clip(-1, 1), SAMPLE_RATE, "PCM_16", format=kind)
    with whole_file(path) as partial:
        partial.write_bytes(encoded.getbuffer())


def count_frames(samples: int) -> int:
    return (samples - FRAME_LENGTH) // FRAME_SHIFT + 1
