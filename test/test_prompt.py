import random
from dataclasses import replace

import pytest
from dummies import make_tokenizer, random_turn

from espnet_speechgpt.bin.show_sample import render
from espnet_speechgpt.model.token_store import to_tokens
from espnet_speechgpt.prompt.conversation import SPANS, SPEECH, Exchange, Request, Task, Turn, spans
from espnet_speechgpt.prompt.grammar import ReplyGrammar, ReplyLimits
from espnet_speechgpt.prompt.template import Role, Template, TemplateText
from espnet_speechgpt.prompt.vocabulary import Layout, Vocabulary
from espnet_speechgpt.settings import write_yaml

ROOMY = ReplyLimits(reply=999, transcript=999, answer=999, speech=999)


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
        turn = random_turn(rng, task, clauses=rng.randint(1, 4))
        runs = [template.preamble(task), *template.turn(turn)]
        prompt, sample = template.prompt(Request(task, turn.prompt)), flat(runs)
        reply = flat(run for run in runs if run.role & Role.SCORED)
        assert sample == prompt + reply

        grammar = ReplyGrammar(template, task, ROOMY)
        for token in reply:
            if grammar.forced:
                assert grammar.forced.pop(0) == token
            else:
                slot, closings = grammar.choice()
                assert token in closings or (slot and token < template.vocabulary.unit_ids.stop)
                so_far = grammar.text("answer")
                grammar.advance(token)
                assert grammar.text("answer").startswith(so_far)
        assert (grammar.finished, grammar.forced, grammar.finish_reason) == (True, [], "stop")
        assert (grammar.spans, grammar.used) == (turn.reply, len(reply))


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("eagerness", [0, 0.3, 1])
def test_any_choices_give_a_whole_reply_within_the_limits(text, eagerness, interleaved):
    template, rng = build(text.in_format(interleaved)), random.Random(0)
    vocabulary, most_clauses = template.vocabulary, 0
    for task in list(Task) * 20:
        limits = ReplyLimits(rng.randint(35, 70), *(rng.randint(1, 30) for _ in range(3)))
        grammar, chosen = ReplyGrammar(template, task, limits), 0
        while not grammar.finished:
            slot, closings = grammar.choice()
            token = rng.choice(vocabulary.unit_ids if slot == SPEECH else vocabulary.text_ids)
            if slot != SPEECH and rng.random() < 0.3:
                (token,) = vocabulary.encode(";")  # part of what ends a text in the paper's form
            closes = closings and (slot is None or rng.random() < eagerness)
            grammar.advance(rng.choice(closings) if closes else token)
            chosen += 1
        assert chosen + len(grammar.forced) <= limits.reply
        clauses = len(grammar.speeches())
        further = ["answer", SPEECH] * (clauses - 1)
        assert [span.name for span in grammar.spans] == SPANS[task][1] + further
        assert all(1 <= len(units) <= limits.speech for units in grammar.speeches())
        assert clauses <= limits.answer
        assert eagerness or grammar.finish_reason == "length"
        most_clauses = max(most_clauses, clauses)
    if eagerness and "[ta]" in text.markers:  # otherwise chance would have to spell it
        assert (most_clauses > 1) == interleaved


def test_an_interleaved_reply_after_a_spoken_turn():
    template = build(TemplateText.load("paper").model_copy(update={"system": ""}))
    reply = spans(transcript="red", answer="a b,", speech=[1]) + spans(answer="c d", speech=[2])
    turn = Turn(Task.SPEECH_TO_SPEECH, spans(speech=[3]), reply)
    assert template.vocabulary.show(flat(template.turn(turn))).endswith(
        "[tq] red;[ta] a b,;[ua]<sosp><1><eosp>[ta] c d;[ua]<sosp><2><eosp><eoa>"
    )
    assert turn.written() == Exchange("red", "a b, c d")


@pytest.mark.parametrize("next_clause", [None, "<eosp>", "<eosp><eoa>[ta]"])
def test_interleaving_needs_a_way_to_tell_going_on_from_ending(next_clause):
    values = TemplateText.load("paper").model_dump(mode="json")
    values["tasks"]["text_to_speech"]["next_clause"] = next_clause
    with pytest.raises(ValueError, match="need a next_clause for text_to_speech"):
        TemplateText.parse(values, "mine").in_format(interleaved=True)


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
