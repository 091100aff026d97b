"""The LLM as an ESPnet language model."""

import shutil
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from espnet2.lm.abs_model import AbsLM
from transformers import AutoModelForCausalLM, Cache, DynamicCache

from espnet_speechgpt.artefacts.pretrained import load_pretrained, read_config
from espnet_speechgpt.artefacts.weights import own_part, own_rows, whole
from espnet_speechgpt.artefacts.whole import whole_folder
from espnet_speechgpt.lm import lora as adapters
from espnet_speechgpt.lm.families import check_backbone
from espnet_speechgpt.lm.head_loss import head_loss
from espnet_speechgpt.lm.layer import packed_states, teach_packing
from espnet_speechgpt.lm.new_rows import HEAD, NewRows, with_change
from espnet_speechgpt.lm.quantized import keep_trainable, quantization
from espnet_speechgpt.lm.settings import LoraSettings
from espnet_speechgpt.lm.weight_files import WeightFiles, write_weights
from espnet_speechgpt.prompt.template import Template


class UnitLM(AbsLM):
    """A causal LLM whose vocabulary has units. `backbone` is an LM folder, as stage 8 writes.

    On the `meta` device it has no weights until `fill`, so that it can be sharded first.
    With `plain_layers` it trains through transformers' own code, which ours is tested against.
    """

    def __init__(
        self,
        vocab_size: int | None = None,
        backbone: str = "",
        lora: dict[str, Any] | None = None,
        base_bits: int | None = None,
        plain_layers: bool = False,
        dtype: str = "float32",
        device: str = "cpu",
    ) -> None:
        super().__init__()
        if base_bits and lora is None:
            raise ValueError("a base in 8 or 4 bits can't train: lm_conf.base_bits needs lora")
        self._backbone, self._adapted = Path(backbone), lora is not None
        self.template = Template.load(self._backbone)
        config = read_config(backbone)
        check_backbone(config, backbone)
        size = config.vocab_size
        if size != self.template.vocabulary.size or vocab_size not in (None, size):
            raise ValueError(
                f"{backbone} has {size} embeddings, which its vocabulary doesn't match"
            )
        options = {"dtype": getattr(torch, dtype), "attn_implementation": "sdpa"}
        if device == "meta":
            with torch.device("meta"):
                self.llm = AutoModelForCausalLM.from_config(config, **options)
        else:
            if base_bits:
                options["quantization_config"] = quantization(base_bits, options["dtype"])
            if base_bits or device != "cpu":  # each weight goes straight there
                options["device_map"] = device
            self.llm = load_pretrained(AutoModelForCausalLM, backbone, exact=True, **options)
            keep_trainable(self.llm)
        self._plain = plain_layers or config.attention_dropout > 0 or config.hidden_act != "silu"
        teach_packing(self.llm.get_decoder())
        self.new_rows: NewRows | None = None
        if lora is not None:
            settings = LoraSettings.parse(lora, "lm_conf.lora")
            if settings.new_rows:
                self.new_rows = NewRows(self.llm, self.template.vocabulary.unit_ids.start)
            self.llm = adapters.add_adapter(self.llm, settings)
            if device != "meta":
                self.llm.load_state_dict(adapters.first_values(self.llm), strict=False)

    def layers(self) -> torch.nn.ModuleList:
        return self.llm.get_decoder().layers

    def recompute_layers(self) -> None:
        self.llm.activation_checkpointing_enable()

    @torch.no_grad()
    def fill(self, device: torch.device) -> None:
        """Read the rows that this rank holds of each weight, and no others."""
        self.to_empty(device=device)
        files, fresh = WeightFiles(self._backbone), adapters.first_values(self.llm)
        for name, weight in self.llm.named_parameters():
            if len(part := own_part(weight)):
                rows, stored = own_rows(weight), adapters.name_in_base(name)
                part.copy_(fresh[name][rows] if name in fresh else files.read(stored, rows))
        for change in self._row_changes().values():
            change.zero_()
        decoder = self.llm.get_decoder()  # its frequencies are computed, not stored
        decoder.rotary_emb = type(decoder.rotary_emb)(self.llm.config).to(device)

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

    def packed_states(self, ids: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """(tokens,) -> (tokens, width), for samples that lie end to end."""
        if self._plain:
            return self.hidden_states(ids[None], positions[None])[0]
        return packed_states(self.llm.get_decoder(), ids, positions)

    def losses(
        self, states: torch.Tensor, targets: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The sum of the cross-entropies, and each one."""
        if self._plain:
            each = F.cross_entropy(self.logits(states), targets, reduction="none")
            return each.sum(), each.detach()
        return head_loss(states, self._head(), targets)

    def logits(self, hidden_states: torch.Tensor, first: int = 0) -> torch.Tensor:
        """For the ids from `first` on."""
        return F.linear(hidden_states, self._head()[first:].to(hidden_states.dtype)).float()

    def _head(self) -> torch.Tensor:
        return with_change(self.llm.get_output_embeddings().weight, self._row_changes().get(HEAD))

    def _row_changes(self) -> dict[str, torch.Tensor]:
        return self.new_rows.changes() if self.new_rows else {}

    def new_cache(self) -> Cache:
        return DynamicCache()  # it keeps what is past a sliding window, so it can be cut back

    def forward(self, input: torch.Tensor, hidden: Any = None) -> tuple[torch.Tensor, None]:
        return self.logits(self.hidden_states(input)), None

    def score(self, y: torch.Tensor, state: None, x: torch.Tensor) -> tuple[torch.Tensor, None]:
        """Log-probabilities of the token after `y`, for ESPnet's beam search."""
        return self.logits(self.hidden_states(y[None])[0, -1]).log_softmax(-1), None

    def save(self, output_dir: Path, writes: bool = True) -> None:
        """Write the LM folder `model`. Under LoRA, also write `adapter`, and merge it in.

        Every rank calls this, and one `writes`. That one holds a file's worth at a time.
        """
        weights: Iterator[tuple[str, torch.Tensor]]
        if self._adapted:
            adapter = adapters.adapter_weights(self.llm)
            changes = {name: whole(c.detach()).cpu() for name, c in self._row_changes().items()}
            if not writes:
                return
            with whole_folder(output_dir / "adapter") as folder:
                adapters.save_adapter(self.llm, adapter, folder)
            merged = adapters.merged(self.llm, adapter, WeightFiles(self._backbone))
            weights = ((name, with_change(weight, changes.get(name))) for name, weight in merged)
        else:
            weights = ((name, whole(p.detach()).cpu()) for name, p in self.llm.named_parameters())
            if not writes:
                deque(weights, maxlen=0)  # the writer needs our slices
                return
        with whole_folder(output_dir / "model") as folder:
            write_weights(folder, weights, 4 * WeightFiles(self._backbone).size())
            config = read_config(self._backbone)
            config.dtype = torch.float32
            config.save_pretrained(folder)
            shutil.copy(self._backbone / "generation_config.json", folder)
            self.template.save(folder)

    def load_trained(self, output_dir: Path) -> None:
        """Take the weights that `save` wrote."""
        if self._adapted:
            adapters.load_adapter(self.llm, output_dir / "adapter")
            before, after = WeightFiles(self._backbone), WeightFiles(output_dir / "model")
            for name, change in self._row_changes().items():
                if name in set(after):  # a tied head isn't stored
                    rows = slice(self.template.vocabulary.unit_ids.start, None)
                    change.data.copy_(after.read(name, rows) - before.read(name, rows))
        else:
            trained = load_pretrained(AutoModelForCausalLM, output_dir / "model")
            self.llm.load_state_dict(trained.state_dict())
