"""What commit fe1a373 stored still opens, and gives the same results. See write_stored.py."""

import json
import shutil

import numpy as np
import pytest
import torch
from conftest import PHRASES
from dummies import ROOT, say
from safetensors.torch import load_file, save_file
from trainings import read_all

from espnet_speechgpt import SpeechGPT
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.tasks.lm import UnitLMTask
from espnet_speechgpt.tasks.vocoder import UnitVocoderTask
from espnet_speechgpt.text2unit.generator import Generator
from espnet_speechgpt.tokenizer.dump import UnitDump
from espnet_speechgpt.training.checkpoint import saved_steps

STORED = ROOT / "test/fixtures/stored"
OUTPUTS = json.loads((STORED / "outputs.json").read_text())
AUDIO = dict(np.load(STORED / "outputs.npz"))


@pytest.fixture
def stored(tmp_path, monkeypatch):
    folder = shutil.copytree(STORED, tmp_path / "stored")
    shutil.unpack_archive(folder / "model.zip", folder / "pack")
    monkeypatch.chdir(folder)
    return folder


@pytest.mark.parametrize("name", ["model.zip", "pack", "pack/model"])
def test_a_model(stored, name):
    model = SpeechGPT(stored / name, "cpu", "float32")
    for question, texts in OUTPUTS["replies"].items():
        reply = model.chat(audio=(say(question), 16000), temperature=0)
        assert [reply.transcript, reply.text] == texts
        np.testing.assert_allclose(reply.audio, AUDIO[question], atol=1e-5)
    assert model.chat("Write this down.", (say("red"), 16000), reply="text").text == "red"


def test_its_seed_0_was_no_choice_but_still_gives_its_draw(stored):
    model, hot = SpeechGPT(stored / "pack", "cpu", "float32"), {"temperature": 9, "top_p": 1}
    seeded = model.synthesize("red blue", "ann", seed=0, **hot).audio
    np.testing.assert_allclose(seeded, AUDIO["seeded"], atol=1e-5)
    assert len({model.synthesize("red", **hot).audio.tobytes() for _ in range(9)}) > 1
    manifest = stored / "pack/model/model.json"
    manifest.write_text(manifest.read_text().replace('"seed": 0', '"seed": 7'))
    assert SpeechGPT(stored / "pack").engine.manifest.sampling.seed == 7


def test_a_formatted_set_its_unit_dump_and_their_codebook(stored):
    corpus, dump = FormattedSet(stored / "audio"), UnitDump(stored / "units")
    model = SpeechGPT(stored / "pack", "cpu", "float32")
    dump.check_made_from(corpus)
    assert dump.codebook == model.engine.folder.codebook.fingerprint
    assert dict(dump) == OUTPUTS["units"]
    assert {u.id: model.units((u.samples(), 16000)).units for u in corpus} == OUTPUTS["units"]
    assert all(np.array_equal(u.samples(), AUDIO[u.id]) for u in corpus)


def test_a_text_to_unit_model():
    assert Generator(STORED / "text2unit", "cpu")(PHRASES) == OUTPUTS["text2unit"]


@pytest.mark.parametrize("name, task", [("lora", UnitLMTask), ("vocoder", UnitVocoderTask)])
def test_a_checkpoint_and_its_data_go_on_with_the_defaults_of_then(stored, name, task):
    for _ in range(2):  # the second time, from the config that the first has written
        assert saved_steps(stored / name / "out") == [2]
        task.main(cmd=[f"--config={name}/train.yaml", f"--output_dir={name}/out"])
        wanted = load_file(stored / name / "finished.safetensors")
        # Adam's step is as large for a gradient that is only rounding, which differs by CPU.
        for weight, found in read_all(stored / name / "out/model").items():
            assert torch.isclose(found, wanted.pop(weight), atol=2e-5).float().mean() > 0.95, weight
        assert not wanted
        shutil.rmtree(stored / name / "out/checkpoints/step-4")


@pytest.mark.parametrize("name", ["lm/model.safetensors", "vocoder/generator.safetensors"])
def test_gross_damage_shows_without_checksums(stored, name):
    path = stored / "pack/model" / name
    whole, weights = path.read_bytes(), load_file(path)
    path.write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\0"))
    with pytest.raises(ValueError, match=f"damaged: .* in {name} is zeroed"):
        SpeechGPT(stored / "pack")
    weights[max(weights)] = weights[max(weights)].clone().fill_(torch.nan)
    save_file(weights, path)
    with pytest.raises(ValueError, match="not finite"):
        SpeechGPT(stored / "pack")
