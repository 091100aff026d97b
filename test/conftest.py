import itertools
import os
import random
import shutil

import hub as own_hub
import pytest
from dummies import (
    CHAT,
    LETTERS,
    ROOT,
    WORDS,
    save_backbone,
    save_encoder,
    save_llm,
    spell,
    write_corpus,
    write_dialogues,
)
from filelock import FileLock

from espnet_speechgpt import SpeechGPT
from espnet_speechgpt.bin import speechgpt, stage
from espnet_speechgpt.cluster.job import run_here
from espnet_speechgpt.cluster.ticket import Ticket
from espnet_speechgpt.corpus.tables import read_table
from espnet_speechgpt.prompt.conversation import read_conversations
from espnet_speechgpt.prompt.template import Template
from espnet_speechgpt.settings import write_yaml

RELEASED = ROOT / "test/fixtures/released"
PHRASES = [*WORDS, *(f"{a} {b}" for a, b in itertools.permutations(WORDS, 2))]
ANSWERS = dict(zip(WORDS, ["green blue", "black red", "red green", "blue black"], strict=True))
CLAUSES = ["green blue,", "black red,", "red green"]
OPENINGS = {"red": " ".join(CLAUSES), "green": "black red", "blue": "red green"}
FOLLOW_UPS = {"red": "blue green", "green": "blue black", "blue": "green red"}  # to "black"
VOCODER = {
    "tts_conf": {
        "generator_conf": {"unit_width": 8, "voice_width": 4, "head_conf": {"channels": 32}},
        "discriminator_conf": {
            "scales": 2,
            "scale_discriminator_params": {"channels": 16, "max_downsample_channels": 16},
            "periods": [2, 3],
            "period_discriminator_params": {"channels": 2, "max_downsample_channels": 8},
        },
        "segment_frames": 8,
    },
    "max_steps": 3,
    "mel_only_steps": 1,
    "batch_size": 2,
}
TEXT2UNIT = {
    "pairs": {"piece_type": "char", "aligned": True},
    "model_conf": {
        "transformer_conf": {"width": 32, "heads": 2, "feed_forward": 64, "dropout": 0}
        | {"encoder_layers": 1, "decoder_layers": 1}
    },
    "max_steps": 150,
    "batch_size": 16,
    "precision": "float32",
    "optim_conf": {"lr": 1e-2},
}


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("long"))


def last_error(capsys, run, *options):
    with pytest.raises(SystemExit):
        run(*options)
    return capsys.readouterr().err.splitlines()[-1]


def import_options(output, files=RELEASED, **changes):
    """Those that import the miniature release. `None` leaves one out."""
    names = {"encoder": "hubert_base.pt", "kmeans": "hubert_base_km.bin", "vocoder": "vocoder"}
    paths = {part: files / name for part, name in (names | {"lm": "cm", "adapter": "com"}).items()}
    given = paths | {"layer": 2, "output": output} | changes
    return ["import", *(f"--{name}={value}" for name, value in given.items() if value)]


def submit_here(slot, folder, module, arguments, jobs=0, name=None):
    """Run jobs in this process, which spares each the seconds that it takes to import ESPnet."""
    ticket = Ticket(folder / "jobs/ticket.json", module, list(map(str, arguments)), jobs, slot)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.argv", [])
        for index in range(1, max(jobs, 1) + 1):
            run_here(ticket, index)


class Recipe:
    """The stages on the tone corpus, which a tiny model learns in seconds."""

    def __init__(self, folder, parts):
        self.folder, self.parts = folder, parts
        self.data, self.dump, self.exp = (folder / name for name in ("data", "dump", "exp"))

    def arguments(self, *more):
        words = ["--datadir", self.data, "--dumpdir", self.dump, "--expdir", self.exp]
        for config in self.parts.glob("*.yaml"):
            words += [f"--{config.stem}_config", config]
        return list(map(str, [*words, *more]))

    def run(self, *more):
        stage.main(self.arguments(*more))

    def run_here(self, *more):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("espnet_speechgpt.recipe.jobs.submit", submit_here)
            self.run(*more)

    def text2unit(self, **changes):
        """The options that add stage 6."""
        write_yaml(self.folder / "text2unit.yaml", TEXT2UNIT | changes)
        return ["--text2unit_config", self.folder / "text2unit.yaml"]

    def one(self, pattern):
        (path,) = self.folder.glob(pattern)
        return path

    def newest(self, pattern):
        return max(self.folder.glob(pattern), key=lambda path: path.stat().st_mtime_ns)

    def conversations(self, name):
        return list(read_conversations(self.newest(f"dump/instruct/{name}-*/*.jsonl")))

    def copy(self, folder):
        shutil.copytree(self.folder, folder, symlinks=True)
        return Recipe(folder, self.parts)


