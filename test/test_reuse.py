"""Recipes that start from a finished model, or from its parts."""

import json
import shutil

import numpy as np
import pytest
import soundfile
from conftest import ANSWERS, PHRASES, RELEASED, Recipe, import_options, last_error
from dummies import say, write_corpus, write_dialogues
from safetensors.torch import load_file

from espnet_speechgpt import SpeechGPT
from espnet_speechgpt.bin.speechgpt import main
from espnet_speechgpt.settings import read_yaml

pytestmark = pytest.mark.usefixtures("in_process")
BRIEF = ["--lm1_args=--max_steps 1", "--lm2_args=--max_steps 2", "--lm3_args=--max_steps 2"]


@pytest.fixture
def fresh(recipe, tmp_path):
    """The recipe's data and settings, and none of its results."""
    shutil.copytree(recipe.data, tmp_path / "data")
    return Recipe(tmp_path, recipe.parts)


def made(recipe):
    return sorted({path.name.rpartition("-")[0] for path in recipe.exp.glob("*-*")})


def scores(recipe):
    return json.loads((recipe.exp / "results.json").read_text())["sets"]


def test_a_published_model_is_decoded_and_scored_with_only_a_test_set(recipe, fresh, hub):
    for name in ("train", "valid"):
        shutil.rmtree(fresh.data / name)
    hub.files["model.zip"] = (recipe.exp / "model.zip").read_bytes()
    fresh.run("--download_model", f"{hub.url}/files/model.zip?key=secret")
    assert (made(fresh), scores(fresh)) == (["decode-test", "score-test"], scores(recipe))
    assert "files/model.zip`" in (fresh.exp / "RESULTS.md").read_text()
    assert len(hub.asked) == 1

    limit = "--inference_args=--sampling max_text_tokens=1"
    fresh.run("--download_model", recipe.exp / "model.zip", limit)
    assert scores(fresh)["test"]["transcribe"]["wer"] > 30


def test_decoding_another_model_leaves_ones_own(copy, imported):
    own = (copy.exp / "model").resolve()
    counts = "--evaluation_args=--counts transcribe=1 --counts transcribe_new_instructions=0"
    copy.run("--download_model", imported, counts, "--inference_args=--sampling max_text_tokens=2")
    assert scores(copy)["test"]["transcribe"]["utterances"] == 1
    assert (copy.exp / "model").resolve() == own


def test_fine_tuning_from_stage_3_teaches_a_new_answer(recipe, model, fresh):
    write_dialogues(fresh.data / "dialogues/train.jsonl", (ANSWERS | {"red": "blue red"}).items())
    options = ["--download_model", recipe.exp / "model.zip", "--finetune", "lm3"]
    # What the model fixes is its own, whatever the recipe's configs say.
    options += ["--tokens_args=--template paper", "--units_args=--num_units 5 --encoder gone"]
    fresh.run(*options, "--stop_stage", 12)
    assert made(fresh) == ["lm3", "pack"]
    tuned = SpeechGPT(fresh.exp / "model")
    assert tuned.chat(audio=(say("red"), 16000), reply="text").text == "blue red"
    assert tuned.transcribe((say("red green"), 16000)).text == "red green"
    for name in ("tasks", "voice", "piece_seconds", "instructions"):
        assert getattr(tuned.engine.manifest, name) == getattr(model.engine.manifest, name)
    origins = json.loads((fresh.exp / "model/lm/origins.json").read_text())["origins"]
    assert [origin["name"] for origin in origins] == ["llm", "model.zip"]


def test_fine_tuning_the_release_from_stage_2(imported, fresh):
    rows = " ".join(f"--{stage} length=256" for stage in ("lm2", "lm3"))
    options = ["--download_model", imported, "--finetune", "lm2", "--tokens_args", rows]
    fresh.run(*options, *BRIEF, "--stop_stage", 12)
    assert made(fresh) == ["lm2", "lm3", "pack"]
    before, after = (load_file(m / "lm/model.safetensors") for m in (imported, fresh.exp / "model"))
    assert all(0 < (after[name] - before[name]).abs().max() < 0.1 for name in before)
    tuned = SpeechGPT(fresh.exp / "model")
    assert tuned.engine.manifest.sampling.top_k == 50
    assert len(tuned.chat("red", max_text_tokens=3, max_length=200).audio)


