"""Our vocabulary as the tokenizer files that transformers, vLLM and llama.cpp read."""

import json
from pathlib import Path
from typing import Any

from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec
from tokenizers import AddedToken, Tokenizer, processors
from transformers import PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import bytes_to_unicode

from espnet_speechgpt.model.pruning import BYTE_TOKEN
from espnet_speechgpt.prompt.vocabulary import Vocabulary

_Piece = ModelProto.SentencePiece


def write_tokenizer(
    source: Path, vocabulary: Vocabulary, end: str | None, chat_template: str | None, folder: Path
) -> None:
    """Write the tokenizer, with units and markers as added tokens at the model's own ids."""
    description = json.loads((source / "tokenizer.json").read_bytes())
    has_pieces = bool(description["model"].get("byte_fallback"))  # SentencePiece's kind
    if (description["pre_tokenizer"] or {}).get("type") == "Metaspace":
        description["pre_tokenizer"]["prepend_scheme"] = "always"  # after a marker too, as we do
    for token in description["added_tokens"]:
        token["normalized"] = False
    tokenizer = Tokenizer.from_str(json.dumps(description | {"truncation": None, "padding": None}))
    layout, used = vocabulary.layout, max(tokenizer.get_vocab().values()) + 1
    if used > layout.first_unit:
        raise ValueError("the backbone's tokenizer has added tokens beyond its embeddings")
    names = [f"<unused{id}>" for id in range(used, layout.first_unit)]
    names += [*(f"<{unit}>" for unit in range(layout.num_units)), *layout.markers]
    tokenizer.add_tokens([AddedToken(name, normalized=False) for name in names])
    for id, name in enumerate(names, used):
        if tokenizer.token_to_id(name) != id:
            raise ValueError(f"the backbone's tokenizer has a {name} of its own")
    start = [(tokenizer.id_to_token(id), id) for id in layout.start]
    single = [*(name for name, _ in start), "$A"]
    tokenizer.post_processor = processors.TemplateProcessing(single, special_tokens=start)
    wrapper = PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token=start[0][0] if start else None,
        eos_token=end,
        chat_template=chat_template,
    )
    wrapper.save_pretrained(folder)
    # llama.cpp reads these, and older transformers knows the class by this name.
    config = json.loads((folder / "tokenizer_config.json").read_bytes())
    config |= {"tokenizer_class": "PreTrainedTokenizerFast", "add_prefix_space": has_pieces}
    config["add_bos_token"] = bool(start)
    config["added_tokens_decoder"] = {
        id: token.__getstate__() for id, token in wrapper.added_tokens_decoder.items()
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2))
    # llama.cpp orders SentencePiece's merges by this file's scores. It knows a byte-level
    # tokenizer by a list of the published ones, so a pruned one must pass for SentencePiece too.
    if has_pieces or layout.pruned:
        model = _as_sentencepiece(description, has_pieces)
        (folder / "tokenizer.model").write_bytes(model.SerializeToString())


def _as_sentencepiece(description: dict[str, Any], has_pieces: bool) -> Any:
    vocab, merges = description["model"]["vocab"], description["model"]["merges"]
    ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
    added = {token["content"] for token in description["added_tokens"]}
    unknown = description["model"]["unk_token"] or min(added, key=vocab.get)
    bytes_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    model = ModelProto(trainer_spec=TrainerSpec(model_type=TrainerSpec.BPE, byte_fallback=True))
    model.normalizer_spec.add_dummy_prefix = has_pieces
    model.normalizer_spec.remove_extra_whitespaces = False
    for name in sorted(vocab, key=vocab.get):
        is_byte = has_pieces and BYTE_TOKEN.fullmatch(name)
        piece, kind = name, _Piece.BYTE if is_byte else _Piece.NORMAL
        if name in added or name == unknown:
            kind = _Piece.UNKNOWN if name == unknown else _Piece.CONTROL
        elif not has_pieces:
            piece, kind = _piece_of(bytes(map(bytes_of.__getitem__, name)), vocab[name])
        model.pieces.add(piece=piece, type=kind, score=-ranks.get(name, len(merges)))
    # SentencePiece wants a piece for every byte. The converter puts the units in their places.
    lacking = {f"<0x{byte:02X}>" for byte in range(256)} - {each.piece for each in model.pieces}
    model.pieces.extend(_Piece(piece=name, type=_Piece.BYTE) for name in sorted(lacking))
    return model


def _piece_of(content: bytes, id: int) -> tuple[str, int]:
    try:
        return content.decode().replace(" ", "▁"), _Piece.NORMAL
    except UnicodeDecodeError:  # a part of a character
        if len(content) == 1:
            return f"<0x{content[0]:02X}>", _Piece.BYTE
        return f"<unused{id}>", _Piece.UNUSED
