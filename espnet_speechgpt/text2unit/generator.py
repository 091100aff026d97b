"""A trained text-to-unit model: its folder, and texts in, units out."""

from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import Any

from safetensors.torch import save_file

from espnet_speechgpt.artefacts.weights import load_weights
from espnet_speechgpt.devices import pick_device
from espnet_speechgpt.settings import construct, read_yaml, write_yaml
from espnet_speechgpt.text2unit.description import Description, encode
from espnet_speechgpt.text2unit.outcomes import EMPTY, RUNAWAY, TOO_LONG, UNKNOWN_CHARACTERS
from espnet_speechgpt.text2unit.search import beam_search
from espnet_speechgpt.text2unit.transformer import Transformer

WEIGHTS = "transformer.safetensors"
BATCH_SIZE = 32
# Against the length that training suggests for a text, speech has run away or said nothing.
RUNAWAY_RATIO, EMPTY_RATIO = 2.5, 0.25
SLACK = 50  # units, for the silence around a short text
LONGEST_RATIO = 2  # against the longest text in training


def save_generator(
    transformer: Transformer, conf: dict[str, Any], description: Description, folder: Path
) -> None:
    save_file(transformer.state_dict(), folder / WEIGHTS)
    write_yaml(folder / "config.yaml", conf)
    description.write(folder)


class Generator:
    def __init__(self, folder: Path, device: str = "auto", beam: int = 5) -> None:
        description = Description.read(folder)
        self._facts, self._pieces, self._beam = description.facts, description.pieces, beam
        conf, sizes = read_yaml(folder / "config.yaml"), description.sizes()
        self._model = construct(Transformer, conf, str(folder), **sizes)
        load_weights(self._model, folder / WEIGHTS)
        self._model.to(pick_device(device)).eval()

    def __call__(self, texts: Sequence[str]) -> list[list[int] | str]:
        """Each text's units, or a phrase that says why it has none."""
        normalized = list(map(self._facts.normalizer.spoken, texts))
        outcomes: dict[str, list[int] | str] = {text: self._fault(text) for text in normalized}
        usable = sorted((text for text, fault in outcomes.items() if not fault), key=len)
        for batch in batched(usable, BATCH_SIZE):
            usual = [len(text) * self._facts.units_per_character for text in batch]
            limits = [round(RUNAWAY_RATIO * length) + SLACK for length in usual]
            pieces = [encode(self._pieces, text) for text in batch]
            best = beam_search(self._model, pieces, limits, self._beam, self._facts.deduplicated)
            for text, units, length in zip(batch, best, usual, strict=True):
                if units is None:
                    outcomes[text] = RUNAWAY
                else:
                    outcomes[text] = units if len(units) > EMPTY_RATIO * length else EMPTY
        return [outcomes[text] for text in normalized]

    def _fault(self, text: str) -> str:
        if not text:
            return EMPTY
        if len(text) > LONGEST_RATIO * self._facts.longest_text:
            return TOO_LONG
        # It would say something else in their place, such as for digits that weren't spelled.
        return UNKNOWN_CHARACTERS if self._pieces.unk_id() in self._pieces.encode(text) else ""
