"""The speech output layers: a clause's letters in, a unit for each of its frames out, all at once.

Letters are expanded by predicted durations, so the speech can neither loop nor skip.
"""

import torch
import torch.nn.functional as F
from torch import nn

from espnet_speechgpt.model.frozen.blocks import ConvStack, Packing
from espnet_speechgpt.model.frozen.settings import OutputDescription

PHONES_A_LETTER = 2  # the most, as in "x"
MAX_DURATION = 50  # frames; bounds the audio that badly trained layers can ask for


class SpeechOutputLayers(nn.Module):
    def __init__(self, description: OutputDescription) -> None:
        super().__init__()
        self.description, self.alphabet = description, description.alphabet
        settings, width = description.settings, description.settings.width
        phones = PHONES_A_LETTER * (len(description.phones) + 1)

        def stack(layers: int) -> ConvStack:
            return ConvStack(width, layers, settings.expansion, settings.dropout)

        self.letters = nn.Embedding(self.alphabet.size_with_marks, width)
        self.voices = nn.Embedding(len(description.voices), width)
        self.spelling, self.timing = stack(settings.spelling_layers), stack(settings.timing_layers)
        self.to_phones, self.from_phones = nn.Linear(width, phones), nn.Linear(phones, width)
        self.duration, self.place = nn.Linear(width, 1), nn.Linear(3, width)
        self.frames, self.units = (
            stack(settings.frame_layers),
            nn.Linear(width, description.num_units),
        )
        nn.init.zeros_(self.voices.weight)
        nn.init.normal_(self.from_phones.weight)

    def spell(
        self, letters: torch.Tensor, packing: Packing, added: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """(letters,) -> packed states, and packed (row, PHONES_A_LETTER, phones) logits.

        `added` is (letters, width): what the LLM's states say of each.
        """
        embedded = self.letters(letters) if added is None else self.letters(letters) + added
        states = self.spelling(packing.pack(embedded), packing)
        return states, self.to_phones(states).unflatten(1, (PHONES_A_LETTER, -1))

    def encode(
        self,
        letters: torch.Tensor,
        lengths: torch.Tensor,
        voices: torch.Tensor,
        added: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each letter's state and phone logits, for clauses end to end."""
        packing = Packing(lengths)
        states, phones = self.spell(letters, packing, added)
        if self.description.phones:
            states = F.dropout(states, self.description.settings.spelling_dropout, self.training)
            states = states + self.from_phones(phones.softmax(-1).flatten(1))
        states = self.timing(states + packing.pack(self.voices(voices[packing.owners])), packing)
        return packing.unpack(states), packing.unpack(phones)

    def log_durations(self, states: torch.Tensor) -> torch.Tensor:
        """The log of each letter's expected frames."""
        return self.duration(states)[:, 0].float() + 1

    def decode(
        self, states: torch.Tensor, durations: torch.Tensor, lengths: torch.Tensor
    ) -> torch.Tensor:
        """Letters' states and durations, and each clause's frames -> (frames, units) logits."""
        letter, packing = torch.repeat_interleave(durations), Packing(lengths)
        since = torch.arange(len(letter), device=letter.device) + 0.5
        since, lasts = since - (durations.cumsum(0) - durations)[letter], durations[letter]
        place = torch.stack([2 * since / lasts - 1, since.log(), (lasts - since).log()], 1)
        frames = self.frames(
            packing.pack(states.index_select(0, letter) + self.place(place)), packing
        )
        return packing.unpack(self.units(frames)).float()

    def forward(
        self, said: str, voice: int, added: torch.Tensor | None = None, is_whole: bool = True
    ) -> torch.Tensor:
        """What `Alphabet.to_say` gave -> (frames,) units, less those that its rest could change."""
        letters = torch.tensor(self.alphabet.encode(said), device=self.letters.weight.device)
        one = letters.new_tensor
        states, _ = self.encode(letters, one([len(letters)]), one([voice]), added)
        # The ends are rounded, not the durations, so that the errors don't add up.
        ends = self.log_durations(states).exp().clamp(1, MAX_DURATION).cumsum(0).round().long()
        durations = ends.diff(prepend=one([0])).clamp(min=1)
        units = self.decode(states, durations, durations.sum()[None]).argmax(1)
        if is_whole:
            return units
        unsure = 1 + self.spelling.receptive_field + self.timing.receptive_field  # with the blank
        return units[: max(0, int(durations[:-unsure].sum()) - self.frames.receptive_field)]
