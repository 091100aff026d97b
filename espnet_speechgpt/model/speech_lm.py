"""The one definition of the model, which training, decoding and export all use."""

import copy
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from espnet2.lm.abs_model import AbsLM
from torch import nn

from espnet_speechgpt.artefacts.pretrained import load_pretrained, read_config
from espnet_speechgpt.artefacts.weights import check_same_names, read_weights
from espnet_speechgpt.model import packed_attention
from espnet_speechgpt.model.architectures import (
    FAST_TRAINING,
    check_backbone,
    context_length,
    finish_logits,
    has_static_shapes,
)
from espnet_speechgpt.model.head_loss import head_loss
from espnet_speechgpt.model.lora import add_lora
from espnet_speechgpt.model.quantized import keep_trainable, quantization
from espnet_speechgpt.model.settings import LoraSettings
from espnet_speechgpt.model.weight_files import WeightFiles
from espnet_speechgpt.prompt.template import Template

SPEECH_WEIGHTS = "speech.safetensors"  # in an LM folder: what transformers' class has no place for


class SpeechLM(AbsLM):
    """An unpatched transformers causal LM, with an embedding and a head for units and markers.

    `backbone` is an LM folder, as stage 8 writes. There the text and speech tables are joined, so
    that transformers can open it too. On the `meta` device there are no weights until
    `storage.fill`, so that they can be sharded first. `llm` is a back end's stand-in for the
    transformers model.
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
        llm: Any = None,
    ) -> None:
        super().__init__()
        if base_bits and lora is None:
            raise ValueError("a base in 8 or 4 bits can't train: lm_conf.base_bits needs lora")
        self.folder, self.has_lora = Path(backbone), lora is not None
        self.template, config = Template.load(self.folder), read_config(backbone)
        size, self.first_unit = config.vocab_size, self.template.vocabulary.unit_ids.start
        if size != self.template.vocabulary.size or vocab_size not in (None, size):
            raise ValueError(
                f"{backbone} has {size} embeddings, which its vocabulary doesn't match"
            )
        self.context_length = context_length(config)
        self._config = config
        self.fast_training = (
            config.model_type in FAST_TRAINING
            and not (plain_layers or getattr(config, "final_logit_softcapping", None))
            and not config.attention_dropout
        )
        self.llm = llm or self._load_llm(config, getattr(torch, dtype), device, base_bits)
        self._split_tables()
        self.ctc_head: nn.Linear | None = None
        if (path := self.folder / SPEECH_WEIGHTS).exists():
            check_same_names(set(read_weights(path)), {"ctc_head.weight"}, path)
            self.add_ctc_head()
        if lora is not None:
            settings = LoraSettings.parse(lora, "lm_conf.lora")
            self.llm = add_lora(self.llm, settings)
            for name, weight in self.speech_parameters().items():
                # Only a frozen base is held rounded.
                exact = weight.data.float() if weight.is_meta else self.stored(name).float()
                weight.requires_grad_(settings.new_rows).data = exact.to(weight.device)

    def _load_llm(self, config: Any, dtype: torch.dtype, device: str, bits: int | None) -> Any:
        from accelerate import init_empty_weights
        from transformers import AutoModelForCausalLM

        check_backbone(config, self.folder)
        options: dict[str, Any] = {"config": config, "dtype": dtype}
        if self.fast_training:
            options["attn_implementation"] = packed_attention.register()
        if device == "meta":
            with init_empty_weights():  # buffers are computed, not stored, so they stay real
                llm = AutoModelForCausalLM.from_config(**options)
            llm.tie_weights()
            return llm
        if bits:
            options["quantization_config"] = quantization(bits, dtype)
        if bits or device != "cpu":  # each weight goes straight there
            options["device_map"] = device
        llm = load_pretrained(AutoModelForCausalLM, self.folder, exact=True, **options)
        keep_trainable(llm)
        return llm

    def _split_tables(self) -> None:
        """Move the rows from the first unit on into modules of the same class, tied alike."""
        tables = self.llm.get_input_embeddings(), self.llm.get_output_embeddings()
        joined = dict.fromkeys(chain(*(table.parameters() for table in tables)))
        text = {p: nn.Parameter(p.data[: self.first_unit]) for p in joined}
        speech = {p: nn.Parameter(p.data[self.first_unit :].clone()) for p in joined}
        names = {p: name for name, p in self.llm.named_parameters()}
        self._head_name = names[tables[1].weight]
        self.speech_embedding, self.speech_head = copy.deepcopy(
            tables, {id(p): rows for p, rows in speech.items()}
        )
        for table in tables:
            for name, p in list(table.named_parameters()):
                setattr(table, name, text[p])
        own_names = {p: name for name, p in self.named_parameters()}
        # For each speech table, the name of the stored table whose last rows it is.
        self.joined_names = {own_names[speech[p]]: names[p] for p in joined}

    def add_ctc_head(self) -> None:
        """Give CTC a head of its own, whose last row is the blank. A new one copies the LM's."""
        if self.ctc_head is None:
            like = self.speech_head.weight
            self.ctc_head = nn.Linear(1, 1, bias=False, device="meta")
            values = like.new_empty(self.template.vocabulary.size, like.shape[1])
            if not like.is_meta:
                values.copy_(self.stored("ctc_head.weight"))
            self.ctc_head.weight = nn.Parameter(values, like.requires_grad)

    def speech_parameters(self) -> dict[str, nn.Parameter]:
        """The parameters that are not the backbone's, by name."""
        return {name: p for name, p in self.named_parameters() if not name.startswith("llm.")}

    def stored(self, name: str, rows: slice = slice(None), folder: Path | None = None) -> Any:
        """Read `rows` of a speech parameter from an LM folder, by default the starting one."""
        files = WeightFiles(folder := folder or self.folder)
        if name in self.joined_names:
            stop = rows.stop and self.first_unit + rows.stop
            rows = slice(self.first_unit + (rows.start or 0), stop)
            return files.read(self.joined_names[name], rows)
        if (folder / SPEECH_WEIGHTS).exists():
            return read_weights(folder / SPEECH_WEIGHTS)[name][rows]
        return files.read(self._head_name, rows)

    def embed(self, ids: torch.Tensor) -> torch.Tensor:
        """(...) -> (..., width)."""
        text = self.llm.get_input_embeddings()(ids.clamp(max=self.first_unit - 1))
        speech = self.speech_embedding((ids - self.first_unit).clamp(min=0))
        return torch.where((ids < self.first_unit)[..., None], text, speech.to(text.dtype))

    def hidden_states(self, ids: torch.Tensor, **options: Any) -> torch.Tensor:
        """(batch, length) -> (batch, length, width). `options` go to the backbone."""
        decoder = self.llm.get_decoder()
        return decoder(inputs_embeds=self.embed(ids), use_cache=False, **options).last_hidden_state

    def packed_states(self, ids: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """(tokens,) -> (tokens, width), for samples end to end. Each starts at position 0."""
        if not self.fast_training:
            return self.hidden_states(ids[None], position_ids=positions[None].to(ids.device))[0]
        padded, options = packed_attention.inputs(ids, positions)
        return self.hidden_states(padded, **options)[0, : len(ids)]

    def layers(self) -> list[nn.Module]:
        return [m for m in self.llm.modules() if type(m).__name__ in self.llm._no_split_modules]

    def compile_layers(self) -> None:
        """Fuse each layer's small kernels for training, where it can be. One graph serves all."""
        if self.fast_training and has_static_shapes(self._config):
            for layer in self.layers():
                layer.compile(dynamic=True)

    def logits(self, states: torch.Tensor, speech_only: bool = False) -> torch.Tensor:
        """(..., width) -> (..., vocabulary), or with `speech_only` from the first unit on."""
        logits = self.speech_head(states)
        if not speech_only:
            logits = torch.cat([self.llm.get_output_embeddings()(states), logits], -1)
        return finish_logits(logits, self._config)

    def ctc_logits(self, states: torch.Tensor) -> torch.Tensor:
        """(..., width) -> (..., vocabulary). Without a CTC head, the LM's head serves."""
        return self.logits(states) if self.ctc_head is None else self.ctc_head(states).float()

    def losses(
        self, states: torch.Tensor, targets: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return (the sum of the cross-entropies, each one without its gradient)."""
        if self.fast_training:
            heads = self.llm.get_output_embeddings().weight, self.speech_head.weight
            return head_loss(states, heads, targets)
        losses = nn.functional.cross_entropy(self.logits(states), targets, reduction="none")
        return losses.sum(), losses.detach()

    def forward(self, input: torch.Tensor, hidden: Any = None) -> tuple[torch.Tensor, None]:
        return self.logits(self.hidden_states(input)), None

    def score(self, y: torch.Tensor, state: None, x: torch.Tensor) -> tuple[torch.Tensor, None]:
        """Log-probabilities of the token after `y`, for ESPnet's beam search."""
        return self.logits(self.hidden_states(y[None])[0, -1]).log_softmax(-1), None

    @torch.no_grad()
    def verify(self, name: str) -> None:
        """Refuse a backbone whose own logits we don't reproduce, or that mixes packed samples."""
        ids, positions = torch.arange(1, 9), torch.arange(8) % 4
        after_one, after_another = (
            self.logits(self.packed_states(torch.cat([first, ids[4:]]), positions)[4:])
            for first in (ids[:4], ids[:4].flip(0))
        )
        own = self.llm(ids[None, 4:]).logits[0].float()
        faults = {
            "keeps a state from one packed sample to the next": (after_one, after_another, 1e-3),
            "computes its logits in a way of its own": (after_one[:, : self.first_unit], own, 0.1),
        }
        for fault, (actual, expected, tolerance) in faults.items():
            if (actual - expected).norm() > tolerance * expected.norm():
                raise ValueError(f"{name} can't be a backbone: it {fault}")
