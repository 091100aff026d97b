"""A conversation is turns, and a turn is a prompt and a reply made of text and speech spans."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from espnet_speechgpt.corpus.records import write_records
from espnet_speechgpt.prompt.pieces import join_clauses


class Task(StrEnum):
    """What a turn does. Token stores keep its position here, so add new ones at the end."""

    CONTINUATION = "continuation"
    ASR = "asr"
    TTS = "tts"
    SPEECH_TO_SPEECH = "speech_to_speech"
    SPEECH_TO_TEXT = "speech_to_text"
    TEXT_TO_SPEECH = "text_to_speech"
    TEXT_TO_TEXT = "text_to_text"
    AUDIO_INSTRUCTION = "audio_instruction"  # a typed instruction about a recording


SPEECH = "speech"  # the name of every span of units; spans with other names hold text
CHAIN_TASK_FOR = {  # by (the question is spoken, the answer is spoken)
    (True, True): Task.SPEECH_TO_SPEECH,
    (True, False): Task.SPEECH_TO_TEXT,
    (False, True): Task.TEXT_TO_SPEECH,
    (False, False): Task.TEXT_TO_TEXT,
}
CHAIN_TASKS = tuple(CHAIN_TASK_FOR.values())
DIALOGUE_TASKS = (*CHAIN_TASKS, Task.AUDIO_INSTRUCTION)
ANSWERS_IN_SPEECH = (Task.SPEECH_TO_SPEECH, Task.TEXT_TO_SPEECH)
# The spans of each task's prompt, and those of its reply. An interleaved reply repeats its answer
# and speech, once for each clause.
SPANS: dict[Task, tuple[list[str], list[str]]] = {
    Task.CONTINUATION: ([], [SPEECH]),
    Task.ASR: (["instruction", SPEECH], ["transcript"]),
    Task.TTS: (["instruction", "text"], [SPEECH]),
    Task.SPEECH_TO_SPEECH: ([SPEECH], ["transcript", "answer", SPEECH]),
    Task.SPEECH_TO_TEXT: ([SPEECH], ["transcript", "answer"]),
    Task.TEXT_TO_SPEECH: (["text"], ["answer", SPEECH]),
    Task.TEXT_TO_TEXT: (["text"], ["answer"]),
    Task.AUDIO_INSTRUCTION: (["instruction", SPEECH], ["transcript", "answer"]),
}

type Content = str | list[int]


class Span(NamedTuple):
    name: str  # the template's slot that it fills
    content: Content


class Exchange(NamedTuple):
    """A turn in writing, which is how later turns see it."""

    question: str
    answer: str


class Turn(NamedTuple):
    task: Task
    prompt: list[Span]
    reply: list[Span]
    system: str | None = None  # in place of the template's

    def written(self) -> Exchange:
        """The turn with text in place of speech. An ASR or TTS task's text is also its answer."""
        texts = [(name, text) for name, text in self.prompt + self.reply if isinstance(text, str)]
        asked = [text for name, text in texts if name != "answer"]
        answer = join_clauses(text for name, text in texts if name == "answer")
        return Exchange(written_question(*asked), answer or "".join(asked[-1:]))


class Request(NamedTuple):
    """A turn whose reply is still to be made."""

    task: Task
    prompt: list[Span]
    continued: tuple[int, ...] = ()  # units that the reply's speech starts with
    history: tuple[Exchange, ...] = ()
    system: str | None = None


type Conversation = list[Turn]


def written_question(*parts: str | None) -> str:
    """A question as later turns see it, from its typed part and its transcript."""
    return " ".join(filter(None, parts))


def spans(**contents: Content) -> list[Span]:
    return [Span(*item) for item in contents.items()]


def write_conversations(path: Path, conversations: Iterable[Conversation]) -> None:
    write_records(path, ([turn._asdict() for turn in turns] for turns in conversations))


def read_conversations(path: Path) -> Iterator[Conversation]:
    with path.open("rb") as file:
        yield from map(TypeAdapter(list[Turn]).validate_json, file)
