"""`/v1/realtime`, through the official client."""

import base64
import json
import random
from contextlib import contextmanager

import av
import numpy as np
import pydantic
import pytest
import soxr
from conftest import FOLLOW_UPS, OPENINGS
from dummies import say, spell
from openai.types.realtime import RealtimeServerEvent
from private_slurm import until
from serving import serving
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from espnet_speechgpt.corpus.audio import as_pcm16
from espnet_speechgpt.corpus.augment import noise
from espnet_speechgpt.engine.turn_detection import Change, TurnDetector, silence_to_wait
from espnet_speechgpt.serve.encoding import Encoder

pytestmark = pytest.mark.xdist_group("talker")
EVENT = pydantic.TypeAdapter(RealtimeServerEvent)
TRANSCRIBED = "conversation.item.input_audio_transcription.completed"


@pytest.fixture(scope="module")
def served(talking):
    limits = {"max_upload_mb": 1, "max_audio_seconds": 6, "max_sessions": 3}
    with serving(talking, "sesame", {"temperature": 0}, **limits) as running:
        yield running


def pcm(samples):
    return as_pcm16(soxr.resample(samples, 16000, 24000))


def silence(seconds):
    return np.zeros(int(16000 * seconds), "f4")


class Talk:
    def __init__(self, connection):
        self.connection, self.send = connection, connection.send

    def until(self, kind):
        """The events up to one of this kind, each checked against OpenAI's own types."""
        events = []
        while not events or events[-1].type != kind:
            events.append(EVENT.validate_json(self.connection._connection.recv(30)))
            assert kind == events[-1].type or events[-1].type != "error", events[-1]
        return events

    def update(self, **settings):
        self.connection.session.update(session={"type": "realtime", **settings})
        return self.until("session.updated")[-1].session

    def append(self, data, size=961):  # which splits samples
        for start in range(0, len(data), size):
            audio = base64.b64encode(data[start : start + size]).decode()
            self.connection.input_audio_buffer.append(audio=audio)

    def add(self, text, role="user", **fields):
        content = [{"type": "output_text" if role == "assistant" else "input_text", "text": text}]
        item = {"type": "message", "role": role, "content": content, **fields}
        self.connection.conversation.item.create(item=item)

    def ask(self, text=None, **options):
        if text:
            self.add(text)
        self.connection.response.create(response=options)
        return self.until("response.done")

    def error(self, event):
        self.connection._connection.send(event if isinstance(event, str) else json.dumps(event))
        return self.until("error")[-1].error


@contextmanager
def talking_to(served, **input):
    base = served.url.replace("http", "ws") + "/v1"
    client = served.client.with_options(websocket_base_url=base)
    with client.realtime.connect(model="any", websocket_connection_options={"proxy": None}) as each:
        talk = Talk(each)
        talk.until("session.created")
        talk.update(audio={"input": {"transcription": {"model": "any"}, **input}})
        yield talk


def socket_to(served, **options):
    return connect(served.url.replace("http", "ws") + "/v1/realtime", proxy=None, **options)


def answer_in(events):
    (part,) = events[-1].response.output[0].content
    return part.text if part.type == "output_text" else part.transcript


def audio_in(events):
    deltas = (event.delta for event in events if event.type == "response.output_audio.delta")
    return b"".join(map(base64.b64decode, deltas))


def test_a_turn_is_detected_transcribed_and_answered_in_the_protocols_order(
    served, talking, questions
):
    with talking_to(served) as talk:
        talk.append(pcm(np.concatenate([silence(1), say("red"), silence(1)])))
        events = talk.until("response.done")
        assert list(dict.fromkeys(event.type for event in events)) == [
            *(f"input_audio_buffer.{n}" for n in ("speech_started", "speech_stopped", "committed")),
            *("conversation.item.added", "conversation.item.done", TRANSCRIBED),
            *("response.created", "response.output_item.added", "response.content_part.added"),
            *("response.output_audio_transcript.delta", "response.output_audio.delta"),
            *("response.output_audio.done", "response.output_audio_transcript.done"),
            *("response.content_part.done", "response.output_item.done", "response.done"),
        ]
        started, stopped, committed = events[:3]
        assert started.item_id == stopped.item_id == committed.item_id == events[5].item_id
        assert started.audio_start_ms == pytest.approx(700, abs=64)
        expected = talking.chat(audio=(questions[0].clip, 16000), temperature=0)
        assert (events[5].transcript, answer_in(events)) == (expected.transcript, expected.text)
        assert len(audio_in(events)) == 3 * len(expected.audio)
        assert events[-1].response.usage.output_tokens == expected.usage.reply
        talk.append(pcm(np.concatenate([say("black"), silence(1)])))
        talk.until("response.done")
    assert questions[-1].history == [(expected.transcript, expected.text)]


