"""Score a decoded test set, by the settings in the output folder's `scoring.yaml`."""

import argparse
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from espnet_speechgpt.bin.errors import user_facing
from espnet_speechgpt.evaluation.comparing import Comparer
from espnet_speechgpt.evaluation.scoring import score_set
from espnet_speechgpt.evaluation.settings import ScoringOrders
from espnet_speechgpt.settings import read_yaml

if TYPE_CHECKING:
    from espnet_speechgpt.evaluation.judge import Judge


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--ngpu", type=int, default=0)
    args = parser.parse_args()

    @cache
    def judge() -> "Judge":
        from espnet_speechgpt.devices import job_device
        from espnet_speechgpt.evaluation.judge import Judge

        return Judge(orders.judge, orders.code, job_device(args.ngpu))

    with user_facing():
        orders = ScoringOrders.parse(read_yaml(args.output / "scoring.yaml"), "scoring")
        score_set(orders.decoded, judge, Comparer(orders.normalizer), orders.metrics, args.output)


if __name__ == "__main__":
    main()
