"""Telling a recording that was cut short, which decodes without an error, from a whole one."""

import os
import struct
from typing import BinaryIO

import av.container

SLACK_SECONDS = 0.25  # for an encoder's delay and padding
# What a program states when it writes to a pipe, and can't know: 0, or about 2 or 4 GiB.
UNKNOWN_BYTES, UNKNOWN_SECONDS = 0x7F000000, 3 * 3600
# FFmpeg's names for the formats whose header states the audio's length. Others have an estimate.
_STATING = ("aiff", "au", "flac", "nistsphere", "wav", "mov", "matroska")
_MAX_CHUNKS = 100  # before a WAV file's samples


def check_complete(
    file: BinaryIO, container: av.container.InputContainer, seconds: float, name: str
) -> None:
    """Refuse a file that gave far fewer `seconds` than its header states."""
    kind, stream = container.format.name.partition(",")[0], container.streams.audio[0]
    stated = float((stream.duration or 0) * (stream.time_base or 0))
    if kind == "matroska" and len(container.streams) == 1:
        stated = (container.duration or 0) / av.time_base
    states_it = kind in _STATING or (kind == "mp3" and _has_frame_count(file))
    is_short = states_it and seconds + SLACK_SECONDS < stated < UNKNOWN_SECONDS
    if kind == "wav" and 0 < (share := _share_of_wav(file)) < 1:
        is_short, stated = True, seconds / share
    if is_short:
        raise ValueError(f"{name}: cut short: it has {seconds:.2f} s of its {stated:.2f} s")


def _share_of_wav(file: BinaryIO) -> float:
    """The share of its stated bytes that a WAV file has. FFmpeg doesn't tell."""
    size, place = file.seek(0, os.SEEK_END), 12
    file.seek(0)
    if file.read(4) != b"RIFF":
        return 1
    for _ in range(_MAX_CHUNKS):
        file.seek(place)
        if len(header := file.read(8)) < 8:
            break
        chunk, length = struct.unpack("<4sI", header)
        if chunk == b"data":
            # Some programs count the header in, which loses nothing.
            return (size - place) / length if size < length < UNKNOWN_BYTES else 1
        place += 8 + length + length % 2
    return 1


def _has_frame_count(file: BinaryIO) -> bool:
    """Whether an MP3 file starts with a Xing frame, after any ID3 tag."""
    file.seek(0)
    head = file.read(10)
    tag = sum(byte << 7 * n for n, byte in enumerate(reversed(head[6:]))) + 10
    file.seek(tag if head.startswith(b"ID3") else 0)
    frame = file.read(48)
    return b"Xing" in frame or b"Info" in frame
