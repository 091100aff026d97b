"""Unit-text pairs and dialogues become conversations, one at a time."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from espnet_speechgpt.corpus.tables import join_sorted
from espnet_speechgpt.corpus.text import normalize
from espnet_speechgpt.instruct.dialogues import Exchange, read_dialogues
from espnet_speechgpt.instruct.settings import SampleSettings
from espnet_speechgpt.instruct.wordings import Wordings
from espnet_speechgpt.prompt.conversation import SPANS, SPEECH, Conversation, Task, Turn, spans
from espnet_speechgpt.units.dump import UnitDump


class Pair(NamedTuple):
    units: list[int]
    text: str
    speaker: str


@dataclass(frozen=True)
class PairSource:
    """The transcribed utterances of one set. The tables are sorted by id."""

    units: UnitDump
    text: Path
    utt2spk: Path

    def __iter__(self) -> Iterator[Pair]:
        labelled = ((id, (u, text)) for id, u, text in join_sorted(self.units, self.text) if text)
        for _, (units, text), speaker in join_sorted(labelled, self.utt2spk):
            yield Pair(units, text, speaker or "")


def unlabelled_speech(units: UnitDump) -> Iterator[Conversation]:
    return ([Turn(Task.CONTINUATION, [], spans(speech=speech))] for _, speech in units)


class Builder:
    def __init__(self, settings: SampleSettings) -> None:
        self._settings = settings
        self._wordings = Wordings.load(settings.wordings)
        self._rng = random.Random(settings.seed)

    def cross_modal(self, pairs: Iterable[Pair], passes: float) -> Iterator[Conversation]:
        """Each pair as an ASR task with probability p, else as a TTS task."""
        for pair in self._passes(lambda: pairs, passes):
            text = normalize(pair.text) if self._settings.normalize_text else pair.text
            if self._rng.random() < self._settings.asr_probability or not self._may_reply(pair):
                instruction = self._typed(self._rng.choice(self._wordings.asr))
                prompt = spans(instruction=instruction, speech=pair.units)
                yield [Turn(Task.ASR, prompt, spans(transcript=text))]
            else:
                instruction = self._typed(self._rng.choice(self._wordings.tts))
                prompt = spans(instruction=instruction, text=self._typed(text))
                yield [Turn(Task.TTS, prompt, spans(speech=pair.units))]

    def chains(
        self, dialogues: Path, passes: dict[Task, float], pairs: Iterable[Pair] = ()
    ) -> Iterator[Conversation]:
        """Dialogues in each format. A message's speech is a recording with that transcript.

        A dialogue is left out of the formats for which it lacks a recording.
        """
        recordings: dict[str, list[Pair]] = defaultdict(list)
        if any(count for task, count in passes.items() if task != Task.TEXT_TO_TEXT):
            wanted = {normalize(t) for d in read_dialogues(dialogues) for e in d for t in e}
            for pair in pairs:
                if (text := normalize(pair.text)) in wanted:
                    recordings[text].append(pair)
        for task, count in passes.items():
            for dialogue in self._passes(lambda: read_dialogues(dialogues), count):
                turns = [t for e in dialogue if (t := self._chain_turn(task, e, recordings))]
                if len(turns) == len(dialogue):
                    yield turns

    def _chain_turn(
        self, task: Task, exchange: Exchange, recordings: dict[str, list[Pair]]
    ) -> Turn | None:
        hears, speaks = (SPEECH in names for names in SPANS[task])
        prompt, reply = spans(text=self._typed(exchange.question)), spans(answer=exchange.answer)
        if hears:
            if not (found := recordings.get(normalize(exchange.question))):
                return None
            prompt = spans(speech=self._rng.choice(found).units)
            reply = spans(transcript=exchange.question) + reply
        if speaks:
            found = list(filter(self._may_reply, recordings.get(normalize(exchange.answer), [])))
            if not found:
                return None
            reply += spans(speech=self._rng.choice(found).units)
        return Turn(task, prompt, reply)

    def _passes[T](self, source: Callable[[], Iterable[T]], passes: float) -> Iterator[T]:
        for done in range(math.ceil(passes)):
            yield from (item for item in source() if self._rng.random() < passes - done)

    def _may_reply(self, pair: Pair) -> bool:
        return not self._settings.reply_speakers or pair.speaker in self._settings.reply_speakers

    def _typed(self, text: str) -> str:
        return normalize(text) if self._rng.random() < self._settings.casual_probability else text
