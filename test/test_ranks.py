"""One process, DDP and FSDP2 train the same model, and take over each other's checkpoints."""

import random
from pathlib import Path

import pytest
import torch
from conftest import TEXT2UNIT, VOCODER
from dummies import save_backbone, save_store
from trainings import Training, on_ranks, read_all, same, stopping

from espnet_speechgpt.prompt.template import Template
from espnet_speechgpt.settings import override
from espnet_speechgpt.tasks.lm import UnitLMTask
from espnet_speechgpt.tasks.text2unit import TextToUnitTask
from espnet_speechgpt.tasks.vocoder import UnitVocoderTask
from espnet_speechgpt.training.batches import Batches
from espnet_speechgpt.training.ranks import Ranks

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("ranks")]

# Three micro-batches, so that on two ranks one needs a filler.
SHARED = {"max_steps": 6, "batch_size": 5, "micro_batch_size": 2, "log_interval": 1}
SHARED |= {"precision": "float32", "checkpoint_interval": 100, "max_valid_size": 5}
LMS = [(kind, way) for kind in ("full", "lora") for way in ("ddp", "fsdp")]
ALL = [*LMS, ("vocoder", "ddp"), ("text2unit", "ddp")]
MID_STEP_4 = 7  # passes of one of two ranks


def settings(kind, way):
    return {"parallelism": way} if (kind, way) in LMS else {}


@pytest.fixture(scope="module")
def runs(recipe, tmp_path_factory):
    """Every training of this file. They share two torchruns, as each takes long to start."""
    home = tmp_path_factory.mktemp("ranks")

    def lm(tied, **more):
        backbone = save_backbone(home / f"tied-{tied}", tied=tied)
        store = str(save_store(backbone.parent / "tokens", Template.load(backbone)))
        data = {"backbone": str(backbone), "train_tokens": store, "valid_tokens": store}
        return UnitLMTask, data | {"model_conf": {"unit_noise": 0.2, "ctc_weight": 0.3}} | more

    speech = {
        f"{part}_{kind}": str(recipe.one(f"dump/{kind}/{part}-*"))
        for part in ("train", "valid")
        for kind in ("audio", "units")
    }
    source = recipe.copy(home / "recipe")
    source.run_here("--stage=6", "--stop_stage=6", *source.text2unit(max_steps=1))
    pairs = {"pairs": str(source.one("dump/text2unit/pairs-*")), "optim_conf": {"lr": 1e-3}}
    # A spectral norm is refined at each pass, so it would differ with the passes that a rank makes.
    vocoder = override(VOCODER, "--tts_conf discriminator_conf.follow_official_norm=false")
    kinds = {
        "full": lm(tied=True),
        # With a rank of 2, the third of three processes holds no row of the adapter's first matrix.
        "lora": lm(False, lm_conf={"lora": {"rank": 2, "dropout": 0.1}}, optim_conf={"lr": 1e-3}),
        "vocoder": (UnitVocoderTask, vocoder | speech | {"mel_only_steps": 4}),
        "text2unit": (TextToUnitTask, TEXT2UNIT | pairs),
    }
    runs = {}
    for kind, (task, config) in kinds.items():
        (home / kind).mkdir()
        runs[kind] = Training(task, home / kind, config | SHARED)
        runs[kind]("alone")
    two, three = [], []
    for kind, way in ALL:
        run, own = runs[kind], settings(kind, way)
        with stopping(10):
            run(f"{way}-1-2")
        two += [run.order(name, **own) for name in (way, f"{way}-1-2")]
        two += [run.order(f"{way}-2-{then}", MID_STEP_4, **own) for then in (1, 2, 3)]
        two.append(run.order(f"{way}-2-2", **own))
        three += [run.order(f"{way}-2-3", **own), run.order(f"{way}-3", **own)]
        three += [run.order(f"{way}-3-3", passes, **own) for passes in (5, None)]
    for kind in ("full", "lora"):
        sharded = {"parallelism": "fsdp", "gradient_checkpointing": True}
        two.append(runs[kind].order("recomputed", **sharded))
        two.append(runs[kind].order("bfloat16", **sharded, precision="bfloat16"))
    two.append(runs["full"].order("no-micro", micro_batch_size=None))
    for bits in (8, 4):
        two.append(runs["lora"].order(f"{bits}-bit", lm_conf={"lora": {}, "base_bits": bits}))
    on_ranks(2, home, two)
    on_ranks(3, home, three)
    return runs


