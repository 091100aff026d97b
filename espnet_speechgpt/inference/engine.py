"""A model's parts, and the tasks that they do in batches. Answering is in `answering.py`."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import batched, islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from espnet_speechgpt.artefacts.pretrained import read_config
from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.corpus.pauses import Piece, speech_pieces, split_audio
from espnet_speechgpt.devices import pick_dtype
from espnet_speechgpt.errors import RequestError
from espnet_speechgpt.inference.reply import Reply
from espnet_speechgpt.lm.families import check_backbone
from espnet_speechgpt.prompt.conversation import Request, Task, spans
from espnet_speechgpt.prompt.grammar import FinishReason, ReplyGrammar
from espnet_speechgpt.prompt.pieces import join_clauses, split_text
from espnet_speechgpt.zoo.contents import LM
from espnet_speechgpt.zoo.folder import ModelFolder
from espnet_speechgpt.zoo.manifest import Sampling
from espnet_speechgpt.zoo.vocoder_folder import VocoderFolder

if TYPE_CHECKING:
    from espnet_speechgpt.inference.decoder import Decoder
    from espnet_speechgpt.inference.runner import Runner
    from espnet_speechgpt.units.extractor import UnitExtractor
    from espnet_speechgpt.vocoder.streaming import VocoderStream
    from espnet_speechgpt.vocoder.unit_hifigan import UnitHiFiGAN

BATCH_SIZE = 32
REMEMBERED_CLIPS = 4096
PIECE_SLACK = 1.1  # input this much longer than the longest in training still goes whole
RESYNTHESIS_SECONDS = 30
# Having nothing to say, as about a silent recording, still gives a file that plays.
NOTHING_SECONDS = 0.1
MIN_CONTINUATION = 25  # units; a finished sentence would otherwise be continued by nothing


class Engine:
    """Each part of the model loads when it is first needed."""

    def __init__(self, folder: ModelFolder, device: torch.device, precision: str) -> None:
        self.folder, self.manifest = folder, folder.manifest
        self._int8 = precision == "int8"  # the LM's weights; the other parts are as with `auto`
        self._device, self._dtype = device, pick_dtype("auto" if self._int8 else precision, device)
        self._heard: dict[bytes, list[int]] = {}
        self._vocoders: dict[VocoderFolder, UnitHiFiGAN] = {}

    @cached_property
    def extractor(self) -> "UnitExtractor":
        from espnet_speechgpt.units.extractor import UnitExtractor

        return UnitExtractor(self.folder.path / "codebook", self._device, self._dtype)

    @cached_property
    def decoder(self) -> "Decoder":
        from espnet_speechgpt.inference.decoder import Decoder

        # Speech twice as long as any in training has run away.
        longest = max(self.manifest.piece_units, self.manifest.answer_units)
        return Decoder(self.runner, max(2 * longest, MIN_CONTINUATION))

    @cached_property
    def runner(self) -> "Runner":
        return self.runner_of(self.folder.path / LM)

    def runner_of(self, folder: Path) -> "Runner":
        """Our kernels know our own LM class, not one that a user has registered."""
        from espnet_speechgpt.inference.runner import PlainRunner

        precision = str(self._dtype).removeprefix("torch.")
        if self._device.type == "cpu" and self.folder.lm_config.lm == "unit_llm":
            from espnet_speechgpt.inference.cpu_runner import CpuRunner, can_run

            check_backbone(config := read_config(folder), folder)
            if can_run(config):
                return CpuRunner(folder, config, "int8" if self._int8 else precision)
        if self._int8:
            raise ValueError("int8 is for a CPU, and an LM of the usual kind")
        return PlainRunner(self.folder.load_lm(precision, folder).to(self._device))

    def vocoder(self, voice: int) -> tuple["UnitHiFiGAN", int]:
        """The vocoder that has this voice, and the voice's number there."""
        from espnet_speechgpt.vocoder.generator import settled

        folder, number = self.folder.vocoder.speakers[self.folder.voices[voice]]
        if folder not in self._vocoders:
            self._vocoders[folder] = settled(folder.load().to(self._device), self._dtype)
        return self._vocoders[folder], number

    def transcribe(
        self, clips: Sequence[np.ndarray], instructions: Sequence[str], sampling: Sampling
    ) -> list[Reply]:
        groups = [
            [self.to_transcribe(piece.samples, instruction) for piece in self.speech_in(clip)]
            for clip, instruction in zip(clips, instructions, strict=True)
        ]
        return [
            Reply(join_clauses(g.text("transcript") for g in group), finish_reason=_ending(group))
            for group in self.decode(groups, sampling)
        ]

    def synthesize(
        self, texts: Sequence[str], instructions: Sequence[str], voice: int, sampling: Sampling
    ) -> list[Reply]:
        groups = [self.to_speak(*pair) for pair in zip(texts, instructions, strict=True)]
        return [
            Reply(
                text,
                self.vocode((units for g in group for units in g.speeches()), voice),
                finish_reason=_ending(group),
            )
            for text, group in zip(texts, self.decode(groups, sampling), strict=True)
        ]

    def to_transcribe(self, piece: np.ndarray, instruction: str) -> Request:
        return Request(Task.ASR, spans(instruction=instruction, speech=self.units(piece)))

    def to_speak(self, text: str, instruction: str) -> list[Request]:
        manifest = self.manifest
        read = partial(manifest.normalizer.to_read, normalized=manifest.normalize_text)
        pieces = split_text(text, manifest.piece_characters, read)
        return [Request(Task.TTS, spans(instruction=instruction, text=piece)) for piece in pieces]

    def resynthesize(self, clip: np.ndarray, voice: int) -> Reply:
        pieces = split_audio(clip, RESYNTHESIS_SECONDS)
        return Reply(audio=self.vocode([self.units(piece) for piece in pieces], voice))

    def continue_speech(self, clip: np.ndarray, voice: int, sampling: Sampling) -> Reply:
        self.require(Task.CONTINUATION)
        *earlier, last = map(self.units, split_audio(clip, self.piece_seconds))
        request = Request(Task.CONTINUATION, [], tuple(last))
        (grammar,) = self.decoder([request], sampling, MIN_CONTINUATION)
        audio = self.vocode([*earlier, last + grammar.speeches()[0]], voice)
        return Reply(audio=audio, finish_reason=grammar.finish_reason)

    @torch.inference_mode()
    def vocode(self, pieces: Iterable[list[int]], voice: int) -> np.ndarray:
        (vocoder, number), audio = self.vocoder(voice), []
        for units in pieces:
            ids = torch.tensor(units, dtype=torch.long, device=self._device)
            spoken = vocoder.inference(ids, sids=ids.new_tensor([number]))
            audio.append(spoken["wav"].cpu().numpy())
        return np.concatenate(audio or [np.zeros(int(NOTHING_SECONDS * SAMPLE_RATE), np.float32)])

    @torch.inference_mode()
    def vocode_more(self, stream: "VocoderStream", units: list[int], last: bool) -> np.ndarray:
        return stream.advance(units, last).cpu().numpy()

    def units(self, clip: np.ndarray) -> list[int]:
        """Remembers recent clips: the encoder is the slow part of a second task on the same one."""
        key = hashlib.sha256(clip.tobytes()).digest()
        if key not in self._heard:
            if len(self._heard) == REMEMBERED_CLIPS:
                del self._heard[next(iter(self._heard))]
            self._heard[key] = self.extractor(clip).units
        return self._heard[key]

    @property
    def piece_seconds(self) -> float:
        """The most that the model hears at once."""
        return PIECE_SLACK * self.manifest.piece_seconds

    def speech_in(self, clip: np.ndarray) -> list[Piece]:
        """A microphone is open before and after the speech, which a corpus's clips are not."""
        return speech_pieces(clip, self.piece_seconds)

    def decode(self, groups: list[list[Request]], sampling: Sampling) -> list[list[ReplyGrammar]]:
        requests = [request for group in groups for request in group]
        for request in requests:
            self.require(request.task)
        batches = batched(requests, BATCH_SIZE)
        done = (grammar for batch in batches for grammar in self.decoder(batch, sampling))
        return [list(islice(done, len(group))) for group in groups]

    def require(self, task: Task) -> None:
        if task not in self.manifest.tasks:
            raise RequestError(
                f"this model was not trained for {task}, only for {', '.join(self.manifest.tasks)}"
            )


def _ending(pieces: list[ReplyGrammar]) -> FinishReason:
    return "length" if any(piece.cut for piece in pieces) else "stop"
