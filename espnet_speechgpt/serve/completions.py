"""A reply's events as OpenAI's chat completion, or as its chunks."""

import secrets
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from espnet_speechgpt.engine.reply import Event, Reply
from espnet_speechgpt.serve.encoding import Encoder
from espnet_speechgpt.serve.messages import SpokenAnswers
from espnet_speechgpt.serve.service import MODEL_ID, as_base64, as_event, as_json


class CompletionWriter:
    def __init__(self, answers: SpokenAnswers, audio_format: str | None, with_usage: bool) -> None:
        self._answers, self._audio_id, self._with_usage = answers, answers.new_id(), with_usage
        self._encoder = Encoder(audio_format.removesuffix("16")) if audio_format else None
        self._unsent = b""
        id = f"chatcmpl-{secrets.token_hex(16)}"
        self._head = {"id": id, "created": int(time.time()), "model": MODEL_ID}

    def completion(self, events: Iterator[Event]) -> Iterator[bytes]:
        for event in events:
            yield as_json(self._completion(event.reply)) if event.reply else b""

    def chunks(self, events: Iterator[Event]) -> Iterator[bytes]:
        opening: dict[str, Any] = {"role": "assistant", "content": None if self._encoder else ""}
        opening |= {"audio": {"id": self._audio_id}} if self._encoder else {}
        for event in events:
            if event.text is None and event.audio is None and event.reply is None:
                yield b""
                continue
            if opening:
                yield self._chunk(opening)
                opening = {}
            if event.reply:
                yield from self._ending(event.reply)
            elif event.audio is not None:
                yield self._audio_chunk(event.audio)
            elif self._encoder:
                yield self._chunk({"audio": {"transcript": event.text}})
            else:
                yield self._chunk({"content": event.text})

    def _ending(self, reply: Reply) -> Iterator[bytes]:
        if self._encoder:
            rest = self._unsent + self._encoder.finish()
            yield self._chunk({"audio": {"data": as_base64(rest)}})
            yield self._chunk({"audio": {"expires_at": self._keep(reply)}})
        yield self._chunk(_heard(reply), reply.finish_reason)
        if self._with_usage:
            yield as_event(self._chunk_head() | {"choices": [], "usage": _usage(reply)})
        yield b"data: [DONE]\n\n"

    def _audio_chunk(self, samples: np.ndarray) -> bytes:
        """A chunk with no base64 padding or split sample: some clients join them, then decode."""
        assert self._encoder
        data = self._unsent + self._encoder.add(samples)
        size = len(data) - len(data) % 6
        self._unsent = data[size:]
        return self._chunk({"audio": {"data": as_base64(data[:size])}})

    def _chunk(self, delta: dict[str, Any], finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return as_event(self._chunk_head() | {"choices": [choice]})

    def _chunk_head(self) -> dict[str, Any]:
        return self._head | {"object": "chat.completion.chunk"}

    def _completion(self, reply: Reply) -> dict[str, Any]:
        message = {"role": "assistant", "content": reply.text, "refusal": None, **_heard(reply)}
        if self._encoder and reply.audio is not None:
            data = self._encoder.add(reply.audio) + self._encoder.finish()
            audio = {"id": self._audio_id, "expires_at": self._keep(reply)}
            audio |= {"transcript": reply.text, "data": as_base64(data)}
            message |= {"content": None, "audio": audio}
        choice = {"index": 0, "message": message, "logprobs": None}
        choices, head = [choice | {"finish_reason": reply.finish_reason}], self._head
        return head | {"object": "chat.completion", "choices": choices, "usage": _usage(reply)}

    def _keep(self, reply: Reply) -> int:
        return self._answers.keep(self._audio_id, reply.text or "")


def _heard(reply: Reply) -> dict[str, Any]:
    """The question's transcript, our one addition to OpenAI's fields."""
    return {} if reply.transcript is None else {"question_transcript": reply.transcript}


def _usage(reply: Reply) -> dict[str, int] | None:
    if not reply.usage:
        return None
    prompt, _, new = reply.usage
    return {"prompt_tokens": prompt, "completion_tokens": new, "total_tokens": prompt + new}
