"""Convolution layers over sequences laid end to end, so that no padding is computed."""

import torch
import torch.nn.functional as F
from torch import nn

KERNEL = 5
ROUNDED_TO = 32  # rows: a CPU's kernels are built for each shape


class Packing:
    """Where each sequence's steps lie in one row, with gaps that no convolution reaches across."""

    def __init__(self, lengths: torch.Tensor) -> None:
        self.lengths, self.owners = lengths, torch.repeat_interleave(lengths)  # (steps,)
        steps = torch.arange(len(self.owners), device=lengths.device)
        self._places = steps + self.owners * (KERNEL // 2)
        size = len(steps) + len(lengths) * (KERNEL // 2)
        self.mask = torch.zeros(size + -size % ROUNDED_TO, 1, dtype=torch.bool, device=steps.device)
        self.mask[self._places] = True

    def pack(self, steps: torch.Tensor) -> torch.Tensor:
        """(steps, width) -> (row, width)."""
        return steps.new_zeros(len(self.mask), steps.shape[1]).index_copy(0, self._places, steps)

    def unpack(self, row: torch.Tensor) -> torch.Tensor:
        return row.index_select(0, self._places)


class ConvStack(nn.Module):
    """ConvNeXt blocks and a last norm: (row, width) -> (row, width)."""

    def __init__(self, width: int, layers: int, expansion: int = 2, dropout: float = 0) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(_Block(width, expansion, dropout) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.receptive_field = layers * (KERNEL // 2)  # steps on each side

    def forward(self, row: torch.Tensor, packing: Packing) -> torch.Tensor:
        for block in self.blocks:
            row = row + block(row * packing.mask)
        return self.norm(row)


class _Block(nn.Module):
    def __init__(self, width: int, expansion: int, dropout: float) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, (1, KERNEL), padding=(0, KERNEL // 2), groups=width)
        self.norm, self._dropout = nn.LayerNorm(width), dropout
        self.up, self.down = (
            nn.Linear(width, expansion * width),
            nn.Linear(expansion * width, width),
        )

    def forward(self, row: torch.Tensor) -> torch.Tensor:
        # As an image with its channels last, which needs no transposing.
        mixed = self.conv(row[None, None].permute(0, 3, 1, 2))[0, :, 0].T
        return F.dropout(self.down(F.gelu(self.up(self.norm(mixed)))), self._dropout, self.training)


def ctc_loss(
    logits: torch.Tensor, lengths: torch.Tensor, targets: torch.Tensor, target_lengths: torch.Tensor
) -> torch.Tensor:
    """Each one's CTC loss, for sequences end to end. The blank is class 0."""
    padded = nn.utils.rnn.pad_sequence(list(logits.float().log_softmax(-1).split(lengths.tolist())))
    return F.ctc_loss(padded, targets, lengths, target_lengths, 0, "none", zero_infinity=True)
