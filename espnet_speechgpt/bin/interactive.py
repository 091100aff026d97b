"""`speechgpt chat` at a terminal: reading turns, and showing and playing replies as they come."""

import difflib
import io
import os
import re
import shlex
import subprocess
import sys
import wave
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from espnet_speechgpt.corpus.audio import AUDIO_SUFFIXES, SAMPLE_RATE, as_pcm16
from espnet_speechgpt.engine.reply import Event
from espnet_speechgpt.errors import complain

CLEAR = "/clear"
_STARTS_AS_PATH = re.compile(r"(\.{0,2}|~\w*)/|[A-Za-z]:\\")
_ONE_WORD_PATH = re.compile(r"(?=\S*[^\W\d])(?=\S*[/\\])\S*[\w/]|\S*\w\.[A-Za-z]\w*")
_SUFFIX = re.compile(r"\w(\.\w+)[.,;]?$")


def converse(ask: Callable[[str | None, Path | None], None], clear: Callable[[], None]) -> None:
    print(f"Type a question, or a recording's path. {CLEAR} forgets; Ctrl-D ends.", file=sys.stderr)
    while print("> ", end="", file=sys.stderr, flush=True) or (line := sys.stdin.readline()):
        line = line.lstrip("\ufeff").strip()
        try:
            if line == CLEAR:
                clear()
            elif path := as_path(line):
                if not os.path.lexists(path):
                    raise ValueError(f"{path}: No such file. If it is a question, end it with `?`")
                ask(None, path)
            elif line:
                ask(line, None)
        except (ValueError, OSError) as error:
            complain(error)
        except KeyboardInterrupt:  # it stops this reply; at the prompt, it ends the chat
            print(file=sys.stderr)
    print(file=sys.stderr)


def as_path(line: str) -> Path | None:
    """The file that a line was meant to name, even if mistyped; None for a question."""
    name = line
    with suppress(ValueError):  # terminals quote or escape a file that is dragged in
        (name,) = shlex.split(line) if re.match(r"['\"]|.*\\ ", line) else [line]
    if name.startswith("file://"):
        name = unquote(name.removeprefix("file://"))
    suffix = _SUFFIX.search(name)
    near_audio = suffix and difflib.get_close_matches(suffix[1].lower(), AUDIO_SUFFIXES, 1, 0.7)
    meant = near_audio or _STARTS_AS_PATH.match(name) or _ONE_WORD_PATH.fullmatch(name)
    # pathlib raises on a name that is too long, and on `~` before an unknown user.
    if line.endswith("?") or not (meant or os.path.isfile(name)):  # noqa: PTH113
        return None
    return Path(os.path.expanduser(name))  # noqa: PTH111


def printing(events: Iterable[Event]) -> Generator[Event]:
    """Print a `transcript:` and a `text:` line, piece by piece."""
    line = None
    try:
        for event in events:
            for name, piece in (("transcript", event.transcript), ("text", event.text)):
                if piece is not None:
                    start = "" if name == line else f"\n{name}: " if line else f"{name}: "
                    print(start + piece, end="", flush=True)
                    line = name
            yield event
    finally:
        if line:
            print(flush=True)


def playing(events: Iterable[Event], command: str) -> Generator[Event]:
    """Pipe the audio to `command`. A thread feeds it, so that the model can run ahead."""
    with (
        subprocess.Popen(shlex.split(command), 0, stdin=subprocess.PIPE, stdout=2) as player,
        ThreadPoolExecutor(1) as feeder,
    ):
        assert player.stdin
        feeder.submit(player.stdin.write, _endless_wav_header())
        try:
            for event in events:
                if event.audio is not None:
                    feeder.submit(player.stdin.write, as_pcm16(event.audio))
                yield event
        except BaseException:
            player.kill()
            raise
    if player.returncode:
        print(f"warning: the player exited with status {player.returncode}", file=sys.stderr)


def _endless_wav_header() -> bytes:
    with wave.open(file := io.BytesIO(), "wb") as header:
        header.setparams((1, 2, SAMPLE_RATE, 2**30 - 32, "NONE", ""))
        header.writeframesraw(b"")
        return file.getvalue()
