"""ParallelWaveGAN's discrete-symbol HiFi-GANs as the vocoder, run by that package itself."""

import inspect
import warnings
from typing import Any

import torch
from torch import nn

from espnet_speechgpt.settings import construct
from espnet_speechgpt.tokenizer.codebook import HOP_LENGTH
from espnet_speechgpt.vocoder.generator import MAX_DURATION, UnitTiming
from espnet_speechgpt.vocoder.heads import check_upsampling, hifigan_receptive_field

BY_FRAME, WITH_DURATIONS = "DiscreteSymbolHiFiGANGenerator", "DiscreteSymbolDurationGenerator"


def import_package() -> Any:
    import scipy.signal

    scipy.signal.kaiser = scipy.signal.windows.kaiser  # where its last release looks for it
    try:
        import parallel_wavegan.models
    except ModuleNotFoundError:
        raise ValueError(
            "this vocoder needs the parallel_wavegan package: "
            "run tools/installers/install_parallel_wavegan.sh"
        ) from None
    return parallel_wavegan


class _Generator(nn.Module):
    """Has what `VocoderStream` asks of a `UnitGenerator`."""

    def __init__(
        self, kind: str, params: dict[str, Any], timing: UnitTiming | None, hop_length: int
    ) -> None:
        super().__init__()
        if kind not in (BY_FRAME, WITH_DURATIONS):
            raise ValueError(f"generator_type is {kind}: use {BY_FRAME} or {WITH_DURATIONS}")
        make = getattr(import_package().models, kind)
        given = {n: p.default for n, p in inspect.signature(make).parameters.items()} | params
        rates, kernels = given["upsample_scales"], given["upsample_kernel_sizes"]
        check_upsampling(rates, kernels, hop_length)
        if given["nonlinear_activation"] not in nn.modules.activation.__all__:  # it gets called
            raise ValueError(f"{given['nonlinear_activation']} is not an activation function")
        self.has_speakers = given["num_spk_embs"] > 0
        if self.has_speakers and (given["concat_spk_emb"] or kind == WITH_DURATIONS):
            raise ValueError(
                f"parallel_wavegan can't run speakers with concat_spk_emb or a {WITH_DURATIONS}"
            )
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of its weight norm
            self.network, self.timing = construct(make, params, "generator_params"), timing
        shape = rates, kernels, given["resblock_kernel_sizes"]
        widest = max(given["resblock_dilations"], key=lambda each: sum(each) + len(each))
        self.frame_receptive_field = hifigan_receptive_field(*shape, widest, given["kernel_size"])
        own = 0 if timing else given["duration_layers"] * (given["duration_kernel_size"] // 2)
        self.duration_receptive_field = timing.duration_receptive_field if timing else own

    def durations(self, units: torch.Tensor, voice: torch.Tensor) -> torch.Tensor:
        if self.timing:
            return self.timing.durations(units, torch.zeros_like(voice))
        embedded = self.network.emb(units[None])
        return self.network.duration_predictor.inference(embedded)[0].clamp(1, MAX_DURATION)

    def forward(self, frames: torch.Tensor, voices: torch.Tensor) -> torch.Tensor:
        rows = [frames, voices[:, None].expand_as(frames)] if self.has_speakers else [frames]
        if self.timing:
            return self.network(torch.stack(rows, 1)).float()
        return self.network(torch.stack(rows, 1), torch.ones_like(frames))[0].float()


class ParallelWaveGAN(nn.Module):
    """A generator that reads a unit for each frame gets its durations from a predictor of ours."""

    def __init__(
        self,
        idim: int,
        spks: int,
        for_training: bool,
        generator_type: str,
        generator_params: dict[str, Any],
        timing_conf: dict[str, Any] | None = None,
        hop_length: int = HOP_LENGTH,
    ) -> None:
        super().__init__()
        timing = None
        if generator_type == BY_FRAME:
            sizes = {"num_units": idim, "num_voices": 1}
            timing = construct(UnitTiming, timing_conf or {}, "timing_conf", **sizes)
        self.generator = _Generator(generator_type, generator_params, timing, hop_length)
