"""What the LM, the vocoder and text-to-unit train on."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from espnet_speechgpt.corpus.archive import read_audio
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.corpus.mixing import Mixture
from espnet_speechgpt.corpus.tables import IndexedTable
from espnet_speechgpt.model.token_store import TokenStore
from espnet_speechgpt.tokenizer.codebook import check_units
from espnet_speechgpt.tokenizer.dump import UnitDump, parse_numbers
from espnet_speechgpt.training.batches import Batch


class TokenRows:
    def __init__(self, store: TokenStore) -> None:
        self._rows = store.rows

    def __len__(self) -> int:
        return len(self._rows)

    def batch(self, indices: list[int]) -> Batch:
        rows = self._rows[indices]
        fields = {"text": "id", "roles": "role", "tasks": "task"}
        return {name: torch.from_numpy(rows[f].astype(np.int64)) for name, f in fields.items()}


def _padded(columns: dict[str, Sequence]) -> Batch:
    batch = {}
    for name, column in columns.items():
        batch[name] = pad_sequence(list(map(torch.as_tensor, column)), batch_first=True)
        batch[f"{name}_lengths"] = torch.tensor(list(map(len, column)))
    return batch


class ClipSet:
    """One formatted set with its unit dump."""

    def __init__(self, audio: Path, units: Path) -> None:
        self._corpus, self._dump = FormattedSet(audio), UnitDump(units)
        self._dump.check_made_from(self._corpus)
        self._audio, self._speakers = (IndexedTable(audio / n) for n in ("wav.scp", "utt2spk"))
        self._units, self._durations = (IndexedTable(units / n) for n in ("units", "durations"))

    def __len__(self) -> int:
        return len(self._audio)

    def __getitem__(self, index: int) -> tuple[str, list[int], list[int], np.ndarray]:
        units = parse_numbers(self._units[index])
        check_units(units, self._dump.num_units)
        samples = read_audio(self._corpus.locate(self._audio[index]))
        return self._speakers[index], units, parse_numbers(self._durations[index]), samples


class Clips:
    """Audio with its units. A speaker who isn't among `voices` counts as the first voice."""

    def __init__(self, sets: list[ClipSet], weights: list[float], voices: list[str]) -> None:
        self._sets, self._mixture = sets, Mixture(list(map(len, sets)), weights)
        self._voices = {voice: index for index, voice in enumerate(voices)}

    def __len__(self) -> int:
        return len(self._mixture)

    def batch(self, indices: list[int]) -> Batch:
        clips = [self._sets[part][index] for part, index in map(self._mixture.locate, indices)]
        speakers, units, durations, samples = zip(*clips, strict=True)
        sids = torch.tensor([self._voices.get(speaker, 0) for speaker in speakers])
        return {"sids": sids} | _padded({"text": units, "durations": durations, "speech": samples})


class PiecesAndUnits:
    """In ESPnet's terms for translation, `src_text` is the text and `text` is the units."""

    def __init__(self, folder: Path, part: str) -> None:
        self._pieces, self._units = (IndexedTable(folder / part / n) for n in ("pieces", "units"))

    def __len__(self) -> int:
        return len(self._pieces)

    def batch(self, indices: list[int]) -> Batch:
        tables = {"src_text": self._pieces, "text": self._units}
        return _padded({name: [parse_numbers(t[i]) for i in indices] for name, t in tables.items()})
