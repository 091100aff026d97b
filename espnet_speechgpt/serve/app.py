"""The server: its routes, and starting it."""

import asyncio
import socket
import time
from functools import partial
from typing import Any

import numpy as np
import uvicorn
from fastapi import FastAPI
from fastapi.telemetry import TelemetryConfig
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.responses import Response

from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.corpus.pauses import Piece
from espnet_speechgpt.engine.answering import answer
from espnet_speechgpt.engine.question import Question
from espnet_speechgpt.engine.scheduler import last
from espnet_speechgpt.engine.synthesis import Voice, speak
from espnet_speechgpt.engine.transcription import segments
from espnet_speechgpt.prompt.conversation import Request, Task, spans
from espnet_speechgpt.serve.chat import create_completion
from espnet_speechgpt.serve.errors import Refusal, respond_to, shutting_down
from espnet_speechgpt.serve.guard import OPEN_PATH, Guard
from espnet_speechgpt.serve.intake import Intake
from espnet_speechgpt.serve.messages import SpokenAnswers
from espnet_speechgpt.serve.page import add_page
from espnet_speechgpt.serve.realtime.route import hold_session
from espnet_speechgpt.serve.service import MODEL_ID, Service
from espnet_speechgpt.serve.speech import create_speech
from espnet_speechgpt.serve.transcriptions import create_transcription
from espnet_speechgpt.zoo.manifest import Sampling

# Otherwise variables in the environment can make FastAPI report each request to a collector.
NO_TELEMETRY = TelemetryConfig(tracing=False, metrics=False, logs=False, auto_configure=False)


def build_app(service: Service) -> FastAPI:
    # FastAPI's own documentation pages load scripts from other hosts.
    app = FastAPI(openapi_url=None, telemetry=NO_TELEMETRY)
    for kind in (HTTPException, Exception):  # the second is then raised on, for `Intake` to log
        app.add_exception_handler(kind, respond_to)
    for path, handle in {
        "/v1/audio/transcriptions": partial(create_transcription, service),
        "/v1/audio/speech": partial(create_speech, service),
        "/v1/chat/completions": partial(create_completion, service, SpokenAnswers()),
    }.items():
        app.add_route(path, handle, ["POST"])
    app.router.add_websocket_route("/v1/realtime", partial(hold_session, service))
    card = {"id": MODEL_ID, "object": "model", "created": int(time.time()), "owned_by": "user"}
    card["voices"] = service.model.voices

    @app.get("/v1/models")
    async def list_models() -> dict[str, Any]:
        return {"object": "list", "data": [card]}

    @app.get("/v1/models/{name:path}")
    async def retrieve_model(name: str) -> dict[str, Any]:
        if name != MODEL_ID:
            raise Refusal(f"the only model is {MODEL_ID!r}", "model", "model_not_found", 404)
        return card

    @app.get("/v1/audio/voices")
    async def list_voices() -> dict[str, Any]:
        return {"voices": [{"id": name, "name": name} for name in service.model.voices]}

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get(OPEN_PATH)
    async def health() -> dict[str, Any]:
        if service.worker.draining:
            raise shutting_down()
        return {"status": "ok", "requests": service.worker.requests}

    add_page(app, service)
    return app


class Server(uvicorn.Server):
    def __init__(self, service: Service, api_key: str | None) -> None:
        service.worker.thread.submit(_warm_up, service).result()
        self._service = service
        self._intake = Intake(routes := build_app(service), service.worker, service.limits)
        paths = {getattr(route, "path", "") for route in routes.routes}
        config = uvicorn.Config(
            service.metrics.counting(Guard(self._intake, api_key), paths),
            interface="asgi3",
            ws="websockets-sansio",
            ws_max_size=service.limits.max_upload_bytes,
            ws_per_message_deflate=False,  # audio gains little by it
            log_config=None,
            timeout_graceful_shutdown=2,  # for a client that doesn't take its last bytes
        )
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Refuse new requests, and give the others time to finish. Ctrl-C again doesn't wait."""
        worker, limits = self._service.worker, self._service.limits
        deadline = time.monotonic() + limits.drain_seconds
        worker.draining = True
        while worker.requests and time.monotonic() < deadline and not self.force_exit:
            await asyncio.sleep(0.05)
        self._intake.end_all()
        await super().shutdown(sockets)


def _warm_up(service: Service) -> None:
    """Load every part, so that a damaged one stops the start and the first caller doesn't wait."""
    engine = service.engine
    units = engine.units(silence := np.zeros(SAMPLE_RATE // 10, np.float32))
    if engine.folder.frozen:
        list(segments(engine, [Piece(silence, 0, 0)], engine.manifest.sampling))
        brief = engine.manifest.sampling.changed({"max_answer_tokens": 8})
        list(answer(engine, [Question("Hello.", system=service.system)], None, brief))
        list(next(speak(engine, ["It is 1."], Voice(0), engine.manifest.sampling)))
    else:
        asr = spans(instruction=engine.manifest.instructions[Task.ASR], speech=units)
        last(next(engine.decoder.generate([Request(Task.ASR, asr)], Sampling(max_text_tokens=1))))
    engine.vocode([units], 0)
    engine.speech_in(silence + 0.01)
