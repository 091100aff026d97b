"""Write the demo's dialogues from topics.yaml, and have Piper speak them.

train           every training wording in both voices, and each clause of the answers
valid           new recordings of known questions and answers, and the `valid` wordings
test            new recordings of known questions and follow-ups
test_wordings   the `test` wordings
"""

import argparse
import logging
import random
from pathlib import Path
from typing import NamedTuple

import numpy as np
from questions import SPLITS, Question, dialogues, read_questions

from espnet_speechgpt.artefacts.artefact import Artefact
from espnet_speechgpt.artefacts.fingerprint import fingerprint
from espnet_speechgpt.artefacts.whole import point
from espnet_speechgpt.bin.errors import user_facing
from espnet_speechgpt.corpus.audio import SAMPLE_RATE, write_audio
from espnet_speechgpt.corpus.piper import PiperSpeaker
from espnet_speechgpt.corpus.tables import write_table
from espnet_speechgpt.instruct.dialogues import format_dialogue
from espnet_speechgpt.prompt.pieces import split_clauses

VOICES = {"john": "en_US-john-medium", "ljspeech": "en_US-ljspeech-medium"}
# No two sets share a seed, and the test sets share no speed with training.
SEEDS = {"train": 1, "valid": 2, "test": 3, "test_wordings": 4}
TRAIN_SPEEDS = (0.9, 1.0, 1.1, 1.2)
VALID_SPEEDS = (0.97, 1.07, 1.13)
TEST_SPEEDS = (0.93, 1.04, 1.16)
# The vocoder learns rare words, such as Ottawa, only from the answers.
ANSWER_TAKES = {"john": 1, "ljspeech": 2}
# Piper starts and stops abruptly, which people don't, and a listener misses the first word.
MARGINS = (0.0, 0.0, 0.0, 0.2)
ANSWER_MARGIN = 0.1
log = logging.getLogger("espnet_speechgpt.demo")


class Line(NamedTuple):
    voice: str
    text: str
    speed: float
    margin: float = 0.0  # seconds of near silence at each end


def script(name: str, questions: list[Question]) -> list[Line]:
    """Decide who says what in one set, and how fast."""
    rng = random.Random(SEEDS[name])

    def in_turn(texts: list[str], speeds: tuple[float, ...]) -> list[Line]:
        voices = list(VOICES)
        return [Line(voices[n % len(voices)], t, rng.choice(speeds)) for n, t in enumerate(texts)]

    def one_wording(each: list[dict[str, list[str]]]) -> list[str]:
        return [rng.choice(wordings["train"]) for wordings in each if wordings["train"]]

    asked, followed = [q.wordings for q in questions], [q.follow_ups for q in questions]
    if name == "test":
        # Every question and follow-up once, and every eighth question again.
        return in_turn(one_wording(asked + asked[1::8] + followed), TEST_SPEEDS)
    if name == "test_wordings":
        held_out = [w for wordings in asked[::2] + followed[::2] for w in wordings["test"]]
        return in_turn(held_out, TEST_SPEEDS)
    if name == "valid":
        unknown = [w for wordings in asked[1::6] for w in wordings["valid"]]
        answers = [clause for q in questions[::9] for clause in split_clauses(q.answer)]
        return in_turn(one_wording(asked[::2] + followed[1::2]) + unknown + answers, VALID_SPEEDS)
    lines = []
    for q in questions:
        for voice, answer_takes in ANSWER_TAKES.items():
            for wording in q.wordings["train"] * q.takes + q.follow_ups["train"]:
                lines.append(Line(voice, wording, rng.choice(TRAIN_SPEEDS), rng.choice(MARGINS)))
            for clause in split_clauses(q.answer):
                lines += [Line(voice, clause, min(TRAIN_SPEEDS), ANSWER_MARGIN)] * answer_takes
    return lines


def record(voice: str, lines: dict[str, Line], seed: int, folder: Path) -> None:
    speaker, noise = PiperSpeaker(VOICES[voice], seed), np.random.default_rng(seed)
    for id, line in lines.items():
        if line.voice == voice:
            samples = speaker.speak(line.text, line.speed)
            before, after = noise.normal(0, 3e-4, (2, int(line.margin * SAMPLE_RATE)))
            write_audio(folder / f"wav/{id}.wav", np.concatenate([before, samples, after]))


def speak(name: str, lines: list[Line], datadir: Path) -> None:
    made_from = {"lines": fingerprint(lines), "voices": VOICES, "seed": SEEDS[name]}
    # wav.scp names the audio by way of `datadir`.
    spoken = Artefact(datadir / "prepared", name, 1, made_from | {"datadir": str(datadir)})
    if not spoken.done:
        log.info("%s: speaking %d lines", name, len(lines))
        by_id = dict(sorted((f"{line.voice}-{name}-{n:04}", line) for n, line in enumerate(lines)))
        with spoken.building() as folder:
            for voice in VOICES:
                record(voice, by_id, SEEDS[name], folder)
            write_table(folder / "wav.scp", ((id, spoken.path / f"wav/{id}.wav") for id in by_id))
            write_table(folder / "utt2spk", ((id, line.voice) for id, line in by_id.items()))
            write_table(folder / "text", ((id, line.text) for id, line in by_id.items()))
    point(datadir / name, spoken.path)


def write_dialogues(questions: list[Question], datadir: Path) -> None:
    splits = {
        split: [format_dialogue(dialogue) + "\n" for dialogue in dialogues(questions, split)]
        for split in SPLITS
    }
    written = Artefact(datadir / "prepared", "dialogues", 1, {"dialogues": fingerprint(splits)})
    if not written.done:
        with written.building() as folder:
            for split, records in splits.items():
                (folder / f"{split}.jsonl").write_text("".join(records), encoding="utf-8")
    point(datadir / "dialogues", written.path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datadir", type=Path)
    parser.add_argument("--facts_per_topic", type=int, help="use only the first few facts")
    args = parser.parse_args()
    with user_facing():
        questions = read_questions(args.facts_per_topic)
        write_dialogues(questions, args.datadir)
        for name in SEEDS:
            speak(name, script(name, questions), args.datadir)


if __name__ == "__main__":
    main()
