"""A GPU's speed at training, decoding and unit extraction, on random weights in real shapes.

It needs no network and no data. Each job is timed after its shapes have been compiled and recorded.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from espnet_speechgpt.backends.paged import PagedBackend
from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.engine.decoder import Decoder
from espnet_speechgpt.engine.runner import ModelRunner
from espnet_speechgpt.engine.scheduler import last
from espnet_speechgpt.model import packed_attention
from espnet_speechgpt.model.objective import SpeechGPTModel
from espnet_speechgpt.model.speech_lm import SpeechLM
from espnet_speechgpt.prompt.conversation import Request, Task, spans
from espnet_speechgpt.prompt.template import Role, Template, TemplateText
from espnet_speechgpt.prompt.vocabulary import Layout, Vocabulary
from espnet_speechgpt.tasks.lm import LMTrainer
from espnet_speechgpt.tokenizer.codebook import CENTROIDS, ENCODER, Codebook
from espnet_speechgpt.tokenizer.interface import load_tokenizer
from espnet_speechgpt.training.batches import MicroBatch
from espnet_speechgpt.training.means import Means
from espnet_speechgpt.training.options import LMOptions
from espnet_speechgpt.training.ranks import Ranks
from espnet_speechgpt.training.step import Stepper
from espnet_speechgpt.zoo.manifest import Sampling

GPU, UNITS, TOKENS, ROW = torch.device("cuda", 0), 1000, 250, 2048
_SIZES = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
SHAPES = {  # SmolLM2-360M's and LLaMA-7B's, with the size of each one's vocabulary
    "360M": (dict(zip(_SIZES.split(), (960, 2560, 32, 15, 5), strict=True)), 49152),
    "7B": (dict(zip(_SIZES.split(), (4096, 11008, 32, 32, 32), strict=True)), 32000),
}
# With AdamW, all of 7B's layers need 108 GB. A layer's speed doesn't depend on how many there are.
TRAINED = {"360M": (32, 8), "7B": (8, 8)}  # layers, and rows in a pass
PEAKS = {"H100 80GB HBM3": 989e12, "H200": 989e12, "A100": 312e12}  # dense bfloat16, by NVIDIA

type Row = tuple[str, str, str]  # the job, ours, a baseline


def seconds(work: Callable[[], object], rounds: int = 3, warm_up: int = 1) -> float:
    times = []
    for _ in range(warm_up + rounds):
        torch.cuda.synchronize()
        started = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return statistics.median(times[warm_up:])


def random_lm(folder: Path, name: str, dtype: torch.dtype, **changes: Any) -> SpeechLM:
    (sizes, words), text = SHAPES[name], TemplateText.load("compact")
    letters = pre_tokenizers.ByteLevel.alphabet()
    tokenizer = Tokenizer(models.BPE({letter: id for id, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    vocabulary = Vocabulary(tokenizer.to_str(), Layout(words, UNITS, text.markers, [], "", False))
    config = transformers.LlamaConfig(
        **sizes | changes, vocab_size=vocabulary.size, tie_word_embeddings=name == "360M"
    )
    config.save_pretrained(folder)
    Template(text, vocabulary).save(folder)
    options = {"dtype": dtype, "attn_implementation": packed_attention.register()}
    with GPU:
        llm = transformers.AutoModelForCausalLM.from_config(config, **options)
    return SpeechLM(backbone=str(folder), llm=llm)


def training(folder: Path, name: str) -> Iterator[Row]:
    """Steps of four passes, on rows that are packed with samples of 100 to 700 tokens."""
    (layers, rows), rng = TRAINED[name], np.random.default_rng(0)
    lm = random_lm(folder, name, torch.float32, num_hidden_layers=layers)
    model, lengths = SpeechGPTModel(lm), list[int]()

    def part() -> MicroBatch:
        roles = torch.full((rows, ROW), int(Role.SCORED))
        for row in roles:
            starts = [0, *(n for n in rng.integers(100, 700, 20).cumsum() if n < ROW)]
            row[starts] = int(Role.START)
            lengths.extend(np.diff([*starts, ROW]))
        text = torch.randint(lm.template.vocabulary.size, roles.shape)
        return MicroBatch({"text": text, "roles": roles, "tasks": 0 * text}, 0, True)

    settings = {"output_dir": folder, "ngpu": 1, "seed": 0, "grad_clip": 1, "log_interval": 1}
    options = LMOptions.parse(
        settings | {"use_tensorboard": False, "batch_size": 4 * rows, "max_steps": 99}, "options"
    )
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    stepper = Stepper(
        model, [optimizer], LMTrainer.losses, LMTrainer.weight, options, Ranks(device=GPU)
    )
    width, weights = lm.llm.config.hidden_size, sum(p.numel() for p in lm.layers()[0].parameters())
    peaks = [peak for card, peak in PEAKS.items() if card in torch.cuda.get_device_name()]
    for how in ("", ", compiled"):
        if how:
            lm.compile_layers()
        step = seconds(lambda: stepper.train(1, [part() for _ in range(4)], Means(), bool), 3, 2)
        attended = np.square(lengths).sum() / np.sum(lengths) / 2  # earlier tokens, on average
        speed, head = 4 * rows * ROW / step, width * lm.template.vocabulary.size
        work = 6 * (layers * (weights + 2 * width * attended) + head) * speed
        share = f", {work / peaks[0]:.0%} of the peak" if peaks else ""
        job = f"training, {name}, {layers} layers{how}"
        yield job, f"{speed:,.0f} tokens/s: {work / 1e12:.0f} TFLOP/s{share}", ""


def decoding(folder: Path, name: str) -> Iterator[Row]:
    """Speech of `TOKENS` units, with its prompt and its sampling."""
    lm, sampling = random_lm(folder, name, torch.bfloat16), Sampling()
    asked = Request(Task.TTS, spans(instruction="Say this.", text="The tide comes in at noon."))

    def speak(decoder: Decoder, count: int = 1) -> None:
        for steps in decoder.generate([asked] * count, sampling, TOKENS):
            assert len(last(steps).grammar.speeches()[0]) == TOKENS

    prompt = torch.randint(200, (1, len(lm.template.prompt(asked))), device=GPU)
    drawing = sampling.model_dump(include={"temperature", "top_k", "top_p"})
    plain = transformers.AutoModelForCausalLM.from_config
    with GPU:
        llm = plain(lm.llm.config.__class__(**SHAPES[name][0]), dtype=torch.bfloat16).eval()
    lengths = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
        generate = partial(llm.generate, prompt, do_sample=True, **lengths, **drawing)
        theirs = TOKENS / seconds(generate, 1)
    del llm, generate
    for how, compiled in {"": False, ", compiled": True}.items():
        decoder = Decoder(ModelRunner(lm, PagedBackend(lm.llm, compiled)), TOKENS)
        ours = TOKENS / seconds(partial(speak, decoder))
        baseline = f"`generate`: {theirs:.0f}, so {ours / theirs:.1f} times"
        yield f"decoding, {name}, one stream{how}", f"{ours:.0f} tokens/s", baseline
        together = 32 * TOKENS / seconds(partial(speak, decoder, 32), 1)
        yield f"decoding, {name}, 32 streams{how}", f"{together:,.0f} tokens/s", ""


def extraction(folder: Path) -> Iterator[Row]:
    """Clips of 2 to 20 s, each of a new length, through 9 layers of HuBERT-base."""
    model = transformers.HubertModel(transformers.HubertConfig(num_hidden_layers=9)).eval()
    model.save_pretrained(folder / ENCODER)
    centroids = torch.randn(500, model.config.hidden_size)
    save_file({"centroids": centroids}, folder / CENTROIDS)
    Codebook(500, 9, False).with_hashes(folder).write(folder)
    tokenizer, rng = load_tokenizer(folder, "cuda", "auto"), np.random.default_rng(0)
    model, centroids, noise = model.to(GPU), centroids.to(GPU), rng.normal(0, 0.1, 20 * SAMPLE_RATE)

    @torch.inference_mode()
    def plain(clip: np.ndarray) -> list[int]:
        features = model(torch.from_numpy(clip).to(GPU)[None]).last_hidden_state[0]
        return torch.cdist(features, centroids).argmin(1).tolist()

    def speed(extract: Callable[[np.ndarray], object]) -> float:
        lengths = rng.integers(2 * SAMPLE_RATE, len(noise), (2, 100))
        sets = iter([[noise[:n].astype(np.float32) for n in row] for row in lengths])
        return lengths[1].sum() / SAMPLE_RATE / seconds(lambda: list(map(extract, next(sets))), 1)

    ours, theirs = speed(tokenizer), speed(plain)
    baseline = f"transformers: {theirs:,.0f}, so {ours / theirs:.1f} times"
    yield "unit extraction", f"{ours:,.0f} times real time", baseline


JOBS: dict[str, Callable[[Path], Iterator[Row]]] = {"extraction": extraction}
JOBS |= {f"{j.__name__}_{n}": partial(j, name=n) for j in (decoding, training) for n in SHAPES}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    jobs = parser.parse_args().jobs
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print("| job | ours | beside |\n|---|---|---|")
    for job in jobs:
        try:
            with tempfile.TemporaryDirectory() as folder:
                for row in JOBS[job](Path(folder)):
                    print("|", *(f"{cell} |" for cell in row), flush=True)
        except torch.OutOfMemoryError:
            print(f"| {job} | too large for this GPU | |")
        torch.compiler.reset()


if __name__ == "__main__":
    main()
