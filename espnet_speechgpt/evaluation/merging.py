"""Joining the shards of a decoded test set: one JSON Lines file for each measure."""

import json
import shutil
from itertools import groupby
from pathlib import Path

from espnet_speechgpt.cluster.shards import read_shards


def merge_decoded(folder: Path, jobs: int) -> None:
    lines = sorted(map(json.loads, read_shards(folder, jobs)), key=lambda line: line[:2])
    for measure, of_measure in groupby(lines, lambda line: line[0]):
        with (folder / f"{measure}.jsonl").open("w", encoding="utf-8") as file:
            for _, _, record in of_measure:
                print(json.dumps(record, ensure_ascii=False), file=file)
    shutil.rmtree(folder / "shards")