def assert_alike(run, name, tolerance=1e-5):
    for part in ("train", "valid"):
        assert run.losses(name, part) == pytest.approx(run.losses("alone", part), abs=tolerance)
    assert {step for _, step in run.losses(name)} == {1, 2, 3, 4, 5, 6}


@pytest.mark.parametrize("kind, way", ALL)
def test_ranks_give_the_losses_of_one_process(runs, kind, way):
    for name in (way, f"{way}-3"):
        assert_alike(runs[kind], name)
        torch.testing.assert_close(
            runs[kind].weights(name), runs[kind].weights("alone"), atol=2e-4, rtol=0
        )


def test_accumulation_follows_from_the_ranks(runs):
    assert_alike(runs["full"], "no-micro")


@pytest.mark.parametrize("kind, way", ALL)
def test_resuming_on_the_same_ranks_is_exact(runs, kind, way):
    run = runs[kind]
    assert same(run.weights(f"{way}-2-2"), run.weights(way))
    assert same(run.weights(f"{way}-3-3"), run.weights(f"{way}-3"))


@pytest.mark.parametrize("kind, way", ALL)
def test_resuming_on_other_ranks_sees_the_same_data(runs, kind, way):
    run = runs[kind]
    assert run.saved(f"{way}-2-1") == [3]
    run(f"{way}-2-1")
    for name in (f"{way}-1-2", f"{way}-2-1", f"{way}-2-3"):
        assert_alike(run, name)
        torch.testing.assert_close(run.weights(name), run.weights("alone"), atol=2e-4, rtol=0)


@pytest.mark.parametrize("kind", ["full", "lora"])
def test_recomputing_changes_nothing_and_bfloat16_little(runs, kind):
    assert same(runs[kind].weights("recomputed"), runs[kind].weights("fsdp"))
    assert_alike(runs[kind], "bfloat16", 0.05)
    assert not same(runs[kind].weights("bfloat16"), runs[kind].weights("fsdp"))


def test_a_sharded_rank_reads_only_its_share(runs):
    size = sum(weight.numel() for weight in runs["full"].weights("alone").values())
    shares = [int(path.read_text()) for path in runs["full"].folder.glob("fsdp-3/read-by-*")]
    assert sum(shares) == size
    assert max(shares) < 0.34 * size


@pytest.mark.parametrize("bits, tolerance", [(8, 0.05), (4, 0.3)])
def test_a_quantised_base_trains_on_ranks_and_is_merged_unrounded(runs, bits, tolerance):
    run = runs["lora"]
    first = "train/loss", 1
    assert 0 < abs(run.losses(f"{bits}-bit")[first] - run.losses("alone")[first]) < tolerance
    base, merged = read_all(Path(run.config["backbone"])), run.weights(f"{bits}-bit")
    changed = {name for name in base if not torch.equal(base[name], merged[name])}
    tables = {"model.embed_tokens.weight", "lm_head.weight"} & set(base)  # their rows for units
    assert changed == {name for name in base if "self_attn" in name} | tables


class Indices:
    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def batch(self, indices):
        return {"index": torch.tensor(indices)}


def test_any_ranks_share_out_the_same_items_with_the_same_seeds():
    rng = random.Random(0)
    for _ in range(100):
        items, batch, micro, size, step = (rng.randint(1, 9) for _ in range(5))

        def dealt(micro, ranks):
            return list(Batches(Indices(items), micro, 0, ranks).of_step(step, batch))  # noqa: B023

        def counted(parts):
            columns = (map(torch.Tensor.tolist, p.batch.values()) for p in parts if p.counts)
            return sorted(pair for column in columns for pair in zip(*column, strict=True))

        shares = [dealt(micro, Ranks(own, size)) for own in range(size)]
        assert len(set(map(len, shares))) == 1
        assert counted(part for share in shares for part in share) == counted(dealt(batch, Ranks()))
