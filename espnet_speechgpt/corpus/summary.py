"""What `speechgpt check` finds: the same checks as stage 2, with nothing written."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import batched

from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.corpus.checking import Clip, DurationLimits, Rejection, by_recording, examine
from espnet_speechgpt.corpus.entry import TEST, Entry


@dataclass
class Summary:
    utterances: int = 0
    transcribed: int = 0
    samples: int = 0
    speakers: set[str] = field(default_factory=set)
    rejected: list[Rejection] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return self.samples / SAMPLE_RATE


def summarize(entries: Iterable[Entry], limits: DurationLimits, threads: int) -> Summary:
    def measure(recording: list[Entry]) -> list[tuple[str, int, bool] | Rejection]:
        is_test = recording[0].split.startswith(TEST)  # those are never filtered by length
        return [
            (item.speaker, len(item.samples), item.transcribed) if isinstance(item, Clip) else item
            for item in examine(recording, DurationLimits() if is_test else limits)
        ]

    summary = Summary()
    with ThreadPoolExecutor(threads) as pool:
        for batch in batched(by_recording(entries), 100 * threads):  # `map` would take them all
            for item in (item for items in pool.map(measure, batch) for item in items):
                if isinstance(item, Rejection):
                    summary.rejected.append(item)
                    continue
                speaker, samples, transcribed = item
                summary.speakers.add(speaker)
                summary.utterances += 1
                summary.samples += samples
                summary.transcribed += transcribed
    summary.rejected.sort()
    return summary
