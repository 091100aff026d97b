"""Which task a typed instruction about a recording asks for."""

import re
from functools import cache

from espnet_speechgpt.corpus.normalizer import Normalizer
from espnet_speechgpt.errors import RequestError
from espnet_speechgpt.instruct.wordings import Wordings
from espnet_speechgpt.prompt.conversation import Task
from espnet_speechgpt.zoo.manifest import Manifest

_normalize = Normalizer()
_BARE_REQUEST = re.compile(  # such as "Could you write the audio down, please?"
    "((can|could|would) you )?(please )?(transcribe|write|type)"
    "( (this|that|it|the|my|following|audio|clip|file|recording|speech|down|out|up|for me|please))*"
)


def task_of(instruction: str, manifest: Manifest) -> Task:
    """ASR if the instruction asks for a transcript, or else an audio instruction."""
    plain, own = _normalize(instruction), manifest.instructions[Task.ASR]
    wordings = (own, *(manifest.asr_wordings or _built_in()))
    if _BARE_REQUEST.fullmatch(plain) or plain in map(_normalize, wordings):
        return Task.ASR
    if Task.AUDIO_INSTRUCTION not in manifest.tasks:
        raise RequestError(
            "this model was not trained to follow an instruction about a recording. To have it "
            f"written down, say {own!r}; to have it answered, leave the text out"
        )
    return Task.AUDIO_INSTRUCTION


@cache
def _built_in() -> list[str]:
    wordings = Wordings.load()
    return wordings.asr + wordings.asr_held_out