def trained_once(tmp_path_factory, name, train):
    """This worker's copy of a recipe, which only the first worker to need it trains."""
    root = tmp_path_factory.getbasetemp()
    shared = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / train.__name__
    made = Recipe(shared / name, shared / "parts")
    with FileLock(shared.with_suffix(".lock")):
        if not (shared / "done").exists():
            made.parts.mkdir(parents=True)
            train(made, made.parts)
            (shared / "done").touch()
    return made.copy(tmp_path_factory.mktemp("recipe") / name)


@pytest.fixture(scope="session")
def recipe(tmp_path_factory):
    # Every path has a space and a quote in it.
    return trained_once(tmp_path_factory, "it's JOB 1", train_on_tones)


def train_on_tones(made, parts):
    lm = {"batch_size": 4, "optim_conf": {"lr": 5e-3}, "precision": "float32"}
    silent = ["synthesize", "synthesize_new_instructions", "resynthesize", "recordings", "chat"]
    write_yaml(
        parts / "wordings.txt",
        {"asr": ["Write this.", "Type it."], "tts": ["Say this."], "asr_held_out": ["Write it."]},
    )
    configs = {
        "units": {"encoder": str(save_encoder(parts / "encoder", stable=True)), "layer": 1},
        "vocoder": VOCODER,
        "language": {"wordings": str(parts / "wordings.txt")},
        "instruct": {
            "lm2": {
                "pair_passes": 3,
                "dialogue_passes": {"text_to_text": 8, "speech_to_speech": 8},
            },
            "lm3": {"dialogue_passes": dict.fromkeys(["speech_to_speech", "speech_to_text"], 8)},
        },
        "tokens": {"backbone": str(save_llm(parts / "llm")), "template": "compact"},
        "lm1": lm | {"max_steps": 5},
        "lm2": lm | {"max_steps": 500, "warmup_steps": 10},
        "lm3": lm | {"max_steps": 150, "lm_conf": {"lora": {"rank": 8}}},
        "evaluation": {"counts": dict.fromkeys(silent, 0)},  # Whisper isn't needed
    }
    configs["units"] |= {"num_units": 10, "precision": "float32"}
    configs["instruct"]["lm3"]["dialogue_passes"] |= {"text_to_speech": 8, "text_to_text": 8}
    configs["tokens"] |= {name: {"length": 64, "max_turns": 1} for name in ("lm1", "lm2", "lm3")}
    for name, config in configs.items():
        write_yaml(parts / f"{name}.yaml", config)
    write_corpus(made.data / "train", PHRASES * 5)
    write_corpus(made.data / "valid", PHRASES[:4])
    write_corpus(made.data / "test", PHRASES)
    write_dialogues(made.data / "dialogues/train.jsonl", ANSWERS.items())
    made.run_here()


@pytest.fixture
def copy(recipe, tmp_path):
    return recipe.copy(tmp_path / "copy")


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr("espnet_speechgpt.recipe.jobs.submit", submit_here)


@pytest.fixture(scope="session")
def model(recipe):
    return SpeechGPT.from_pretrained(recipe.exp / "model", device="cpu", precision="float32")


