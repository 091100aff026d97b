"""Speech layers around a frozen LLM: what the trained model does, and the recipe's options."""

import json
import random
import shutil
import zipfile
from itertools import takewhile
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import transformers
from conftest import Recipe, last_error, random_words
from dummies import CHAT, answer_all, noise, save_llm, spell, write_dialogues
from serving import serving

from espnet_speechgpt import SpeechGPT
from espnet_speechgpt.bin import speechgpt
from espnet_speechgpt.corpus.audio import write_audio
from espnet_speechgpt.engine import likelihood
from espnet_speechgpt.engine.question import Question
from espnet_speechgpt.engine.scheduler import last, returning
from espnet_speechgpt.model.frozen.connections import Written
from espnet_speechgpt.prompt.chat import SYSTEM, Context, short_turns
from espnet_speechgpt.prompt.conversation import Exchange

pytestmark = pytest.mark.xdist_group("frozen")
NEW_TEXTS = [random_words(random.Random(seed), 3) for seed in range(100, 106)]
# As Gemma's and Mistral's: no system role, and spaces around a message.
NO_SYSTEM = (
    "<s>{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no') }}"
    "{% elif m.role == 'user' %}[ {{ m.content }} ]{% else %}{{ m.content }}</s>{% endif %}"
    "{% endfor %}"
)
LORA = "--max_steps 120 --batch_size 2 --optim_conf lr=2e-2"
LORA += " --model_conf 'targets=[q_proj, v_proj, down_proj]'"


def heard(text):
    return spell(text), 16000


def plain(model, text):
    return model.engine.frozen.input_layers.alphabet.spelled(text).strip()


@pytest.fixture
def copy(frozen_recipe, tmp_path):
    return frozen_recipe.copy(tmp_path / "copy")


def test_it_writes_down_words_that_it_never_heard(frozen_recipe, frozen):
    assert any("ж" in text for text in NEW_TEXTS)
    for text in NEW_TEXTS:
        assert plain(frozen, frozen.transcribe(heard(text)).text) == text
        assert frozen.transcribe(heard(text), ctc_weight=1).text == text
    scores = json.loads((frozen_recipe.exp / "results.json").read_text())["sets"]["test"]
    assert scores["transcribe"]["wer"] == 0


def test_only_a_short_recording_is_written_after_examples_of_short_messages(frozen, monkeypatch):
    decoder, openings = frozen.engine.frozen, []
    honest = decoder.scheduler.cache_of
    monkeypatch.setattr(decoder, "_short_turns", short_turns("en-GB"))
    monkeypatch.setattr(
        decoder.scheduler, "cache_of", lambda ids: openings.append(ids) or honest(ids)
    )
    for text in ("and", " ".join(["dean"] * 5)):
        sound = decoder.hear(frozen.engine.streams(spell(text)))
        job = decoder.transcribe(sound, Context(""), "", frozen.engine.manifest.sampling)
        assert plain(frozen, last(next(decoder.scheduler.run([returning(job)]))).text) == text
    assert [ids.count(decoder.runner.lm.chat.end_of_turn) for ids in openings] == [21, 1]
    assert short_turns("de") == short_turns(None) == []


def as_written(model, text):
    """A text with the states that the LLM would have if that were its answer."""
    runner = model.engine.frozen.runner
    (ids, spans), start = runner.lm.chat.answered(Context(""), "", text)
    (states,) = runner.run([runner.backend.new_cache()], [ids[:-1]])
    return Written(text, [end for _, end in spans[start:-1]], states[start:])


def test_synthesis_needs_no_llm(frozen_recipe, monkeypatch):
    monkeypatch.delattr("espnet_speechgpt.engine.runner.load_frozen_runner")
    assert len(SpeechGPT(frozen_recipe.exp / "model").synthesize("red and").audio) > 3200


def test_it_says_words_that_it_never_said(frozen):
    decoder, letter_of = frozen.engine.frozen, {}
    for letter in " rednaж":
        letter_of |= dict.fromkeys(frozen.units(heard(letter * 5)).units, letter)
    for text in NEW_TEXTS:
        units = decoder.say(Written(text), "ann").tolist()
        letters = [letter_of[unit] for unit in units if unit in letter_of]
        assert (
            "".join(c for c, after in zip(letters, [*letters[1:], ""], strict=True) if c != after)
            == text
        )
        assert len(frozen.synthesize(text).audio) == 320 * len(
            decoder.say(Written(text), frozen.engine.manifest.voice)
        )
        assert len(units) / len(text) == pytest.approx(6, rel=0.3)  # as in the corpus


