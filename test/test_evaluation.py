"""Beam search, likelihoods, the benchmarks, and the report."""

import itertools
import json
import math
import os
import shutil

import numpy as np
import pytest
import soundfile
import torch
from conftest import ANSWERS, PHRASES, last_error
from dummies import decode, fastest_runner, save_backbone, say, tone, write_corpus

from espnet_speechgpt.bin.speechgpt import main
from espnet_speechgpt.corpus.augment import varied
from espnet_speechgpt.engine import likelihood
from espnet_speechgpt.engine.decoder import Decoder
from espnet_speechgpt.engine.runner import ModelRunner
from espnet_speechgpt.evaluation.benchmarks import read_items
from espnet_speechgpt.evaluation.report import Report
from espnet_speechgpt.model.speech_lm import SpeechLM
from espnet_speechgpt.prompt.conversation import Request, Task, spans
from espnet_speechgpt.zoo.manifest import Sampling

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return save_backbone(tmp_path_factory.mktemp("llm"), tied=False)  # tied, it repeats a token


@pytest.fixture(scope="module")
def lm(backbone):
    return SpeechLM(backbone=str(backbone)).eval().requires_grad_(False)


@pytest.fixture(params=["plain", "kernels"])
def runner(request, lm, backbone):
    plain = request.param == "plain"
    return ModelRunner(lm) if plain else fastest_runner(backbone)


def test_a_wide_beam_finds_the_likeliest_transcript(lm, runner):
    template, decoder, differs = lm.template, Decoder(runner, 9), 0
    words = [
        id for word in ("red", "green", "blue") for id in template.vocabulary.encode_words(word)
    ]
    end = template.replies[Task.ASR].slots[0].after[0]
    decoder._text[:] = False
    decoder._text[words] = True
    every = [[*ids, end] for n in (1, 2) for ids in itertools.product(words, repeat=n)]
    every += map(list, itertools.product(words, repeat=3))  # which the limit ends
    for seed in range(6):
        request = Request(Task.ASR, spans(instruction="red", speech=[seed, 11, seed + 1]))
        prompt = template.prompt(request) + template.replies[Task.ASR].opening

        def score(ids, prompt=prompt):
            logits = lm(torch.tensor([prompt + ids]))[0][0, len(prompt) - 1 :]
            allowed = (words + [end] * (n > 0) for n in range(len(ids)))
            return sum(
                row[id] - row[ok].logsumexp(0)
                for row, id, ok in zip(logits, ids, allowed, strict=False)
            )

        best = template.vocabulary.decode([id for id in max(every, key=score) if id != end])
        greedy, wide = (
            decode(decoder, [request], Sampling(beam=beam, max_text_tokens=3))[0].text("transcript")
            for beam in (1, 40)
        )
        assert wide == best
        differs += greedy != wide
    assert differs


def test_a_beam_transcribes_the_corpus(model):
    assert [model.transcribe((say(text), 16000), beam=4).text for text in PHRASES] == PHRASES


def test_likelihoods_are_those_of_one_plain_pass(lm, runner, monkeypatch):
    vocabulary, units = lm.template.vocabulary, [3, 1, 4, 1, 5, 9, 2]
    first = vocabulary.unit_ids.start

    def nats(ids, among):
        logits = lm(torch.tensor([ids[:-1]]))[0][0, :, among]
        wanted = torch.tensor(ids[1:]) - (among.start or 0)
        return float(torch.nn.functional.cross_entropy(logits, wanted, reduction="sum"))

    def of_speech(units):
        return nats(
            [vocabulary.marker_ids["<sosp>"], *vocabulary.encode_units(units)], slice(first, None)
        )

    ids = vocabulary.encode_words("red green blue black")
    found = likelihood.of_text(runner, "red green blue black")
    assert found == pytest.approx((nats(ids, slice(first)), len(ids) - 1))
    assert likelihood.of_text(runner, "red") == (0, 0)  # nothing comes before it
    assert likelihood.of_units(runner, units) == pytest.approx((of_speech(units), 7))
    monkeypatch.setattr(likelihood, "WINDOW", 4)
    assert likelihood.of_units(runner, units).nats == pytest.approx(
        of_speech(units[:4]) + of_speech(units[4:])
    )


@pytest.fixture
def benchmarks(tmp_path):
    for word in ANSWERS:
        soundfile.write(tmp_path / f"{word}.wav", say(word), 16000)
    rows = [f"<b>{word}</b>\t{ANSWERS[word].split()[1]}\t{word}.wav\n" for word in ANSWERS]
    rows[0] = rows[0].replace("\tblue\t", "\tpink\t")
    (tmp_path / "llama.tsv").write_text("".join(["Questions\tAnswer\tWav Filename\n", *rows]))
    (tmp_path / "my pairs.csv").write_text("right,wrong\nred.wav,blue.wav\nblue,red\nred,red\n")
    (tmp_path / "text.txt").write_text("red green\n\nblue black red\n")
    return tmp_path


class Parrot:
    """A judge that hears the same in every clip."""

    def __init__(self, *unused):
        pass

    def transcribe(self, clips):
        return ["red"] * len(clips)


