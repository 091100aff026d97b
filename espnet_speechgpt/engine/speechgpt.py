"""The class that users call."""

import os
from typing import Any, Literal, Self

from espnet_speechgpt.corpus.audio import Audio, load_audio
from espnet_speechgpt.devices import pick_device
from espnet_speechgpt.engine.conversation import Conversation, checked_text
from espnet_speechgpt.engine.engine import Engine
from espnet_speechgpt.engine.reply import Reply
from espnet_speechgpt.engine.synthesis import continue_speech, resynthesize, synthesize
from espnet_speechgpt.engine.transcription import transcribe
from espnet_speechgpt.tokenizer.interface import Units
from espnet_speechgpt.zoo.fetching import locate
from espnet_speechgpt.zoo.folder import ModelFolder


class SpeechGPT:
    """A model that listens and talks.

    Audio is a path or `(samples, rate)`. `**sampling` takes the fields of `Sampling`, such as
    `seed` and `temperature`; the model holds their defaults.
    """

    def __init__(
        self,
        model_dir: str | os.PathLike[str] | None = None,
        device: str = "auto",
        precision: str | None = None,
        backbone: str | None = None,
    ) -> None:
        """`precision` is bfloat16 where the device has it, or else float32. Or `int8`, on a CPU.

        `backbone` puts another LLM behind a model's speech layers.
        """
        where = pick_device("cpu" if (device, precision) == ("auto", "int8") else device)
        self._folder = ModelFolder(locate(model_dir))
        self._manifest = self._folder.manifest
        self.engine = Engine(self._folder, where, precision or "auto", backbone)

    @classmethod
    def from_pretrained(cls, model: str | os.PathLike[str] | None = None, **options: Any) -> Self:
        """Open a folder, a zip, a URL, a model-zoo or Hub tag, or else the default model."""
        return cls(model, **options)

    @property
    def voices(self) -> list[str]:
        return list(self._folder.voices)

    def chat(
        self,
        text: str | None = None,
        audio: Audio | None = None,
        reply: Literal["speech", "text"] = "speech",
        voice: str | None = None,
        system: str | None = None,
        **sampling: Any,
    ) -> Reply:
        """Answer a typed or spoken question. Given both, follow the text on the audio."""
        return self.conversation(system=system).chat(text, audio, reply, voice, **sampling)

    def conversation(
        self, voice: str | None = None, system: str | None = None, **sampling: Any
    ) -> Conversation:
        """A conversation that keeps its turns. The arguments are its defaults."""
        return Conversation(self.engine, voice, system, **sampling)

    def transcribe(self, audio: Audio, **sampling: Any) -> Reply:
        settings = self._manifest.sampling_with(sampling)
        return next(transcribe(self.engine, [load_audio(audio)], [None], settings))

    def synthesize(self, text: str, voice: str | None = None, **sampling: Any) -> Reply:
        settings, speaker = self._manifest.sampling_with(sampling), self._folder.voice_index(voice)
        return next(synthesize(self.engine, [checked_text(text)], [None], speaker, settings))

    def units(self, audio: Audio) -> Units:
        samples = load_audio(audio)  # before the encoder loads, so that a bad file fails quickly
        return self.engine.tokenizer(samples)

    def resynthesize(self, audio: Audio, voice: str | None = None) -> Reply:
        """Turn audio into units and back."""
        return resynthesize(self.engine, load_audio(audio), self._folder.voice_index(voice))

    def continue_speech(self, audio: Audio, voice: str | None = None, **sampling: Any) -> Reply:
        """Return the audio, resynthesised, followed by the model's continuation of it."""
        settings, speaker = self._manifest.sampling_with(sampling), self._folder.voice_index(voice)
        return continue_speech(self.engine, load_audio(audio), speaker, settings)
