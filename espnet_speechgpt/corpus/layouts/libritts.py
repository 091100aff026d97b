"""LibriTTS and LibriTTS-R: LibriSpeech's books in whole sentences (OpenSLR 60 and 141).

The folders are LibriSpeech's. Each recording has a `.normalized.txt`, with its numbers in words.
"""

from collections.abc import Iterator
from pathlib import Path

from espnet_speechgpt.corpus.entry import Entry
from espnet_speechgpt.corpus.layouts.common import Choices, audio_at, has_audio_suffix, visible
from espnet_speechgpt.corpus.layouts.librispeech import split_of, subsets_with
from espnet_speechgpt.corpus.text import read_lines

_TEXT = ".normalized.txt"


def recognizes(root: Path) -> bool:
    return bool(subsets_with(f"*/*/*{_TEXT}", root))


def read(root: Path, choices: Choices) -> Iterator[Entry]:
    subsets = subsets_with(f"*/*/*{_TEXT}", root)
    for name in choices.among(subsets, subsets, root):
        for chapter in filter(Path.is_dir, visible(subsets[name], "*/*")):
            files = (p.name for p in visible(chapter, "*"))
            for id in {
                n.partition(".")[0] for n in files if n.endswith(_TEXT) or has_audio_suffix(n)
            }:
                path = chapter / (id + _TEXT)
                text = " ".join(line for _, line in read_lines(path)) if path.exists() else ""
                speaker, split = chapter.parent.name, split_of(name)
                yield Entry(id, audio_at(chapter / id), speaker, text, "", split, str(path))