def test_the_answer_is_made_during_the_pause_and_only_once(served, questions):
    detection = {"type": "server_vad", "silence_duration_ms": 1000}
    with talking_to(served, turn_detection=detection) as talk:
        talk.append(pcm(np.concatenate([say("green"), silence(0.4)])))
        until(lambda: questions and not served.service.worker.requests)
        with served.stalled():
            talk.append(pcm(silence(0.8)))
            assert audio_in(talk.until("response.done"))
    assert len(questions) == 1


def test_a_short_pause_is_part_of_the_turn(served, questions):
    with talking_to(served) as talk:
        talk.append(pcm(np.concatenate([say("red"), silence(0.5), say("blue"), silence(1)])))
        assert [event.type for event in talk.until("response.done")].count(TRANSCRIBED) == 1
    assert np.ptp(np.flatnonzero(abs(questions[-1].clip) > 0.1)) == pytest.approx(14400, abs=9)


def test_a_question_is_waited_for_less_than_other_words():
    assert silence_to_wait(1, "Why?") < silence_to_wait(1, "Why?", 3) < silence_to_wait(1, "It is.")
    assert silence_to_wait(1, None) == silence_to_wait(1, "It is.") < silence_to_wait(5, "It is.")
    assert silence_to_wait(1, "Why?", 99) == silence_to_wait(1, "It is.")


@pytest.mark.parametrize(
    "steps, changes",
    [
        ("VVqq....", {2: "FADED"}),
        ("VV..V", {2: "PAUSED", 4: "RESUMED"}),
        ("VqVqqqqqqqq.", {1: "FADED", 2: "RESUMED", 3: "FADED", 9: "RESUMED", 11: "PAUSED"}),
    ],
)
def test_work_starts_when_the_sound_fades_but_soft_words_are_kept(steps, changes):
    """`V` is a loud voice, `q` a very quiet one, and `.` none."""
    detector, kinds = TurnDetector(), {"V": (1, 0.1), "q": (1, 1e-3), ".": (0, 1e-3)}
    *_, started = (detector.step(*kinds["V"], 0.5) for _ in range(3))
    found = enumerate(detector.step(*kinds[step], 0.5) for step in steps)
    assert (started, {n: change.name for n, change in found if change}) == (Change.STARTED, changes)


def test_a_turn_ends_though_the_client_stops_sending(served):
    with talking_to(served) as talk:
        talk.append(pcm(np.concatenate([say("green"), silence(0.3)])))
        assert audio_in(talk.until("response.done"))


def test_noise_is_no_turn_and_fills_no_buffer(served):
    with talking_to(served) as talk:
        talk.append(pcm(0.03 * noise(16000 * 10, np.random.default_rng(0)).astype("f4")), 48000)
        talk.connection.input_audio_buffer.clear()
        assert len(talk.until("input_audio_buffer.cleared")) == 1


@pytest.mark.parametrize("name", ["pcm", "pcmu", "pcma"])
def test_a_manual_commit_in_each_format(served, talking, questions, name):
    form = {"type": f"audio/{name}"}
    with talking_to(served, turn_detection=None, format=form) as talk:
        talk.update(audio={"output": {"format": form, "voice": "bob"}})
        encoder = Encoder(name)
        talk.append(encoder.add(say("green")) + encoder.finish())
        talk.connection.input_audio_buffer.commit()
        transcript = talk.until(TRANSCRIBED)[-1].transcript
        np.testing.assert_allclose(questions[0].clip[99:3000], say("green")[99:3000], atol=0.02)
        talk.connection.conversation.item.delete(item_id=talk.ask()[-1].response.output[0].id)
        talk.until("conversation.item.deleted")
        data = audio_in(talk.ask("blue"))
    conversation = talking.conversation("bob", temperature=0)
    conversation.turns = [(transcript, "")]
    codec = {"pcm": "pcm_s16le", "pcmu": "pcm_mulaw", "pcma": "pcm_alaw"}[name]
    decoder = av.CodecContext.create(codec, "r")
    decoder.sample_rate, decoder.layout = 24000 if name == "pcm" else 8000, "mono"
    samples = decoder.decode(av.Packet(data))[0].to_ndarray()[0] / 32768
    expected = soxr.resample(conversation.chat("blue").audio, 16000, decoder.sample_rate)
    assert len(samples) == pytest.approx(len(expected), abs=2)
    size = min(len(samples), len(expected))
    assert np.corrcoef(samples[:size], expected[:size])[0, 1] > 0.7  # resamplers differ near 8 kHz


