"""The paper's generator, against ESPnet's of the same size. The weights are random, and the
lengths those of real utterances."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from espnet2.gan_tts.hifigan import HiFiGANGenerator
from speed_setup import UNITS, Row, Setup, in_turns
from torch.utils.flop_counter import FlopCounterMode

from espnet_speechgpt.bin.allocator import keep_freed_memory
from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.devices import pick_dtype
from espnet_speechgpt.tokenizer.codebook import HOP_LENGTH
from espnet_speechgpt.vocoder.generator import UnitGenerator, for_inference

COUNTED = 64  # frames whose operations are counted: a length that needs no rounding up
RATES = [5, 4, 4, 2, 2]


def generator(precision: str) -> UnitGenerator:
    torch.manual_seed(0)
    return for_inference(UnitGenerator(UNITS, 1).eval(), pick_dtype(precision, torch.device("cpu")))


@torch.no_grad()
def rows(setup: Setup) -> Iterator[Row]:
    keep_freed_memory()
    fast, exact, voice = generator("auto"), generator("float32"), torch.tensor([0])
    # Its first kernel has 10 taps where the paper's has 11, as it takes only twice the rate.
    kernels = [2 * rate for rate in RATES]
    espnets = HiFiGANGenerator(256, upsample_scales=RATES, upsample_kernel_sizes=kernels).eval()
    espnets.remove_weight_norm()
    ways: list[Callable] = [
        lambda frames, voice: espnets(exact.embed(frames, voice).mT),
        fast,
        exact,
    ]
    for way in ways:
        with FlopCounterMode(display=False) as counter:
            way(torch.zeros(1, COUNTED, dtype=torch.long), voice)

    seconds = np.zeros(len(ways))
    lengths = [len(clip) // HOP_LENGTH for clip in setup.test_clips(24)]
    for length in lengths:
        frames = torch.randint(UNITS, (1, length))
        seconds += in_turns(*(partial(way, frames, voice) for way in ways), rounds=1)
    speeds, wanted = sum(lengths) * HOP_LENGTH / SAMPLE_RATE / seconds, exact(frames, voice)
    error = 20 * ((fast(frames, voice) - wanted).std() / wanted.std()).log10()
    work = counter.get_total_flops() * SAMPLE_RATE / HOP_LENGTH / COUNTED  # a second
    for number, name, peak, also in (
        (1, "", setup.peaks.bfloat16, f"differs from float32 by {error:.0f} dB"),
        (2, ", float32", setup.peaks.float32, ""),
    ):
        share = f"{work * speeds[number] / peak:.0%} of peak FLOP/s"
        baseline = "ESPnet's `HiFiGANGenerator`, float32"
        yield Row(
            f"vocoding{name}", baseline, speeds[0], speeds[number], "x real time", share, also
        )
