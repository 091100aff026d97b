"""A duration predictor for a vocoder that has none."""

import logging
import random
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from espnet_speechgpt.corpus.tables import IndexedTable
from espnet_speechgpt.tokenizer.codebook import Codebook, check_same_codebook
from espnet_speechgpt.tokenizer.dump import UnitDump, parse_numbers
from espnet_speechgpt.vocoder.generator import UnitTiming
from espnet_speechgpt.zoo.vocoder_folder import VocoderFolder

STEPS, BATCH, MAX_UNITS, RATE = 400, 16, 200, 3e-3
FITTED: dict[str, Any] = {"unit_width": 64, "voice_width": 1, "duration_channels": 64}
log = logging.getLogger(__name__)

type Timing = tuple[dict[str, Any], dict[str, torch.Tensor]]  # `timing_conf`, and its weights


def borrowed(vocoder: VocoderFolder, voice: str | None) -> Timing:
    """Another vocoder's predictor, for one of its voices."""
    folder, number = vocoder.speakers.get(voice or "", (vocoder, 0))
    generator: Any = folder.load().generator
    timing = getattr(generator, "timing", generator)
    if not timing:
        raise ValueError("this vocoder needs durations: give --durations, a recipe's unit dump")
    weights = {n: w for n, w in timing.state_dict().items() if not n.startswith("head.")}
    weights["voices.weight"] = weights["voices.weight"][[number if timing is generator else 0]]
    conf = {
        "unit_width": timing.units.embedding_dim,
        "voice_width": timing.voices.embedding_dim,
        "duration_channels": timing.duration_predictor.proj.in_features,
    }
    return conf, weights


def fitted(dump: Path, codebook: Codebook) -> Timing:
    check_same_codebook({str(dump): UnitDump(dump).codebook, "the model": codebook.fingerprint})
    tables = [IndexedTable(dump / name) for name in ("units", "durations")]
    log.info("learning durations from %s", dump)
    torch.manual_seed(0)
    timing, rng = UnitTiming(codebook.num_units, 1, **FITTED), random.Random(0)
    optimizer = torch.optim.Adam(timing.parameters(), RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEPS)
    for _ in range(STEPS):
        chosen = rng.choices(range(len(tables[0])), k=BATCH)
        units, durations = (
            pad_sequence([torch.tensor(parse_numbers(table[n])[:MAX_UNITS]) for n in chosen], True)
            for table in tables
        )
        optimizer.zero_grad()
        timing.duration_loss(units, units.new_zeros(BATCH), durations).backward()
        optimizer.step()
        schedule.step()
    return FITTED, timing.state_dict()
