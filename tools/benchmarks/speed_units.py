"""Unit extraction, against the released procedure."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from safetensors.torch import load_file
from speed_setup import ENCODER, LAYER, Row, Setup, in_turns
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoModel

from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.tokenizer.codebook import CENTROIDS, Codebook
from espnet_speechgpt.tokenizer.interface import load_tokenizer


@torch.no_grad()
def rows(setup: Setup) -> Iterator[Row]:
    folder, corpus = setup.made("exp/codebook-*"), FormattedSet(setup.made("dump/audio/test-*"))
    model = AutoModel.from_pretrained(ENCODER, num_hidden_layers=LAYER).eval().requires_grad_(False)
    centroids = load_file(folder / CENTROIDS)["centroids"]
    normalize = Codebook.read(folder).normalize

    def released(samples: np.ndarray) -> np.ndarray:
        audio = torch.from_numpy(samples)
        audio = torch.layer_norm(audio, audio.shape, eps=1e-7) if normalize else audio
        return torch.cdist(model(audio[None]).last_hidden_state[0], centroids).argmin(1).numpy()

    fast, exact = (load_tokenizer(folder, "cpu", p) for p in ("auto", "float32"))
    ways = [released, lambda clip: np.repeat(*fast(clip)), lambda clip: np.repeat(*exact(clip))]
    found: list[list[np.ndarray]] = [[] for _ in ways]
    clips = setup.test_clips(1)
    with FlopCounterMode(display=False) as counter:
        released(clips[0])
    for way in ways:
        way(clips[0][:SAMPLE_RATE])

    # Each file is read and has a new length, as in a real run, so there is one round.
    seconds = np.zeros(len(ways))
    for utterance in corpus:
        works = (
            partial(lambda way, into, u: into.append(way(u.samples())), way, into, utterance)
            for way, into in zip(ways, found, strict=True)
        )
        seconds += in_turns(*works, rounds=1)
    theirs, *ours = map(np.concatenate, found)
    speeds = corpus.seconds / seconds
    work = counter.get_total_flops() * SAMPLE_RATE / len(clips[0])
    for number, name, peak in (
        (1, "", setup.peaks.bfloat16),
        (2, ", float32", setup.peaks.float32),
    ):
        yield Row(
            f"unit extraction{name}",
            "transformers' encoder, float32, a file at a time",
            speeds[0],
            speeds[number],
            "x real time",
            f"{work * speeds[number] / peak:.0%} of peak FLOP/s",
            f"{np.mean(ours[number - 1] == theirs):.2%} of {len(theirs)} frames agree",
        )