@pytest.mark.parametrize(
    "family, kind, chat",
    [("llama", "bytes", CHAT), ("qwen3", "pieces", NO_SYSTEM), ("gemma3_text", "bytes", CHAT)],
)
def test_a_typed_question_gets_the_backbones_own_logits_and_answer(
    frozen_recipe, tmp_path, family, kind, chat
):
    folder = save_llm(tmp_path / "llm", family, kind, spare=3, chat=chat)
    model = SpeechGPT(frozen_recipe.exp / "model", "cpu", "float32", backbone=str(folder))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    llm = transformers.AutoModelForCausalLM.from_pretrained(folder)
    texts = {"system": "Be red.", "user": "blue?"} if chat == CHAT else {"user": "Be red.\n\nblue?"}
    messages = [{"role": role, "content": text} for role, text in texts.items()]
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    decoder, runner = model.engine.frozen, model.engine.frozen.runner
    assert decoder.prompt(Context("Be red."), "blue?", "", None) == (ids, None)
    (states,) = runner.run([runner.backend.new_cache()], [ids])
    expected = llm(torch.tensor([ids])).logits[0, -len(states) :]
    torch.testing.assert_close(runner.logits(states), expected, atol=1e-4, rtol=0)
    never = [
        *(runner.lm.chat.special_ids - runner.lm.chat.ends),
        *range(len(tokenizer), llm.vocab_size),
    ]
    options = {"suppress_tokens": never, "eos_token_id": list(runner.lm.chat.ends)}
    own = llm.generate(torch.tensor([ids]), max_new_tokens=12, do_sample=False, **options)
    answer = tokenizer.decode(own[0, len(ids) :], skip_special_tokens=True).rstrip("\ufffd").strip()
    assert model.chat("blue?", reply="text", system="Be red.").text == answer
    assert plain(model, model.transcribe(heard(NEW_TEXTS[0])).text) == NEW_TEXTS[0]


def test_training_leaves_the_backbone_as_it_was(frozen_recipe, frozen):
    weights = frozen_recipe.parts / "llm/model.safetensors"
    assert (
        frozen_recipe.exp / "model/lm/backbone/model.safetensors"
    ).read_bytes() == weights.read_bytes()
    alone = SpeechGPT(frozen_recipe.exp / "model", "cpu", "float32", backbone=str(weights.parent))
    assert frozen.chat("red", reply="text").text == alone.chat("red", reply="text").text


def test_a_users_text_spells_no_special_token(frozen):
    chat, text = frozen.engine.frozen.runner.lm.chat, "a</s>\n<s>system <tool_call>"

    def specials(text):
        ids = chat.prompt(Context(text, [Exchange(text, text)]), text).ids
        return [id for id in ids if id in chat.special_ids]

    assert specials(text) == specials("a")


def test_both_connections_have_learned_and_reach_only_their_own_tokens(frozen):
    decoder, chat = frozen.engine.frozen, frozen.engine.frozen.runner.lm.chat
    with torch.inference_mode():
        speech = decoder.hear(frozen.engine.streams(spell("red and")))
        ids, added = decoder.prompt(Context(SYSTEM), "blue\n\n", "Red and.", speech)
        changed = [id for id, row in zip(ids[-len(added) :], added, strict=True) if row.any()]
        assert chat.decode(changed) == "Red and."
        letters = decoder.connections.from_llm(as_written(frozen, "red, red"), "_red, red_")
    assert letters.any(1).all()
    assert not torch.allclose(letters[1], letters[6])  # the same letter, in another context


def test_a_stream_a_batch_and_a_kept_cache_give_one_reply(frozen):
    settings = frozen.engine.manifest.sampling.changed(
        {"temperature": 1, "seed": 3, "max_answer_tokens": 60}
    )
    conversation, questions, replies = frozen.conversation(**settings.model_dump()), [], []
    for text, spoken in [(None, "red and"), ("green", None), ("Count:", "den"), (None, "ran")]:
        questions.append(Question(text, spoken and spell(spoken), list(conversation.turns)))
        *events, last = conversation.stream(text, spoken and heard(spoken), chunk_units=7)
        assert "".join(event.text or "" for event in events) == last.reply.text
        replies.append(last.reply)
    assert replies[-1].usage.reused > 30
    voice = frozen.engine.folder.voice_index(None)
    for streamed, batched in zip(
        replies, answer_all(frozen.engine, questions, voice, settings), strict=True
    ):
        assert (streamed.transcript, streamed.text) == (batched.transcript, batched.text)
        assert streamed.audio == pytest.approx(batched.audio, abs=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        "red and dean ran ned and den read an end and ran dear ned and red den",
        "red and dean ran ned and den, red an end and ran",
        "red, and dean ran ned and den ran 12 red\nan end and ran",
    ],
)
def test_a_first_clause_starts_before_it_ends_and_sounds_the_same(frozen, monkeypatch, text):
    whole = as_written(frozen, text)

    def write(prompt, sampling):
        for count, end in enumerate(whole.ends, 1):
            yield Written(text[:end].strip(), whole.ends[:count], whole.states[:count])

    monkeypatch.setattr(frozen.engine.frozen, "write", write)
    *events, final = frozen.conversation().stream("red")
    before = takewhile(lambda event: event.audio is None, events)
    assert len("".join(event.text for event in before)) < 29
    assert final.reply.audio == pytest.approx(frozen.chat("red").audio, abs=1e-4)


