"""The rows of the units and markers, which train while LoRA keeps the rest of the tables frozen."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


class NewRows(nn.Module):
    """What training adds to each table from row `first` on. A tied head shares the embedding's."""

    def __init__(self, llm: Any, first: int) -> None:
        super().__init__()
        table, head = llm.get_input_embeddings().weight, llm.get_output_embeddings().weight
        self._first, zeros = first, torch.zeros_like(table[first:], dtype=torch.float32)
        self.embedding = nn.Parameter(zeros)
        self.head = None if head is table else nn.Parameter(zeros.clone())
        llm.get_input_embeddings().register_forward_hook(self._embed)

    def changes(self) -> dict[str, torch.Tensor]:
        """By the name of the weight that each is added to."""
        return {EMBEDDING: self.embedding, HEAD: self.embedding if self.head is None else self.head}

    def _embed(self, table: nn.Module, inputs: tuple[torch.Tensor], rows: torch.Tensor) -> Any:
        place = inputs[0] - self._first
        change = F.embedding(place.clamp(min=0), self.embedding) * (place >= 0)[..., None]
        return (rows + change).to(rows.dtype)


def with_change(table: torch.Tensor, change: torch.Tensor | None) -> torch.Tensor:
    """`table` with `change` added to its last rows, in float32."""
    if change is None:
        return table
    return torch.cat([table[: -len(change)].float(), table[-len(change) :] + change.float()])
