import copy
import errno
import logging
import math
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from conftest import VOCODER
from dummies import NUM_UNITS, random_turn, save_backbone, save_store
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from trainings import Training, read_all, same, stopping

from espnet_speechgpt.model.objective import SpeechGPTModel
from espnet_speechgpt.model.speech_lm import SpeechLM
from espnet_speechgpt.model.token_store import TokenStore
from espnet_speechgpt.prompt.conversation import Request, Task, Turn, spans
from espnet_speechgpt.prompt.template import Template
from espnet_speechgpt.tasks.lm import LMTrainer, UnitLMTask
from espnet_speechgpt.tasks.vocoder import UnitVocoderTask
from espnet_speechgpt.training.batches import Batches, MicroBatch
from espnet_speechgpt.training.datasets import TokenRows
from espnet_speechgpt.training.means import Means
from espnet_speechgpt.training.options import StepOptions
from espnet_speechgpt.training.ranks import Ranks
from espnet_speechgpt.training.step import Stepper

LORA = {"lm_conf": {"lora": {"rank": 2, "dropout": 0.1}}}


@pytest.fixture
def lm(backbone, template, tmp_path):
    store = str(save_store(tmp_path / "tokens", template))
    config = {"backbone": str(backbone), "train_tokens": store, "valid_tokens": store}
    noise = {"model_conf": {"unit_noise": 0.2, "ctc_weight": 0.3}, "optim_conf": {"lr": 0.01}}
    return Training(UnitLMTask, tmp_path, config | noise)


@pytest.fixture
def lora(lm):
    lm.config |= LORA
    return lm


@pytest.fixture
def vocoder(recipe, tmp_path):
    data = {
        f"{part}_{kind}": str(recipe.one(f"dump/{kind}/{part}-*"))
        for part in ("train", "valid")
        for kind in ("audio", "units")
    }
    return Training(UnitVocoderTask, tmp_path, VOCODER | data | {"max_steps": 10})


@pytest.mark.parametrize("kind", ["lm", "lora", "vocoder"])
def test_a_full_disk_keeps_the_last_checkpoint_and_resuming_is_exact(kind, request, monkeypatch):
    train, save = request.getfixturevalue(kind), safetensors.torch.save

    def fill_the_disk(*arguments, **options):
        if train.saved("broken") == [4]:
            raise OSError(errno.ENOSPC, "No space left on device")
        return save(*arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"step-6: .*No space"):
        patch.setattr(safetensors.torch, "save", fill_the_disk)
        train("broken")
    assert [path.name for path in train.folder.glob("broken/checkpoints/*")] == ["step-4"]
    assert same(train("broken"), train("unbroken"))


@pytest.mark.parametrize("kind", ["lm", "vocoder"])
def test_stopping_in_the_middle_of_a_step_changes_nothing(kind, request):
    train = request.getfixturevalue(kind)
    train.config |= {"batch_size": 3, "micro_batch_size": 1, "max_steps": 6}
    with stopping(passes=3 * 3 + 2):
        train("stopped")
    assert train.saved("stopped") == [3]
    assert same(train("stopped"), train("unbroken"))


def test_only_the_latest_checkpoints_are_kept_and_none_is_a_pickle(lm):
    lm("run", keep_checkpoints=2)
    assert lm.saved("run") == [8, 10]
    assert {path.suffix for path in lm.folder.glob("run/checkpoints/*/*")} == {
        ".safetensors",
        ".json",
    }
    next(lm.folder.glob("run/checkpoints/step-10/*.safetensors")).unlink()
    with pytest.raises(ValueError, match="missing or cut short"):
        lm("run", keep_checkpoints=2)


def test_slow_steps_are_saved_by_the_clock(lm):
    lm("run", max_steps=3, checkpoint_interval=500, checkpoint_minutes=1e-9, keep_checkpoints=9)
    assert lm.saved("run") == [1, 2, 3]


@pytest.fixture
def poison(monkeypatch):
    """The steps put into this set get a loss that is not a number."""
    steps, honest = set(), LMTrainer.losses

    def losses(model, batch, step, options):
        for loss, stats in honest(model, batch, step, options):
            yield loss * (math.nan if step in steps and model.training else 1), stats

    monkeypatch.setattr(LMTrainer, "losses", losses)
    return steps


def test_a_bad_batch_is_skipped_but_several_in_a_row_stop_the_training(lm, poison, caplog):
    poison.update([4, 10])
    assert all(weight.isfinite().all() for weight in lm("once").values())
    assert "step 4 is skipped" in caplog.text
    poison.update(range(3, 10))
    for _ in range(2):
        with pytest.raises(ValueError, match="not finite at step 7"):
            lm("always")
        assert lm.saved("always") == [2]
    poison.clear()
    assert same(lm("always"), lm("unbroken"))