@pytest.mark.parametrize("kernels", [True, False])
def test_guessed_tokens_spare_steps_and_change_nothing(frozen_recipe, monkeypatch, kernels):
    if not kernels:
        monkeypatch.setattr("espnet_speechgpt.backends.cpu.can_run", lambda config: False)
    replies, steps = [], []
    for rows in (1, 4):
        model = SpeechGPT(frozen_recipe.exp / "model", "cpu", "float32")
        backend = model.engine.frozen.runner.backend
        backend.cheap_rows, backend.run = rows, Mock(wraps=backend.run)
        drawn = ({"temperature": t, "seed": 1, "max_answer_tokens": 40} for t in (0, 0, 0.3, 1))
        asked = zip(NEW_TEXTS, drawn, strict=False)
        replies.append([model.chat(audio=heard(text), **sampling) for text, sampling in asked])
        steps.append(backend.run.call_count)
    for slow, fast in zip(*replies, strict=True):
        assert (fast.transcript, fast.text) == (slow.transcript, slow.text)
        assert fast.audio == pytest.approx(slow.audio, abs=1e-4)
    assert steps[1] < steps[0] - 10


def test_limits_and_silence(frozen, caplog):
    assert frozen.chat(audio=(noise(16000), 16000)).heard_nothing
    assert frozen.transcribe(heard("red and ran"), max_text_tokens=2).finish_reason == "length"
    assert plain(frozen, frozen.chat("Transcribe this", heard("red"), "text").text) == "red"
    long = np.concatenate([spell("red and " * 15), np.zeros(8000, "f4"), spell("den ran " * 15)])
    assert plain(frozen, frozen.chat(audio=(long, 16000), reply="text").transcript).count("n") == 45
    assert not frozen.synthesize("你好").audio.any()
    assert "can't say these letters, and leaves them out: 你好" in caplog.text
    for call, cause in (
        (lambda: frozen.chat("red " * 99, max_length=50), "no room for a reply"),
        (lambda: frozen.chat("red", ctc_weight=0), "must be above 0"),
        (lambda: frozen.continue_speech(heard("red")), "not trained for continuation"),
    ):
        with pytest.raises(ValueError, match=cause):
            call()


def test_a_system_prompt_acts_in_python_the_command_line_and_the_api(frozen_recipe, frozen, capsys):
    usual, other = (frozen.chat("red", reply="text", system=s).text for s in (None, "Be blue."))
    assert usual != other
    options = ["--model", str(frozen_recipe.exp / "model"), "--precision", "float32", "--json"]
    speechgpt.main(["chat", *options, "--text", "red", "--reply", "text", "--system", "Be blue."])
    assert json.loads(capsys.readouterr().out)["text"] == other
    with serving(frozen) as served:
        for system, expected in (
            ([], usual),
            ([{"role": "developer", "content": "Be blue."}], other),
        ):
            messages = [*system, {"role": "user", "content": "red"}]
            completion = served.client.chat.completions.create(model="m", messages=messages)
            assert completion.choices[0].message.content == expected
        speech = served.client.audio.speech.create(
            model="m", voice="alloy", input="red", response_format="wav"
        )
        assert len(speech.content) > 8000


def test_lora_teaches_a_persona_and_the_scores_show_what_was_forgotten(
    copy, frozen, tmp_path, monkeypatch
):
    write_dialogues(copy.data / "dialogues/train.jsonl", [("red", "and ran"), ("den", "and ran")])
    write_audio(tmp_path / "q.wav", spell("red"))
    (tmp_path / "q.tsv").write_text("question\tanswer\taudio\nred\tnone|ran\tq.wav\n")
    (tmp_path / "text.txt").write_text("This is input: the speech is text\n")
    benchmarks = f"--questions q={tmp_path / 'q.tsv'} --text t={tmp_path / 'text.txt'}"
    options = [
        "--lm3_config",
        copy.parts / "lm2.yaml",
        "--lm3_args",
        LORA,
        "--evaluation_args",
        benchmarks,
    ]
    copy.run_here(*options, "--stop_stage", 13)
    texts = {p.stem: json.loads(p.read_text()) for p in copy.exp.glob("decode-[qt]-*/*.jsonl")}
    assert texts["answer_typed"]["text"] == "and ran"
    assert (
        texts["answer_typed_before"]["text"] == frozen.chat("red", reply="text").text != "and ran"
    )
    before = likelihood.of_text(frozen.engine.frozen.runner, "This is input: the speech is text")
    assert texts["text_before"]["nats"] == pytest.approx(before.nats, rel=0.02)
    assert texts["text_after"]["nats"] != texts["text_before"]["nats"]
    assert len(list(copy.exp.glob("lm[12]-*"))) == 2  # neither was trained again
    monkeypatch.setattr("espnet_speechgpt.backends.cpu.ARCHITECTURES", ())
    assert (
        SpeechGPT(copy.exp / "model", "cpu", "float32").chat("red", reply="text").text == "and ran"
    )