def test_items_keep_the_clients_ids_and_make_the_history(served):
    with talking_to(served) as talk:
        talk.add("blue", id="q")
        talk.add(OPENINGS["blue"], "assistant", id="a")
        added = [talk.until("conversation.item.done")[-1] for _ in range(2)]
        assert [(e.previous_item_id, e.item.id) for e in added] == [(None, "q"), ("q", "a")]
        content = [{"type": "input_audio", "transcript": "black"}]
        talk.connection.conversation.item.create(
            item={"type": "message", "role": "user", "content": content}
        )
        events = talk.ask(output_modalities=["text"], metadata={"client_event_id": "7"})
        assert (answer_in(events), audio_in(events)) == (FOLLOW_UPS["blue"], b"")
        (created,) = (event for event in events if event.type == "response.created")
        assert created.response.metadata == {"client_event_id": "7"}
        cut = talk.ask("red", max_output_tokens=1)
        assert (cut[-1].response.status, answer_in(cut)) == ("incomplete", "green")


@pytest.mark.parametrize("reason", ["turn_detected", "client_cancelled"])
def test_talking_over_a_response_cancels_it_and_keeps_its_question(served, questions, reason):
    with talking_to(served) as talk:
        with served.stalled():
            talk.add("red")
            talk.connection.response.create()
            assert talk.error({"type": "response.create"}).code.endswith("has_active_response")
            if reason == "turn_detected":
                talk.append(pcm(say("green", 0.2)))
            else:
                talk.connection.response.cancel()
            response = talk.until("response.done")[-1].response
        assert (response.status, response.status_details.reason) == ("cancelled", reason)
        assert talk.error({"type": "response.cancel"}).code == "response_cancel_not_active"
        talk.ask("blue")
    assert questions[-1].history == [("red", "")]


def test_a_turn_that_may_not_interrupt_is_answered_afterwards(served, questions):
    detection = {"type": "semantic_vad", "eagerness": "high", "interrupt_response": False}
    with talking_to(served, turn_detection=detection) as talk:
        with served.stalled():
            talk.add("red")
            talk.connection.response.create()
            talk.append(pcm(np.concatenate([say("black"), silence(0.7)])))
            talk.until("input_audio_buffer.committed")
        answers = [answer_in(talk.until("response.done")) for _ in range(2)]
    assert all(answers) and questions[-1].history == [("red", OPENINGS["red"])]


@pytest.mark.parametrize("speed", [1, 2])
def test_truncating_keeps_what_was_played(served, questions, speed):
    with talking_to(served) as talk:
        talk.update(audio={"output": {"speed": speed}})
        events = talk.ask("red")
        id, half = events[-1].response.output[0].id, len(audio_in(events)) // 96
        talk.connection.conversation.item.truncate(item_id=id, content_index=0, audio_end_ms=half)
        talk.connection.conversation.item.retrieve(item_id=id)
        kept = talk.until("conversation.item.retrieved")[-1].item.content[0].transcript
        assert kept in ("green blue,", "green blue, black")
        talk.ask("black")
    assert questions[-1].history == [("red", kept)]


def test_a_frozen_llm_follows_instructions_and_hears_unanswered_words(frozen):
    with serving(frozen) as served, talking_to(served, turn_detection=None) as talk:
        talk.update(instructions="This is speech")
        talk.add("the text", "system")
        talk.add("is")
        content = [{"type": "input_audio", "audio": base64.b64encode(pcm(spell("ned"))).decode()}]
        talk.connection.conversation.item.create(
            item={"type": "message", "role": "user", "content": content}
        )
        events = talk.ask()
    assert [event.transcript.lower() for event in events if event.type == TRANSCRIBED] == ["ned"]
    expected = frozen.chat("is", (spell("ned"), 16000), system="This is speech\n\nthe text")
    assert events[-1].response.usage.input_tokens == expected.usage.prompt


