import shutil

import numpy as np
import pytest
import torch
from dummies import noise, save_encoder, save_llm
from safetensors.torch import load_file, save_file
from transformers import AutoModel, Wav2Vec2FeatureExtractor

from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.units import encoder as encoding
from espnet_speechgpt.units.codebook import Codebook, UnitSettings
from espnet_speechgpt.units.dump import UnitDump, extract_shard, merge_shards
from espnet_speechgpt.units.encoder import Encoder, save_truncated, wants_normalized_audio
from espnet_speechgpt.units.extractor import UnitExtractor
from espnet_speechgpt.units.kmeans import learn_codebook, sample_frames

CPU = torch.device("cpu")


@pytest.mark.parametrize("family", ["hubert", "wav2vec2", "wavlm"])
@pytest.mark.parametrize("stable", [False, True])
def test_a_truncated_encoder_equals_the_full_models_layer(tmp_path, family, stable):
    source = save_encoder(tmp_path / "full", family, stable)
    features = Wav2Vec2FeatureExtractor(do_normalize=stable)
    samples = noise(8000)
    inputs = features(samples, sampling_rate=16000, return_tensors="pt").input_values
    with torch.no_grad():
        full = AutoModel.from_pretrained(source)(inputs, output_hidden_states=True).hidden_states
    for layer in range(4):
        save_truncated(str(source), layer, tmp_path / str(layer))
        encoder = Encoder(
            tmp_path / str(layer), wants_normalized_audio(str(source)), CPU, torch.float32
        )
        torch.testing.assert_close(
            next(encoder.features(samples)), full[layer][0], atol=1e-4, rtol=0
        )


def test_the_checkpoint_says_whether_to_normalise(tmp_path):
    Wav2Vec2FeatureExtractor(do_normalize=True).save_pretrained(save_encoder(tmp_path))
    assert wants_normalized_audio(str(tmp_path))


def test_unusable_encoders_are_refused(tmp_path):
    source = str(save_encoder(tmp_path / "encoder"))
    with pytest.raises(ValueError, match="layers 0 to 3, not 4"):
        save_truncated(source, 4, tmp_path / "out")
    with pytest.raises(ValueError, match="is a llama model"):
        save_truncated(str(save_llm(tmp_path / "llm")), 1, tmp_path / "out")


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    save_truncated(str(save_encoder(folder / "full", stable=True)), 0, folder / "cut")
    return Encoder(folder / "cut", False, CPU, torch.float32)


@pytest.mark.parametrize("samples", [400, 719, 720, 3280, 3281, 3599, 3600, 4880, 4881, 16001])
def test_chunks_join_up_exactly(encoder, monkeypatch, samples):
    whole = next(encoder.features(noise(samples)))  # layer 0 hears only two frames each way
    monkeypatch.setattr(encoding, "CHUNK_FRAMES", 10)
    monkeypatch.setattr(encoding, "CONTEXT_FRAMES", 5)
    chunked = torch.cat(list(encoder.features(noise(samples))))
    assert len(chunked) == (samples - 400) // 320 + 1
    torch.testing.assert_close(chunked, whole, atol=1e-4, rtol=0)


