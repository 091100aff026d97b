"""Finding the recording that a file is named after: beside it, or in a parallel folder."""

import re
from collections import defaultdict
from functools import cached_property
from os.path import commonprefix
from pathlib import Path

from espnet_speechgpt.corpus.layouts.common import without_audio_suffix
from espnet_speechgpt.corpus.layouts.files import Files, comparable
from espnet_speechgpt.corpus.transcripts import SUFFIXES

_MICROPHONE = re.compile(r"_mic\d$")  # VCTK has two recordings of each text


class Sidecars:
    def __init__(self, files: Files) -> None:
        self._files, self._by_stem = files, defaultdict[str, list[Path]](list)
        for stem, paths in files.by_stem.items():
            for name in {stem, _MICROPHONE.sub("", stem)}:
                self._by_stem[name] += paths

    def recordings_of(self, path: Path) -> list[Path]:
        """Several only if they lie in one folder, as copies in two formats do."""
        name = comparable(path.name)
        stems = [name.removesuffix(s) for s in SUFFIXES if name.endswith(s)] + [
            name.rpartition(".")[0]
        ]
        stems += map(without_audio_suffix, stems[:])  # as in `a.wav.txt`
        namesakes = next(filter(None, map(self._by_stem.get, stems)), [])
        if path.parent in self._audio_folders:
            return [audio for audio in namesakes if audio.parent == path.parent]
        own = self._parts(path)
        parallel = [audio for audio in namesakes if _are_parallel(own, self._parts(audio))]
        return parallel if len({audio.parent for audio in parallel}) == 1 else []

    def levels_above_speaker(self, path: Path, audio: Path) -> int:
        """The folders down to where the two trees part, none of which is a speaker's own."""
        own, theirs = self._parts(path), self._parts(audio)
        shared = len(commonprefix([own, theirs]))  # noqa: RUF071
        return shared + 1 if len(own) == len(theirs) > shared + 1 else 0

    def _parts(self, path: Path) -> tuple[str, ...]:
        return tuple(map(comparable, self._files.relative(path).parts[:-1]))

    @cached_property
    def _audio_folders(self) -> set[Path]:
        return {path.parent for path in self._files.audio()}


def _are_parallel(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    """Whether two folders differ in one name at most, as `txt/ann` and `wav/ann` do."""
    return len(set(first) - set(second)) <= 1
