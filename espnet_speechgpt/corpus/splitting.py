"""From a corpus's entries to data directories, making the splits that it lacks."""

import hashlib
import logging
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from espnet_speechgpt.artefacts.artefact import Artefact
from espnet_speechgpt.artefacts.atomic import point
from espnet_speechgpt.artefacts.fingerprint import LENGTH, fingerprint
from espnet_speechgpt.corpus.entry import TEST, TRAIN, VALID, Entry
from espnet_speechgpt.corpus.kaldi import write_directory
from espnet_speechgpt.corpus.sorting import SortedRows

VERSION = 2  # of what `prepare` and `prepare-dialogues` write
HELD_OUT_SHARE = 0.05  # of the training utterances, for each split that is made
MAX_HELD_OUT = 2000
log = logging.getLogger(__name__)

type Entries = Callable[[], Iterator[Entry]]  # in order of id, afresh at each call


def write_splits(
    entries: Iterable[Entry],
    datadir: Path,
    prefix: str = "",
    make_missing: bool = True,
    share_speakers: bool = False,
) -> None:
    """Link `datadir/<prefix><split>` to a data directory for each split."""
    rows = SortedRows((entry.id, entry) for entry in entries)
    final = rows
    if make_missing:
        completed = _with_missing_splits(partial(_entries, rows), share_speakers)
        final = SortedRows((entry.id, entry) for entry in completed)
    digests: dict[str, Any] = {}
    counts: Counter[str] = Counter()
    for entry in _entries(final):
        digests.setdefault(entry.split, hashlib.sha256()).update(repr(entry[:5]).encode())
        counts[entry.split] += 1
    for split, digest in digests.items():
        made_from = {"entries": digest.hexdigest()[:LENGTH]}
        link, entries_of = datadir / (prefix + split), partial(_entries, final, split)
        link_prepared(link, made_from, partial(write_directory, entries=entries_of))
        log.info("%s: %d utterances", link, counts[split])
    for split in {TRAIN, VALID, TEST} - set(digests):
        link = datadir / (prefix + split)
        if link.is_symlink() and link.readlink().parent == Path("prepared"):
            link.unlink()  # it is an earlier corpus's


def link_prepared(link: Path, made_from: dict[str, Any], fill: Callable[[Path], None]) -> None:
    """Point `link` at a folder in `prepared/` beside it, which is filled unless it is there."""
    prepared = Artefact(link.parent / "prepared", link.name, 1, made_from, VERSION)
    if not prepared.done:
        with prepared.building() as folder:
            fill(folder)
    point(link, prepared.path)


def _entries(rows: SortedRows, split: str | None = None) -> Iterator[Entry]:
    entries = (Entry(*fields) for _, fields in rows)
    return (entry for entry in entries if split in (None, entry.split))


@lru_cache(1024)
def _person(speaker: str) -> str:
    """A speaker's name without case or full stop: `Ann` and `ann.` are likely one person."""
    return unicodedata.normalize("NFKC", speaker).casefold().strip(".")


def _with_missing_splits(entries: Entries, share_speakers: bool) -> Iterator[Entry]:
    splits = set()
    everyone: Counter[str] = Counter()
    transcribed: Counter[str] = Counter()
    for entry in entries():
        splits.add(entry.split)
        if entry.split == TRAIN and entry.speaker:
            everyone[_person(entry.speaker)] += 1
            transcribed.update([_person(entry.speaker)] if entry.text else [])
    # Unlabelled speech can validate the vocoder and LM stage 1, but there is nothing to score.
    sizes, wanted = (transcribed, [TEST, VALID]) if transcribed else (everyone, [VALID])
    missing = [split for split in wanted if split not in splits]
    if not sizes or not missing:
        return entries()
    target = min(MAX_HELD_OUT, max(1, round(HELD_OUT_SHARE * sizes.total())))
    if len(sizes) > len(missing) and not share_speakers:
        moved = _hold_out_speakers(sizes, missing, target)
        if (share := sum(map(sizes.__getitem__, moved)) / sizes.total()) > 0.25:
            log.warning("holding out whole speakers takes %.0f%% of the utterances", 100 * share)
        return (
            e._replace(split=moved.get(_person(e.speaker), TRAIN)) if e.split == TRAIN else e
            for e in entries()
        )
    if sizes.total() <= len(missing):
        log.warning("%d utterances are too few to make %s", sizes.total(), " and ".join(missing))
        return entries()
    if not share_speakers:
        names = " and ".join(missing)
        log.warning("with only %d speaker(s), %s must share them with training", len(sizes), names)
    return _hold_out_utterances(entries(), missing, sizes.total() // target, bool(transcribed))


def _hold_out_speakers(sizes: Counter[str], splits: list[str], target: int) -> dict[str, str]:
    """Fill each split with whole speakers, taken in an order that their names fix."""
    left = dict.fromkeys(sorted(sizes, key=fingerprint))
    moved = {}
    for split in splits:
        room, chosen = target, []
        for speaker in left:
            if sizes[speaker] <= room:
                chosen.append(speaker)
                room -= sizes[speaker]
        max_speakers = max(1, len(sizes) // (len(splits) + 1))
        for speaker in chosen[:max_speakers] or [min(left, key=sizes.__getitem__)]:
            moved[speaker] = split
            del left[speaker]
    return moved


def _hold_out_utterances(
    entries: Iterable[Entry], splits: list[str], every: int, only_transcribed: bool
) -> Iterator[Entry]:
    places = {every * (n + 1) // (len(splits) + 1): split for n, split in enumerate(splits)}
    count = 0
    for entry in entries:
        if entry.split == TRAIN and entry.speaker and (entry.text or not only_transcribed):
            entry = entry._replace(split=places.get(count % every, TRAIN))
            count += 1
        yield entry
