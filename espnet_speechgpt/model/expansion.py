"""A text LLM made ready for speech: checked, optionally cut down, and given new tokens."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from transformers import AutoModelForCausalLM, AutoTokenizer

from espnet_speechgpt.artefacts.pretrained import load_pretrained, locator, read_config
from espnet_speechgpt.model.architectures import check_backbone
from espnet_speechgpt.model.pruning import prune_tokenizer
from espnet_speechgpt.model.speech_lm import SpeechLM
from espnet_speechgpt.model.weight_files import file_bytes
from espnet_speechgpt.prompt.template import Template, TemplateText
from espnet_speechgpt.prompt.vocabulary import Layout, Vocabulary
from espnet_speechgpt.tokenizer.centroids import as_embeddings
from espnet_speechgpt.tokenizer.codebook import Codebook

NEW_SPREAD = 0.02  # of the weights of new layers


def expand_backbone(
    name: str,
    text: TemplateText,
    codebook: Codebook,
    folder: Path,
    layers: int | None = None,
    texts_to_keep: Iterable[str] | None = None,
    seed: int = 0,
    centroids: Path | None = None,
    new_feed_forward: int | None = None,
) -> None:
    """Write an LM folder with a row for every unit and marker.

    `layers` keeps only the first few, and `texts_to_keep` only the tokens that they use. With
    `centroids`, units that sound alike start with like rows. With `new_feed_forward`, the layers
    start afresh at that width.
    """
    config = read_config(name).get_text_config()  # Gemma 3 comes with a vision tower
    check_backbone(config, name)
    if layers is not None:
        if layers > config.num_hidden_layers:
            raise ValueError(f"{name} has {config.num_hidden_layers} layers, not {layers}")
        config.num_hidden_layers = layers
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[:layers]
    tokenizer_json, start = _read_tokenizer(name, config.vocab_size)
    inside = {r"^(model\.language_model|language_model\.model)\.": "model."}
    model = load_pretrained(AutoModelForCausalLM, name, config=config, key_mapping=inside)
    if new_feed_forward:
        model = _with_new_layers(model, new_feed_forward, seed)

    rows = list(range(config.vocab_size))
    if texts_to_keep is not None:
        tokenizer_json, rows = prune_tokenizer(tokenizer_json, [*text.wording()], texts_to_keep)
    start = [rows.index(id) for id in start]
    pruned = texts_to_keep is not None
    layout = Layout(
        len(rows), codebook.num_units, text.markers, start, codebook.fingerprint, pruned
    )
    vocabulary = Vocabulary(tokenizer_json, layout)
    _replace_tables(model, rows, vocabulary.size, seed, centroids)
    for settings in (model.config, model.generation_config):
        settings.bos_token_id = start[0] if start else None
        settings.eos_token_id = settings.pad_token_id = None  # the template ends a reply
    size, dtype = sum(weight.nbytes for weight in model.parameters()), model.dtype
    # Under the parameters' own names, by which each rank reads its share.
    model.save_pretrained(folder, max_shard_size=file_bytes(size), save_original_format=False)
    del model
    Template(text, vocabulary).save(folder)
    SpeechLM(backbone=str(folder), dtype=str(dtype).removeprefix("torch.")).verify(name)


def _with_new_layers(model: Any, feed_forward: int, seed: int) -> Any:
    """The model with its layers drawn anew, which learn to listen far sooner than its first few."""
    model.config.intermediate_size, model.config.initializer_range = feed_forward, NEW_SPREAD
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        new = AutoModelForCausalLM.from_config(model.config, dtype=model.dtype)
    new.set_input_embeddings(model.get_input_embeddings())
    new.set_output_embeddings(model.get_output_embeddings())
    return new


def _read_tokenizer(name: str, table_size: int) -> tuple[str, list[int]]:
    """Return (the tokenizer as JSON, the ids that it puts before a text)."""
    tokenizer = AutoTokenizer.from_pretrained(**locator(name))
    description = tokenizer.backend_tokenizer.to_str()
    model = json.loads(description)["model"]
    if model["type"] != "BPE" or not model["merges"]:
        raise ValueError(f"{name} has no BPE tokenizer, which a backbone needs")
    if max(model["vocab"].values()) >= table_size:
        raise ValueError(f"{name}: its tokenizer has ids beyond its {table_size} embeddings")
    return description, [id for id in tokenizer.encode("")[:1] if id == tokenizer.bos_token_id]


@torch.no_grad()
def _replace_tables(
    model: Any, rows: list[int], size: int, seed: int, centroids: Path | None
) -> None:
    """Keep `rows` bit for bit, and draw the rest at their scale."""
    generator = torch.Generator().manual_seed(seed)

    def expanded(weight: torch.Tensor) -> torch.nn.Parameter:
        kept = weight[rows]
        spread, mean = torch.std_mean(kept.float(), dim=0)
        new = torch.randn(size - len(rows), len(mean), generator=generator)
        if centroids:
            units = as_embeddings(centroids, len(mean), generator)
            new[: len(units)] = units
        return torch.nn.Parameter(torch.cat([kept, (mean + spread * new).to(kept.dtype)]))

    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    tied = head.weight is embedding.weight
    embedding.weight = expanded(embedding.weight)
    head.weight = embedding.weight if tied else expanded(head.weight)
    if head.bias is not None:
        head.bias = torch.nn.Parameter(F.pad(head.bias[rows], (0, size - len(rows))))
    model.config.vocab_size = size
