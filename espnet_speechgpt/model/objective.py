"""The LM's training objective, on packed rows."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from espnet2.lm.espnet_model import ESPnetLanguageModel

from espnet_speechgpt.model.error_rates import error_rates
from espnet_speechgpt.model.speech_lm import SpeechLM
from espnet_speechgpt.model.token_store import TASKS
from espnet_speechgpt.prompt.template import Role


def has(roles: torch.Tensor, role: Role) -> torch.Tensor:
    return roles.bitwise_and(int(role)).bool()


def restarting_positions(roles: torch.Tensor) -> torch.Tensor:
    """Position ids, which count from 0 at each sample's start."""
    index = torch.arange(roles.shape[1], device=roles.device).expand_as(roles)
    return index - torch.where(has(roles, Role.START), index, 0).cummax(1).values


class SpeechGPTModel(ESPnetLanguageModel):
    """Cross-entropy on the scored tokens, with two aids for small corpora.

    `unit_noise` is the share of heard units replaced at random. `ctc_weight` adds a CTC loss
    that makes the positions of heard units spell their transcript. It has a head of its own,
    or without `ctc_head` shares the LM's.
    """

    moves_batches = True  # so a trainer leaves them on the host

    def __init__(
        self,
        lm: SpeechLM,
        vocab_size: int | None = None,
        unit_noise: float = 0.0,
        ctc_weight: float = 0.0,
        ctc_head: bool = True,
    ) -> None:
        super().__init__(lm, lm.template.vocabulary.size)
        self.unit_noise, self.ctc_weight = unit_noise, ctc_weight
        if ctc_weight and ctc_head:
            lm.add_ctc_head()

    def forward(
        self,
        text: torch.Tensor,
        text_lengths: torch.Tensor | None = None,
        roles: torch.Tensor | None = None,
        tasks: torch.Tensor | None = None,
        seeds: torch.Tensor | None = None,
        **unused: object,
    ) -> tuple[torch.Tensor, dict[str, torch.Tensor], torch.Tensor]:
        """Return the mean loss, statistics, and the number of tokens that the mean is over.

        `seeds` make each row's noise its own, whichever rank and micro-batch it falls to.
        ESPnet's own LM task gives only `text` and `text_lengths`: one sample a row, all scored.
        """
        # What depends on the batch alone is worked out on the CPU, or a GPU would be waited for.
        device = self.lm.speech_embedding.weight.device
        move, text = partial(torch.Tensor.to, device=device, non_blocking=True), text.cpu()
        if roles is None:
            assert text_lengths is not None
            inside = torch.arange(text.shape[1]) < text_lengths.cpu()[:, None]
            roles, text = inside * int(Role.SCORED), text * inside
        roles, tasks = roles.cpu(), tasks if tasks is None else tasks.cpu()
        # Nothing after a row's last label has a say in the loss, so padding is never computed.
        used = has(roles, Role.SCORED).flip(1).cummax(1).values.flip(1)
        ids, positions = self._noisy(text, roles, seeds)[used], restarting_positions(roles)[used]
        states, text, roles = self.lm.packed_states(move(ids), positions), text[used], roles[used]
        scored = _places(has(roles, Role.SCORED) & (positions > 0))
        total, losses = self.lm.losses(states.index_select(0, move(scored - 1)), move(text[scored]))
        count = torch.tensor(len(scored))
        loss = total / count
        stats = {"loss": loss.detach()}
        if tasks is not None:
            task_of = tasks[used][scored]
            for index in task_of.unique().tolist():
                own = _places(task_of == index)
                stats[f"loss_{TASKS[index]}"] = losses[move(own)].mean()
                stats[f"count_loss_{TASKS[index]}"] = torch.tensor(len(own))
        if not self.training:
            stats |= self._error_rates(states, text, roles)
        elif self.ctc_weight:
            loss = loss + self.ctc_weight * self._ctc(states, text, roles) / count
        return loss, stats, move(count)

    def nll(
        self, text: torch.Tensor, text_lengths: torch.Tensor, max_length: int | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Each token's loss, for ESPnet's perplexity tools. Theirs adds a start and an end token
        that an LLM doesn't have; here the first token is only context."""
        width = max_length or text.shape[1]
        inside = torch.arange(width, device=text.device) < text_lengths[:, None]
        ids = F.pad(text, (0, width - text.shape[1])) * inside
        losses = F.cross_entropy(self.lm(ids[:, :-1])[0].mT, ids[:, 1:], reduction="none")
        return losses * inside[:, 1:], text_lengths - 1

    def _error_rates(
        self, states: torch.Tensor, text: torch.Tensor, roles: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        """Of the transcripts, each token guessed from the true ones before it, as in ESPnet."""
        spelled = has(roles, Role.TRANSCRIPT) & has(roles, Role.SCORED)
        if not spelled.any():
            return {}
        before = states.index_select(0, _places(spelled).to(states.device) - 1)
        logits = (self.lm.logits(rows)[:, : self.lm.first_unit] for rows in before.split(256))
        guessed = torch.cat([each.argmax(1) for each in logits]).cpu()
        decode, lengths = self.lm.template.vocabulary.decode, _run_lengths(spelled).tolist()
        both = (ids.split(lengths) for ids in (text[spelled], guessed))
        return error_rates(*([decode(ids.tolist()) for ids in texts] for texts in both))

    def _noisy(
        self, text: torch.Tensor, roles: torch.Tensor, seeds: torch.Tensor | None
    ) -> torch.Tensor:
        if not (self.unit_noise and self.training):
            return text
        units, length = self.lm.template.vocabulary.unit_ids, text.shape[1]
        seeds = torch.randint(1 << 32, [len(text)]) if seeds is None else seeds
        rngs = list(map(np.random.default_rng, seeds.tolist()))
        hit = text.new_tensor(np.stack([rng.random(length) < self.unit_noise for rng in rngs]))
        others = np.stack([rng.integers(units.start, units.stop, length) for rng in rngs])
        return torch.where(has(roles, Role.HEARD) & hit.bool(), text.new_tensor(others), text)

    def _ctc(self, states: torch.Tensor, text: torch.Tensor, roles: torch.Tensor) -> torch.Tensor:
        """The summed CTC loss. Every heard span is followed by its transcript."""
        heard, spelled = has(roles, Role.HEARD), has(roles, Role.TRANSCRIPT)
        if not heard.any():
            return states.new_zeros(())
        frames, letters = _run_lengths(heard), _run_lengths(spelled)
        move = partial(torch.Tensor.to, device=states.device, non_blocking=True)
        log_probs = self.lm.ctc_logits(states.index_select(0, move(_places(heard)))).log_softmax(-1)
        # CTC reads only the blank's and the targets' columns, but costs as much as it is given.
        blank = text.new_tensor([log_probs.shape[1] - 1])  # a marker, so never in a transcript
        columns, targets = torch.cat([text[spelled], blank]).unique(return_inverse=True)
        chosen = log_probs.index_select(1, move(columns))
        # Its gradient assumes that the columns sum to one, so one more holds the rest.
        rest = (1 - chosen.exp().sum(1, keepdim=True)).clamp(min=1e-6).log()
        padded = torch.nn.utils.rnn.pad_sequence(
            list(torch.cat([chosen, rest], 1).split(frames.tolist()))
        )
        return F.ctc_loss(
            padded, move(targets[:-1]), frames, letters, len(columns) - 1, "sum", zero_infinity=True
        )


def _places(mask: torch.Tensor) -> torch.Tensor:
    return mask.nonzero()[:, 0]


def _run_lengths(mask: torch.Tensor) -> torch.Tensor:
    values, lengths = mask.flatten().unique_consecutive(return_counts=True)
    return lengths[values]
