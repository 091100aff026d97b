"""The class that users call."""

import os
from itertools import batched
from typing import Any, Literal, Self, overload

from espnet_speechgpt.corpus.audio import Audio, load_audio
from espnet_speechgpt.devices import pick_device
from espnet_speechgpt.engine.conversation import Conversation, checked_text
from espnet_speechgpt.engine.engine import Engine
from espnet_speechgpt.engine.reply import Reply
from espnet_speechgpt.engine.scheduler import BATCH_SIZE
from espnet_speechgpt.engine.synthesis import continue_speech, resynthesize, synthesize
from espnet_speechgpt.engine.transcription import transcribe
from espnet_speechgpt.tokenizer.interface import Units
from espnet_speechgpt.zoo.fetching import locate
from espnet_speechgpt.zoo.folder import ModelFolder


class SpeechGPT:
    """A model that listens and talks.

    Audio is a path, `(samples, rate)` or an audio cell of Hugging Face's datasets. `**sampling`
    takes the fields of `Sampling`, such as `seed`; the model holds their defaults.
    """

    def __init__(
        self,
        model_dir: str | os.PathLike[str] | None = None,
        device: str = "auto",
        precision: str | None = None,
        backbone: str | None = None,
    ) -> None:
        """`precision` is float32, bfloat16, float16 (a GPU) or int8 (a CPU). The default is fast.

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

    @overload
    def transcribe(self, audio: Audio, **sampling: Any) -> Reply: ...
    @overload
    def transcribe(self, audio: list[Audio], **sampling: Any) -> list[Reply]: ...
    def transcribe(self, audio: Audio | list[Audio], **sampling: Any) -> Reply | list[Reply]:
        """Given a list, it decodes them in batches, and returns a list."""
        if not isinstance(audio, list):
            return self.transcribe([audio], **sampling)[0]
        settings, replies = self._manifest.sampling_with(sampling), list[Reply]()
        for batch in batched(audio, BATCH_SIZE):
            clips = list(map(load_audio, batch))
            replies += transcribe(self.engine, clips, [None] * len(clips), settings)
        return replies

    @overload
    def synthesize(self, text: str, voice: str | None = None, **sampling: Any) -> Reply: ...
    @overload
    def synthesize(
        self, text: list[str], voice: str | None = None, **sampling: Any
    ) -> list[Reply]: ...
    def synthesize(
        self, text: str | list[str], voice: str | None = None, **sampling: Any
    ) -> Reply | list[Reply]:
        """Given a list, it returns a list."""
        if not isinstance(text, list):
            return self.synthesize([text], voice, **sampling)[0]
        settings, speaker = self._manifest.sampling_with(sampling), self._folder.voice_index(voice)
        texts = list(map(checked_text, text))
        return list(synthesize(self.engine, texts, [None] * len(texts), speaker, settings))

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
