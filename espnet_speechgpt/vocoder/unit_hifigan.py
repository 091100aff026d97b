"""The unit HiFi-GAN as an ESPnet GAN-TTS model: the generator, its discriminators and losses."""

from typing import Any

import torch
from espnet2.gan_tts.abs_gan_tts import AbsGANTTS

from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.settings import construct
from espnet_speechgpt.vocoder.generator import UnitGenerator

_MEL = {"fs": SAMPLE_RATE, "n_fft": 1024, "hop_length": 256, "n_mels": 80, "log_base": None}


class UnitHiFiGAN(AbsGANTTS):
    """The vocoder with its losses. To ESPnet, units are `text`, and voices are `spks`."""

    require_raw_speech, require_vocoder = True, False

    def __init__(
        self,
        idim: int,
        odim: int = 1,
        spks: int = 1,
        generator_conf: dict[str, Any] | None = None,
        discriminator_conf: dict[str, Any] | None = None,
        mel_conf: dict[str, Any] | None = None,
        segment_frames: int = 28,
        lambda_mel: float = 45.0,
        lambda_feat_match: float = 2.0,
        lambda_duration: float = 1.0,
        for_training: bool = True,
    ) -> None:
        super().__init__()
        self.spks, self.langs, self.spk_embed_dim = spks, None, None  # read by Text2Speech
        self.fs = SAMPLE_RATE
        self.generator = construct(
            UnitGenerator, generator_conf or {}, "generator_conf", num_units=idim, num_voices=spks
        )
        if not for_training:  # the default discriminators have 71M parameters
            return
        # These take a second to import.
        from espnet2.gan_tts.hifigan import (
            HiFiGANMultiScaleMultiPeriodDiscriminator as Discriminator,
        )
        from espnet2.gan_tts.hifigan import loss as losses

        self.discriminator = construct(
            Discriminator, discriminator_conf or {}, "discriminator_conf"
        )
        self.mel_loss = construct(losses.MelSpectrogramLoss, _MEL | (mel_conf or {}), "mel_conf")
        # HiFi-GAN sums over its discriminators and their layers.
        summed = {"average_by_discriminators": False}
        self.generator_adversarial_loss = losses.GeneratorAdversarialLoss(**summed)
        self.discriminator_loss = losses.DiscriminatorAdversarialLoss(**summed)
        self.feature_loss = losses.FeatureMatchLoss(False, False, include_final_outputs=True)
        self.segment_frames = segment_frames
        self.weights = {
            "mel": lambda_mel,
            "duration": lambda_duration,
            "adversarial": 1.0,
            "feat_match": lambda_feat_match,
        }
        self.adversarial = True  # the trainer turns it off for a warm-up on the mel loss
        self._last: tuple[torch.Tensor, torch.Tensor] | None = None

    def forward(
        self,
        text: torch.Tensor,
        text_lengths: torch.Tensor,
        durations: torch.Tensor,
        speech: torch.Tensor,
        sids: torch.Tensor | None = None,
        forward_generator: bool = True,
        **unused: torch.Tensor,
    ) -> dict[str, Any]:
        voices = torch.zeros_like(text_lengths) if sids is None else sids.view(-1)
        mask = torch.arange(text.shape[1], device=text.device) < text_lengths[:, None]
        units, durations = text * mask, durations * mask
        if forward_generator:
            fake, real = self._generate(units, durations, speech, voices)
            self._last = fake.detach(), real  # so that the discriminators' turn needn't generate
            parts = self._generator_losses(fake, real)
            parts["duration"] = self.generator.duration_loss(units, voices, durations)
            loss = sum(self.weights[name] * part for name, part in parts.items())
        else:
            with torch.no_grad():
                fake, real = self._last or self._generate(units, durations, speech, voices)
            self._last = None
            loss = torch.add(*self.discriminator_loss(*map(self.discriminator, (fake, real))))
            parts = {"discriminator": loss}
        return {
            "loss": loss,
            "stats": {f"loss_{name}": part.detach() for name, part in parts.items()},
            "weight": text_lengths.new_tensor(len(text)),
            "optim_idx": 0 if forward_generator else 1,
        }

    def inference(
        self,
        text: torch.Tensor,
        sids: torch.Tensor | None = None,
        durations: torch.Tensor | None = None,
        **unused: Any,
    ) -> dict[str, torch.Tensor]:
        voice = text.new_zeros(1) if sids is None else sids.view(1)
        if len(text) == 0:
            return {"wav": text.new_zeros(0, dtype=torch.float32), "duration": text}
        durations = self.generator.durations(text, voice) if durations is None else durations
        samples = self.generator(text.repeat_interleave(durations)[None], voice)
        return {"wav": samples.view(-1).clamp(-1, 1), "duration": durations}

    def _generate(
        self,
        units: torch.Tensor,
        durations: torch.Tensor,
        speech: torch.Tensor,
        voices: torch.Tensor,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """A random segment of each clip, generated and real. A short clip repeats to fill it."""
        frames, real, hop = [], [], self.generator.upsample_factor
        for clip_units, clip_durations, samples in zip(units, durations, speech, strict=True):
            clip = clip_units.repeat_interleave(clip_durations)
            start = int(torch.randint(max(1, len(clip) - self.segment_frames + 1), ()))
            index = torch.arange(start, start + self.segment_frames, device=clip.device) % len(clip)
            frames.append(clip[index])
            real.append(samples[: len(clip) * hop].view(-1, hop)[index].view(1, -1))
        return self.generator(torch.stack(frames), voices), torch.stack(real)

    def _generator_losses(self, fake: torch.Tensor, real: torch.Tensor) -> dict[str, torch.Tensor]:
        with torch.autocast(fake.device.type, enabled=False):
            parts = {"mel": self.mel_loss(fake, real)}
        if self.adversarial:
            on_fake = self.discriminator(fake)
            with torch.no_grad():
                on_real = self.discriminator(real)
            parts["adversarial"] = self.generator_adversarial_loss(on_fake)
            parts["feat_match"] = self.feature_loss(on_fake, on_real)
        return parts
