import itertools
import random

import pytest
import torch
from conftest import TEXT2UNIT
from dummies import CODEBOOK

from espnet_speechgpt.corpus.normalizer import Normalizer
from espnet_speechgpt.settings import write_yaml
from espnet_speechgpt.tasks.text2unit import TextToUnitTask
from espnet_speechgpt.text2unit import outcomes
from espnet_speechgpt.text2unit.alignment import Aligner
from espnet_speechgpt.text2unit.description import Description
from espnet_speechgpt.text2unit.generator import Generator
from espnet_speechgpt.text2unit.pairs import write_pairs
from espnet_speechgpt.text2unit.search import beam_search
from espnet_speechgpt.text2unit.settings import PairSettings
from espnet_speechgpt.text2unit.transformer import Transformer

SOUNDS = {"a": [0, 1], "b": [2, 3, 4], "न": [5], "好": [6, 7]}
TEXTS = ["".join(letters) for n in (2, 3, 4) for letters in itertools.permutations(SOUNDS, n)]
HELD_OUT = TEXTS[15::11]


def said(text):
    return [11, *(unit for letter in text for unit in SOUNDS[letter]), 10]


def random_model(seed=0, units=6, **options):
    torch.manual_seed(seed)
    return Transformer(9, units, 16, 2, 16, 2, 2, **options).eval()


def train(folder, name="out", aligned=True, **changes):
    if not (folder / "train").exists():
        pairs = [(text, said(text)) for text in TEXTS if text not in HELD_OUT]
        settings = PairSettings(piece_type="char", aligned=aligned)
        write_pairs(folder, lambda: pairs, pairs[:2], settings, Normalizer(), CODEBOOK)
    write_yaml(folder / "train.yaml", TEXT2UNIT | {"pairs": str(folder)} | changes)
    TextToUnitTask.main(cmd=[f"--config={folder}/train.yaml", f"--output_dir={folder / name}"])
    return Generator(folder / name / "model", "cpu")


@pytest.fixture(scope="module")
def generator(tmp_path_factory):
    return train(tmp_path_factory.mktemp("text2unit"))


def test_it_says_texts_that_it_never_saw(generator):
    assert generator([f"{text.upper()}!" for text in HELD_OUT]) == list(map(said, HELD_OUT))


def test_without_an_alignment_it_learns_its_pairs(tmp_path):
    assert train(tmp_path, aligned=False, max_steps=400)(TEXTS[:9]) == list(map(said, TEXTS[:9]))


@pytest.mark.parametrize("piece_type", ["unigram", "bpe", "char"])
def test_every_character_gets_a_piece_however_few_are_asked_for(tmp_path, piece_type):
    texts = [f"{chr(0x4E00 + n)}{chr(0x4E01 + n)} नमस्ते" for n in range(60)]
    settings = PairSettings(piece_type=piece_type, num_pieces=10)
    write_pairs(tmp_path, lambda: [(t, [1]) for t in texts], [], settings, Normalizer(), CODEBOOK)
    pieces = Description.read(tmp_path).pieces
    assert pieces.decode(pieces.encode(texts)) == texts


def test_what_it_cannot_say_has_a_reason(generator):
    assert generator(["?", "a1", "ab" * 9, "ab"]) == [
        outcomes.EMPTY,
        outcomes.UNKNOWN_CHARACTERS,
        outcomes.TOO_LONG,
        said("ab"),
    ]


@pytest.mark.parametrize("bias, outcome", [(-99, outcomes.RUNAWAY), (99, outcomes.EMPTY)])
def test_a_model_that_never_stops_or_never_starts(tmp_path, bias, outcome):
    generator = train(tmp_path, aligned=False, max_steps=1)
    generator._model.head[1].bias.data[-1] = bias
    assert generator(["ab"]) == [outcome]


def test_a_resumed_training_ends_with_the_same_weights(tmp_path):
    constant = {"final_lr_ratio": 1, "model_conf": TEXT2UNIT["model_conf"] | {"unit_noise": 0.2}}
    for name, steps in (("whole", 6), ("parts", 2), ("parts", 6)):
        train(tmp_path, name, max_steps=steps, **constant)
    whole, parts = (
        TextToUnitTask.build_model_from_file(tmp_path / name / "config.yaml")[0].state_dict()
        for name in ("whole", "parts")
    )
    assert all(torch.equal(whole[name], parts[name]) for name in whole)


@pytest.mark.parametrize("options", [{}, {"aligned": True, "text_window": 1, "unit_window": 2}])
def test_steps_equal_the_whole_and_a_batch_equals_its_texts_alone(options):
    model = random_model(**options)
    pieces, lengths, units = (
        torch.randint(9, (2, 7)),
        torch.tensor([7, 3]),
        torch.randint(7, (2, 9)),
    )
    whole, state = model.decode(units, model.encode(pieces, lengths)), model.encode(pieces, lengths)
    steps = torch.cat([model.decode(step, state) for step in units.split(1, dim=1)], dim=1)
    torch.testing.assert_close(steps, whole)

    model.head[1].bias.data[6:] += 1
    texts, limits = [[1, 2], [3, 4, 5, 6, 7, 8, 1, 2], [5, 2, 2]], [9, 40, 20]
    together = beam_search(model, texts, limits, 3)
    assert together == [
        beam_search(model, [t], [n], 3)[0] for t, n in zip(texts, limits, strict=True)
    ]
    assert together != [None] * 3


@pytest.mark.parametrize("seed", range(8))
def test_a_full_beam_finds_the_best_sequence(seed):
    model = random_model(seed, units=3)
    model.head[1].bias.data[-1] -= 2  # or the search stops at once, as nothing beats ending

    def mean_log_prob(units):
        state = model.encode(torch.tensor([[1, 2]]), torch.tensor([2]))
        log_probs = model.decode(torch.tensor([[3, *units]]), state)[0].log_softmax(-1)
        return log_probs[range(len(units) + 1), [*units, 3]].mean()

    every = [list(u) for n in range(4) for u in itertools.product(range(3), repeat=n)]
    without_repeats = [u for u in every if all(a != b for a, b in itertools.pairwise(u))]
    assert beam_search(model, [[1, 2]], [3], 40) == [max(without_repeats, key=mean_log_prob)]


@pytest.mark.parametrize("seed", range(10))
def test_alignment_keeps_every_unit_and_passes_every_piece(seed):
    rng = random.Random(seed)
    pairs = [
        (rng.choices(range(5), k=rng.randint(2, 12)), rng.choices(range(7), k=rng.randint(1, 12)))
        for _ in range(10)
    ]
    aligner = Aligner(pairs, 5, 7)
    for pieces, units in pairs:
        marked = aligner.with_advances(pieces, units)
        assert [token for token in marked if token != 7] == units
        assert marked.count(7) == len(pieces) - 1


def test_alignment_finds_where_each_piece_is_said():
    letters = list(SOUNDS)
    pairs = [([4, *map(letters.index, text), 5], said(text)) for text in TEXTS]
    marked = Aligner(pairs, 6, 12).with_advances([4, 1, 2, 0, 5], said("bनa"))
    assert marked == [11, 12, 2, 3, 4, 12, 5, 12, 0, 1, 12, 10]
