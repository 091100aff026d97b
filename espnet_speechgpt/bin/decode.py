"""Decode one job's share of a test set, by the settings in the output folder's `decoding.yaml`."""

import argparse
import json
from pathlib import Path

from espnet_speechgpt.bin.errors import user_facing
from espnet_speechgpt.cluster.shards import add_job_options, writing_shard
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.corpus.tables import read_table
from espnet_speechgpt.evaluation.settings import DecodingOrders
from espnet_speechgpt.instruct.dialogues import read_dialogues
from espnet_speechgpt.settings import read_yaml
from espnet_speechgpt.zoo.manifest import InferenceSettings


def decode_shard(args: argparse.Namespace) -> None:
    from espnet_speechgpt.devices import job_device
    from espnet_speechgpt.evaluation.decoding import SetDecoder
    from espnet_speechgpt.inference.speechgpt import SpeechGPT
    from espnet_speechgpt.text2unit.generator import Generator

    orders = DecodingOrders.parse(read_yaml(args.output / "decoding.yaml"), "decoding")
    device, skip_bad = job_device(args.ngpu, args.job), orders.skip_bad_records
    engine = SpeechGPT(orders.model, device, orders.precision).engine
    defaults = InferenceSettings.parse(orders.defaults, "--inference_args")
    engine.manifest = engine.manifest.with_defaults(defaults)
    decoder = SetDecoder(
        engine,
        FormattedSet(orders.audio),
        read_table(orders.text),
        (dialogue for path in orders.dialogues for dialogue in read_dialogues(path, skip_bad)),
        orders.wordings,
        Generator(orders.text2unit, device, orders.beam) if orders.text2unit else None,
    )
    with writing_shard(args.output, args.job, args.jobs) as file:
        for line in decoder.run(orders.counts, args.output, args.job, args.jobs):
            print(json.dumps(line), file=file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    add_job_options(parser)
    args = parser.parse_args()
    with user_facing():
        decode_shard(args)


if __name__ == "__main__":
    main()
