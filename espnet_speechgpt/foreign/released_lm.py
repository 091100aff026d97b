"""The released SpeechGPT's LM: a LLaMA saved by the transformers of 2023, with added tokens."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from sentencepiece import SentencePieceProcessor
from transformers import AutoModelForCausalLM, GenerationConfig, LlamaTokenizer

from espnet_speechgpt.artefacts.pickles import read_checkpoint
from espnet_speechgpt.artefacts.pretrained import read_config
from espnet_speechgpt.artefacts.weights import check_same_names, read_weights
from espnet_speechgpt.corpus.normalizer import Normalizer
from espnet_speechgpt.model.adapter import Adapter
from espnet_speechgpt.model.architectures import check_backbone
from espnet_speechgpt.model.weight_files import write_weights
from espnet_speechgpt.prompt.conversation import Task
from espnet_speechgpt.prompt.template import Template, TemplateText
from espnet_speechgpt.prompt.vocabulary import Layout, Vocabulary
from espnet_speechgpt.settings import write_yaml
from espnet_speechgpt.tokenizer.codebook import Codebook
from espnet_speechgpt.zoo.manifest import Manifest, Sampling

_TABLES = ("model.embed_tokens.weight", "lm_head.weight")


def import_lm(source: Path, adapter: Adapter | None, codebook: Codebook, folder: Path) -> Manifest:
    """Write an LM folder, a file of weights at a time. They keep their precision."""
    config = read_config(source)
    check_backbone(config, source)
    vocabulary = _read_vocabulary(source, codebook)
    config.vocab_size, config.pad_token_id = vocabulary.size, None
    with torch.device("meta"):
        llm = AutoModelForCausalLM.from_config(config)
    shapes = {name: weight.shape for name, weight in llm.named_parameters()}
    if adapter and (strange := adapter.targets - set(shapes)):
        raise ValueError(
            f"the adapter in {adapter.folder} is for another model: see {min(strange)}"
        )
    files, seen = _weight_files(source), set()

    def weights() -> Iterator[tuple[str, torch.Tensor]]:
        for path in files:
            read: Any = read_weights if path.suffix == ".safetensors" else read_checkpoint
            for name, weight in read(path).items():
                if name.endswith(".inv_freq") or (name in _TABLES and name not in shapes):
                    continue
                weight = weight[: vocabulary.size] if name in _TABLES else weight
                if weight.shape != shapes.get(name, weight.shape):
                    raise ValueError(f"{name} in {path} doesn't fit the config and the tokenizer")
                seen.add(name)
                yield name, (adapter.applied(name, weight) if adapter else weight).contiguous()

    folder.mkdir()
    write_weights(folder, weights(), sum(path.stat().st_size for path in files))
    check_same_names(seen, set(shapes), source)
    config.save_pretrained(folder)
    GenerationConfig.from_model_config(config).save_pretrained(folder)
    # A checkpoint that lacks one of the markers read it as text.
    text = TemplateText.load("released").model_copy(update={"markers": vocabulary.layout.markers})
    Template(text, vocabulary).save(folder)
    write_yaml(folder / "config.yaml", {"lm": "unit_llm", "lm_conf": {}})
    return _manifest(list(text.tasks) if "[SpeechGPT]" in text.markers else [Task.CONTINUATION])


def _read_vocabulary(source: Path, codebook: Codebook) -> Vocabulary:
    for name in ("tokenizer.model", "added_tokens.json"):
        if not (source / name).is_file():
            raise ValueError(f"{source} is not a checkpoint of SpeechGPT's: it has no {name}")
    tokenizer = _read_tokenizer(source / "tokenizer.model")
    first, ids = len(tokenizer), json.loads((source / "added_tokens.json").read_bytes())
    added = sorted((name for name in ids if ids[name] >= first), key=ids.get)
    units = added.index("<sosp>") if "<sosp>" in added else 0
    in_order = [ids[name] for name in added] == list(range(first, first + len(added)))
    if not (units and in_order and added[:units] == [f"<{unit}>" for unit in range(units)]):
        raise ValueError(f"{source}: its added tokens must be <0>, <1>, ..., then <sosp>")
    if units != codebook.num_units:
        raise ValueError(f"{source} has {units} units, and the codebook {codebook.num_units}")
    layout = Layout(first, units, added[units:], [tokenizer.bos_token_id], codebook.fingerprint)
    return Vocabulary(tokenizer.backend_tokenizer.to_str(), layout)


def _read_tokenizer(path: Path) -> Any:
    """Read LLaMA's SentencePiece model. Merges go by score, as it joins runs of spaces last."""
    try:
        pieces = SentencePieceProcessor(str(path))
    except RuntimeError as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    ids = {pieces.id_to_piece(id): id for id in range(len(pieces))}
    by_score = sorted(ids, key=lambda piece: -pieces.get_score(ids[piece]))
    halves = ((piece[:cut], piece[cut:]) for piece in by_score for cut in range(1, len(piece)))
    merges = [(left, right) for left, right in halves if left in ids and right in ids]
    return LlamaTokenizer(vocab=ids, merges=merges, legacy=True)


def _weight_files(source: Path) -> list[Path]:
    for name in ("model.safetensors", "pytorch_model.bin"):
        if (source / name).is_file():
            return [source / name]
        if (index := source / f"{name}.index.json").is_file():
            listed = json.loads(index.read_bytes())["weight_map"].values()
            return sorted({source / Path(file).name for file in listed})
    raise ValueError(f"{source} has no model.safetensors or pytorch_model.bin")


def _manifest(tasks: list[Task]) -> Manifest:
    """The release's manifest. Its lengths fit the 512 tokens of stage 2, and stage 3's 1024."""
    return Manifest(
        tasks=tasks,
        voice=None,
        sampling=Sampling(temperature=0.7, top_k=50, top_p=0.8),
        instructions={Task.ASR: "Recognize this speech.", Task.TTS: "Read this sentence aloud."},
        trained_with_ctc=False,
        normalize_text=False,
        normalizer=Normalizer(language="en"),
        piece_seconds=10,
        piece_characters=200,
        piece_units=400,
        answer_units=700,
        reply_tokens=800,
        language="en",
    )
