"""Speak one job's share of a dialogue set."""

import argparse
import json
from collections import Counter
from itertools import islice
from pathlib import Path

from espnet_speechgpt.bin.errors import user_facing
from espnet_speechgpt.cluster.progress import Progress
from espnet_speechgpt.cluster.shards import add_job_options, shard_range, writing_shard
from espnet_speechgpt.instruct.dialogues import read_dialogues
from espnet_speechgpt.instruct.outside_tts import OutsideTts
from espnet_speechgpt.instruct.settings import SpeakingSettings
from espnet_speechgpt.instruct.spoken import BLOCK, Speak, by_speaking
from espnet_speechgpt.settings import read_yaml


def load_speaker(args: argparse.Namespace) -> Speak:
    from espnet_speechgpt.devices import job_device, pick_device, pick_dtype

    settings = SpeakingSettings.parse(read_yaml(args.output / "speaking.yaml"), "speaking")
    device_name = job_device(args.ngpu, args.job)
    if settings.means == "text2unit":
        from espnet_speechgpt.text2unit.generator import Generator

        generator = Generator(args.model, device_name, settings.beam)
        return lambda texts, are_answers: generator(texts)
    from espnet_speechgpt.units.extractor import UnitExtractor

    device = pick_device(device_name)
    extractor = UnitExtractor(args.model, device, pick_dtype(args.precision, device))
    return OutsideTts(settings, lambda samples: extractor(samples).units)


def speak_shard(args: argparse.Namespace) -> None:
    path = args.output / "dialogues.jsonl"
    start, stop = shard_range(sum(1 for _ in read_dialogues(path)), args.job, args.jobs)
    dialogues = islice(read_dialogues(path), start, stop)
    counts: Counter[str] = Counter()
    progress = Progress(f"job {args.job} of {args.jobs}: dialogue", stop - start)
    with writing_shard(args.output, args.job, args.jobs) as file:
        spoken = by_speaking(dialogues, load_speaker(args), counts, args.interleaved, args.inputs)
        for done, dialogue in enumerate(spoken, 1):
            print(json.dumps(dialogue), file=file)
            if done % BLOCK == 0:
                progress.now_and_then(done)
        print(json.dumps(counts), file=file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a text-to-unit model, or a codebook for a TTS")
    parser.add_argument("output", type=Path, help="holds dialogues.jsonl and speaking.yaml")
    add_job_options(parser)
    parser.add_argument("--precision", default="float32", help="the encoder's")
    parser.add_argument("--interleaved", action="store_true", help="speak each clause on its own")
    parser.add_argument("--inputs", action="store_true", help="and what instructions are about")
    args = parser.parse_args()
    with user_facing():
        speak_shard(args)


if __name__ == "__main__":
    main()
