"""Unit-text pairs and spoken dialogues become conversations, one at a time."""

import math
import random
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile

from espnet_speechgpt.corpus.normalizer import Normalizer
from espnet_speechgpt.instruct.dialogues import instruction_and_input
from espnet_speechgpt.instruct.pairs import Pair
from espnet_speechgpt.instruct.settings import SampleSettings
from espnet_speechgpt.instruct.spoken import SpokenDialogue, SpokenExchange
from espnet_speechgpt.instruct.wordings import Wordings
from espnet_speechgpt.prompt.conversation import SPANS, SPEECH, Conversation, Task, Turn, spans
from espnet_speechgpt.tokenizer.dump import UnitDump


def repeated[T](
    source: Callable[[], Iterable[T]], passes: float, rng: random.Random
) -> Iterator[T]:
    """Yield `passes` times through `source`. A fraction of a pass is a random share of it."""
    for done in range(math.ceil(passes)):
        yield from (item for item in source() if rng.random() < passes - done)


class Builder:
    def __init__(self, settings: SampleSettings, wordings: Wordings, normalize: Normalizer) -> None:
        self._settings, self._wordings, self._normalize = settings, wordings, normalize
        self.rng = random.Random(settings.seed)

    def unlabelled(self, dump: UnitDump, passes: float) -> Iterator[Conversation]:
        for _, units in repeated(lambda: dump, passes, self.rng):
            yield [Turn(Task.CONTINUATION, [], spans(speech=units))]

    def cross_modal(self, pairs: Iterable[Pair], passes: float) -> Iterator[Conversation]:
        """Each pair as an ASR task with probability p, else as a TTS task."""
        for pair in repeated(lambda: pairs, passes, self.rng):
            text = self._normalize(pair.text) if self._settings.normalize_text else pair.text
            if not text:  # it was only punctuation, or a tag that the normaliser removes
                continue
            if self.rng.random() < self._settings.asr_probability or not self.may_reply(pair):
                instruction = self._typed(self.rng.choice(self._wordings.asr))
                prompt = spans(instruction=instruction, speech=pair.units)
                yield [Turn(Task.ASR, prompt, spans(transcript=text))]
            else:
                instruction = self._typed(self.rng.choice(self._wordings.tts))
                text = self._normalize.to_read(pair.text, self._settings.normalize_text)
                prompt = spans(instruction=instruction, text=self._typed(text))
                yield [Turn(Task.TTS, prompt, spans(speech=pair.units))]

    def chains(
        self, dialogues: Callable[[], Iterable[SpokenDialogue]], task: Task, passes: float
    ) -> Iterator[Conversation]:
        """Dialogues in one format, each up to the first turn whose speech it lacks."""
        for dialogue in repeated(dialogues, passes, self.rng):
            turns = takewhile(bool, (self._chain_turn(task, exchange) for exchange in dialogue))
            conversation = [turn._replace(system=dialogue[0].system) for turn in turns if turn]
            if any(turn.task == task for turn in conversation):
                yield conversation

    def _chain_turn(self, task: Task, exchange: SpokenExchange) -> Turn | None:
        if task == Task.AUDIO_INSTRUCTION:
            return self._instruction_turn(exchange)
        hears, speaks = (SPEECH in names for names in SPANS[task])
        if (hears and not exchange.question_takes) or (speaks and not exchange.clauses):
            return None
        prompt, reply = spans(text=self._typed(exchange.question)), []
        if hears:
            prompt = spans(speech=self.rng.choice(exchange.question_takes))
            reply = spans(transcript=exchange.question)
        if speaks:
            for clause, takes in exchange.clauses:
                reply += spans(answer=clause, speech=self.rng.choice(takes))
        else:
            reply += spans(answer=exchange.answer)
        return Turn(task, prompt, reply)

    def _instruction_turn(self, exchange: SpokenExchange) -> Turn | None:
        """An audio instruction, or without a spoken input a typed turn for later ones to cite."""
        if not exchange.input_takes:
            return self._chain_turn(Task.TEXT_TO_TEXT, exchange)
        instruction, given = instruction_and_input(exchange.question)
        speech = self.rng.choice(exchange.input_takes)
        prompt = spans(instruction=self._typed(instruction), speech=speech)
        return Turn(Task.AUDIO_INSTRUCTION, prompt, spans(transcript=given, answer=exchange.answer))

    def may_reply(self, pair: Pair) -> bool:
        return pair.may_reply(self._settings.reply_speakers)

    def _typed(self, text: str) -> str:
        casual = self.rng.random() < self._settings.casual_probability
        return self._normalize(text) if casual else text
