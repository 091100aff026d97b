"""`speechgpt import`: checkpoints from elsewhere become one model folder."""

import logging
from functools import partial
from pathlib import Path

import torch

from espnet_speechgpt.artefacts.downloads import is_url, local_file
from espnet_speechgpt.artefacts.hub import Tag, hub_errors
from espnet_speechgpt.foreign import durations
from espnet_speechgpt.foreign.released_lm import import_lm
from espnet_speechgpt.foreign.sources import FAIRSEQ_LICENCE, RELEASE, Sources
from espnet_speechgpt.foreign.vocoders import import_vocoder
from espnet_speechgpt.model.adapter import Adapter
from espnet_speechgpt.tokenizer.centroids import read_centroids
from espnet_speechgpt.tokenizer.codebook import Codebook, UnitSettings
from espnet_speechgpt.tokenizer.interface import learn_codebook
from espnet_speechgpt.zoo import assembly
from espnet_speechgpt.zoo.contents import ADAPTER, CODEBOOK, LM, VOCODER
from espnet_speechgpt.zoo.fetching import locate
from espnet_speechgpt.zoo.folder import Parts
from espnet_speechgpt.zoo.manifest import Manifest
from espnet_speechgpt.zoo.origins import Origin, write_origins
from espnet_speechgpt.zoo.vocoder_folder import VocoderFolder

log = logging.getLogger(__name__)


def import_model(sources: Sources, folder: Path) -> None:
    """Fill `folder`. The LM comes last, so that a mistake doesn't wait for its download."""
    base = _add_units(sources, folder)
    codebook = Codebook.read(folder / CODEBOOK)
    manifest = Manifest.read(base.path) if base and base.has(LM) else None
    voice, voices = (manifest.voice, manifest.voices) if manifest else (None, None)
    if sources.vocoder:
        log.info("converting the vocoder")
        timing = partial(_timing, sources, base, voice, codebook)
        named = sources.vocoder, sources.vocoder_config, sources.speakers
        import_vocoder(*named, timing, codebook, folder / VOCODER)
        write_origins(folder / VOCODER, [_origin("vocoder", sources.vocoder)])
        voice = voices = None
    elif base and base.has(VOCODER) and sources.wants("vocoder"):
        assembly.copy_part(base.path / VOCODER, folder / VOCODER)
    if sources.lm:
        manifest = _add_lm(sources.lm, sources.adapter, codebook, folder)
    elif base and manifest and sources.wants("lm"):
        assembly.add_lm(folder, base.path / LM)
    assembly.add_checksums(folder)
    if manifest and (folder / LM).exists():
        chosen = {"voice": voice, "voices": voices}
        assembly.add_manifest(folder, manifest.model_copy(update=chosen))
    Parts(folder)


def _add_units(sources: Sources, folder: Path) -> Parts | None:
    """Returns the base, if that is more than a codebook."""
    if sources.base:
        path = locate(sources.base)
        base = None if (path / "codebook.json").is_file() else Parts(path)
        assembly.add_codebook(folder, base.path / CODEBOOK if base else path)
        return base
    assert sources.encoder and sources.kmeans and sources.layer is not None
    centroids = local_file(sources.kmeans)
    encoder = str(local_file(sources.encoder)) if is_url(sources.encoder) else sources.encoder
    log.info("converting the encoder and the k-means")
    settings = UnitSettings(
        encoder=encoder,
        layer=sources.layer,
        centroids=centroids,
        num_units=len(read_centroids(centroids)),
    )
    learn_codebook([], settings, folder / CODEBOOK, torch.device("cpu"))
    origins = [_origin("encoder", sources.encoder), _origin("k-means", sources.kmeans)]
    write_origins(folder / CODEBOOK, origins)
    return None


def _timing(
    sources: Sources, base: Parts | None, voice: str | None, codebook: Codebook
) -> durations.Timing:
    if sources.durations:
        return durations.fitted(sources.durations, codebook)
    if base and base.has(VOCODER):
        return durations.borrowed(VocoderFolder(base.path / VOCODER), voice)
    raise ValueError(
        "this vocoder predicts no durations: give --durations, a recipe's unit dump, "
        "or a --base that has a vocoder"
    )


def _add_lm(lm: str, adapter_name: str | None, codebook: Codebook, folder: Path) -> Manifest:
    adapter = Adapter(_fetched(adapter_name, "adapter_model")) if adapter_name else None
    source = _fetched(lm, "model")
    log.info("converting the LM")
    manifest = import_lm(source, adapter, codebook, folder / LM)
    origins = [_origin("LM", lm)]
    if adapter and adapter_name:
        adapter.save(folder / ADAPTER)
        origins.insert(0, _origin("adapter", adapter_name))
    write_origins(folder / LM, origins)
    return manifest


def _fetched(name: str, weights: str) -> Path:
    """A folder, or the files that we read of a model on the Hub."""
    if (path := Path(name).expanduser()).is_dir():
        return path
    from huggingface_hub import snapshot_download

    tag = Tag.unless_path(name)
    log.info("downloading %s", tag)
    with hub_errors(f"{tag} is not a folder here, and can't be downloaded"):
        fetch = partial(snapshot_download, tag.repo, revision=tag.revision)
        path = Path(fetch(allow_patterns=["*.json", "tokenizer.model", f"{weights}*.safetensors"]))
        if not any(path.glob(f"{weights}*.safetensors")):
            fetch(allow_patterns=[f"{weights}*.bin", f"pytorch_{weights}*.bin"])
    return path


def _origin(role: str, name: str) -> Origin:
    origin = Origin.of(role, name)
    from_fairseq = is_url(name) and name in RELEASE.values()
    return origin.model_copy(update={"licence": FAIRSEQ_LICENCE}) if from_fairseq else origin