@pytest.mark.parametrize("ruined", ["weights", "loss"])
def test_an_update_that_ruins_the_model_does_not_replace_the_checkpoint(lm, monkeypatch, ruined):
    lm.config |= {"precision": "float32", "final_lr_ratio": 1}
    honest = LMTrainer.losses

    def losses(model, batch, step, options):  # finite weights, whose loss overflows
        for loss, stats in honest(model, batch, step, options):
            yield loss, {"loss": loss * math.inf} if step == 4 and not model.training else stats

    with monkeypatch.context() as patch, pytest.raises(ValueError, match="step 2 is kept"):
        if ruined == "loss":
            patch.setattr(LMTrainer, "losses", losses)
        else:
            patch.setattr(StepOptions, "lr_factor", lambda _, step: math.inf if step == 4 else 1)
        lm("run")
    assert lm.saved("run") == [2]
    assert same(lm("run"), lm("unbroken"))


def test_running_out_of_memory_says_what_to_change_and_the_change_resumes(lora, monkeypatch):
    honest = LMTrainer.losses

    def losses(model, batch, step, options):
        torch.empty(1 << 60 if step == 3 and len(batch["text"]) > 1 else 0, dtype=torch.uint8)
        return honest(model, batch, step, options)

    monkeypatch.setattr(LMTrainer, "losses", losses)
    advice = r"out of memory: lower micro_batch_size \(now 3\).*gradient_checkpointing.*base_bits"
    with pytest.raises(ValueError, match=advice):
        lora("run")
    lora("run", micro_batch_size=1, gradient_checkpointing=True, parallelism="fsdp")
    assert lora.saved("run") == [10]


@pytest.mark.parametrize("bits", [8, 4])
def test_lora_on_a_quantised_base_learns_and_resumes_exactly(lora, bits):
    lora.config |= {"lm_conf": LORA["lm_conf"] | {"base_bits": bits}, "valid_interval": 2}
    with stopping(passes=3):
        lora("stopped")
    assert same(lora("stopped"), lora("unbroken"))
    losses = lora.losses("unbroken", "valid")
    assert losses["valid/loss", 10] < losses["valid/loss", 2]


def test_a_large_model_is_written_in_several_files_that_transformers_reads(lm, monkeypatch):
    whole = lm("one", max_steps=1)
    monkeypatch.setattr("espnet_speechgpt.model.weight_files.SMALLEST_FILE", 50_000)
    assert same(lm("several", max_steps=1), whole)
    assert len(list(lm.folder.glob("several/model/*.safetensors"))) > 2
    lm.config |= LORA | {"max_steps": 1}
    merged = [lm(f"on-{n}", backbone=str(lm.folder / n / "model")) for n in ("one", "several")]
    assert same(*merged)


def test_four_steps_and_six_more_equal_ten(lm, caplog):
    lm.config["final_lr_ratio"] = 1
    early = lm("parts", max_steps=4)
    with caplog.at_level(logging.INFO):
        assert same(lm("parts"), lm("whole"))
    assert "resuming after step 4" in caplog.text
    assert not same(early, lm.weights("whole"))


def test_the_tables_can_have_their_own_rate_and_resume(lm):
    start = read_all(Path(lm.config["backbone"]))
    plain, faster = (lm(f"times {n}", max_steps=1, embedding_lr_ratio=n) for n in (1, 5))
    for name, before in start.items():
        ratio = 5 if "embed" in name or "lm_head" in name else 1
        expected = ratio * (plain[name] - before)
        torch.testing.assert_close(faster[name] - before, expected, atol=1e-6, rtol=1e-3)
    lm.config |= {"embedding_lr_ratio": 5}
    with stopping(4):
        lm("parts")
    assert same(lm("parts"), lm("whole"))
    with pytest.raises(ValueError, match="no embedding trains"):
        lm("adapted", lm_conf={"lora": {"new_rows": False}})


