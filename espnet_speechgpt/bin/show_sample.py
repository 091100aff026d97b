"""Print training samples from a token store. The loss covers what is between ⟦ and ⟧."""

from itertools import groupby, islice
from pathlib import Path

import numpy as np

from espnet_speechgpt.bin.errors import OneLineParser, user_facing
from espnet_speechgpt.model.token_store import TASKS, TokenStore
from espnet_speechgpt.prompt.conversation import Task
from espnet_speechgpt.prompt.template import Role
from espnet_speechgpt.prompt.vocabulary import Vocabulary


def render(sample: np.ndarray, vocabulary: Vocabulary) -> str:
    parts = []
    for scored, tokens in groupby(sample, lambda token: token["role"] & Role.SCORED):
        text = vocabulary.show(int(token["id"]) for token in tokens)
        parts.append(f"⟦{text}⟧" if scored else text)
    return "".join(parts)


def main(argv: list[str] | None = None) -> None:
    parser = OneLineParser(description=__doc__)
    parser.add_argument("store", type=Path, help="such as dump/tokens/lm2-train-*")
    parser.add_argument("--task", type=Task, choices=TASKS, help="only samples that have it")
    parser.add_argument("--count", type=int, default=1)
    args = parser.parse_args(argv)
    with user_facing():
        samples, vocabulary = TokenStore(args.store).samples(), Vocabulary.load(args.store)
        if args.task:
            samples = (sample for sample in samples if TASKS.index(args.task) in sample["task"])
        shown = [render(sample, vocabulary) for sample in islice(samples, args.count)]
        if not shown:
            raise ValueError(f"{args.store} has no such sample")
        print(*shown, sep="\n\n")


if __name__ == "__main__":
    main()
