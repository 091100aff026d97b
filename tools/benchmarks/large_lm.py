"""Memory and speed of stages 8 and 10, on a backbone of a real model's shape with random weights.

    large_lm.py 7B --ngpu 1 --lm2_args "--lm_conf lora={} --gradient_checkpointing true"

Other options go to the stages. A row has 1024 tokens. TMPDIR needs room for the backbone twice,
the trained model and a checkpoint.
"""

import argparse
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
import transformers
from measuring import measure
from pairs import write_corpus
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tokenizers import ByteLevelBPETokenizer

from espnet_speechgpt.instruct.wordings import Wordings
from espnet_speechgpt.model.weight_files import write_weights
from espnet_speechgpt.settings import read_yaml

LENGTH = 1024
SIZES = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers")
SIZES_TOO = ("num_attention_heads", "num_key_value_heads", "tie_word_embeddings")
SHAPES = {
    "0.5B": ("qwen2", 151936, 896, 4864, 24, 14, 2, True),  # Qwen2.5-0.5B
    "7B": ("llama", 32000, 4096, 11008, 32, 32, 32, False),
    "13B": ("llama", 32000, 5120, 13824, 40, 40, 40, False),
}
TRAINING = "max_steps: 3\nbatch_size: 2\nmicro_batch_size: 1\nlog_interval: 1\n"


def write_backbone(shape: str, folder: Path) -> int:
    """In bfloat16, a file at a time. Returns its bytes."""
    family, *sizes = SHAPES[shape]
    settings = dict(zip((*SIZES, *SIZES_TOO), sizes, strict=True))
    config = transformers.AutoConfig.for_model(family, dtype=torch.bfloat16, **settings)
    config.save_pretrained(folder)
    learner = ByteLevelBPETokenizer()
    learner.train_from_iterator(Wordings.load().asr, show_progress=False)
    learner.save(str(folder / "tokenizer.json"))
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)

    def weights() -> Iterator[tuple[str, torch.Tensor]]:
        for name, weight in model.named_parameters():
            values = (
                torch.ones(weight.shape) if "norm" in name else 0.02 * torch.randn(weight.shape)
            )
            yield name, values.bfloat16()

    size = 2 * model.num_parameters()
    write_weights(folder, weights(), size)
    return size


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("shape", choices=SHAPES)
    args, given = parser.parse_known_args()
    options = ["--valid_set", "", "--units_args", "--num_units 1000", "--lm2_config", "lm.yaml"]
    options += ["--tokens_args", f"--backbone ./llm --lm2 length={LENGTH}", *given]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print(f"backbone: {write_backbone(args.shape, folder / 'llm') / 2**20:.0f} MB", flush=True)
        write_corpus(folder / "data", 2000)
        (folder / "lm.yaml").write_text(TRAINING)
        measure("stage", ["--stop_stage", 7, *options], folder)
        for stage in (8, 10):
            cost = measure("stage", ["--stage", stage, "--stop_stage", stage, *options], folder)
            print(f"stage {stage}: {cost}", flush=True)
        (trained,) = folder.glob("exp/lm2-*")
        first, *_, last = (
            EventAccumulator(str(trained / "tensorboard")).Reload().Scalars("train/lr")
        )
        tokens = (
            (last.step - first.step) * read_yaml(trained / "config.yaml")["batch_size"] * LENGTH
        )
        print(f"{tokens / (last.wall_time - first.wall_time):.0f} tokens/s after the first step")
        print(*re.findall(r"batch of .*|peak memory.*", (folder / "log").read_text()), sep="\n")


if __name__ == "__main__":
    main()