def test_killed_while_saving(lm):
    lm.config |= {"checkpoint_interval": 1, "max_steps": 30}
    command = [sys.executable, "-m", "espnet_speechgpt.bin.lm_train", *lm.arguments("killed")]
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    with subprocess.Popen(command, env=os.environ | threads) as process:
        while process.poll() is None and not (
            lm.saved("killed") and any(lm.folder.glob("killed/checkpoints/.partial/*"))
        ):
            time.sleep(0.0005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert same(lm("killed"), lm("unbroken"))


def test_a_finished_rank_passes_whatever_pythons_shutdown_would_do(lm):
    script = "import atexit, os, runpy; atexit.register(os.abort); print('buffered'); "
    script += "runpy.run_module('espnet_speechgpt.bin.lm_train', run_name='__main__')"
    rank = {"WORLD_SIZE": "1", "RANK": "0", "LOCAL_RANK": "0"}
    command = [sys.executable, "-c", script, *lm.arguments("rank", max_steps=1)]
    assert subprocess.check_output(command, env=os.environ | rank).startswith(b"buffered")
    assert lm.weights("rank")


def test_each_epoch_uses_every_row_once():
    batches = Batches(range(10), micro_batch_size=4, seed=0, ranks=Ranks())
    order = [index for step in range(1, 6) for index in batches.indices(step, 4)]
    assert sorted(order[:10]) == sorted(order[10:]) == list(range(10))
    assert order[:10] != order[10:]


def test_short_and_long_replies_give_equal_gradients_however_they_are_batched(backbone, tmp_path):
    model = SpeechGPTModel(SpeechLM(backbone=str(backbone)))
    turns = [[Turn(Task.CONTINUATION, [], spans(speech=[1, 5] * n))] for n in (1, 100)]
    rows = TokenRows(TokenStore(save_store(tmp_path, model.lm.template, turns, length=203)))

    def by_hand():
        samples = [[id for run in model.lm.template.turn(t) for id in run.ids] for (t,) in turns]
        for ids in map(torch.tensor, samples):
            yield F.cross_entropy(model.lm(ids[None])[0][0, :-1], ids[1:], reduction="sum") / 204

    expected = torch.autograd.grad(sum(by_hand()), list(model.parameters()))
    options = StepOptions.model_construct(
        max_steps=1, grad_clip=1e9, final_lr_ratio=1, precision="float32"
    )
    for groups in ([[0, 1]], [[0], [1]]):
        trained = copy.deepcopy(model)
        descent = [torch.optim.SGD(trained.parameters(), lr=1)]
        stepper = Stepper(trained, descent, LMTrainer.losses, LMTrainer.weight, options, Ranks())
        stepper.train(
            1, [MicroBatch(rows.batch(g), 0, True) for g in groups], Means(), lambda: False
        )
        moved = [a - b for a, b in zip(model.parameters(), trained.parameters(), strict=True)]
        torch.testing.assert_close(moved, expected, atol=1e-5, rtol=0)


def test_the_ctc_loss_equals_torchs_over_the_whole_vocabulary(backbone, tmp_path):
    lm, rng = SpeechLM(backbone=str(backbone)), random.Random(1)
    turns = [random_turn(rng, task, 11) for task in (Task.ASR, Task.SPEECH_TO_TEXT, Task.TTS) * 3]
    store = TokenStore(save_store(tmp_path, lm.template, [[turn] for turn in turns], max_turns=1))
    batch = TokenRows(store).batch(list(range(len(store.rows))))
    (with_ctc, _, count), (without, _, _) = (
        SpeechGPTModel(lm, ctc_weight=w)(**batch) for w in (1, 0)
    )
    expected = 0
    for turn in filter(lambda turn: turn.task != Task.TTS, turns):
        ids = torch.tensor([lm.template.prompt(Request(turn.task, turn.prompt))])
        logits = lm.ctc_logits(lm.hidden_states(ids))[0]
        heard = logits[-2 - len(turn.prompt[-1].content) : -2].log_softmax(-1)
        target = torch.tensor(lm.template.encode(turn.reply[0]))
        lengths, blank = ([len(heard)], [len(target)]), heard.shape[1] - 1
        expected += F.ctc_loss(heard[:, None], target[None], *lengths, blank, "sum", True)
    weight = [lm.llm.get_input_embeddings().weight, lm.speech_embedding.weight, lm.ctc_head.weight]
    assert expected > 0
    ours, theirs = (
        torch.autograd.grad(x, weight) for x in ((with_ctc - without) * count, expected)
    )
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)


def test_tensorboard_has_the_validation_loss_of_each_task(lm):
    lm("run", valid_interval=5, max_steps=30)
    events = EventAccumulator(str(lm.folder / "run/tensorboard")).Reload()
    for task in Task:
        first, *_, last = events.Scalars(f"valid/loss_{task}")
        assert (first.step, last.step) == (5, 30)
        assert last.value < first.value


