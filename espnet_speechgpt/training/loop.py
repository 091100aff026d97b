"""The loop that every model shares: steps, logs, validations and checkpoints."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any

import torch
from torch.utils.tensorboard import SummaryWriter

from espnet_speechgpt.artefacts.weights import local_shard
from espnet_speechgpt.cluster.progress import PROGRESS, QUIET_SECONDS, Progress
from espnet_speechgpt.cluster.stopping import StopRequest, listening_for_stop
from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.corpus.mixing import spread
from espnet_speechgpt.devices import loading_threads
from espnet_speechgpt.prefetch import prefetched
from espnet_speechgpt.training.batches import Batch, Batches, MicroBatch
from espnet_speechgpt.training.checkpoint import Checkpoints
from espnet_speechgpt.training.means import Means
from espnet_speechgpt.training.options import StepOptions
from espnet_speechgpt.training.step import Outcome, Stepper

HEARD_CLIPS = 2  # that each validation puts in TensorBoard
MAX_SKIPPED = 5  # in a row; one bad batch is passed over, but a model that has diverged is not
log = logging.getLogger(__name__)

type Listen = Callable[
    [Any, Batch], dict[str, torch.Tensor]
]  # a model's audio for a batch, by name


class Loop:
    def __init__(
        self, stepper: Stepper, train: Batches, valid: Batches, listen: Listen = lambda *_: {}
    ) -> None:
        self._listen = listen
        self._stepper, self._train, self._valid = stepper, train, valid
        self._options, self._ranks = stepper.options, stepper.ranks
        self._checkpoints = Checkpoints(stepper)
        self._board: SummaryWriter | None = None
        self._resumed = self._saved = self._updated = self._checkpoints.load_latest()  # steps
        self._saved_at = time.monotonic()

    def run(self) -> None:
        options, done = self._options, self._resumed
        if done > options.max_steps:
            raise ValueError(f"{options.output_dir} is already at step {done}, past max_steps")
        if done:
            log.info("%sresuming after step %d", PROGRESS, done)
        with ExitStack() as stack:
            if options.use_wandb and self._ranks.is_first:
                stack.enter_context(_wandb_run(options))
            if (options.use_tensorboard or options.use_wandb) and self._ranks.is_first:
                board = SummaryWriter(options.output_dir / "tensorboard", purge_step=done + 1)
                self._board = stack.enter_context(board)
            self._steps(stack.enter_context(listening_for_stop()))
        if (best := self._checkpoints.best).step:
            log.info(
                "%skeeping step %d, with %s %.3f", PROGRESS, best.step, best.measure, best.value
            )
            self._checkpoints.load(best.step)

    def _steps(self, stop: StopRequest) -> None:
        options = self._options
        progress, means = Progress("step", options.max_steps, self._resumed), Means()
        steps = range(self._resumed + 1, options.max_steps + 1)

        def load(step: int) -> list[MicroBatch]:
            return list(self._train.of_step(step, options.batch_size))

        loaded = prefetched(load, steps, loading_threads(self._ranks.device))
        for step, parts in zip(steps, loaded, strict=True):
            if self._checkpoints.best.has_lost_patience(step - 1):
                log.info("%sstopping early, as validation has not improved", PROGRESS)
                self._save(step - 1)
                return
            outcome = self._stepper.train(step, parts, means, stop.is_set)
            if outcome is Outcome.STOPPED:
                self._stop(self._updated, stop)
            if outcome is Outcome.UPDATED:
                self._updated = step
            elif step - self._updated >= min(MAX_SKIPPED, step):
                raise self._diverged(step)
            else:
                log.warning("%sstep %d is skipped, as its loss is not finite", PROGRESS, step)

            last = step == options.max_steps
            if last or step % options.log_interval == 0:
                everyone, means = means.over(self._ranks), Means()
                progress.report(step, str(everyone))
                self._record("train", everyone.values() | {"lr": self._stepper.rate}, step)
            elif time.monotonic() - progress.reported > QUIET_SECONDS:
                progress.report(step)
            if last or step % options.valid_interval == 0:
                self._validate(step)
            overdue = time.monotonic() - self._saved_at > 60 * options.checkpoint_minutes
            due = self._ranks.any(overdue) or step % options.checkpoint_interval == 0
            # Not after a skipped step, or reruns would creep through a training that has diverged.
            if last or (due and outcome is Outcome.UPDATED):
                self._save(step)

    def _validate(self, step: int) -> None:
        sample = spread(len(self._valid.data), self._options.max_valid_size)
        means = self._stepper.evaluate(step, self._valid.own_share(sample))
        log.info("%svalidation at step %d  %s", PROGRESS, step, means)
        self._record("valid", scores := means.values(), step)
        if self._board and sample:
            batch = self._valid.data.batch(sample[:HEARD_CLIPS])
            for name, audio in self._listen(self._stepper.model, batch).items():
                self._board.add_audio(f"valid/{name}", audio.clamp(-1, 1), step, SAMPLE_RATE)
        if (best := self._checkpoints.best).is_beaten_by(scores):
            self._save(step)
            best.update(step, scores, writes=self._ranks.is_first)

    def _save(self, step: int) -> None:
        """Save a checkpoint, unless the last update has ruined the weights."""
        if step == self._saved:
            return
        if self._updated > self._saved:
            weights = map(local_shard, self._checkpoints.weights().values())
            finite = all(weight.isfinite().all() for weight in weights)
            passed_before = next(self._train.of_step(self._updated, self._options.batch_size))
            losses = self._stepper.evaluate(step, [passed_before]).values().values()
            if self._ranks.any(not (finite and all(map(math.isfinite, losses)))):
                raise self._diverged(step)
        self._checkpoints.save(step)
        self._saved, self._saved_at = step, time.monotonic()

    def _stop(self, step: int, request: StopRequest) -> None:
        if step > self._saved:
            self._save(step)
        if self._ranks.is_first:
            request.confirm(step - self._resumed)
        self._ranks.wait_for_all()
        log.info("%ssaved step %d and stopped", PROGRESS, step)
        raise InterruptedError(f"training was stopped, and saved step {step}: run again to go on")

    def _diverged(self, step: int) -> ValueError:
        kept = f" (the checkpoint of step {self._saved} is kept)" if self._saved else ""
        return ValueError(f"the loss is not finite at step {step}{kept}: try a lower rate")

    def _record(self, part: str, values: dict[str, float], step: int) -> None:
        if self._board:
            for name, value in values.items():
                self._board.add_scalar(f"{part}/{name}", value, step)
            self._board.flush()


def _wandb_run(options: StepOptions) -> Any:
    """A Weights & Biases run, which copies all that is written for TensorBoard."""
    if not find_spec("wandb"):
        raise ValueError("use_wandb needs Weights & Biases: pip install wandb")
    import wandb

    return wandb.init(
        entity=options.wandb_entity,
        project=options.wandb_project or "espnet_speechgpt",
        name=options.wandb_name or options.output_dir.name.removesuffix(".partial"),
        dir=options.output_dir,
        config=options.model_dump(mode="json"),
        sync_tensorboard=True,
    )
