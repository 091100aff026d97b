"""Turn one shard of a formatted set into units."""

import argparse
from pathlib import Path

from espnet_speechgpt.bin.errors import user_facing
from espnet_speechgpt.cluster.shards import add_job_options
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.units.dump import extract_shard


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("codebook", "audio", "output"):
        parser.add_argument(name, type=Path)
    add_job_options(parser)
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--copy", type=int, default=0, help="from 1, the audio is varied first")
    args = parser.parse_args()
    with user_facing():
        from espnet_speechgpt.devices import job_device, pick_device, pick_dtype
        from espnet_speechgpt.units.extractor import UnitExtractor

        device = pick_device(job_device(args.ngpu, args.job))
        extractor = UnitExtractor(args.codebook, device, pick_dtype(args.precision, device))
        extract_shard(
            FormattedSet(args.audio), extractor, args.output, args.job, args.jobs, args.copy
        )


if __name__ == "__main__":
    main()