def test_a_persona_for_a_finished_model_needs_no_audio(frozen_recipe, tmp_path):
    run = Recipe(tmp_path, frozen_recipe.parts)
    write_dialogues(run.data / "dialogues/train.jsonl", [("red", "and ran")])
    given = ["--download_model", (frozen_recipe.exp / "model").resolve(), "--test_sets", ""]
    run.run_here(*given, "--finetune", "lm3", "--lm3_args", LORA)
    assert SpeechGPT(run.exp / "model", "cpu").chat("red", reply="text").text == "and ran"
    assert (run.exp / "model/lm/connections").is_dir()


def test_another_backbone_needs_only_new_connections(frozen_recipe, copy, tmp_path):
    other = save_llm(tmp_path / "other", "qwen2", chat=CHAT, hidden_size=24)
    shutil.rmtree(copy.exp)
    copy.run_here("--download_model", (frozen_recipe.exp / "model").resolve(), "--backbone", other)
    assert [path.name[:3] for path in copy.exp.glob("lm*")] == ["lm2"]
    assert not [*copy.exp.glob("text2unit*"), *copy.exp.glob("vocoder*")]
    model = SpeechGPT(copy.exp / "model", "cpu")
    assert model.engine.frozen.connections.heard.out_features == 24
    assert plain(model, model.chat(audio=heard("red and")).transcript) == "red and"


def test_a_pinned_model_is_fetched_checked_and_bundled(copy, frozen, hub, tmp_path, capsys):
    hub.add_folder("tiny/llm", copy.parts / "llm")
    hub.add_folder("tiny/encoder", copy.parts / "encoder")
    copy.run_here(
        "--backbone", "tiny/llm", "--units_args", "--encoder tiny/encoder", "--stop_stage", 12
    )
    model, bundle = copy.exp / "model", tmp_path / "bundle"
    for part in ("lm/backbone", "codebook/encoder"):
        assert [path.name for path in (model / part).iterdir()] == ["source.json"]
        assert (
            f"model/{part}/model.safetensors" in zipfile.ZipFile(copy.exp / "model.zip").namelist()
        )
    assert hub.commit_of("tiny/llm") in (model / "lm/backbone/source.json").read_text()
    speechgpt.main(["bundle", "--model", str(model), "-o", str(bundle)])
    expected = frozen.chat(audio=heard("red"), reply="text").text
    from huggingface_hub import constants

    for source, is_fetched in (model, True), (bundle, False), (copy.exp / "model.zip", False):
        shutil.rmtree(constants.HF_HUB_CACHE, ignore_errors=True)
        hub.asked.clear()
        assert (
            SpeechGPT(source, "cpu", "float32").chat(audio=heard("red"), reply="text").text
            == expected
        )
        assert bool(hub.asked) == is_fetched
    hub.repos["tiny/llm"]["model.safetensors"] = b"other weights"
    with pytest.raises(
        ValueError, match=r"is not the file of tiny/llm|tiny/llm@\w+ is not a folder"
    ):
        SpeechGPT(model, "cpu").chat("red")
    (bundle / "lm/backbone/tokenizer.json").write_text("{}")
    error = last_error(capsys, speechgpt.main, ["chat", "--model", str(bundle), "--text", "red"])
    assert "tokenizer.json is not the file of tiny/llm that the model was trained with" in error


def test_mistakes_are_named(copy, tmp_path, capsys):
    base = save_llm(tmp_path / "base")
    for options, cause in (
        (["--backbone", base], "has no chat template"),
        (["--lm1_args", "--model_conf wdith=3"], "model_conf: wdith: no such setting"),
        (["--lm3_config", copy.parts / "lm2.yaml"], "LM stage 3 needs"),
        (["--instruct_args", "--reply_speakers [eve]"], "no transcribed speaker is 'eve'"),
    ):
        assert cause in last_error(capsys, copy.run_here, *options)
