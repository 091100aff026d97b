"""Time, memory and disk from unit-text pairs to the first training step, at two corpus sizes.

The pairs are random, at the size of the paper's: about 5 s, 175 of 1000 units and 14 words.
"""

import argparse
import json
import random
import re
import tempfile
from pathlib import Path

from measuring import Cost, measure, megabytes

from espnet_speechgpt.instruct.dialogues import as_record
from espnet_speechgpt.instruct.wordings import Wordings
from espnet_speechgpt.prompt.conversation import Exchange

DIALOGUES = 1000
STAGES = {"2": "check", "4": "import units", "7": "stage 7", "8": "stage 8"}
STAGES |= {"9": "LM stage 1, one step", "10": "LM stage 2, one step"}
TIMED = ("7", "8", "9", "10")
OPTIONS = [
    *["--valid_set", "", "--units_args", "--num_units 1000"],
    *["--tokens_args", "--backbone HuggingFaceTB/SmolLM2-135M-Instruct --layers 2"],
    *["--tokens_args", "--lm1 length=1024 --lm2 length=1024"],
    *(word for n in "123" for word in (f"--lm{n}_config", "step.yaml")),
]


def write_corpus(data: Path, size: int) -> None:
    rng = random.Random(0)
    words = sorted(set(re.findall("[a-z]+", " ".join(Wordings.load().asr))))
    units = list(map(str, range(1000)))
    for name in ("train", "dialogues"):
        (data / name).mkdir(parents=True)
    with (
        (data / "train/units").open("w") as speech,
        (data / "train/text").open("w") as text,
        (data / "dialogues/train.jsonl").open("w") as dialogues,
    ):
        previous = ""
        for number in range(size):
            count = rng.randint(4, 24)
            id, sentence = f"{rng.getrandbits(64):x}", " ".join(rng.choices(words, k=count))
            print(id, " ".join(rng.choices(units, k=count * 25 // 2)), file=speech)
            print(id, sentence, file=text)
            if 0 < number <= DIALOGUES:
                print(json.dumps(as_record([Exchange(previous, sentence)])), file=dialogues)
            previous = sentence


def run(size: int, folder: Path) -> dict[str, Cost]:
    write_corpus(folder / "data", size)
    (folder / "step.yaml").write_text("max_steps: 1\nbatch_size: 1\n")
    print(f"{size} pairs")
    costs = {}
    for stage, title in STAGES.items():
        first = "3" if stage == "4" else stage
        costs[stage] = measure("stage", ["--stage", first, "--stop_stage", stage, *OPTIONS], folder)
        print(f"  {title}: {costs[stage]}", flush=True)
    made = re.findall(
        r"made (dump/\w+/(?:lm[12]-)?train)-\w+ in (\d+) s", (folder / "log").read_text()
    )
    for name, seconds in made:
        print(f"  {name}: {seconds} s, {megabytes(folder, f'{name}-*/*'):.0f} MB of disk")
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=2, default=[100_000, 1_000_000])
    results = []
    for size in parser.parse_args().sizes:
        with tempfile.TemporaryDirectory() as folder:
            results.append(run(size, Path(folder)))
    small, large = results
    for name, stages in (("stages 7 to 10", TIMED), ("stages 7 and 8 alone", TIMED[:2])):
        before, after = (sum(costs[stage].seconds for stage in stages) for costs in results)
        growth = max(large[stage].peak_mb - small[stage].peak_mb for stage in stages)
        print(f"{name}: {after / before:.1f} times as long; peaks grew {growth:.0f} MB at most")


if __name__ == "__main__":
    main()
