"""The `speechgpt` commands that work on data, and need no model."""

import argparse
import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from espnet_speechgpt.bin.parsing import add_alone
from espnet_speechgpt.cluster.local import usable_cores
from espnet_speechgpt.corpus.checking import MAX_SECONDS, MIN_SECONDS, DurationLimits
from espnet_speechgpt.corpus.entry import Entry
from espnet_speechgpt.corpus.layouts.common import Choices
from espnet_speechgpt.corpus.layouts.reading import LAYOUTS, read_corpus
from espnet_speechgpt.corpus.lists import parse_columns
from espnet_speechgpt.corpus.splitting import write_splits
from espnet_speechgpt.corpus.summary import summarize
from espnet_speechgpt.instruct.dialogue_sets import write_dialogue_sets
from espnet_speechgpt.settings import spellings


def add_commands(commands: Any) -> None:
    command = partial(add_alone, commands)

    parser = command("check", check, "report a corpus's hours, speakers and unusable utterances")
    _add_corpus(parser)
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
    parser.add_argument("files", nargs="+", type=Path, help="JSON or JSON Lines")
    parser.add_argument("datadir", type=Path, help="gets dialogues/")
    parser.add_argument("--skip-bad-records", "--skip_bad_records", action="store_true")


def _add_corpus(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus", type=Path, help="a data directory, a corpus's folder, or a list")
    parser.add_argument("--layout", choices=LAYOUTS, help="by default, as its files show")
    parser.add_argument("--subsets", default="", help="such as 'train-clean-100 dev-clean'")
    parser.add_argument("--columns", default="", help="of a list, such as audio=Datei,text=Satz")


def _entries(args: argparse.Namespace) -> Iterator[Entry]:
    choices = Choices(args.subsets.replace(",", " ").split(), parse_columns(args.columns))
    return read_corpus(args.corpus, args.layout, choices)


def check(args: argparse.Namespace) -> None:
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


def prepare(args: argparse.Namespace) -> None:
    if any(character.isspace() or character in "/:" for character in args.prefix):
        raise ValueError("--prefix can't hold a space, / or :")
    write_splits(_entries(args), args.datadir, args.prefix, not args.no_split, args.share_speakers)


def prepare_dialogues(args: argparse.Namespace) -> None:
    write_dialogue_sets(args.files, args.datadir, args.skip_bad_records)
