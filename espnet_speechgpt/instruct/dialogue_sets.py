"""A recipe's `dialogues/`, made from files in any format that we read."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from espnet_speechgpt.artefacts.artefact import Artefact
from espnet_speechgpt.artefacts.fingerprint import file_fingerprint, fingerprint
from espnet_speechgpt.artefacts.whole import point
from espnet_speechgpt.corpus.entry import TEST, TRAIN, VALID
from espnet_speechgpt.corpus.normalizer import Normalizer
from espnet_speechgpt.instruct.dialogues import Dialogue, format_dialogue, read_dialogues

HELD_OUT_EVERY = 50  # one first question in this many goes to valid, and another to test
log = logging.getLogger(__name__)


def write_dialogue_sets(files: Sequence[Path], datadir: Path, skip_bad: bool) -> None:
    """Split by the first question, so that no wording of valid or test is trained on."""
    made_from = {"files": list(map(file_fingerprint, files)), "skip_bad": skip_bad}
    prepared = Artefact(datadir / "prepared", "dialogues", 1, made_from)
    if not prepared.done:
        with prepared.building() as folder:
            _write((d for path in files for d in read_dialogues(path, skip_bad)), folder)
    point(datadir / "dialogues", prepared.path)


def _write(dialogues: Iterator[Dialogue], folder: Path) -> None:
    normalize = Normalizer()
    counts: Counter[str] = Counter()
    with ExitStack() as stack:
        files = {
            split: stack.enter_context((folder / f"{split}.jsonl").open("w", encoding="utf-8"))
            for split in (TRAIN, VALID, TEST)
        }
        for dialogue in dialogues:
            bucket = int(fingerprint(normalize(dialogue[0].question)), 16) % HELD_OUT_EVERY
            split = {0: VALID, 1: TEST}.get(bucket, TRAIN)
            print(format_dialogue(dialogue), file=files[split])
            counts[split] += 1
    if not counts[TRAIN]:
        raise ValueError("the files hold no dialogue to train on")
    log.info("dialogues: %s", ", ".join(f"{counts[split]} {split}" for split in files))