def test_evaluate_runs_each_kind_of_set_on_any_model(recipe, benchmarks, monkeypatch, capsys):
    monkeypatch.setattr("espnet_speechgpt.evaluation.judge.Judge", Parrot)
    monkeypatch.chdir(benchmarks)
    write_corpus(benchmarks / "data/mine", PHRASES[:5])
    words = ["evaluate", "--model", str(recipe.exp / "model.zip"), "-o", "out", "--json"]
    words += ["--questions", "llama.tsv", "--pairs", "my pairs.csv", "--text", "text.txt"]
    main([*words, "--test-sets", "data/mine", "--inference_args", "--sampling beam=2"])
    results = json.loads(capsys.readouterr().out)
    sets = results["sets"]
    assert sets["llama"]["answer_in_text"]["accuracy"] == 75
    assert sets["llama"]["answer_in_speech"]["accuracy"] == 25
    assert sets["my_pairs"]["pairs_by_mean"]["accuracy"] == 50  # a pair both ways, and a tie
    assert set(sets["text"]) == {"text_after"}
    assert sets["mine"]["transcribe"]["wer"] == 0
    assert 1 < sets["mine"]["codebook"]["perplexity"] <= sets["mine"]["codebook"]["used"] <= 10
    assert results["settings"]["sampling"]["beam"] == 2
    page = (benchmarks / "out/report.html").read_text()
    assert ("&lt;b&gt;red" in page, "<b>red" in page) == (True, False)


def test_a_recipe_measures_forgetting(copy, benchmarks):
    (benchmarks / "text.txt").write_text("red green\n")
    copy.run("--stage", 13, "--evaluation_args", f"--text mine={benchmarks}/text.txt")
    found = json.loads((copy.exp / "results.json").read_text())["sets"]["mine"]
    for measure, folder in (("text_before", "backbone-*/model"), ("text_after", "model/lm")):
        plain = ModelRunner(SpeechLM(backbone=str(copy.one(f"exp/{folder}"))))
        nats, tokens = likelihood.of_text(plain, "red green")
        assert math.log(found[measure]["perplexity"]) == pytest.approx(nats / tokens, abs=0.1)
    assert found["text_before"] != found["text_after"]


@pytest.mark.parametrize(
    "table",
    [
        '\ufeffQuestions\tAnswer\tWav Filename\r\nIs it "red"?\tyes, 1\tred.wav\r\n\r\n',
        'My set\n\nwav_filename;id;answer;question\nred;7;yes, 1;"Is it ""red""?"\n;;;\n',
        'question,answer,audio\n"Is it ""red""?","yes, 1",.\\red.wav\n',
    ],
)
def test_a_table_of_questions_as_people_save_it(benchmarks, table):
    (benchmarks / "a.csv").write_text(table)
    (item,) = read_items("questions", benchmarks / "a.csv")
    assert (item.texts["question"], item.texts["answer"]) == ('Is it "red"?', "yes, 1")
    assert item.recordings == {"audio": benchmarks / "red.wav"}


@pytest.mark.parametrize(
    "table, cause",
    [
        ("a\tb\n", "no header with the columns Questions, Answer"),
        ("question,answer,audio\n", "nothing to score"),
        ("question,answer,audio\nq,,red.wav\n", "a.csv:2: the row has no answer"),
        ("question,answer,audio\nq,a,b,red.wav\n", "a.csv:2: the row has 4 cells"),
        ("question,answer,audio\nq,a,pink.wav\n", "a.csv:2: can't find the recording pink.wav"),
    ],
)
def test_a_bad_table_stops_a_recipe_before_it_trains(copy, benchmarks, capsys, table, cause):
    (benchmarks / "a.csv").write_text(table)
    options = "--stop_stage", 2, "--evaluation_args", f"--questions qa={benchmarks}/a.csv"
    assert cause in last_error(capsys, copy.run, *options)


def test_a_table_leaves_out_the_columns_that_no_measure_has():
    scores = {"utterances": 3, "accuracy": 50.0, "intervals": {"accuracy": [0, 100]}}
    assert Report("m", "j", {}, {"a": {"pairs_by_total": scores}}).table("a") == [
        ["measure", "utterances", "right answers %"],
        ["the right one of a pair is likelier", "3", "50.0 [0.0, 100.0]"],
    ]


@pytest.mark.skipif(
    not (shutil.which("chromium") or os.environ.get("SPEECHGPT_NEEDS_CHROMIUM")),
    reason="needs chromium",
)
def test_the_report_opens_offline_and_its_players_play(recipe, tmp_path):
    from playwright.sync_api import sync_playwright

    alone, asked = shutil.copy(recipe.exp / "report.html", tmp_path), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(offline=True).new_page()
        page.on("request", lambda request: asked.append(request.url))
        page.goto(f"file://{alone}")
        page.wait_for_function("[...document.querySelectorAll('audio')].every(a => a.duration > 0)")
        assert page.locator("audio").count() >= 6
        captions = page.locator("figcaption").all_inner_texts()
        assert captions[:5] == [
            "vocoder: mel",
            "vocoder: duration",
            *(f"lm{n}: loss" for n in "123"),
        ]
        assert "units occur" in captions[5]
        assert page.locator("polyline.valid").count() == 5
    assert [url for url in asked if not url.startswith("data:")] == [f"file://{alone}"]


def test_a_varied_recording_keeps_its_quiet_first_and_last_words():
    word = tone(500, 1)
    samples = np.concatenate([word / 25, word, word / 25])
    shortest = min(len(varied(samples, np.random.default_rng(seed))) for seed in range(40))
    assert shortest > 16000 * (3 / 1.22 - 0.21)


def test_varied_recordings_keep_their_sound_within_the_limits():
    peaks = []
    for seed in range(40):
        samples = varied(tone(1000, 0.5), np.random.default_rng(seed))
        assert samples.dtype == np.float32
        assert 0.04 < np.abs(samples).max() < 1
        peaks.append(np.abs(np.fft.rfft(samples, 32000)).argmax() / 2)
    assert 810 < min(peaks) < 880 < 1140 < max(peaks) < 1230
    assert np.array_equal(samples, varied(tone(1000, 0.5), np.random.default_rng(39)))
