"""OpenAI's `messages`, as a question and the turns before it."""

import secrets
import time
from collections import OrderedDict
from itertools import groupby
from typing import Annotated, Literal, NamedTuple

from espnet_speechgpt.serve.bodies import Body, bounded
from espnet_speechgpt.serve.errors import Refusal
from espnet_speechgpt.serve.service import Service

MAX_PARTS = 256  # of one message
KEPT_ANSWERS = 10_000
KEPT_SECONDS = 3600


class InputAudio(Body):
    data: str


class Part(Body):
    type: Literal["text", "input_audio"]
    text: str = ""
    input_audio: InputAudio | None = None


class EarlierAudio(Body):
    id: str
    transcript: str | None = None


class Message(Body):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | Annotated[list[Part], bounded(MAX_PARTS)] | None = None
    audio: EarlierAudio | None = None


class Said(NamedTuple):
    """The consecutive messages of one role, joined."""

    text: str | None
    audio: str | None  # in base64


class SpokenAnswers:
    """The text of recent spoken answers, which a later request may name by id alone."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, tuple[str, int]] = OrderedDict()

    @staticmethod
    def new_id() -> str:
        return f"audio_{secrets.token_hex(16)}"

    def keep(self, id: str, text: str) -> int:
        """Returns when it expires."""
        self._kept[id] = text, (expires := int(time.time()) + KEPT_SECONDS)
        if len(self._kept) > KEPT_ANSWERS:
            self._kept.popitem(last=False)
        return expires

    def text(self, audio: EarlierAudio) -> str:
        if audio.transcript is not None:
            return audio.transcript
        text, expires = self._kept.get(audio.id, ("", 0))
        if expires < time.time():
            message = "an audio id is unknown or has expired: give that answer's text as `content`"
            raise Refusal(message, "messages", "invalid_value")
        return text


def read_messages(
    messages: list[Message], service: Service, answers: SpokenAnswers
) -> tuple[list[tuple[Said, str]], Said]:
    """Each earlier question with its answer, and the last question."""
    spoken = (message for message in messages if message.role in ("user", "assistant"))
    sides = [(role, list(run)) for role, run in groupby(spoken, lambda message: message.role)]
    if not sides or sides[-1][0] != "user":
        raise Refusal("the last message must be the user's", "messages", "invalid_value")
    # A greeting before the first question answers nothing.
    *earlier, last = [_said(run, service, answers) for _, run in sides[sides[0][0] != "user" :]]
    if any(said.text is None and said.audio is None for said in [*earlier[::2], last]):
        raise Refusal("a user's message is empty", "messages", "invalid_value")
    return [(q, a.text or "") for q, a in zip(earlier[::2], earlier[1::2], strict=True)], last


def read_system(messages: list[Message], service: Service) -> str | None:
    """The system and developer messages, joined, or else the server's system prompt.

    In the paper's way a model knows only its template's, unless its dialogues had others.
    """
    if not service.engine.manifest.takes_system:
        return None
    said = _said(
        [m for m in messages if m.role in ("system", "developer")], service, SpokenAnswers()
    )
    if said.audio:
        raise Refusal("a system message can't hold audio", "messages", "invalid_value")
    return said.text or service.system


def _said(messages: list[Message], service: Service, answers: SpokenAnswers) -> Said:
    texts, recordings = [], []
    for message in messages:
        if isinstance(message.content, list):
            texts += [part.text for part in message.content if part.type == "text"]
            recordings += [part.input_audio.data for part in message.content if part.input_audio]
        elif message.content:
            texts.append(message.content)
        elif message.audio:
            texts.append(answers.text(message.audio))
    if len(recordings) > 1:
        raise Refusal("a question can have only one recording", "messages", "invalid_value")
    text = "\n".join(texts).strip()
    return Said(service.text(text, "messages") if text else None, next(iter(recordings), None))
