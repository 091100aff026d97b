"""Make a codebook, by the settings in its folder's `units.yaml`."""

import argparse
from pathlib import Path

from espnet_speechgpt.bin.errors import user_facing
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.settings import read_yaml
from espnet_speechgpt.units.codebook import UnitSettings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--audio", nargs=2, action="append", default=[], metavar=("SET", "WEIGHT"))
    parser.add_argument("--ngpu", type=int, default=0)
    args = parser.parse_args()
    with user_facing():
        from espnet_speechgpt.devices import job_device, pick_device
        from espnet_speechgpt.units.kmeans import learn_codebook

        settings = UnitSettings.parse(read_yaml(args.output / "units.yaml"), "units")
        corpora = [(FormattedSet(Path(name)), float(weight)) for name, weight in args.audio]
        learn_codebook(corpora, settings, args.output, pick_device(job_device(args.ngpu)))


if __name__ == "__main__":
    main()
