"""The training data of text-to-unit: a sentencepiece model, and tables of pieces and units."""

import io
import logging
import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from espnet_speechgpt.artefacts.fingerprint import file_fingerprint, fingerprint
from espnet_speechgpt.corpus.normalizer import Normalizer
from espnet_speechgpt.corpus.tables import writing_tables
from espnet_speechgpt.text2unit.alignment import Aligner
from espnet_speechgpt.text2unit.description import Description, Facts, encode
from espnet_speechgpt.text2unit.settings import PairSettings
from espnet_speechgpt.tokenizer.codebook import Codebook

MAX_TEXTS = 100_000  # that sentencepiece learns from
MAX_ALIGNED = 3_000  # pairs that the aligner learns from
log = logging.getLogger(__name__)

type TextAndUnits = tuple[str, list[int]]


def write_pairs(
    folder: Path,
    train: Callable[[], Iterable[TextAndUnits]],
    valid: Iterable[TextAndUnits],
    settings: PairSettings,
    normalize: Normalizer,
    codebook: Codebook,
) -> None:
    def normalized(pairs: Iterable[TextAndUnits]) -> Iterator[TextAndUnits]:
        return ((plain, units) for text, units in pairs if (plain := normalize.spoken(text)))

    alphabet: set[str] = set()
    count = characters = units = longest = 0
    for text, speech in normalized(train()):
        alphabet.update(text)
        count, characters, units = count + 1, characters + len(text), units + len(speech)
        longest = max(longest, len(text))
    if not count:
        whose = f" by {' or '.join(settings.speakers)}" if settings.speakers else ""
        raise ValueError(f"text-to-unit has no transcribed utterance{whose} to learn from")

    def sample(size: int) -> Iterator[TextAndUnits]:
        return islice(normalized(train()), 0, None, math.ceil(count / size))

    pieces = _learn_pieces([text for text, _ in sample(MAX_TEXTS)], alphabet, settings)
    aligner = None
    if settings.aligned:
        examples = [(encode(pieces, text), speech) for text, speech in sample(MAX_ALIGNED)]
        aligner = Aligner(examples, len(pieces), codebook.num_units)
    for part, pairs in (("train", train()), ("valid", valid)):
        _write_tables(folder / part, normalized(pairs), pieces, aligner)
    facts = Facts(
        codebook=codebook.fingerprint,
        num_units=codebook.num_units,
        deduplicated=codebook.deduplicate,
        normalizer=normalize,
        aligned=settings.aligned,
        units_per_character=units / characters,
        longest_text=longest,
        pairs=fingerprint([file_fingerprint(folder / "train" / n) for n in ("pieces", "units")]),
    )
    Description(facts, pieces).write(folder)
    log.info("%d pairs, in %d pieces", count, len(pieces))


def _learn_pieces(
    texts: list[str], alphabet: set[str], settings: PairSettings
) -> SentencePieceProcessor:
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=chain(texts, sorted(alphabet)),  # the sample may lack a rare character
        model_writer=model,
        model_type=settings.piece_type,
        vocab_size=max(settings.num_pieces, len(alphabet) + 4),  # with its own symbols
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        num_threads=1,
        minloglevel=2,
    )
    return SentencePieceProcessor(model_proto=model.getvalue())


def _write_tables(
    folder: Path,
    pairs: Iterable[TextAndUnits],
    pieces: SentencePieceProcessor,
    aligner: Aligner | None,
) -> None:
    with writing_tables(folder, "pieces", "units") as (texts, speech):
        for number, (text, units) in enumerate(pairs):
            ids = encode(pieces, text)
            print(number, *ids, file=texts)
            print(number, *(aligner.with_advances(ids, units) if aligner else units), file=speech)
