"""What each part of the frozen way learns. Each takes a micro-batch of examples."""

from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from espnet2.train.abs_espnet_model import AbsESPnetModel
from torch import nn

from espnet_speechgpt.model import lora
from espnet_speechgpt.model.error_rates import error_rates
from espnet_speechgpt.model.frozen.alignment import align
from espnet_speechgpt.model.frozen.blocks import Packing, ctc_loss
from espnet_speechgpt.model.frozen.connections import Connections, Written
from espnet_speechgpt.model.frozen.examples import (
    HeardExample,
    Pronunciation,
    SpokenExample,
    TurnExample,
)
from espnet_speechgpt.model.frozen.input_layers import Heard, SpeechInputLayers
from espnet_speechgpt.model.frozen.lm import FrozenLM
from espnet_speechgpt.model.frozen.output_layers import PHONES_A_LETTER, SpeechOutputLayers
from espnet_speechgpt.model.frozen.settings import ALIGNER, ConnectionSettings
from espnet_speechgpt.model.frozen.storage import save_layers
from espnet_speechgpt.prompt.chat import Context
from espnet_speechgpt.prompt.conversation import Exchange

type Losses = dict[str, torch.Tensor]


class Objective(AbsESPnetModel):
    """A part of the model with its losses."""

    def losses(self, **examples: Any) -> tuple[torch.Tensor, Losses]:
        """Return (the loss, its parts for the log)."""
        raise NotImplementedError

    def save(self, folder: Path) -> None:
        raise NotImplementedError

    def forward(self, seeds: object = None, **examples: Any) -> tuple[torch.Tensor, Losses, int]:
        loss, shown = self.losses(**examples)
        # Ranks expect a gradient for every weight, also one that this batch didn't reach.
        loss = loss + 0 * sum(p.flatten()[0] for p in self.parameters() if p.requires_grad)
        return loss, {name: value.detach() for name, value in (shown | {"loss": loss}).items()}, 1

    def collect_feats(self, **batch: Any) -> dict[str, torch.Tensor]:
        return {}


def _joined(like: nn.Module, rows: Iterable[Sequence[int]]) -> tuple[torch.Tensor, torch.Tensor]:
    """Return (the rows end to end, their lengths), on the device of `like`."""
    rows, device = list(rows), next(like.parameters()).device
    values, lengths = list(chain(*rows)), list(map(len, rows))
    return torch.tensor(values, dtype=torch.long, device=device), torch.tensor(
        lengths, device=device
    )


