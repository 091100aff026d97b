"""A vocoder checkpoint of fairseq's or ParallelWaveGAN's, as the `vocoder/` of a model folder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

import torch
from safetensors.torch import save_file

from espnet_speechgpt.artefacts.downloads import is_url, local_file
from espnet_speechgpt.artefacts.pickles import read_checkpoint
from espnet_speechgpt.artefacts.weights import fill_module
from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.corpus.tables import read_table
from espnet_speechgpt.foreign import code_hifigan
from espnet_speechgpt.foreign.durations import Timing
from espnet_speechgpt.settings import read_yaml
from espnet_speechgpt.tokenizer.codebook import Codebook, hop_length
from espnet_speechgpt.vocoder.parallel_wavegan import BY_FRAME
from espnet_speechgpt.zoo.vocoder_folder import GENERATOR, VocoderConfig

_CHECKPOINTS = ("g_[0-9]*", "*.pt", "*.pkl")
_UNITS = ("units.weight", "network.emb.weight")
_VOICES = ("voices.weight", "network.spk_emb.weight")

type Weights = dict[str, torch.Tensor]


def import_vocoder(
    name: str,
    config: str | None,
    speakers: Path | None,
    timing: Callable[[], Timing],
    codebook: Codebook,
    folder: Path,
) -> None:
    """Convert a checkpoint, given as a path, URL or folder. By default its config is beside it."""
    name = _checkpoint_in(Path(name)) if Path(name).is_dir() else name
    path = local_file(name)
    if not codebook.deduplicate:
        raise ValueError(f"{path} would be given durations, and these units keep their repeats")
    checkpoint, framing = read_checkpoint(path), {"hop_length": hop_length(codebook.frame_rate)}
    tts_conf: dict[str, Any]
    try:
        if "generator" in checkpoint:
            config_path = local_file(config or _beside(name, "config.json"))
            conf, weights = code_hifigan.convert(checkpoint["generator"], config_path)
            tts, tts_conf = "unit_hifigan", {"generator_conf": conf | framing}
        elif "generator" in checkpoint.get("model", {}):
            config_path = local_file(config or _beside(name, "config.yml"))
            tts = "parallel_wavegan"
            tts_conf, weights = _from_pwg(checkpoint["model"]["generator"], config_path, timing)
            tts_conf |= framing
        else:
            raise ValueError(f"{path} is not a checkpoint of CodeHiFiGAN or ParallelWaveGAN")
        rows = len(weights[_UNITS[tts == "parallel_wavegan"]])
    except KeyError as error:
        raise ValueError(f"{path} or its config is not a unit vocoder's: no {error}") from None
    # Some keep spare rows, for padding. More mean that it learned other units.
    if not codebook.num_units <= rows <= codebook.num_units + max(1, codebook.num_units // 100):
        raise ValueError(f"{path} has {rows} units, and the codebook {codebook.num_units}")
    if "units.weight" in weights:
        weights["units.weight"] = weights["units.weight"][: codebook.num_units]
    voices = _name_voices(weights, speakers)
    units: dict[str, Any] = {"codebook": codebook.fingerprint, "num_units": codebook.num_units}
    described = VocoderConfig(tts=tts, tts_conf=tts_conf, voices=voices, **units)
    try:
        generator = described.build().generator
    except (TypeError, AssertionError) as error:
        raise ValueError(f"{config_path} describes no vocoder: {error}") from None
    fill_module(generator, weights, path)
    folder.mkdir()
    described.write(folder)
    save_file(generator.state_dict(), folder / GENERATOR)


def _checkpoint_in(folder: Path) -> str:
    paths = sorted(path for pattern in _CHECKPOINTS for path in folder.glob(pattern))
    if len(paths) != 1:
        raise ValueError(f"{folder} holds {len(paths)} checkpoints: give the file itself")
    return str(paths[0])


def _beside(name: str, other: str) -> str:
    return urljoin(name, other) if is_url(name) else str(Path(name).with_name(other))


def _from_pwg(
    state: Weights, config_path: Path, timing: Callable[[], Timing]
) -> tuple[dict[str, Any], Weights]:
    config = read_yaml(config_path)
    if config["sampling_rate"] != SAMPLE_RATE:
        raise ValueError(f"the vocoder of {config_path} is not for 16 kHz")
    # Its older releases misspelled a name.
    params = {k.replace("kernal", "kernel"): v for k, v in config["generator_params"].items()}
    conf = {"generator_type": config["generator_type"], "generator_params": params}
    weights = {f"network.{name}": weight for name, weight in state.items()}
    if config["generator_type"] == BY_FRAME:
        conf["timing_conf"], more = timing()
        weights |= {f"timing.{name}": weight for name, weight in more.items()}
    return conf, weights


def _name_voices(weights: Weights, speakers: Path | None) -> list[str]:
    """The voices' names: numbers, or those of a `spk2idx`, whose order the table then takes."""
    table = next((name for name in _VOICES if name in weights), None)
    count = len(weights[table]) if table else 1
    if not speakers:
        return list(map(str, range(count)))
    numbers = read_table(speakers)
    if not numbers or not all(n.isdecimal() and int(n) < count for n in numbers.values()):
        raise ValueError(f"{speakers} must have `name number` lines, with numbers below {count}")
    if table:
        named = weights[table][list(map(int, numbers.values()))]
        # ParallelWaveGAN's table keeps the size that its config gives.
        spare = weights[table][len(named) : count if table.startswith("network.") else 0]
        weights[table] = torch.cat([named, spare])
    return list(numbers)
