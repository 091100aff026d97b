"""A typed instruction about a recording."""

import base64
import json
from collections import Counter

import numpy as np
import pytest
from dummies import WORDS, say, write_dialogues
from serving import as_file, serving

from espnet_speechgpt import SpeechGPT
from espnet_speechgpt.instruct.dialogues import Dialogue
from espnet_speechgpt.instruct.spoken import by_speaking
from espnet_speechgpt.prompt.conversation import Exchange

pytestmark = pytest.mark.xdist_group("instructed")
# The words stand for instructions too. "black" asks about the turn before.
STEPS = {"red": 1, "green": 2}


def after(word, steps):
    return WORDS[(WORDS.index(word) + steps) % len(WORDS)]


def heard(text):
    return say(text), 16000


@pytest.fixture(scope="module")
def instructed(recipe, tmp_path_factory):
    made = recipe.copy(tmp_path_factory.mktemp("instructed") / "recipe")
    alpaca = [
        {"instruction": instruction, "input": word, "output": after(word, steps)}
        for instruction, steps in STEPS.items()
        for word in WORDS
    ]
    turns = [(a, after(a, 1), f"black\n\n{b}", f"{b} {a}") for a in WORDS for b in WORDS[:2]]
    with write_dialogues(made.data / "dialogues/train.jsonl", turns).open("a") as file:
        file.writelines(json.dumps(record) + "\n" for record in alpaca)
    passes = "{audio_instruction: 12, speech_to_speech: 0, text_to_text: 0}"
    made.run_here(
        *("--instruct_args", f"--lm2.dialogue_passes '{passes}'"),
        *("--lm2_args", "--max_steps 700", "--lm3_config", "", "--stop_stage", 12),
    )
    return SpeechGPT(made.exp / "model", "cpu", "float32")


@pytest.mark.parametrize("instruction", ["Answer this", "Translate this", "Is the speaker a man?"])
def test_a_model_that_only_transcribes_says_so(model, instruction):
    with pytest.raises(ValueError, match=r"not trained to follow an instruction.*'Write this\.'"):
        model.chat(instruction, heard("red"))


@pytest.mark.parametrize("wording", ["type it", "Write it.", "Please transcribe the audio."])
def test_it_transcribes_when_asked_to(model, wording):
    assert model.chat(wording, heard("red"), reply="text").text == "red"


def test_a_trained_model_follows_the_instruction_on_the_recording(instructed):
    for instruction, steps in STEPS.items():
        for word in WORDS:
            reply = instructed.chat(instruction, heard(word), reply="text", temperature=0)
            assert (reply.transcript, reply.text) == (word, after(word, steps))
    spoken = instructed.chat("red", heard("red"), temperature=0)
    assert np.array_equal(spoken.audio, instructed.synthesize("green", temperature=0).audio)
    assert instructed.chat("Type it.", heard("red"), reply="text").text == "red"
    with pytest.raises(ValueError, match=r"at most 0\.\d s of speech with an instruction"):
        instructed.chat("red", (say("red", 3), 16000))


def test_it_gets_the_history_too(instructed):
    audio = {"data": base64.b64encode(as_file(say("green"))).decode(), "format": "wav"}
    parts = [{"type": "text", "text": "black"}, {"type": "input_audio", "input_audio": audio}]
    with serving(instructed) as served:
        for word in WORDS:
            conversation = instructed.conversation(temperature=0)
            conversation.turns = [(word, after(word, 1))]
            assert conversation.chat("black", heard("green"), "text").text == f"green {word}"
            assert conversation.turns[-1] == ("black green", f"green {word}")
            roles = zip(["user", "assistant", "user"], [word, after(word, 1), parts], strict=True)
            messages = [{"role": role, "content": content} for role, content in roles]
            made = served.client.chat.completions.create(
                model="m", messages=messages, temperature=0
            )
            assert made.choices[0].message.content == f"green {word}"


def test_what_an_instruction_is_about_is_spoken_only_when_it_is_needed():
    def lengths(texts, are_answers):
        return [[len(text)] for text in texts]

    dialogue = Dialogue([Exchange("Count.\n \nred", "3"), Exchange("Why?", "So.")])
    for wanted, takes in ((True, [[[3]], []]), (False, [[], []])):
        (spoken,) = by_speaking([dialogue], lengths, Counter(), with_inputs=wanted)
        assert [exchange.input_takes for exchange in spoken] == takes