def test_a_new_voice_leaves_the_old_ones_and_the_lm_as_they_were(recipe, model, fresh):
    voices = {"cy": recipe.exp / "model", "dee": None}
    for voice, start in voices.items():
        folder = write_corpus(fresh.data / voice, PHRASES[:4])
        (folder / "utt2spk").write_text("".join(f"{voice}{n} {voice}\n" for n in range(4)))
        options = ["--download_model", start or (fresh.exp / "model").resolve()]
        options += ["--vocoder_args=--tts_conf generator_conf.head=istft"]
        fresh.run(*options, "--finetune", "vocoder", "--vocoder_set", voice, "--stop_stage", 12)
    assert made(fresh) == ["pack", "vocoder"]
    grown = SpeechGPT(fresh.exp / "model", precision="float32")
    assert grown.voices == ["ann", "bob", "cy", "dee"]
    spoken = {voice: grown.synthesize("red", voice).audio for voice in (None, *grown.voices)}
    for voice in (None, "ann", "bob"):
        assert np.array_equal(spoken[voice], model.synthesize("red", voice).audio)
    assert len({audio.tobytes() for audio in spoken.values()}) == 4
    streamed = [e.audio for e in grown.conversation("cy").stream("red") if e.audio is not None]
    np.testing.assert_allclose(
        np.concatenate(streamed), grown.chat("red", voice="cy").audio, 0, 1e-5
    )
    names = (fresh.exp / "model", recipe.exp / "model")
    new, old = (load_file(m / "vocoder/generator.safetensors")["units.weight"] for m in names)
    assert 0 < (new - old).abs().max() < 0.01  # it went on from there


def test_the_released_units_and_vocoder_spare_stages_3_and_5(imported, fresh, tmp_path):
    main([*import_options(tmp_path / "parts", lm=None, adapter=None), "--parts", "vocoder"])
    fresh.run("--vocoder_from", tmp_path / "parts", *BRIEF, "--stop_stage", 12)
    assert made(fresh) == ["backbone", "lm1", "lm2", "lm3", "pack"]
    clip, models = (say("red blue"), 16000), (fresh.exp / "model", imported)
    assert np.array_equal(*(SpeechGPT(folder).resynthesize(clip).audio for folder in models))


def test_an_lm_alone_gets_a_new_vocoder(imported, fresh):
    fresh.run("--lm_from", imported, "--stop_stage", 12)
    assert made(fresh) == ["pack", "vocoder"]
    assert read_yaml(fresh.exp / "model/vocoder/config.yaml")["num_units"] == 12
    assert SpeechGPT(fresh.exp / "model").voices == ["ann", "bob"]


def test_fairseqs_files_work_as_a_recipes_settings(imported, fresh):
    files = f"--encoder {RELEASED}/hubert_base.pt --centroids {RELEASED}/hubert_base_km.bin"
    fresh.run("--units_args", f"{files} --layer 2 --num_units 12", "--stop_stage", 4)
    first = fresh.one("dump/units/valid-*/units").read_text().splitlines()[0]
    audio = soundfile.read(fresh.data / "valid/0.wav")
    assert first.split()[1:] == list(map(str, SpeechGPT(imported).units(audio).units))


def test_mistakes_are_refused_before_any_work(copy, imported, capsys):
    own = copy.exp / "model"
    causes = {
        "needs --download_model or --lm_from": ["--finetune", "lm2"],
        "needs --download_model or --vocoder_from": ["--finetune", "vocoder"],
        "expected some of vocoder": ["--finetune", "lm"],
        "different codebooks": ["--lm_from", own.resolve(), "--vocoder_from", imported],
        "will point to this run's result": ["--download_model", own, "--finetune", "lm3"],
        "no such model": ["--download_model", copy.exp / "modle"],
        "expected owner/name": ["--hf_repo", "mine"],
    }
    for cause, options in causes.items():
        assert cause in last_error(capsys, copy.run, *options)
