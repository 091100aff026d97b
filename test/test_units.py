import shutil

import numpy as np
import pytest
import torch
import transformers
from conftest import PHRASES
from dummies import CODEBOOK, noise, save_encoder, save_llm, say
from safetensors.torch import load_file, save_file
from transformers import AutoModel, Wav2Vec2FeatureExtractor

from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.model.expansion import expand_backbone
from espnet_speechgpt.prompt.template import TemplateText
from espnet_speechgpt.tokenizer import encoder as encoding
from espnet_speechgpt.tokenizer.codebook import Codebook, UnitSettings
from espnet_speechgpt.tokenizer.dump import UnitDump, extract_shard, merge_shards
from espnet_speechgpt.tokenizer.encoder import load_encoder, save_truncated, wants_normalized_audio
from espnet_speechgpt.tokenizer.interface import learn_codebook, load_tokenizer
from espnet_speechgpt.tokenizer.kmeans import sample_frames
from espnet_speechgpt.tokenizer.whisper import babble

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
        encoder = load_encoder(
            tmp_path / str(layer), wants_normalized_audio(str(source)), CPU, torch.float32
        )
        torch.testing.assert_close(
            next(encoder.features(samples)), full[layer][0], atol=1e-4, rtol=0
        )


def save_spectral_encoder(folder, family):
    torch.manual_seed(0)
    if family == "whisper":
        sizes = {
            "d_model": 32,
            "encoder_layers": 3,
            "decoder_layers": 1,
        }
        sizes |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "init_std": 0.2}
        model = transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(**sizes))
    else:
        sizes = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
        sizes |= {"intermediate_size": 32, "initializer_range": 0.2}
        model = AutoModel.from_config(transformers.AutoConfig.for_model(family, **sizes))
    model.save_pretrained(folder)
    return model.eval()


@torch.no_grad()
@pytest.mark.parametrize("family", ["whisper", "wav2vec2-bert"])
def test_an_encoder_of_spectra_equals_the_full_models_layer(tmp_path, family):
    model, samples = save_spectral_encoder(tmp_path / "full", family), noise(7920)
    if family == "whisper":  # the one clip for which the shared padding is exact
        samples, model = np.pad(babble(), (0, 3200)), model.get_encoder()
        inputs = transformers.WhisperFeatureExtractor()(samples, return_tensors="pt")
    else:
        inputs = transformers.SeamlessM4TFeatureExtractor()(samples, return_tensors="pt")
    full = model(**inputs, output_hidden_states=True).hidden_states
    assert not wants_normalized_audio(str(tmp_path / "full"))
    tolerance = 0.02 if family == "whisper" else 1e-4  # its last frame sees no padding in conv1
    for layer in range(4):
        save_truncated(str(tmp_path / "full"), layer, tmp_path / str(layer))
        encoder = load_encoder(tmp_path / str(layer), False, CPU, torch.float32)
        features = next(encoder.features(samples))
        torch.testing.assert_close(
            features, full[layer][0, : len(features)], atol=tolerance, rtol=0
        )
    rounded = load_encoder(tmp_path / "3", False, CPU, torch.bfloat16)
    for length in (400, 559, 560, 719, 720, 3281):
        (exact,), (fast,) = (each.features(noise(length)) for each in (encoder, rounded))
        assert len(exact) == (length - 400) // 320 + 1
        assert (fast - exact).norm() < 0.2 * exact.norm()


@pytest.mark.parametrize("family", ["whisper", "wav2vec2-bert"])
def test_an_encoder_of_spectra_gives_units_that_tell_the_tones_apart(tmp_path, recipe, family):
    save_spectral_encoder(tmp_path / "encoder", family)
    corpora = [(FormattedSet(recipe.one("dump/audio/train-*")), 1)]
    settings = {"encoder": str(tmp_path / "encoder"), "num_units": 20, "layer": 1}
    learn_codebook(corpora, UnitSettings(**settings), tmp_path / "learned", CPU)
    tokenize = load_tokenizer(tmp_path / "learned")
    assert len({tuple(tokenize(say(phrase)).units) for phrase in PHRASES[4:]}) == len(PHRASES[4:])
    settings["centroids"] = tmp_path / "learned/centroids.safetensors"
    learn_codebook(corpora, UnitSettings(**settings), tmp_path / "given", CPU)
    assert Codebook.read(tmp_path / "given") == Codebook.read(tmp_path / "learned")


