"""Text-to-unit's loss, as an ESPnet model."""

from typing import Any

import torch
import torch.nn.functional as F
from espnet2.train.abs_espnet_model import AbsESPnetModel

from espnet_speechgpt.settings import construct
from espnet_speechgpt.text2unit.description import Description
from espnet_speechgpt.text2unit.transformer import Transformer


class TextToUnitModel(AbsESPnetModel):
    """Cross-entropy on units. `unit_noise` replaces earlier ones, so that the text counts."""

    def __init__(
        self,
        description: Description,
        transformer_conf: dict[str, Any] | None = None,
        label_smoothing: float = 0.1,
        unit_noise: float = 0.0,
    ) -> None:
        super().__init__()
        self.description, self.transformer_conf = description, transformer_conf or {}
        self.label_smoothing, self.unit_noise = label_smoothing, unit_noise
        conf, sizes = self.transformer_conf, description.sizes()
        self.transformer = construct(Transformer, conf, "transformer_conf", **sizes)

    def forward(
        self,
        text: torch.Tensor,
        text_lengths: torch.Tensor,
        src_text: torch.Tensor,
        src_text_lengths: torch.Tensor,
        **unused: object,
    ) -> tuple[torch.Tensor, dict[str, torch.Tensor], torch.Tensor]:
        """`text` is the units. Returns the mean loss, statistics, and what the mean is over."""
        end, positions = self.transformer.end, torch.arange(text.shape[1] + 1, device=text.device)
        targets = torch.where(positions < text_lengths[:, None], F.pad(text, (0, 1)), end)
        earlier, scored = targets[:, :-1], positions <= text_lengths[:, None]
        if self.unit_noise and self.training:
            num_units = self.description.facts.num_units
            hit = torch.rand(earlier.shape, device=text.device) < self.unit_noise
            earlier = torch.where(
                hit & (earlier < num_units), torch.randint_like(earlier, num_units), earlier
            )
        state = self.transformer.encode(src_text, src_text_lengths)
        logits = self.transformer.decode(F.pad(earlier, (1, 0), value=end), state)[scored]
        loss = F.cross_entropy(logits, targets[scored], label_smoothing=self.label_smoothing)
        accuracy = (logits.argmax(1) == targets[scored]).float().mean()
        return loss, {"loss": loss.detach(), "accuracy": accuracy}, scored.sum()

    def collect_feats(self, **batch: torch.Tensor) -> dict[str, torch.Tensor]:
        return {}  # there are no features to take statistics of
