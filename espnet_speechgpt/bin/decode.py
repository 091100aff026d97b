"""Decode one job's share of a test set, by the settings in the output folder's `decoding.yaml`."""

import argparse
import json
from pathlib import Path

from espnet_speechgpt.bin.errors import user_facing
from espnet_speechgpt.cluster.shards import add_job_options, writing_shard
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.corpus.tables import read_table
from espnet_speechgpt.evaluation.settings import BenchmarkOrders, DecodingOrders
from espnet_speechgpt.instruct.dialogues import read_dialogues
from espnet_speechgpt.settings import read_yaml
from espnet_speechgpt.zoo.manifest import InferenceSettings


def decode_shard(args: argparse.Namespace) -> None:
    from espnet_speechgpt.devices import job_device
    from espnet_speechgpt.evaluation.benchmarking import BenchmarkDecoder
    from espnet_speechgpt.evaluation.decoding import SetDecoder
    from espnet_speechgpt.inference.speechgpt import SpeechGPT

    orders = DecodingOrders.parse(read_yaml(args.output / "decoding.yaml"), "decoding")
    device, what = job_device(args.ngpu, args.job), orders.what
    engine = SpeechGPT(orders.model, device, orders.precision).engine
    defaults = InferenceSettings.parse(orders.defaults, "--inference_args")
    engine.manifest = engine.manifest.with_defaults(defaults).seeded(orders.seed)
    if isinstance(what, BenchmarkOrders):
        lines = BenchmarkDecoder(engine, what, args.output).run(args.job, args.jobs)
    else:
        generator = None
        if what.text2unit:
            from espnet_speechgpt.text2unit.generator import Generator

            generator = Generator(what.text2unit, device, what.beam)
        dialogues = (
            d for path in what.dialogues for d in read_dialogues(path, what.skip_bad_records)
        )
        corpus, transcripts = FormattedSet(what.audio), read_table(what.text)
        decoder = SetDecoder(engine, corpus, transcripts, dialogues, what.wordings, generator)
        lines = decoder.run(what.counts, args.output, args.job, args.jobs)
    with writing_shard(args.output, args.job, args.jobs) as file:
        for line in lines:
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
