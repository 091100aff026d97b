"""Every task, on batches of decoded input. `SpeechGPT` and the evaluation both run on this."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import batched, islice
from typing import TYPE_CHECKING

import numpy as np
import torch

from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.corpus.pauses import is_silent, split_audio
from espnet_speechgpt.devices import autocast
from espnet_speechgpt.inference.pieces import split_text
from espnet_speechgpt.inference.reply import Reply
from espnet_speechgpt.prompt.conversation import CHAIN_TASK_FOR, SPANS, SPEECH, Request, Task, spans
from espnet_speechgpt.prompt.grammar import FinishReason, ReplyGrammar
from espnet_speechgpt.zoo.folder import ModelFolder
from espnet_speechgpt.zoo.manifest import Sampling

if TYPE_CHECKING:
    from espnet_speechgpt.inference.decoder import Decoder
    from espnet_speechgpt.units.extractor import UnitExtractor
    from espnet_speechgpt.vocoder.unit_hifigan import UnitHiFiGAN

BATCH_SIZE = 16
REMEMBERED_CLIPS = 4096
PIECE_SLACK = 1.1  # input this much longer than the longest in training still goes whole
RESYNTHESIS_SECONDS = 30
MIN_CONTINUATION = 25  # units; a finished sentence would otherwise be continued by nothing


class Engine:
    """Each part of the model loads when it is first needed."""

    def __init__(self, folder: ModelFolder, device: torch.device, dtype: torch.dtype) -> None:
        self.folder, self.manifest = folder, folder.manifest
        self._device, self._dtype = device, dtype
        self._heard: dict[bytes, list[int]] = {}

    @cached_property
    def extractor(self) -> "UnitExtractor":
        from espnet_speechgpt.units.extractor import UnitExtractor

        return UnitExtractor(self.folder.path / "codebook", self._device, self._dtype)

    @cached_property
    def decoder(self) -> "Decoder":
        from espnet_speechgpt.inference.decoder import Decoder

        lm = self.folder.load_lm(str(self._dtype).removeprefix("torch.")).to(self._device)
        # Speech twice as long as any in training has run away.
        return Decoder(lm, max(2 * self.manifest.piece_units, MIN_CONTINUATION))

    @cached_property
    def vocoder(self) -> "UnitHiFiGAN":
        return self.folder.load_vocoder().to(self._device)

    def transcribe(
        self, clips: Sequence[np.ndarray], instructions: Sequence[str], sampling: Sampling
    ) -> list[Reply]:
        groups = [
            [
                Request(Task.ASR, spans(instruction=instruction, speech=self._units(piece)))
                for piece in self._pieces(clip)
                if not is_silent(piece)
            ]
            for clip, instruction in zip(clips, instructions, strict=True)
        ]
        return [
            Reply(
                " ".join(filter(None, (g.text("transcript") for g in group))),
                finish_reason=_ending(group),
            )
            for group in self._decode(groups, sampling)
        ]

    def synthesize(
        self, texts: Sequence[str], instructions: Sequence[str], voice: int, sampling: Sampling
    ) -> list[Reply]:
        groups = []
        for text, instruction in zip(texts, instructions, strict=True):
            pieces = split_text(text, self.manifest.piece_characters)
            if self.manifest.normalize_text:
                pieces = list(filter(None, map(self.manifest.normalizer, pieces)))
            groups.append(
                [Request(Task.TTS, spans(instruction=instruction, text=p)) for p in pieces]
            )
        return [
            Reply(
                text, self.vocode([g.units() for g in group], voice), finish_reason=_ending(group)
            )
            for text, group in zip(texts, self._decode(groups, sampling), strict=True)
        ]

    def speak(self, reply: Reply, voice: int, sampling: Sampling) -> Reply:
        """Add the audio to a written reply."""
        instruction = self.manifest.instructions[Task.TTS]
        (spoken,) = self.synthesize([reply.text or ""], [instruction], voice, sampling)
        ending = reply.finish_reason if spoken.finish_reason == "stop" else "length"
        return replace(reply, audio=spoken.audio, finish_reason=ending)

    def chat(
        self, questions: Sequence[str | np.ndarray], voice: int | None, sampling: Sampling
    ) -> list[Reply]:
        """Answer typed or spoken questions, in speech if there is a `voice`."""
        requests, transcripts = [], {}
        for number, question in enumerate(questions):
            self._require(CHAIN_TASK_FOR[not isinstance(question, str), voice is not None])
            if isinstance(question, str):
                prompt = spans(text=question)
            elif len(self._pieces(question)) == 1:
                prompt = spans(speech=self._units(question))
            else:  # too long to hear at once, so it is asked as its transcript
                instruction = self.manifest.instructions[Task.ASR]
                (transcripts[number],) = self.transcribe([question], [instruction], sampling)
                prompt = spans(text=str(transcripts[number]))
            requests.append(
                Request(CHAIN_TASK_FOR[prompt[0].name == SPEECH, voice is not None], prompt)
            )

        replies = []
        for number, grammar in enumerate(self._decode([requests], sampling)[0]):
            heard = transcripts.get(number, Reply())
            answer, transcript = grammar.text("answer"), heard.text
            if "transcript" in SPANS[requests[number].task][1]:
                transcript = grammar.text("transcript")
            cut = set(grammar.cut) - {SPEECH} or heard.finish_reason == "length"
            reply = Reply(answer, None, transcript, "length" if cut else "stop")
            if voice is not None:
                if SPEECH in grammar.cut or len(answer) > self.manifest.piece_characters:
                    reply = self.speak(reply, voice, sampling)
                else:
                    reply = replace(reply, audio=self.vocode([grammar.units()], voice))
            replies.append(reply)
        return replies

    def resynthesize(self, clip: np.ndarray, voice: int) -> Reply:
        pieces = split_audio(clip, RESYNTHESIS_SECONDS)
        return Reply(audio=self.vocode([self._units(piece) for piece in pieces], voice))

    def continue_speech(self, clip: np.ndarray, voice: int, sampling: Sampling) -> Reply:
        self._require(Task.CONTINUATION)
        *earlier, last = (self._units(piece) for piece in self._pieces(clip))
        request = Request(Task.CONTINUATION, [], tuple(last))
        (grammar,) = self.decoder([request], sampling, MIN_CONTINUATION)
        audio = self.vocode([*earlier, last + grammar.units()], voice)
        return Reply(audio=audio, finish_reason=grammar.finish_reason)

    @torch.inference_mode()
    def vocode(self, pieces: Iterable[list[int]], voice: int) -> np.ndarray:
        audio = []
        for units in pieces:
            ids = torch.tensor(units, dtype=torch.long, device=self._device)
            with autocast(self._device, self._dtype):
                spoken = self.vocoder.inference(ids, sids=ids.new_tensor([voice]))
            audio.append(spoken["wav"].cpu().numpy())
        # Having nothing to say, as about a silent recording, still gives a file that plays.
        return np.concatenate(audio or [np.zeros(SAMPLE_RATE // 10, np.float32)])

    def _units(self, clip: np.ndarray) -> list[int]:
        """Remembers recent clips: the encoder is the slow part of a second task on the same one."""
        key = hashlib.sha256(clip.tobytes()).digest()
        if key not in self._heard:
            if len(self._heard) == REMEMBERED_CLIPS:
                del self._heard[next(iter(self._heard))]
            self._heard[key] = self.extractor(clip).units
        return self._heard[key]

    def _pieces(self, clip: np.ndarray) -> list[np.ndarray]:
        return split_audio(clip, PIECE_SLACK * self.manifest.piece_seconds)

    def _decode(self, groups: list[list[Request]], sampling: Sampling) -> list[list[ReplyGrammar]]:
        requests = [request for group in groups for request in group]
        for request in requests:
            self._require(request.task)
        batches = batched(requests, BATCH_SIZE)
        done = (grammar for batch in batches for grammar in self.decoder(batch, sampling))
        return [list(islice(done, len(group))) for group in groups]

    def _require(self, task: Task) -> None:
        if task not in self.manifest.tasks:
            raise ValueError(
                f"this model was not trained for {task}, only for {', '.join(self.manifest.tasks)}"
            )


def _ending(pieces: list[ReplyGrammar]) -> FinishReason:
    return "length" if any(piece.cut for piece in pieces) else "stop"
