"""Speech from Piper voices, for making data. Needs the `piper` extra, which is GPL-3.0."""

import json
import os
import re
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from espnet_speechgpt.corpus.audio import load_audio

_PHONE = re.compile(r"[ˈˌ]?\w[ː\u0300-\u036f]*")  # a sound, with its stress and its length
VOICES = "rhasspy/piper-voices"


def voice_file(voice: str) -> str:
    """Where a voice's model is in `VOICES`."""
    if voice.count("-") != 2:
        raise ValueError(f"{voice!r} is not a Piper voice's name, such as en_US-john-medium")
    locale, name, quality = voice.split("-")
    return f"{locale.split('_')[0]}/{locale}/{name}/{quality}/{voice}.onnx"


class PiperSpeaker:
    """One voice, such as `en_US-john-medium`. The same seed and calls give the same audio.

    `threads` of 0 uses every core. Several speakers with one each make more speech a second.
    """

    def __init__(self, voice: str, seed: int, threads: int = 0) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it reports home from its import on
        try:
            import onnxruntime
            import piper_tts
        except ImportError:
            raise ValueError("making speech needs Piper: pip install piper-tts") from None
        stem = voice_file(voice)
        model, config = (hf_hub_download(VOICES, stem + end) for end in ("", ".json"))
        onnxruntime.disable_telemetry_events()
        onnxruntime.set_seed(seed)  # read when a model is loaded
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._voice = piper_tts.PiperVoice(
            config=piper_tts.PiperConfig.from_dict(json.loads(Path(config).read_bytes())),
            session=onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]),
        )
        self._config = piper_tts.SynthesisConfig

    def speak(self, text: str, speed: float = 1.0, noise: float | None = None) -> np.ndarray:
        """Synthesise `text`. Less `noise` gives clearer and less varied sounds and timing."""
        config = self._config(length_scale=1 / speed, noise_scale=noise, noise_w_scale=noise)
        chunks = self._voice.synthesize(text, config)
        samples = np.concatenate([np.zeros(0, "f4"), *(c.audio_float_array for c in chunks)])
        return load_audio((0.8 * samples, self._voice.config.sample_rate))  # room for resampling

    def phones(self, word: str) -> list[str]:
        """How this voice says a word, in IPA."""
        return _PHONE.findall("".join(map("".join, self._voice.phonemize(word))))
