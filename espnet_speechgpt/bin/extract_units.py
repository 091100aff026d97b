"""Turn one shard of a formatted set into units. A shard that is already there is kept."""

import argparse
from pathlib import Path

from espnet_speechgpt.bin.errors import user_facing
from espnet_speechgpt.cluster.shards import add_job_options, shard_path
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.units.dump import extract_shard


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("codebook", "audio", "output"):
        parser.add_argument(name, type=Path)
    add_job_options(parser)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="float32")
    args = parser.parse_args()
    if shard_path(args.output, args.job, args.jobs).exists():
        return
    with user_facing():
        from espnet_speechgpt.devices import pick_device, pick_dtype
        from espnet_speechgpt.units.extractor import UnitExtractor

        device = pick_device(args.device)
        extractor = UnitExtractor(args.codebook, device, pick_dtype(args.precision, device))
        extract_shard(FormattedSet(args.audio), extractor, args.output, args.job, args.jobs)


if __name__ == "__main__":
    main()