@pytest.mark.parametrize(
    "event, cause",
    [
        ("{", "JSON object"),
        ("[1]", "JSON object"),
        ('{"type": [' + "0," * 60_000 + "0]}", "JSON values"),
        ({"type": "output_audio_buffer.clear"}, "unknown event"),
        ({"type": "input_audio_buffer.append", "audio": "?"}, "not base64"),
        ({"type": "input_audio_buffer.append", "audio": "AAAA" * 99_000}, "limit of 6 seconds"),
        ({"type": "input_audio_buffer.commit"}, "0 ms of audio"),
        ({"type": "conversation.item.delete", "item_id": "x"}, "no item 'x'"),
        ({"item": {"role": "user", "content": []}}, "empty"),
        ({"item": {"role": "user", "content": [{"type": "text", "text": "a" * 4097}]}}, "4096"),
        ({"item": {"role": "user", "content": [{"type": "input_image"}]}}, "input_text"),
        ({"session": {"instructions": "a" * 4097}}, "4096"),
        ({"session": {"audio": {"output": {"voice": "cy"}}}}, "ann"),
        ({"session": {"audio": {"input": {"format": {"rate": 8000}}}}}, "rate of 24000"),
        ({"session": {"input_audio_format": "g711_ulaw"}}, "set session.audio.input.format"),
        ({"session": {"tools": [{}]}}, "doesn't support session.tools"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_event_is_named_and_the_session_goes_on(served, event, cause):
    if isinstance(event, dict):
        kind = "session.update" if "session" in event else "conversation.item.create"
        event = {"type": kind, "event_id": "mine"} | event
    with talking_to(served) as talk:
        error = talk.error(event)
        assert cause in error.message
        assert error.event_id == ("mine" if isinstance(event, dict) else None)
        assert answer_in(talk.ask("green")) == OPENINGS["green"]


@pytest.mark.parametrize("seed", range(3))
def test_events_in_any_order_cause_no_fault_and_no_hang(served, caplog, seed):
    rng, ids = random.Random(seed), ["a", "b", "c", "root"]
    sounds = [base64.b64encode(pcm(x)).decode() for x in (say("red"), silence(0.3), silence(1))]
    contents = [{"type": "input_text", "text": "red"}, {"type": "input_audio", "audio": sounds[0]}]
    detections = [None, {}, {"interrupt_response": False}, {"create_response": False}]
    kinds = ["session.update", "response.create", "response.cancel"]
    kinds += [f"input_audio_buffer.{name}" for name in ("commit", "clear", *["append"] * 8)]
    kinds += [f"conversation.item.{name}" for name in ("create", "truncate", "delete", "retrieve")]
    with socket_to(served, additional_headers={"Authorization": "Bearer sesame"}) as socket:

        def until_event(kind):
            while (event := json.loads(socket.recv(30)))["type"] != kind:
                ids.extend([event["item"]["id"]] if "item" in event else [])
            return event

        for _ in range(30):
            for _ in range(8):
                role = rng.choice(["user", "user", "assistant", "system"])
                event = {
                    "type": rng.choice(kinds),
                    "audio": rng.choice(sounds),
                    "item": {
                        "id": rng.choice(ids[:3]),
                        "role": role,
                        "content": [rng.choice(contents)],
                    },
                    "item_id": rng.choice(ids[-6:]),
                    "previous_item_id": rng.choice([None, None, *ids[:4]]),
                    "audio_end_ms": rng.choice([0, 100, 10**30]),
                    "session": {"audio": {"input": {"turn_detection": rng.choice(detections)}}},
                }
                socket.send(json.dumps(event))
            socket.send(json.dumps({"type": "session.update", "session": {}}))
            until_event("session.updated")
        for kind in ("input_audio_buffer.clear", "response.cancel") * 2 + ("response.create",):
            socket.send(json.dumps({"type": kind, "response": {"metadata": {"last": "yes"}}}))
        while not until_event("response.done")["response"]["metadata"]:
            pass
    until(lambda: served.service.sessions == served.service.worker.requests == 0)
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


def test_the_key_the_origin_and_the_limits_apply(served, caplog):
    key = {"Authorization": "Bearer sesame"}

    def status(**options):
        with pytest.raises(InvalidStatus) as raised:
            socket_to(served, **options)
        return raised.value.response.status_code

    until(lambda: not served.service.sessions)
    assert status() == status(subprotocols=["openai-insecure-api-key.sesam"]) == 401
    assert status(additional_headers=key, origin="http://other.test") == 403
    in_browser = {"subprotocols": ["realtime", "openai-insecure-api-key.sesame"]}
    with (
        socket_to(served, **in_browser, origin=served.url) as socket,
        socket_to(served, additional_headers=key),
        socket_to(served, additional_headers=key),
    ):
        assert (socket.subprotocol, status(additional_headers=key)) == ("realtime", 429)
        with pytest.raises(ConnectionClosed):
            socket.send("x" * (2**20 + 1))
            socket.recv(30), socket.recv(30)
    assert "Traceback" not in caplog.text


def test_a_busy_server_fails_the_response_and_an_idle_session_is_closed(talking):
    with serving(talking, max_active=1, max_queue=0, max_idle_seconds=2) as served:
        with talking_to(served) as first, talking_to(served) as second, served.stalled():
            first.add("red")
            first.connection.response.create()
            served.until_requests(1)
            details = second.ask("red")[-1].response.status_details
            assert (details.type, details.error.code) == ("failed", "rate_limit_exceeded")
        served.until_requests(0)
        with socket_to(served) as socket, pytest.raises(ConnectionClosed, match="idle"):
            socket.recv(30), socket.recv(30)