def _hear(
    layers: SpeechInputLayers, heard: list[HeardExample], unit_dropout: float
) -> tuple[Heard, torch.Tensor]:
    (units, sizes), streams = _joined(layers, (h.units for h in heard)), layers.streams
    return layers(units.view(-1, streams), sizes // streams, unit_dropout), sizes // streams


class Listening(Objective):
    """CTC on letters."""

    def __init__(self, layers: SpeechInputLayers) -> None:
        super().__init__()
        self.layers = layers

    def losses(self, heard: list[HeardExample]) -> tuple[torch.Tensor, Losses]:  # type: ignore[override]
        layers = self.layers
        output, frames = _hear(
            layers, heard, layers.description.settings.unit_dropout * self.training
        )
        letters = _joined(layers, (layers.alphabet.encode(h.letters) for h in heard))
        # Each utterance weighs the same, or a word said alone would count for nothing.
        loss = (ctc_loss(output.logits, frames, *letters) / letters[1]).mean()
        if self.training:
            return loss, {}
        each = map(Heard, *(part.split(frames.tolist()) for part in output))
        hypotheses = [one.greedy(layers.alphabet)[0] for one in each]
        return loss, error_rates([example.letters for example in heard], hypotheses)

    def save(self, folder: Path) -> None:
        save_layers(self.layers, folder)


class Speaking(Objective):
    """Each frame's unit, each letter's duration, and with a lexicon each word's phones.

    The durations come from the alignment under which the letters best predict their frames' units.
    """

    def __init__(self, layers: SpeechOutputLayers) -> None:
        super().__init__()
        self.layers = layers
        self.aligner = nn.Linear(layers.units.in_features, layers.units.out_features)

    def losses(  # type: ignore[override]
        self,
        spoken: list[SpokenExample],
        words: Sequence[Pronunciation] = (),
        added: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, Losses]:
        layers = self.layers
        letters, lengths = _joined(layers, (layers.alphabet.encode(s.letters) for s in spoken))
        units, frames = _joined(layers, (s.units for s in spoken))
        states, phones = layers.encode(
            letters, lengths, units.new_tensor([s.voice for s in spoken]), added
        )
        sounds = self.aligner(states).float().log_softmax(1)
        parts = zip(
            *(
                each.cpu().split(n.tolist())
                for each, n in ((sounds.detach(), lengths), (units, frames))
            ),
            strict=True,
        )
        durations = torch.cat([torch.from_numpy(align(a.numpy(), b.numpy())) for a, b in parts]).to(
            units
        )
        logits, predicted = layers.decode(states, durations, frames), layers.log_durations(states)
        losses = {
            "loss_units": F.cross_entropy(logits, units),
            "loss_alignment": -sounds[torch.repeat_interleave(durations), units].mean(),
            # Poisson's deviance is least at the plain mean, so the speech keeps its pace.
            "loss_duration": (
                predicted.exp() - durations + durations * (durations.log() - predicted)
            ).mean(),
        }
        loss = sum(losses.values(), logits.new_zeros(()))
        if words:
            losses["loss_phones"] = self._pronunciation(spoken, phones, lengths, words)
            loss = loss + layers.description.settings.pronunciation_weight * losses["loss_phones"]
        return loss, losses

    def _pronunciation(
        self,
        spoken: list[SpokenExample],
        phones: torch.Tensor,
        lengths: torch.Tensor,
        words: Sequence[Pronunciation],
    ) -> torch.Tensor:
        """CTC on the phones of the clips, and of words from the lexicon, which need no audio."""
        layers = self.layers
        letters, sizes = _joined(layers, (layers.alphabet.encode(f" {w.letters} ") for w in words))
        packing = Packing(sizes)
        rows = [*phones.split(lengths.tolist())]
        rows += packing.unpack(layers.spell(letters, packing)[1]).split(sizes.tolist())
        targets = [each.phones for each in spoken] + [each.phones for each in words]
        known = [(row, target) for row, target in zip(rows, targets, strict=True) if target]
        slots = lengths.new_tensor([PHONES_A_LETTER * len(row) for row, _ in known])
        logits = torch.cat([row for row, _ in known]).flatten(0, 1)
        said, counts = _joined(layers, (target for _, target in known))
        return ctc_loss(logits, slots, said, counts).sum() / len(said)

    def save(self, folder: Path) -> None:
        save_layers(self.layers, folder)
        save_layers(self.aligner, folder, ALIGNER)


class Connecting(Objective):
    """Only the connections learn, through the LLM.

    Given the input layers' own transcript and states, the LLM should go on as it would after the
    true transcript. And its states should help the output layers to their units.
    """

    def __init__(
        self,
        lm: FrozenLM,
        input_layers: SpeechInputLayers,
        speaking: Speaking,
        settings: ConnectionSettings,
    ) -> None:
        super().__init__()
        self.lm, self.input_layers, self.speaking = lm, input_layers, speaking
        self.requires_grad_(False)
        widths = input_layers.units.embedding_dim, lm.width, speaking.layers.letters.embedding_dim
        self.connections, self._settings = Connections(*widths), settings

    def train(self, mode: bool = True) -> "Connecting":
        return super().train(False)  # every part that has dropout is frozen

    def losses(  # type: ignore[override]
        self, heard: list[HeardExample], spoken: list[SpokenExample]
    ) -> tuple[torch.Tensor, Losses]:
        losses = {"loss_heard": self._heard(heard), "loss_written": self._written(spoken)}
        return losses["loss_heard"] + losses["loss_written"], losses

    def _heard(self, examples: list[HeardExample]) -> torch.Tensor:
        """The KL divergence over an answer that repeats the true words, so that each one counts."""
        lm, layers = self.lm, self.input_layers
        output, frames = _hear(layers, examples, self._settings.unit_dropout)
        each = map(Heard, *(part.split(frames.tolist()) for part in output))
        true, misheard, added, scored = [], [], [], []
        for example, heard in zip(examples, each, strict=True):
            words, transcript = example.letters.strip(), heard.greedy(layers.alphabet)[0].strip()
            tokens, start = lm.chat.answered(Context(""), words, words)
            prompt = lm.chat.prompt(Context(""), transcript)
            true.append(tokens.ids[:-1])
            misheard.append(prompt.ids + tokens.ids[start:-1])
            added.append(
                self.connections.into_llm(heard, layers.alphabet, transcript, prompt.spans)
            )
            scored.append(len(tokens.ids) - start)

        def log_probs(states: list[torch.Tensor]) -> torch.Tensor:
            last = [rows[-count:] for rows, count in zip(states, scored, strict=True)]
            return lm.logits(torch.cat(last)).log_softmax(1)

        with torch.no_grad():
            expected = log_probs(lm.hidden_states(true))
        actual = log_probs(lm.hidden_states(misheard, added))
        return F.kl_div(actual, expected, reduction="batchmean", log_target=True)

    def _written(self, spoken: list[SpokenExample]) -> torch.Tensor:
        turns = [self.lm.chat.answered(Context(""), "", each.text) for each in spoken]
        with torch.no_grad():
            states = self.lm.hidden_states([tokens.ids[:-1] for tokens, _ in turns])
        added = []
        for example, (tokens, start), rows in zip(spoken, turns, states, strict=True):
            written = Written(
                example.text, [end for _, end in tokens.spans[start:-1]], rows[start:]
            )
            added.append(self.connections.from_llm(written, example.letters))
        losses = self.speaking.losses(spoken, added=torch.cat(added))[1]
        return losses["loss_units"] + losses["loss_duration"]

    def save(self, folder: Path) -> None:
        save_layers(self.connections, folder)


class Answering(Objective):
    """Cross-entropy on the answers of typed dialogues, for an adapter on the LLM."""

    def __init__(self, lm: FrozenLM, settings: Any, system: str) -> None:
        super().__init__()
        lm.llm = lora.add_lora(lm.llm, settings)
        self.lm, self._system = lm, system

    def losses(self, turns: list[TurnExample]) -> tuple[torch.Tensor, Losses]:  # type: ignore[override]
        lm, samples = self.lm, []
        for history, question, answer, system in turns:
            context = Context(system or self._system, [Exchange(*turn) for turn in history])
            samples.append(lm.chat.answered(context, question, answer))
        states = lm.hidden_states([tokens.ids[:-1] for tokens, _ in samples])
        scored = [rows[start - 1 :] for rows, (_, start) in zip(states, samples, strict=True)]
        targets = _joined(lm, (tokens.ids[start:] for tokens, start in samples))[0]
        loss = F.cross_entropy(lm.logits(torch.cat(scored)), targets)
        return loss, {}

    def save(self, folder: Path) -> None:
        lora.save_adapter(self.lm.llm, lora.adapter_weights(self.lm.llm), folder)
