"""`/v1/chat/completions`."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PositiveInt
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.inference.answering import Question, history_room, stream_answer
from espnet_speechgpt.inference.memory import Memory
from espnet_speechgpt.inference.reply import Event
from espnet_speechgpt.inference.streams import hear
from espnet_speechgpt.prompt.conversation import Exchange, written_question
from espnet_speechgpt.prompt.pieces import join_clauses
from espnet_speechgpt.serve.bodies import Body, bounded
from espnet_speechgpt.serve.completions import CompletionWriter
from espnet_speechgpt.serve.errors import Refusal
from espnet_speechgpt.serve.messages import Message, SpokenAnswers, read_messages
from espnet_speechgpt.serve.service import (
    EVENTS,
    JSON,
    Service,
    VoiceId,
    respond,
)

MAX_MESSAGES = 2048
# To let these pass would give a reply other than the one asked for. Each has its harmless values.
_UNSUPPORTED: dict[str, list[Any]] = {
    "n": [1],
    "response_format": [{"type": "text"}],
    **{name: [] for name in ("stop", "tools", "functions", "logprobs", "logit_bias")},
    **{name: [] for name in ("frequency_penalty", "presence_penalty")},
}
_SINGLE_TURNS = (
    "this model was trained on single turns, so it can't use earlier messages: send only the last, "
    "or start the server with --max-history: 0 leaves them out, and more shows that many tokens"
)


class AudioOutput(Body):
    voice: str | VoiceId
    format: Literal["wav", "mp3", "flac", "opus", "aac", "pcm16"]


class StreamOptions(Body):
    include_usage: bool | None = None


class ChatRequest(Body, extra="allow"):
    model: str
    messages: Annotated[list[Message], bounded(MAX_MESSAGES)]
    modalities: Annotated[list[Literal["text", "audio"]], bounded(2)] | None = None
    audio: AudioOutput | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    seed: int | None = None
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None

    def speech(self) -> AudioOutput | None:
        if "audio" not in (self.modalities or []):
            return None
        if not self.audio:
            message = "audio: a voice and a format are needed with the audio modality"
            raise Refusal(message, "audio", "missing_required_parameter")
        if self.stream and self.audio.format != "pcm16":
            raise Refusal("streamed audio must be pcm16", "audio.format", "unsupported_value")
        return self.audio

    def sampling(self) -> dict[str, Any]:
        for name, harmless in _UNSUPPORTED.items():
            if (value := getattr(self, name, None)) and value not in harmless:
                raise Refusal(f"this model doesn't support {name}", name, "unsupported_parameter")
        return {
            "temperature": 0 if self.top_p == 0 else self.temperature,
            "top_p": self.top_p or None,
            "seed": self.seed and self.seed % 2**63,
            "max_answer_tokens": self.max_completion_tokens or self.max_tokens,
        }


async def create_completion(service: Service, answers: SpokenAnswers, request: Request) -> Response:
    body = await run_in_threadpool(ChatRequest.parse, await request.body())
    events = (await run_in_threadpool(_Turn, service, answers, body)).events()
    speech, usage = body.speech(), bool(body.stream_options and body.stream_options.include_usage)
    writer = CompletionWriter(answers, speech.format if speech else None, usage)
    if body.stream:
        return await respond(request, writer.chunks(events), EVENTS, streamed=True)
    return await respond(request, writer.whole(events), JSON, streamed=False)


class _Turn:
    """Whatever needs no model is checked at once, before any wait for it."""

    def __init__(self, service: Service, answers: SpokenAnswers, body: ChatRequest) -> None:
        self._service, self._engine = service, service.engine
        self._sampling, speech = service.sampling.changed(body.sampling()), body.speech()
        self._voice = service.voice(speech.voice, "audio.voice") if speech else None
        self._earlier, asked = read_messages(body.messages, service, answers)
        if self._earlier and service.engine.manifest.forgets(self._sampling):
            raise Refusal(_SINGLE_TURNS, "messages", "unsupported_value")
        self._seconds = 0.0  # of audio decoded so far
        self._text = asked.text
        self._clip = None if asked.audio is None else self._decode(asked.audio)

    def events(self) -> Iterator[Event]:
        """Empty ones mark the time that it takes to hear earlier recordings."""
        engine, history = self._engine, list[Exchange]()
        room = min(history_room(engine, self._sampling), engine.decoder.context(self._sampling))
        for (text, audio), answer in reversed(self._earlier):
            if room <= 0:  # the rest would be forgotten, so its recordings needn't be heard
                break
            transcript = ""
            pieces = [] if audio is None else engine.speech_in(self._decode(audio))
            for segment in hear(engine, pieces, self._sampling) if pieces else ():
                transcript = join_clauses([transcript, segment.text])
                yield Event()
            history.insert(0, Exchange(written_question(text, transcript), answer))
            room -= len(engine.decoder.template.history(history[:1]))
        question = Question(self._text, self._clip, history)
        yield from stream_answer(engine, question, self._voice, self._sampling, Memory())

    def _decode(self, audio: str) -> np.ndarray:
        clip = self._service.audio(audio, "messages", self._seconds)
        self._seconds += len(clip) / SAMPLE_RATE
        return clip
