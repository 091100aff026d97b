"""Cutting a BPE vocabulary down to a corpus: on a CPU, the head can cost more than the layers."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable

from espnet_speechgpt.prompt.vocabulary import Layout, Vocabulary

BYTE_TOKEN = re.compile("<0x[0-9A-F]{2}>")


def prune_tokenizer(
    tokenizer_json: str, literals: list[str], texts: Iterable[str]
) -> tuple[str, list[int]]:
    """Return a smaller tokenizer, and the old id of each of its tokens.

    It splits the template's `literals` and the `texts` as before. It can still spell any other
    text, in smaller pieces.
    """
    vocabulary = Vocabulary(tokenizer_json, Layout(0, 0, [], [], ""))
    used = {
        id for text in literals for id in vocabulary.encode(text) + vocabulary.encode_words(text)
    }
    used.update(id for text in texts for id in vocabulary.encode_words(text))

    description = json.loads(tokenizer_json)
    model = description["model"]
    old_ids = model["vocab"] | {t["content"]: t["id"] for t in description["added_tokens"]}
    parts: dict[str, list[str]] = defaultdict(list)
    for left, right in model["merges"]:
        parts[left + right] += [left, right]
    pending = [
        t for t, id in old_ids.items() if id in used or len(t) == 1 or BYTE_TOKEN.fullmatch(t)
    ]
    kept = {token["content"] for token in description["added_tokens"]}
    while pending:
        if (token := pending.pop()) not in kept:
            kept.add(token)
            pending += parts[token]

    in_order = sorted(kept, key=old_ids.__getitem__)
    model["vocab"] = {token: id for id, token in enumerate(in_order)}
    model["merges"] = [pair for pair in model["merges"] if {*pair, "".join(pair)} <= kept]
    for token in description["added_tokens"]:
        token["id"] = model["vocab"][token["content"]]
    description["post_processor"] = None  # it names special tokens by their old ids
    return json.dumps(description), [old_ids[token] for token in in_order]