def test_whispers_units_do_not_depend_on_where_a_sound_is(tmp_path, recipe):
    save_spectral_encoder(tmp_path / "encoder", "whisper")
    corpora = [(FormattedSet(recipe.one("dump/audio/train-*")), 1)]
    listening = {"layer": 2, "num_units": 8, "levels": 1, "max_frames": 2000}
    settings = {"encoder": str(tmp_path / "encoder"), "num_units": 8, "layer": 1}
    learn_codebook(corpora, UnitSettings(**settings, listening=listening), tmp_path / "book", CPU)
    tokenize, phrase = load_tokenizer(tmp_path / "book"), say(PHRASES[4])
    phrase = phrase[: len(phrase) // 320 * 320]
    repeats = 1200 * 320 // len(phrase)  # so there are several chunks
    units = tokenize.streams(np.tile(phrase, repeats))[len(phrase) // 320 - 1 :]
    units = units.view(repeats - 1, -1, 2)
    assert ((units == units[0]).float().mean((0, 1)) > 0.7).all()
    assert len(units[..., 0].unique()) > 2


def test_a_revision_is_asked_of_the_hub(tmp_path, hub):
    Wav2Vec2FeatureExtractor(do_normalize=True).save_pretrained(save_encoder(tmp_path / "encoder"))
    hub.add_folder("some/encoder", tmp_path / "encoder")
    hub.add_folder("some/llm", save_llm(tmp_path / "llm"))
    pins = {repo: hub.commit_of(repo) for repo in hub.repos}
    save_truncated(name := f"some/encoder@{pins['some/encoder']}", 1, tmp_path / "cut")
    assert wants_normalized_audio(name)
    expand_backbone(
        f"some/llm@{pins['some/llm']}", TemplateText.load("paper"), CODEBOOK, tmp_path / "lm"
    )
    files = [line for line in hub.asked if "/resolve/" in line]
    assert {line.split("/")[4] for line in files} == set(pins.values())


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
    return load_encoder(folder / "cut", False, CPU, torch.float32)


@pytest.mark.parametrize("samples", [400, 719, 720, 3280, 3281, 3599, 3600, 4880, 4881, 16001])
def test_chunks_join_up_exactly(encoder, monkeypatch, samples):
    whole = next(encoder.features(noise(samples)))  # layer 0 hears only two frames each way
    monkeypatch.setattr(encoder, "chunk_frames", 10)
    monkeypatch.setattr(encoding, "CONTEXT_FRAMES", 5)
    chunked = torch.cat(list(encoder.features(noise(samples))))
    assert len(chunked) == (samples - 400) // 320 + 1
    torch.testing.assert_close(chunked, whole, atol=1e-4, rtol=0)


@pytest.mark.parametrize("frames", [1, 6, 19, 20, 30])
def test_a_short_clip_is_heard_amid_silence_and_keeps_its_frames(tmp_path, frames):
    save_truncated(str(save_encoder(tmp_path / "full", stable=True)), 1, tmp_path / "cut")
    plain, padding = (load_encoder(tmp_path / "cut", False, CPU, torch.float32, n) for n in (0, 20))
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


def test_kmeans_can_draw_from_varied_copies(recipe, encoder):
    corpus = [(FormattedSet(recipe.one("dump/audio/train-*")), 1)]
    plain, mixed = (sample_frames(corpus, encoder, UnitSettings(varied_copies=n)) for n in (0, 1))
    assert 0.2 < np.isin(mixed[:, 0], plain[:, 0]).mean() < 0.8


def test_kmeans_keeps_to_its_budget(recipe, encoder, tmp_path):
    corpus = [(FormattedSet(recipe.one("dump/audio/train-*")), 1)]
    assert 70 < len(sample_frames(corpus, encoder, UnitSettings(max_frames=100))) <= 100
    settings = UnitSettings(encoder=str(recipe.parts / "encoder"), layer=1, max_frames=50)
    with pytest.raises(ValueError, match=r"500 units from \d+ frames"):
        learn_codebook(corpus, settings, tmp_path, CPU)


@pytest.mark.parametrize("jobs", [1, 3, 7])  # 7 is more than there are utterances
def test_units_are_the_same_alone_and_with_any_number_of_jobs(recipe, model, tmp_path, jobs):
    corpus, codebook = FormattedSet(recipe.one("dump/audio/valid-*")), recipe.one("exp/codebook-*")
    for job in range(1, jobs + 1):
        extract_shard(corpus, load_tokenizer(codebook), tmp_path, job, jobs)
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
        load_tokenizer(folder)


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
