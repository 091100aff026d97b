"""The `speechgpt` commands that work on data, and need no model."""

import argparse
import json
import logging
import sys
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from espnet_speechgpt.bin.parsing import add_alone
from espnet_speechgpt.cluster.local import usable_cores
from espnet_speechgpt.corpus.checking import MAX_SECONDS, MIN_SECONDS, DurationLimits
from espnet_speechgpt.corpus.columns import parse_columns
from espnet_speechgpt.corpus.entry import Entry
from espnet_speechgpt.corpus.layouts.common import Choices
from espnet_speechgpt.corpus.layouts.reading import LAYOUTS, SHOWN, read_corpus
from espnet_speechgpt.corpus.splitting import write_splits
from espnet_speechgpt.corpus.summary import summarize
from espnet_speechgpt.instruct.dialogue_sets import write_dialogue_sets
from espnet_speechgpt.instruct.dialogues import as_record, holds_dialogues, read_dialogues
from espnet_speechgpt.settings import spellings

log = logging.getLogger(__name__)


def add_commands(commands: Any) -> None:
    command = partial(add_alone, commands)

    parser = command("check", check, "report what is read of a corpus or a dialogue file")
    _add_corpus(parser)
    parser.add_argument(*spellings("skip_bad_records"), action="store_true", help="of dialogues")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    for name, default in (("min", MIN_SECONDS), ("max", MAX_SECONDS)):
        names = spellings(f"{name}_wav_duration")
        meaning = f"seconds, as in a recipe (default: {default})"
        parser.add_argument(*names, type=float, default=default, metavar="S", help=meaning)

    parser = command("prepare", prepare, "write a corpus as the data directories of a recipe")
    _add_corpus(parser)
    parser.add_argument("datadir", type=Path, help="gets train, valid and test")
    parser.add_argument("--prefix", default="", help="for those names, such as `cv_`")
    flag = partial(parser.add_mutually_exclusive_group().add_argument, action="store_true")
    flag("--no-split", "--no_split", help="make none of the splits that it lacks")
    flag("--share-speakers", "--share_speakers", help="make them of utterances, not whole speakers")

    parser = command("prepare-dialogues", prepare_dialogues, "split dialogue files for a recipe")
    parser.add_argument("files", nargs="+", type=Path, help="JSON, JSON Lines, CSV or Parquet")
    parser.add_argument("datadir", type=Path, help="gets dialogues/")
    parser.add_argument(*spellings("skip_bad_records"), action="store_true")
    _add_ignore(parser)


def _add_corpus(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus", type=Path, help="a data directory, a corpus's folder, or a list")
    parser.add_argument("--layout", choices=LAYOUTS, help="by default, as its files show")
    parser.add_argument("--subsets", default="", help="such as 'train-clean-100 dev-clean'")
    parser.add_argument("--columns", default="", help="of a list, such as audio=Datei,text=Satz")
    _add_ignore(parser)


def _add_ignore(parser: argparse.ArgumentParser) -> None:
    meaning = "a file, column or field to leave out, or a pattern such as '*.txt'; may be repeated"
    parser.add_argument("--ignore", action="append", default=[], metavar="NAME", help=meaning)


def _entries(args: argparse.Namespace) -> Iterator[Entry]:
    choices = Choices(
        args.subsets.replace(",", " ").split(), parse_columns(args.columns), args.ignore
    )
    return read_corpus(args.corpus, args.layout, choices)


def check(args: argparse.Namespace) -> None:
    if holds_dialogues(args.corpus) and not (args.layout or args.columns):
        return _check_dialogues(args)
    limits = DurationLimits(args.min_wav_duration, args.max_wav_duration)
    summary = summarize(_entries(args), limits, usable_cores())
    if args.json:
        report = {
            "utterances": summary.utterances,
            "transcribed": summary.transcribed,
            "speakers": len(summary.speakers),
            "seconds": round(summary.seconds, 3),
            "rejected": [{"id": r.id, "reason": r.reason} for r in summary.rejected],
        }
        print(json.dumps(report))
    else:
        print(f"utterances: {summary.utterances} ({summary.transcribed} transcribed)")
        print(f"speakers:   {len(summary.speakers)}")
        print(f"hours:      {summary.seconds / 3600:.2f} ({summary.seconds:.1f} s)")
        print(f"rejected:   {len(summary.rejected)}")
        sys.stdout.writelines(f"  {r.id}  {r.reason}\n" for r in summary.rejected)
    if not summary.utterances:
        raise ValueError(f"{args.corpus} has no usable utterance")


def _check_dialogues(args: argparse.Namespace) -> None:
    counts = Counter(dialogues=0, turns=0, with_system=0)
    for dialogue in read_dialogues(args.corpus, args.skip_bad_records, args.ignore):
        counts.update(dialogues=1, turns=len(dialogue), with_system=int(bool(dialogue.system)))
        if counts["dialogues"] <= SHOWN:
            log.info("%s", json.dumps(as_record(dialogue)["messages"], ensure_ascii=False)[:400])
    plain = "\n".join(f"{name.replace('_', ' ')}: {count}" for name, count in counts.items())
    print(json.dumps(counts) if args.json else plain)
    if not counts["dialogues"]:
        raise ValueError(f"{args.corpus} has no usable dialogue")


def prepare(args: argparse.Namespace) -> None:
    if any(character.isspace() or character in "/:" for character in args.prefix):
        raise ValueError("--prefix can't hold a space, / or :")
    write_splits(_entries(args), args.datadir, args.prefix, not args.no_split, args.share_speakers)


def prepare_dialogues(args: argparse.Namespace) -> None:
    write_dialogue_sets(args.files, args.datadir, args.skip_bad_records, args.ignore)