@pytest.fixture(scope="session")
def talker(recipe, tmp_path_factory):
    """A recipe with interleaved replies, whose answer to "black" depends on the turn before."""
    made = recipe.copy(tmp_path_factory.mktemp("talker") / "recipe")
    topics = [(q, OPENINGS[q], "black", FOLLOW_UPS[q]) for q in OPENINGS]
    dialogues = [(*one[:2], *other) for one in topics for other in topics]
    dialogues += [sum(order, ()) for order in itertools.permutations(topics)] + topics
    write_dialogues(made.data / "dialogues/train.jsonl", dialogues)
    passes = "{speech_to_speech: 3, speech_to_text: 2, text_to_speech: 2, text_to_text: 2}"
    made.run_here(
        *("--instruct_args", f"--reply_format interleaved --lm2.dialogue_passes '{passes}'"),
        *("--tokens_args", "--lm2 length=96", "--lm2_args", "--max_steps 700", "--lm3_config", ""),
        *("--inference_args", "--examples '[green, <b>*red*</b>]' --sampling temperature=0.5"),
    )
    return made


@pytest.fixture(scope="session")
def talking(talker):
    return SpeechGPT.from_pretrained(talker.exp / "model", device="cpu", precision="float32")


@pytest.fixture
def questions(monkeypatch):
    """Each question that a server's model is asked."""
    from espnet_speechgpt.serve.service import Service

    asked, honest = [], Service.answer
    monkeypatch.setattr(Service, "answer", lambda *given: asked.append(given[1]) or honest(*given))
    return asked


def random_words(rng, count):
    """Words of `LETTERS`. None has a letter twice in a row, which a tone couldn't show."""
    words = ("".join(rng.sample(LETTERS[1:], rng.randint(2, 4))) for _ in range(count))
    return " ".join(words)


@pytest.fixture(scope="session")
def frozen_recipe(tmp_path_factory):
    """Speech layers around a random LLM, trained on words whose letters are tones."""
    return trained_once(tmp_path_factory, "it's frozen", train_on_letters)


def train_on_letters(made, parts):
    rng = random.Random(0)
    steps = {"batch_size": 8, "precision": "float32", "optim_conf": {"lr": 1e-2}}
    listening = {"layer": 2, "num_units": 8, "levels": 2, "max_frames": 2000}
    units = {"encoder": str(save_encoder(parts / "encoder", stable=True)), "pin_encoder": True}
    output = {"width": 32, "spelling_layers": 1, "frame_layers": 1, "lexicon_words": 1}
    configs = {
        "units": units
        | {"layer": 1, "num_units": 14, "listening": listening, "precision": "float32"},
        "vocoder": VOCODER,
        "tokens": {"backbone": str(save_llm(parts / "llm", chat=CHAT)), "frozen": True},
        "text2unit": steps | {"max_steps": 150, "model_conf": output},
        "lm1": steps | {"max_steps": 150, "model_conf": {"width": 32, "layers": 2}},
        "lm2": steps | {"max_steps": 3},
        "inference": {"sampling": {"max_answer_tokens": 12, "ctc_weight": 0.9}},
        "evaluation": {"counts": dict.fromkeys(["synthesize", "resynthesize", "recordings"], 0)},
    }
    for name, config in configs.items():
        write_yaml(parts / f"{name}.yaml", config)
    for name, size in {"train": 80, "valid": 4, "test": 8}.items():
        texts = [random_words(rng, rng.randint(1, 3)) for _ in range(size)]
        write_corpus(made.data / name, texts, spell, 0.08)
    words = {*read_table(made.data / "train/text").values(), "ned", "and"}
    lexicon = (f"{word} {' '.join(word.upper())}\n" for word in sorted(words) if " " not in word)
    (made.data / "lexicon.txt").write_text("".join(lexicon), encoding="utf-8")
    made.run_here()


@pytest.fixture(scope="session")
def frozen(frozen_recipe):
    return SpeechGPT(frozen_recipe.exp / "model", "cpu", "float32")


@pytest.fixture(scope="session")
def imported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imported") / "model"
    speechgpt.main(import_options(folder))
    return folder


@pytest.fixture
def hub(monkeypatch, tmp_path_factory):
    with own_hub.running(monkeypatch, tmp_path_factory.mktemp("hub")) as server:
        yield server


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    return save_backbone(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="session")
def template(backbone):
    return Template.load(backbone)


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    """Unpacked zips stay out of the user's cache, which downloaded models still use."""
    from huggingface_hub.constants import HF_HOME

    monkeypatch.setenv("HF_HOME", os.environ.get("HF_HOME", HF_HOME))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