@pytest.mark.parametrize("new_rows", [True, False])
@pytest.mark.parametrize("tied", [True, False])
def test_lora_saves_loads_and_merges(tmp_path, tied, new_rows):
    backbone = save_backbone(tmp_path, tied=tied)
    store = str(save_store(tmp_path / "tokens", Template.load(backbone)))
    config = {"backbone": str(backbone), "train_tokens": store, "valid_tokens": store}
    config |= {"lm_conf": {"lora": LORA["lm_conf"]["lora"] | {"new_rows": new_rows}}}
    merged = Training(UnitLMTask, tmp_path, config | {"optim_conf": {"lr": 0.01}})("run")
    base = load_file(backbone / "model.safetensors")
    assert {name for name in base if not torch.equal(base[name], merged[name])} == {
        name for name in base if "self_attn" in name or (new_rows and "norm" not in name)
    } - {name for name in base if "mlp" in name}
    first = Template.load(backbone).vocabulary.unit_ids.start
    for name in {"model.embed_tokens.weight", "lm_head.weight"} & set(base):
        changed = (base[name] != merged[name]).any(1)
        assert not changed[:first].any()
        assert changed[first:][:NUM_UNITS].all() == new_rows
    ids = torch.arange(40)[None]
    adapted, _ = UnitLMTask.build_model_from_file(tmp_path / "run/config.yaml")
    plain = SpeechLM(backbone=str(tmp_path / "run/model"))
    torch.testing.assert_close(adapted.lm(ids)[0], plain(ids)[0], atol=1e-4, rtol=0)

    adapter = tmp_path / "run/adapter/adapter_model.safetensors"
    save_file(dict(list(load_file(adapter).items())[1:]), adapter)
    with pytest.raises(ValueError, match="1 weights are missing"):
        UnitLMTask.build_model_from_file(tmp_path / "run/config.yaml")


def test_an_adapter_from_another_process_gives_the_packed_models_logits(recipe):
    adapted, _ = UnitLMTask.build_model_from_file(recipe.one("exp/lm3-*/config.yaml"))
    folders = recipe.exp / "model/lm", recipe.one("exp/lm2-*/model")
    ids = torch.arange(40)[None]
    packed, before = (SpeechLM(backbone=str(folder))(ids)[0] for folder in folders)
    torch.testing.assert_close(adapted.lm(ids)[0], packed, atol=1e-3, rtol=0)
    assert not torch.allclose(packed, before, atol=1e-2)


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"max_epoch": 3}, "max_epoch has no effect"),
        ({"max_steps": "many"}, "max_steps: .*integer"),
        ({"lm_conf": {"lroa": {}}}, "lm_conf: .*lroa"),
        ({"lm_conf": {"lora": {"targets": ["lm_head"]}}}, "can't adapt"),
        ({"lm_conf": {"base_bits": 8}}, "base_bits needs lora"),
        ({"lm_conf": {"lora": {}, "base_bits": 16}}, "must be 8 or 4"),
        ({"parallelism": "zero"}, "parallelism: .*'fsdp' or 'hsdp'"),
        ({"ngpu": 2}, "start this with torchrun"),
        ({"optim_conf": {"lr": 1e30}, "precision": "float32"}, "not finite"),
    ],
)
def test_bad_settings_are_named(lm, change, cause):
    with pytest.raises(ValueError, match=cause):
        lm("run", **change)


def test_another_training_cannot_take_over_a_folder(lm):
    first = lm("run", max_steps=2)
    with pytest.raises(ValueError, match="another optim_conf"):
        lm("run", optim_conf={"lr": 0.5})
    assert same(first, lm("run", max_steps=2, log_interval=1, optim_conf={"lr": "1e-2"}))


def test_tokens_of_another_codebook_are_refused(lm, recipe):
    with pytest.raises(ValueError, match="another vocabulary or codebook"):
        lm("run", backbone=str(recipe.one("exp/backbone-*/model")))


def test_the_discriminators_join_after_the_warm_up(vocoder):
    def state(name, steps):
        vocoder(name, max_steps=steps, mel_only_steps=2, final_lr_ratio=1)
        saved = read_all(vocoder.folder / name / f"checkpoints/step-{steps}")
        return {name: value for name, value in saved.items() if name.startswith("model.")}

    first, warm, joined = state("a", 1), state("b", 2), state("c", 3)
    for part in ("generator.head", "generator.duration", "discriminator.msd", "discriminator.mpd"):
        name = next(name for name in first if part in name and name.endswith("bias"))
        assert torch.equal(first[name], warm[name]) == ("discriminator" in part)
        assert not torch.equal(warm[name], joined[name])
    model, _ = UnitVocoderTask.build_model_from_file(vocoder.folder / "c/config.yaml")
    assert same(model.tts.generator.state_dict(), vocoder.weights("c"))


def test_epochs_fix_the_steps_unless_those_are_given(lm):
    rows = len(TokenStore(Path(lm.config["train_tokens"])).rows)
    for name, steps, expected in (("a", None, math.ceil(rows * 0.5 / 3)), ("b", 1, 1)):
        lm(name, epochs=0.5, max_steps=steps)
        assert lm.saved(name) == [expected]


def test_a_linear_decay_after_a_share_of_warm_up():
    options = StepOptions.model_construct(
        max_steps=10, warmup_share=0.2, decay="linear", final_lr_ratio=0
    )
    assert [options.lr_factor(step) for step in (1, 2, 3, 7)] == [0.5, 1, 1, 0.5]