@pytest.mark.parametrize("frames", [1, 6, 19, 20, 30])
def test_a_short_clip_is_heard_amid_silence_and_keeps_its_frames(tmp_path, frames):
    save_truncated(str(save_encoder(tmp_path / "full", stable=True)), 1, tmp_path / "cut")
    plain, padding = (Encoder(tmp_path / "cut", False, CPU, torch.float32, n) for n in (0, 20))
    clip, margin = noise(frames * 320 + 100), max(0, (20 - frames) // 2)
    amid = next(plain.features(np.pad(clip, margin * 320)))
    assert torch.equal(next(padding.features(clip)), amid[margin : margin + frames])


def test_an_hour_is_encoded_in_bounded_pieces(encoder, monkeypatch):
    heard = []

    def count(samples):
        heard.append(len(samples))
        return torch.zeros(encoding.count_frames(len(samples)), 1)

    monkeypatch.setattr(encoder, "_encode", count)
    hour = np.zeros(3600 * 16000, np.float32)
    assert sum(map(len, encoder.features(hour))) == (len(hour) - 400) // 320 + 1
    assert max(heard) < 35 * 16000


def test_kmeans_keeps_to_its_budget(recipe, encoder, tmp_path):
    corpus = [(FormattedSet(recipe.one("dump/audio/train-*")), 1)]
    assert 70 < len(sample_frames(corpus, encoder, 100, seed=0)) <= 100
    settings = UnitSettings(encoder=str(recipe.parts / "encoder"), layer=1, max_frames=50)
    with pytest.raises(ValueError, match=r"500 units from \d+ frames"):
        learn_codebook(corpus, settings, tmp_path, CPU)


@pytest.mark.parametrize("jobs", [1, 3, 7])  # 7 is more than there are utterances
def test_units_are_the_same_alone_and_with_any_number_of_jobs(recipe, model, tmp_path, jobs):
    corpus, codebook = FormattedSet(recipe.one("dump/audio/valid-*")), recipe.one("exp/codebook-*")
    for job in range(1, jobs + 1):
        extract_shard(corpus, UnitExtractor(codebook, CPU, torch.float32), tmp_path, job, jobs)
    merge_shards(corpus, Codebook.read(codebook), tmp_path, jobs)
    for name in ("units", "durations"):
        assert (tmp_path / name).read_text() == recipe.one(f"dump/units/valid-*/{name}").read_text()
    for utterance, (_, units) in zip(corpus, UnitDump(tmp_path), strict=True):
        alone = model.units((utterance.samples(), 16000))
        assert alone.units == units
        assert 0 not in np.diff(units)
        assert sum(alone.durations) == (len(utterance.samples()) - 400) // 320 + 1


@pytest.mark.parametrize("name", ["centroids.safetensors", "encoder/model.safetensors"])
def test_a_codebook_with_other_weights_is_refused(recipe, tmp_path, name):
    folder = shutil.copytree(recipe.one("exp/codebook-*"), tmp_path / "codebook")
    save_file({key: value + 1 for key, value in load_file(folder / name).items()}, folder / name)
    with pytest.raises(ValueError, match="not this codebook's own"):
        UnitExtractor(folder, CPU, torch.float32)


@pytest.mark.parametrize("stable", [False, True])
def test_given_centroids_must_be_those_of_the_layer(tmp_path, recipe, stable):
    encoder = save_encoder(tmp_path / "encoder", stable=stable)
    generator = torch.Generator().manual_seed(0)
    weights = {  # as if trained: an untrained layer changes next to nothing
        name: w
        + 0.2 * torch.randn(w.shape, generator=generator) * name.startswith("encoder.layers")
        for name, w in load_file(encoder / "model.safetensors").items()
    }
    save_file(weights, encoder / "model.safetensors", {"format": "pt"})
    corpora = [(FormattedSet(recipe.one("dump/audio/train-*")), 1)]
    settings = {"encoder": str(encoder), "num_units": 10, "precision": "float32"}
    learn_codebook(corpora, UnitSettings(layer=2, **settings), tmp_path / "learned", CPU)
    settings["centroids"] = tmp_path / "learned/centroids.safetensors"
    heard = corpora if stable else []  # a layer that ends in a norm is known without audio
    learn_codebook(heard, UnitSettings(layer=2, **settings), tmp_path / "given", CPU)
    assert Codebook.read(tmp_path / "given") == Codebook.read(tmp_path / "learned")
    for layer in (1, 3):
        with pytest.raises(ValueError, match=f"not learned on layer {layer} .* fits layer 2$"):
            learn_codebook(heard, UnitSettings(layer=layer, **settings), tmp_path / "wrong", CPU)
    with pytest.raises(ValueError, match="centroids need the `layer`"):
        UnitSettings.parse(settings, "units")
