"""A recipe's `dialogues/`, made from files in any format that we read."""

import json
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from espnet_speechgpt.artefacts.fingerprint import file_fingerprint, fingerprint
from espnet_speechgpt.corpus.entry import TEST, TRAIN, VALID
from espnet_speechgpt.corpus.normalizer import Normalizer
from espnet_speechgpt.corpus.splitting import link_prepared
from espnet_speechgpt.corpus.tables import writing_tables
from espnet_speechgpt.instruct.dialogues import Dialogue, as_record, read_dialogues

HELD_OUT_EVERY = 50  # one first question in this many goes to valid, and another to test
_SPLITS = (TRAIN, VALID, TEST)
log = logging.getLogger(__name__)


def write_dialogue_sets(
    files: Sequence[Path], datadir: Path, skip_bad: bool, ignored: Sequence[str] = ()
) -> None:
    """Split by the first question, so that no wording of valid or test is trained on."""
    made_from = {"files": list(map(file_fingerprint, files)), "skip_bad": skip_bad}
    made_from["ignored"] = list(ignored)
    dialogues = (d for path in files for d in read_dialogues(path, skip_bad, ignored))
    link_prepared(datadir / "dialogues", made_from, partial(_write, dialogues))


def _write(dialogues: Iterator[Dialogue], folder: Path) -> None:
    normalize = Normalizer()
    counts: Counter[str] = Counter()
    with writing_tables(folder, *(f"{split}.jsonl" for split in _SPLITS)) as opened:
        files = dict(zip(_SPLITS, opened, strict=True))
        for dialogue in dialogues:
            bucket = int(fingerprint(normalize(dialogue[0].question)), 16) % HELD_OUT_EVERY
            split = {0: VALID, 1: TEST}.get(bucket, TRAIN)
            print(json.dumps(as_record(dialogue), ensure_ascii=False), file=files[split])
            counts[split] += 1
    if not counts[TRAIN]:
        raise ValueError("the files hold no dialogue to train on")
    log.info("dialogues: %s", ", ".join(f"{counts[split]} {split}" for split in files))
