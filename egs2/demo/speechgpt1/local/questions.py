"""The questions of topics.yaml, and the dialogues that they make."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from espnet_speechgpt.instruct.dialogues import Dialogue
from espnet_speechgpt.prompt.conversation import Exchange
from espnet_speechgpt.settings import read_yaml

SPLITS = ("train", "valid", "test")
# Training asks everything once in each round, after other turns each time. With the same ones, the
# model would learn to tell a question from its history, and not to listen.
ROUNDS = 20
MAX_TURNS = 4
NEW_TOPIC = 0.35  # how often a dialogue goes on to another topic
LINKED_REPEATS = 4  # of a follow-up that only its history explains, which is slower to learn


@dataclass(frozen=True)
class Question:
    wordings: dict[str, list[str]]  # by split
    follow_ups: dict[str, list[str]]
    answer: str
    after: list[str]  # the answers that it can follow up on
    linked: bool
    takes: int
    asked: int


def read_questions(facts_per_topic: int | None) -> list[Question]:
    topics = read_yaml(Path(__file__).with_name("topics.yaml")).values()
    return [
        _question(topic, fact, topic["facts"][:facts_per_topic])
        for topic in topics
        for fact in topic["facts"][:facts_per_topic]
    ]


def _question(topic: dict[str, Any], fact: list[str], facts: list[list[str]]) -> Question:
    def by_split(forms: dict[str, Any]) -> dict[str, list[str]]:
        return {split: [_fill(form, fact) for form in forms.get(split, [])] for split in SPLITS}

    follow_ups = topic.get("follow_ups", {})
    if link := follow_ups.get("link"):
        facts = [other for other in facts if other != fact and other[link[0]] == fact[link[1]]]
    return Question(
        by_split(topic),
        by_split(follow_ups if facts else {}),
        _fill(topic["answer"], fact),
        [_fill(topic["answer"], other) for other in facts],
        bool(link),
        topic.get("takes", 1),
        topic.get("asked", 1),
    )


def _fill(form: str, fact: list[str]) -> str:
    text = form.format(*fact)
    return text[0].upper() + text[1:]


def dialogues(questions: list[Question], split: str) -> Iterator[Dialogue]:
    rng = random.Random(split)
    for number in range(ROUNDS if split == "train" else 1):
        dialogue: Dialogue = []
        for thread in _threads(questions, split, rng):
            # In the first round, every question opens a dialogue.
            goes_on = number and len(dialogue + thread) <= MAX_TURNS and rng.random() < NEW_TOPIC
            if dialogue and not goes_on:
                yield dialogue
                dialogue = []
            dialogue += thread
        if dialogue:
            yield dialogue


def _threads(questions: list[Question], split: str, rng: random.Random) -> list[Dialogue]:
    """Each wording of each question, with the follow-ups dealt out among them."""
    threads = [[Exchange(w, q.answer)] for q in questions for w in q.wordings[split] * q.asked]
    follow_ups = [
        (wording, q)
        for q in questions
        for wording in q.follow_ups[split] * (LINKED_REPEATS if q.linked else 1)
    ]
    for wording, q in rng.sample(follow_ups, len(follow_ups)):
        if fitting := [t for t in threads if t[-1].answer in q.after and len(t) < MAX_TURNS]:
            rng.choice(fitting).append(Exchange(wording, q.answer))
    return rng.sample(threads, len(threads))
