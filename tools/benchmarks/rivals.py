"""The default model beside the tools that a laptop's user would pick instead, on the same inputs.

It needs faster-whisper, Piper and llama-cpp-python, built for this machine.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from speed_setup import Row, in_turns

from espnet_speechgpt import SpeechGPT
from espnet_speechgpt.artefacts.pinned import fetch
from espnet_speechgpt.bin.allocator import keep_freed_memory
from espnet_speechgpt.corpus.audio import SAMPLE_RATE, load_audio
from espnet_speechgpt.corpus.kaldi import read_directory
from espnet_speechgpt.corpus.normalizer import Normalizer
from espnet_speechgpt.corpus.piper import PiperSpeaker
from espnet_speechgpt.evaluation.comparing import Comparer
from espnet_speechgpt.evaluation.judge import Judge
from espnet_speechgpt.evaluation.settings import JudgeSettings
from espnet_speechgpt.model.error_rates import error_rates

LLM, PROMPT, TOKENS = "HuggingFaceTB/SmolLM2-360M-Instruct", 256, 64
QUESTION = "What is the capital of France?"
NORMALIZE = Comparer(Normalizer(language="en")).normalize

type Transcriber = Callable[[list[np.ndarray]], list[str]]


def _transcribing(
    folder: Path, count: int, baseline: tuple[str, Transcriber], ways: dict[str, Transcriber]
) -> Iterator[Row]:
    entries = list(islice(read_directory(folder), count))
    clips, speeds, rates = [load_audio(entry.source) for entry in entries], [], []
    for way in (baseline[1], *ways.values()):
        way([clips[0][: 2 * SAMPLE_RATE].copy()])
        started, texts = time.perf_counter(), way(clips)
        speeds.append(sum(map(len, clips)) / SAMPLE_RATE / (time.perf_counter() - started))
        both = (list(map(NORMALIZE, each)) for each in ([e.text for e in entries], texts))
        rates.append(float(error_rates(*both)["wer"]))
    for job, speed, rate in zip(ways, speeds[1:], rates[1:], strict=True):
        also = f"WER {rate:.1f}, against its {rates[0]:.1f}"
        yield Row(f"{job}, {folder.name}", baseline[0], speeds[0], speed, "x real time", also=also)


def transcription(args: argparse.Namespace) -> Iterator[Row]:
    from faster_whisper import WhisperModel

    whisper = WhisperModel(args.whisper, "cpu", 0, "int8", torch.get_num_threads())

    def theirs(clips: list[np.ndarray]) -> list[str]:
        options = {"language": "en", "beam_size": 1, "without_timestamps": True}
        return ["".join(s.text for s in whisper.transcribe(c, **options)[0]) for c in clips]

    def ours(**sampling: float) -> Transcriber:
        model = SpeechGPT(device="cpu")  # a new one, which remembers no clip's units
        return lambda clips: [
            reply.text or ""
            for reply in model.transcribe([(c, SAMPLE_RATE) for c in clips], **sampling)
        ]

    for folder in args.sets:
        ways = {"transcription": ours(), "the same, `ctc_weight` 1": ours(ctc_weight=1)}
        yield from _transcribing(folder, args.count, ("faster-whisper base, int8", theirs), ways)


def judging(args: argparse.Namespace) -> Iterator[Row]:
    exact, shared = (Judge(JudgeSettings(shared_padding=s), "en", "cpu") for s in (False, True))
    for folder in args.sets:
        baseline = "whisper-base", exact.transcribe
        yield from _transcribing(folder, args.count, baseline, {"the judge": shared.transcribe})


def _speaking(say: Callable[[str], Any], texts: list[str]) -> float:
    say("Hello there.")
    started, samples = time.perf_counter(), sum(len(say(text)) for text in texts)
    return samples / SAMPLE_RATE / (time.perf_counter() - started)


def synthesis(args: argparse.Namespace) -> Iterator[Row]:
    model = SpeechGPT(device="cpu")
    piper = PiperSpeaker("en_US-ljspeech-medium", 0, torch.get_num_threads())
    for folder in args.sets:
        texts = [entry.text.capitalize() for entry in islice(read_directory(folder), args.count)]
        theirs = _speaking(piper.speak, texts)
        ours = _speaking(lambda text: model.synthesize(text).audio, texts)
        yield Row(f"synthesis, {folder.name}", "Piper medium", theirs, ours, "x real time")


@torch.inference_mode()
def decoding(args: argparse.Namespace) -> Iterator[Row]:
    from llama_cpp import Llama

    runner = SpeechGPT(device="cpu", precision="int8").engine.frozen.runner
    ids, threads = np.random.default_rng(0).integers(100, 40000, PROMPT), torch.get_num_threads()
    options = {"n_threads": threads, "n_threads_batch": threads, "verbose": False}
    llamas = [Llama(args.gguf, flash_attn=flash, **options) for flash in (False, True)]

    def theirs(llama: Llama, steps: list[list[int]]) -> None:
        llama.reset()
        for step in steps:
            llama.eval(step)

    def ours(steps: list[list[int]]) -> None:
        cache = runner.backend.new_cache()
        for step in steps:
            runner.logits(runner.run([cache], [step])[0][-1:])

    jobs = {"decoding": ids[:TOKENS, None].tolist(), "reading a prompt": [ids.tolist()]}
    for job, steps in jobs.items():
        *others, own = in_turns(*(partial(theirs, m, steps) for m in llamas), partial(ours, steps))
        count = sum(map(len, steps))
        yield Row(f"{job}, int8", "llama.cpp, Q8_0", count / min(others), count / own, "tokens/s")


def cold_start(args: argparse.Namespace) -> Iterator[Row]:
    load = "import sys, transformers as t; t.AutoModelForCausalLM.from_pretrained(sys.argv[1]); "
    theirs = ["-c", load + "t.AutoTokenizer.from_pretrained(sys.argv[1])", str(fetch(LLM))]
    with tempfile.TemporaryDirectory() as folder:
        ours = ["-m", "espnet_speechgpt.bin.speechgpt", "chat", "--text", QUESTION]
        ours += ["-o", f"{folder}/reply.wav"]
        run = partial(subprocess.run, check=True, capture_output=True)
        other, own = in_turns(*(partial(run, [sys.executable, *w]) for w in (theirs, ours)))
    baseline, also = "transformers, only loading the LLM", f"{own:.1f} s, against {other:.1f}"
    yield Row("a cold `chat --text`", baseline, 60 / other, 60 / own, "a minute", also=also)


JOBS = {job.__name__: job for job in (transcription, synthesis, decoding, cold_start, judging)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", type=Path, help="English data directories")
    parser.add_argument("--count", type=int, default=32, help="utterances of each")
    parser.add_argument("--whisper", help="whisper-base, converted for CTranslate2")
    parser.add_argument("--gguf", help=f"{LLM} in Q8_0")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    args = parser.parse_args()
    keep_freed_memory()
    for job in args.jobs:
        for row in JOBS[job](args):
            print(row, flush=True)


if __name__ == "__main__":
    main()
