"""The class that users call."""

import os
from typing import TYPE_CHECKING, Any, Literal, Self

from espnet_speechgpt.corpus.audio import Audio, load_audio
from espnet_speechgpt.devices import pick_device
from espnet_speechgpt.inference.conversation import Conversation, checked_text
from espnet_speechgpt.inference.engine import Engine
from espnet_speechgpt.inference.reply import Reply
from espnet_speechgpt.prompt.conversation import Task
from espnet_speechgpt.zoo.fetching import locate
from espnet_speechgpt.zoo.folder import ModelFolder

if TYPE_CHECKING:
    from espnet_speechgpt.units.extractor import Units


class SpeechGPT:
    """A model that listens and talks.

    Audio is a path or `(samples, rate)`. `**sampling` takes the fields of `Sampling`, such as
    `seed` and `temperature`; the model holds their defaults.
    """

    def __init__(
        self, model_dir: str | os.PathLike[str], device: str = "auto", precision: str | None = None
    ) -> None:
        """`precision` is bfloat16 where the device has it, or else float32. Or `int8`, on a CPU."""
        where = pick_device(device)
        self._folder = ModelFolder(locate(model_dir))
        self._manifest = self._folder.manifest
        self.engine = Engine(self._folder, where, precision or "auto")

    @classmethod
    def from_pretrained(cls, model: str | os.PathLike[str], **options: Any) -> Self:
        """Open a folder, a zip, a URL, or a model-zoo or Hub tag. Each is fetched only once."""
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
        **sampling: Any,
    ) -> Reply:
        """Answer a typed or spoken question. Given both, follow the text on the audio."""
        return self.conversation().chat(text, audio, reply, voice, **sampling)

    def conversation(self, voice: str | None = None, **sampling: Any) -> Conversation:
        """A conversation that keeps its turns. The arguments are its defaults."""
        return Conversation(self.engine, voice, **sampling)

    def transcribe(self, audio: Audio, **sampling: Any) -> Reply:
        instruction = self._manifest.instructions[Task.ASR]
        return self.engine.transcribe(
            [load_audio(audio)], [instruction], self._manifest.sampling_with(sampling)
        )[0]

    def synthesize(self, text: str, voice: str | None = None, **sampling: Any) -> Reply:
        instruction = self._manifest.instructions[Task.TTS]
        settings, speaker = self._manifest.sampling_with(sampling), self._folder.voice_index(voice)
        return self.engine.synthesize([checked_text(text)], [instruction], speaker, settings)[0]

    def units(self, audio: Audio) -> "Units":
        samples = load_audio(audio)  # before the encoder loads, so that a bad file fails quickly
        return self.engine.extractor(samples)

    def resynthesize(self, audio: Audio, voice: str | None = None) -> Reply:
        """Turn audio into units and back."""
        return self.engine.resynthesize(load_audio(audio), self._folder.voice_index(voice))

    def continue_speech(self, audio: Audio, voice: str | None = None, **sampling: Any) -> Reply:
        """The audio, resynthesised, and how the model thinks that it goes on."""
        settings, speaker = self._manifest.sampling_with(sampling), self._folder.voice_index(voice)
        return self.engine.continue_speech(load_audio(audio), speaker, settings)
