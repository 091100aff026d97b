"""ParallelWaveGAN's checkpoints and data, against the package itself."""

import os
from importlib.util import find_spec

import numpy as np
import pytest
import torch
import yaml
from conftest import last_error
from dummies import say

from espnet_speechgpt import SpeechGPT
from espnet_speechgpt.bin.speechgpt import main
from espnet_speechgpt.corpus.tables import read_table
from espnet_speechgpt.vocoder.parallel_wavegan import BY_FRAME, WITH_DURATIONS, import_package

pytestmark = pytest.mark.skipif(
    not (find_spec("parallel_wavegan") or os.environ.get("SPEECHGPT_NEEDS_PWG")),
    reason="needs tools/installers/install_parallel_wavegan.sh",
)
PARAMS = {
    "in_channels": 8,
    "out_channels": 1,
    "channels": 32,
    "num_embs": 10,
    "spk_emb_dim": 8,
    "upsample_scales": [10, 8, 2, 2],
    "upsample_kernal_sizes": [20, 16, 4, 4],  # as its recipes spell it
    "resblock_kernel_sizes": [3, 5],
    "resblock_dilations": [[1, 3], [1, 5]],
}


@pytest.fixture
def checkpoint(tmp_path):
    def write(kind, speakers, **changes):
        params = PARAMS | {"num_spk_embs": speakers}
        torch.manual_seed(0)
        make = getattr(import_package().models, kind)
        generator = make(**{name.replace("kernal", "kernel"): v for name, v in params.items()})
        if kind == WITH_DURATIONS:
            generator.duration_predictor.linear.weight.data *= 0.5
            generator.duration_predictor.linear.bias.data += 1.5
        path = tmp_path / "checkpoint-10steps.pkl"
        torch.save({"model": {"generator": generator.state_dict()}, "steps": 10}, path)
        config = {"generator_type": kind, "generator_params": params | changes}
        config |= {"sampling_rate": 16000, "format": "hdf5"}
        (tmp_path / "config.yml").write_text(yaml.dump(config))
        return path, config

    return write


@pytest.fixture
def convert(recipe, tmp_path):
    def run(path, *more, base=recipe.exp / "model"):
        words = ["import", "--base", base, "--vocoder", path, "-o", tmp_path / "out", *more]
        main(list(map(str, words)))
        return tmp_path / "out"

    return run


@torch.no_grad()
@pytest.mark.parametrize("kind, speakers", [(BY_FRAME, 3), (BY_FRAME, 0), (WITH_DURATIONS, 0)])
def test_its_vocoders_speak_for_a_model(model, checkpoint, convert, kind, speakers):
    path, config = checkpoint(kind, speakers)
    ours, voice = SpeechGPT(convert(path)), max(0, speakers - 1)
    from parallel_wavegan.utils import load_model

    theirs, units = load_model(str(path), config).eval(), torch.randint(10, [60])
    given = units
    if kind == BY_FRAME:  # timed as the model's own vocoder would
        timer = model.engine.vocoder_stream(model.engine.folder.voice_index(None))
        given = units.repeat_interleave(timer._generator.durations(units, timer._voice))
    expected = theirs.inference(given[:, None], g=voice)[:, 0]
    assert len(expected) > 320 * len(units)
    np.testing.assert_allclose(ours.engine.vocode([units.tolist()], voice), expected, atol=1e-6)

    stream = ours.engine.vocoder_stream(voice)
    parts = [stream.advance(units[:end].tolist(), end == 60) for end in range(5, 61, 5)]
    np.testing.assert_allclose(np.concatenate(parts), expected, atol=1e-6)
    assert len(ours.chat("red").audio)


def test_speakers_and_durations_come_from_a_recipes_units(copy, checkpoint, convert, tmp_path):
    dump, codebook = copy.one("dump/units/train-*"), copy.one("exp/codebook-*")
    (tmp_path / "spk2idx").write_text("ann 2\nbob 0\n")
    path, config = checkpoint(BY_FRAME, 4)
    out = convert(path, "--durations", dump, "--speakers", tmp_path / "spk2idx", base=codebook)
    copy.run_here("--vocoder_from", out, "--stop_stage", 12)
    assert len(list(copy.exp.glob("lm3-*"))) == 1  # the units are the same, so the LM is
    model = SpeechGPT(copy.exp / "model")
    assert model.voices == ["ann", "bob"]
    clip = say("red blue green")
    assert len(model.resynthesize((clip, 16000)).audio) == pytest.approx(len(clip), rel=0.2)

    from parallel_wavegan.utils import load_model

    frames = torch.arange(10)
    with torch.no_grad():
        spoken = model.engine.vocoder_stream(0)._generator(frames[None], torch.tensor([0]))
        expected = load_model(str(path), config).inference(frames[:, None], g=2)
    torch.testing.assert_close(spoken.flatten(), expected.flatten())


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"upsample_scales": [8, 8, 2, 2]}, "must multiply to 320"),
        ({"nonlinear_activation": "Linear"}, "not an activation"),
        ({"concat_spk_emb": True}, "can't run speakers"),
        ({"channels": 64}, "doesn't fit"),
    ],
)
def test_a_config_that_cant_work_is_refused(checkpoint, convert, capsys, changes, cause):
    assert cause in last_error(capsys, convert, checkpoint(BY_FRAME, 3, **changes)[0])


def test_it_reads_the_exported_units(recipe, model, tmp_path):
    dumps = [recipe.one(f"dump/units/{name}-*") for name in ("train", "valid")]
    main(["export-units", *map(str, dumps), "-o", str(tmp_path / "data")])
    import_package()
    from parallel_wavegan.datasets import AudioSCPDataset

    units, valid = read_table(tmp_path / "data/hubert_text"), tmp_path / "data/valid"
    clips = AudioSCPDataset(str(valid / "wav.scp"), return_utt_id=True, return_sampling_rate=True)
    assert (len(units), len(clips)) == (84, 4)
    for number, (id, (audio, rate)) in enumerate(clips[n] for n in range(4)):
        frames = np.repeat(*model.units(recipe.data / f"valid/{number}.wav"))
        assert (units[id].split(), rate) == (list(map(str, frames)), 16000)
        assert len(audio) == 320 * len(frames)
    numbers = read_table(valid / "spk2idx")
    assert [numbers[name] for name in read_table(valid / "utt2spk").values()] == list("0101")
