"""LM training, against transformers' Trainer. Each run is a process, so that its memory shows."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from speed_setup import Row, Setup

from espnet_speechgpt.artefacts.pretrained import read_config
from espnet_speechgpt.bin.allocator import keep_freed_memory
from espnet_speechgpt.model.token_store import PADDING, TokenStore
from espnet_speechgpt.prompt.template import Role

STEPS, BATCH = 4, 8  # the first step isn't timed
TRAINERS_BATCHES = (2, 4)  # at once; the rest is accumulated, and the faster counts
LORA = {"rank": 8, "alpha": 16, "targets": ["q_proj", "k_proj", "v_proj", "o_proj"]}


class Result(NamedTuple):
    speed: float  # real tokens a second
    gigabytes: float


class Clock:
    def __init__(self) -> None:
        self.tokens, self._marks = 0, list[tuple[float, int]]()

    def end_step(self) -> None:
        self._marks.append((time.perf_counter(), self.tokens))

    def result(self) -> Result:
        seconds, tokens = np.subtract(self._marks[-1], self._marks[0])
        return Result(tokens / seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)


def with_trainer(lm: str, store: str, lora: bool, at_once: int, tuned: bool, output: str) -> Result:
    import peft
    import transformers

    if tuned:
        keep_freed_memory()
    clock, samples = Clock(), []
    for sample in TokenStore(Path(store)).samples():
        ids = sample["id"].astype(int)
        labels = np.where(sample["role"] & Role.SCORED, ids, -100)
        samples.append({"input_ids": ids.tolist(), "labels": labels.tolist()})

    def collate(batch: list[dict[str, list[int]]]) -> dict[str, torch.Tensor]:
        padded = {
            name: torch.nn.utils.rnn.pad_sequence([torch.tensor(s[name]) for s in batch], True, pad)
            for name, pad in (("input_ids", 0), ("labels", -100))  # on the right, so no mask
        }
        return padded | {"real_tokens": torch.tensor(sum(len(s["labels"]) for s in batch))}

    class Timed(transformers.Trainer):
        def training_step(self, model: Any, inputs: Any, *more: Any) -> Any:
            clock.tokens += int(inputs.pop("real_tokens"))
            return super().training_step(model, inputs, *more)

    class Marking(transformers.TrainerCallback):
        def on_step_end(self, *unused: Any, **others: Any) -> None:
            clock.end_step()

    model = transformers.AutoModelForCausalLM.from_pretrained(lm, dtype=torch.float32)
    if lora:
        config = peft.LoraConfig(
            r=LORA["rank"], lora_alpha=LORA["alpha"], target_modules=LORA["targets"]
        )
        model = peft.get_peft_model(model.bfloat16(), config)
    settings = transformers.TrainingArguments(
        output,
        use_cpu=True,
        bf16=True,
        max_steps=STEPS,
        per_device_train_batch_size=at_once,
        gradient_accumulation_steps=BATCH // at_once,
        train_sampling_strategy="group_by_length",
        remove_unused_columns=False,
        save_strategy="no",
        disable_tqdm=True,
    )
    Timed(model, settings, collate, samples, callbacks=[Marking()]).train()
    return clock.result()


def with_ours(lm: str, store: str, lora: bool, output: str) -> Result:
    from espnet_speechgpt.tasks.lm import UnitLMTask
    from espnet_speechgpt.training.step import Stepper

    clock, train = Clock(), Stepper.train

    def timed_step(stepper: Stepper, step: int, parts: Any, *more: Any) -> Any:
        outcome = train(stepper, step, parts, *more)
        clock.tokens += sum(int((part.batch["tasks"] != PADDING).sum()) for part in parts)
        clock.end_step()
        return outcome

    words = [f"--backbone={lm}", f"--train_tokens={store}", f"--valid_tokens={store}"]
    words += [f"--output_dir={output}", f"--max_steps={STEPS}", f"--batch_size={BATCH}"]
    words += ["--max_valid_size=1", *(["--lm_conf", f"lora={json.dumps(LORA)}"] if lora else [])]
    with patch.object(Stepper, "train", timed_step):
        UnitLMTask.main(cmd=words)
    return clock.result()


def apart(function: Any, *arguments: object) -> Result:
    command = [sys.executable, __file__, json.dumps([function.__name__, *arguments])]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return Result(*json.loads(done.stdout.splitlines()[-1]))


def work_per_token(lm: Path, store: Path, passes: int) -> float:
    """Operations that can't be spared: causal attention, and logits only where there is a label."""
    config, samples = read_config(lm), list(TokenStore(store).samples())
    width, lengths = config.hidden_size, np.array(list(map(len, samples)))
    shared = width * config.num_key_value_heads // config.num_attention_heads
    weights = width * (2 * width + 2 * shared + 3 * config.intermediate_size)
    scored = np.mean(np.concatenate(samples)["role"] & Role.SCORED > 0)
    attention = 3 * width * (lengths**2).sum() / lengths.sum()
    layer, head = passes * weights + attention, passes * scored * width * config.vocab_size
    return 2 * (config.num_hidden_layers * layer + head)


def rows(setup: Setup) -> Iterator[Row]:
    lm, store = setup.lm, setup.made("dump/tokens/lm2-train-*")
    for lora in (False, True):
        given = str(lm), str(store), lora
        theirs, at_once = max((apart(with_trainer, *given, n, False), n) for n in TRAINERS_BATCHES)
        tuned = apart(with_trainer, *given, at_once, True)
        ours = apart(with_ours, *given)
        share = ours.speed * work_per_token(lm, store, 2 if lora else 3) / setup.peaks.bfloat16
        yield Row(
            "LM training" + ", LoRA" * lora,
            f"`Trainer`{' with peft' * lora}, bfloat16, {at_once} samples at once",
            theirs.speed,
            ours.speed,
            "tokens/s",
            f"{share:.0%} of peak FLOP/s",
            f"peak memory {ours.gigabytes:.1f} GB, {ours.gigabytes / theirs.gigabytes:.0%} of its "
            f"{theirs.gigabytes:.1f}. With our allocator too: {ours.speed / tuned.speed:.2f}",
        )


if __name__ == "__main__":
    name, *given = json.loads(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(globals()[name](*given, folder)))
