import random
from dataclasses import replace

import pytest
from dummies import make_tokenizer, random_turn

from espnet_speechgpt.bin.show_sample import render
from espnet_speechgpt.lm.store import to_tokens
from espnet_speechgpt.prompt.conversation import SPANS, SPEECH, Task, Turn, spans
from espnet_speechgpt.prompt.grammar import Limits, ReplyGrammar
from espnet_speechgpt.prompt.template import Role, Template, TemplateText
from espnet_speechgpt.prompt.vocabulary import Layout, Vocabulary
from espnet_speechgpt.settings import write_yaml

ROOMY = Limits(reply=999, text=999, speech=999)


def build(text, kind="bytes"):
    tokenizer = make_tokenizer(kind)
    layout = Layout(len(tokenizer), 12, text.markers, tokenizer.encode(""), "")
    return Template(text, Vocabulary(tokenizer.backend_tokenizer.to_str(), layout))


@pytest.fixture(params=["paper", "compact", "markers of several tokens"])
def text(request):
    if request.param in ("paper", "compact"):
        return TemplateText.load(request.param)
    markers = ["<sosp>", "<eosp>", "[Human]", "[SpeechGPT]", "<eoh>"]  # as the released model's
    return TemplateText.load("paper").model_copy(update={"markers": markers})


def flat(runs):
    return [id for run in runs for id in run.ids]


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_prompts_and_the_grammar_agree_with_training(text, kind):
    template, rng = build(text, kind), random.Random(0)
    for task in list(Task) * 10:
        turn = random_turn(rng, task)
        runs = [template.preamble(task), *template.turn(turn)]
        prompt, sample = template.prompt(task, turn.prompt), flat(runs)
        reply = flat(run for run in runs if run.role & Role.SCORED)
        assert sample == prompt + reply

        grammar = ReplyGrammar(template, task, ROOMY)
        for token in reply:
            if grammar.forced:
                assert grammar.forced.pop(0) == token
            else:
                assert (
                    token == grammar.choice().closing or token < template.vocabulary.unit_ids.stop
                )
                grammar.advance(token)
        assert (grammar.finished, grammar.forced, grammar.finish_reason) == (True, [], "stop")
        assert grammar.spans == turn.reply


@pytest.mark.parametrize("eagerness", [0, 0.3, 1])
def test_any_choices_give_a_whole_reply_within_the_limits(text, eagerness):
    template, rng = build(text), random.Random(0)
    vocabulary = template.vocabulary
    for task in list(Task) * 10:
        limits = Limits(rng.randint(35, 70), rng.randint(1, 30), rng.randint(1, 30))
        grammar, chosen = ReplyGrammar(template, task, limits), 0
        while not grammar.finished:
            slot, closing = grammar.choice()
            token = rng.choice(vocabulary.unit_ids if slot == SPEECH else vocabulary.text_ids)
            grammar.advance(closing if closing is not None and rng.random() < eagerness else token)
            chosen += 1
        assert chosen + len(grammar.forced) <= limits.reply
        assert [span.name for span in grammar.spans] == SPANS[task][1]
        assert SPEECH not in SPANS[task][1] or 1 <= len(grammar.units()) <= limits.speech
        assert eagerness or grammar.finish_reason == "length"


def test_text_that_looks_the_same_gets_the_same_ids(template):
    encode = template.vocabulary.encode_words
    assert encode(" red\xa0cafe\u0301\n") == encode("red café")


def test_no_room_for_a_reply_is_an_error(template):
    with pytest.raises(ValueError, match="no room"):
        ReplyGrammar(template, Task.SPEECH_TO_SPEECH, replace(ROOMY, reply=5))


def test_the_papers_form_and_its_loss_mask():
    template = build(TemplateText.load("paper").model_copy(update={"system": "Be brief."}))
    turn = Turn(Task.ASR, spans(instruction="Type it.", speech=[3, 1]), spans(transcript="red"))
    asked = "[Human]: Type it. This is input:<sosp><3><1><eosp><eoh>[SpeechGPT]:"
    for score_prompt, shown in ((False, f"{asked}⟦ red<eoa>⟧"), (True, f"⟦{asked} red<eoa>⟧")):
        tokens = to_tokens([template.preamble(Task.ASR), *template.turn(turn, score_prompt)])
        assert render(tokens, template.vocabulary) == f" Be brief.{shown}"


@pytest.mark.parametrize(
    "reply, cause", [("{answer}<eoa>", "needs the slots"), ("{transcript}", "must end each slot")]
)
def test_a_broken_template_is_refused(tmp_path, reply, cause):
    values = TemplateText.load("paper").model_dump(mode="json")
    values["tasks"]["asr"]["reply"] = reply
    write_yaml(tmp_path / "mine.yaml", values)
    with pytest.raises(ValueError, match=f"mine.yaml: .*asr.*{cause}"):
        TemplateText.load(tmp_path / "mine.yaml")
