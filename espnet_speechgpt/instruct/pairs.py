"""Unit-text pairs: the transcribed utterances of a set."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from espnet_speechgpt.corpus.tables import join_sorted, stream_table
from espnet_speechgpt.tokenizer.dump import parse_numbers


class Pair(NamedTuple):
    listed_units: str  # most passes use few of the pairs, so parsing waits
    text: str
    speaker: str
    varied: bool = False  # its audio was changed, so the model only listens to it

    @property
    def units(self) -> list[int]:
        return parse_numbers(self.listed_units)

    def may_reply(self, reply_speakers: Collection[str]) -> bool:
        """Whether the model may learn to say it. An empty `reply_speakers` stands for all."""
        return not self.varied and (not reply_speakers or self.speaker in reply_speakers)


@dataclass(frozen=True)
class PairSource:
    dump: Path  # a unit dump
    text: Path  # a table, sorted by id
    varied: bool = False

    def __iter__(self) -> Iterator[Pair]:
        tables = stream_table(self.dump / "units"), stream_table(self.dump / "utt2spk")
        rows = ((id, (units, speaker)) for (id, units), (_, speaker) in zip(*tables, strict=True))
        for _, (units, speaker), text in join_sorted(rows, stream_table(self.text)):
            if text:
                yield Pair(units, text, speaker, self.varied)
