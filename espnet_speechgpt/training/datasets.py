"""What the LM and the vocoder train on."""

from pathlib import Path

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from espnet_speechgpt.corpus.formatted import FormattedSet, read_formatted
from espnet_speechgpt.corpus.tables import IndexedTable
from espnet_speechgpt.lm.store import TokenStore
from espnet_speechgpt.training.batches import Batch
from espnet_speechgpt.units.codebook import check_units
from espnet_speechgpt.units.dump import UnitDump, parse_numbers


class TokenRows:
    def __init__(self, store: TokenStore) -> None:
        self._rows = store.rows

    def __len__(self) -> int:
        return len(self._rows)

    def batch(self, indices: list[int]) -> Batch:
        rows = self._rows[indices]
        fields = {"text": "id", "roles": "role", "tasks": "task"}
        return {name: torch.from_numpy(rows[f].astype(np.int64)) for name, f in fields.items()}


class Clips:
    """Audio with its units. A speaker who isn't among `voices` counts as the first voice."""

    def __init__(self, audio: Path, units: Path, voices: list[str]) -> None:
        dump = UnitDump(units)
        dump.check_made_from(FormattedSet(audio))
        self._audio, self._num_units = audio, dump.num_units
        self._voices = {voice: index for index, voice in enumerate(voices)}
        self._names, self._speakers = (IndexedTable(audio / n) for n in ("wav.scp", "utt2spk"))
        self._units, self._durations = (IndexedTable(units / n) for n in ("units", "durations"))

    def __len__(self) -> int:
        return len(self._names)

    def batch(self, indices: list[int]) -> Batch:
        units = [parse_numbers(self._units[index]) for index in indices]
        for clip in units:
            check_units(clip, self._num_units)
        columns: dict[str, list] = {
            "text": units,
            "durations": [parse_numbers(self._durations[index]) for index in indices],
            "speech": [read_formatted(self._audio / self._names[index]) for index in indices],
        }
        batch = {"sids": torch.tensor([self._voices.get(self._speakers[i], 0) for i in indices])}
        for name, column in columns.items():
            batch[name] = pad_sequence(list(map(torch.as_tensor, column)), batch_first=True)
            batch[f"{name}_lengths"] = torch.tensor(list(map(len, column)))
        return batch
