"""The LLM as an ESPnet language model."""

from pathlib import Path
from typing import Any

import torch
from espnet2.lm.abs_model import AbsLM
from transformers import AutoModelForCausalLM, Cache, DynamicCache

from espnet_speechgpt.artefacts.pretrained import load_pretrained
from espnet_speechgpt.artefacts.whole import whole_folder
from espnet_speechgpt.lm.backbone import check_backbone
from espnet_speechgpt.lm.lora import LoraSettings, add_adapter, load_adapter, save_adapter
from espnet_speechgpt.prompt.template import Template


class UnitLM(AbsLM):
    """A causal LLM whose vocabulary has units. `backbone` is an LM folder, as stage 8 writes."""

    def __init__(
        self,
        vocab_size: int | None = None,
        backbone: str = "",
        lora: dict[str, Any] | None = None,
        attention: str = "sdpa",
        dtype: str = "float32",
    ) -> None:
        super().__init__()
        if attention not in ("sdpa", "eager"):  # transformers would fetch any other as a kernel
            raise ValueError(f"attention must be sdpa or eager, not {attention!r}")
        self.template = Template.load(Path(backbone))
        self.llm = load_pretrained(
            AutoModelForCausalLM,
            backbone,
            dtype=getattr(torch, dtype),
            attn_implementation=attention,
        )
        check_backbone(self.llm.config, backbone)
        size = self.llm.config.vocab_size
        if size != self.template.vocabulary.size or vocab_size not in (None, size):
            raise ValueError(
                f"{backbone} has {size} embeddings, which its vocabulary doesn't match"
            )
        self._adapted = lora is not None
        if lora is not None:
            self.llm = add_adapter(self.llm, LoraSettings.parse(lora, "lm_conf.lora"))

    def hidden_states(
        self,
        ids: torch.Tensor,
        positions: torch.Tensor | None = None,
        mask: torch.Tensor | None = None,
        cache: Cache | None = None,
    ) -> torch.Tensor:
        """(batch, length) -> (batch, length, width).

        Without a mask or a cache, attention starts afresh wherever `positions` does.
        """
        return self.llm.get_decoder()(
            input_ids=ids,
            position_ids=positions,
            attention_mask=mask,
            cache=cache,
            use_cache=cache is not None,
        ).last_hidden_state

    def logits(self, hidden_states: torch.Tensor) -> torch.Tensor:
        return self.llm.get_output_embeddings()(hidden_states).float()

    def new_cache(self) -> Cache:
        return DynamicCache(config=self.llm.config)

    def forward(self, input: torch.Tensor, hidden: Any = None) -> tuple[torch.Tensor, None]:
        return self.logits(self.hidden_states(input)), None

    def score(self, y: torch.Tensor, state: None, x: torch.Tensor) -> tuple[torch.Tensor, None]:
        """Log-probabilities of the token after `y`, for ESPnet's beam search."""
        return self.logits(self.hidden_states(y[None])[0, -1]).log_softmax(-1), None

    def save(self, output_dir: Path) -> None:
        """Write the LM folder `model`. Under LoRA, also write `adapter`, and merge it in."""
        if self._adapted:
            with whole_folder(output_dir / "adapter") as folder:
                save_adapter(self.llm, folder)
            self.llm, self._adapted = self.llm.merge_and_unload(), False
        with whole_folder(output_dir / "model") as folder:
            self.llm.save_pretrained(folder)
            self.template.save(folder)

    def load_trained(self, output_dir: Path) -> None:
        """Take the weights that `save` wrote."""
        if self._adapted:
            load_adapter(self.llm, output_dir / "adapter")
        else:
            trained = load_pretrained(AutoModelForCausalLM, output_dir / "model")
            self.llm.load_state_dict(trained.state_dict())
