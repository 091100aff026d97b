"""The questions of topics.yaml, and the dialogues that they make."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from off_topic import DONT_KNOW, UNKNOWN, WORD, Inventor, masked, misheard, off_topic

from espnet_speechgpt.prompt.conversation import Exchange
from espnet_speechgpt.settings import read_yaml

SPLITS = ("train", "valid", "test")
# Training asks everything once in each round, after other turns each time. With the same ones, the
# model would learn to tell a question from its history, and not to listen.
ROUNDS = 20
MAX_TURNS = 4
NEW_TOPIC = 0.35  # how often a dialogue goes on to another topic
LINKED_REPEATS = 4  # of a follow-up that only its history explains, which is slower to learn
MORE_RECORDED, MORE_FOLLOW_UPS = 4, 2  # of a fact's further wordings
DECORATED = 0.2
OPENINGS = ["Hey,", "Okay,", "So,", "Well,", "Excuse me,", "Quick question,", "Now,", "Please,"]
OPENINGS += ["You know,", "I want to know,", "Let me know,", "I have got a question,"]
CLOSINGS = ("please", "again", "if you can", "my friend", "for me")
TOPICS = read_yaml(Path(__file__).with_name("topics.yaml"))
NAMES = {"I", *(f[0].split()[0] for t in TOPICS.values() for f in t["facts"] if f[0].istitle())}
TRAIN_WORDINGS = {name: topic["train"] for name, topic in TOPICS.items()}
OFF_TOPIC_RECORDED, OFF_TOPIC_ASKED = 9, 2  # for each question; the second in each round


@dataclass(frozen=True)
class Question:
    wordings: dict[str, list[str]]  # by split
    follow_ups: dict[str, list[str]]
    answer: str
    after: list[str]  # the answers that it can follow up on
    linked: bool
    takes: int
    asked: int
    training_set: str
    more: list[str]  # further training wordings
    recorded: list[str]  # of those


def read_questions(facts_per_topic: int | None) -> list[Question]:
    return [
        _question(topic, fact, topic["facts"][:facts_per_topic])
        for topic in TOPICS.values()
        for fact in topic["facts"][:facts_per_topic]
    ]


def _question(topic: dict[str, Any], fact: list[str], facts: list[list[str]]) -> Question:
    def by_split(forms: dict[str, Any]) -> dict[str, list[str]]:
        return {split: [_fill(form, fact) for form in forms.get(split, [])] for split in SPLITS}

    follow_ups, rng = topic.get("follow_ups", {}), random.Random(repr(fact))
    more = [_fill(form, fact) for form in topic.get("more", [])]
    if link := follow_ups.get("link"):
        facts = [other for other in facts if other != fact and other[link[0]] == fact[link[1]]]
    following = by_split(follow_ups if facts else {})
    if further := follow_ups.get("more"):
        following["train"] += [_fill(form, fact) for form in rng.sample(further, MORE_FOLLOW_UPS)]
    return Question(
        by_split(topic),
        following,
        _fill(topic["answer"], fact),
        [_fill(topic["answer"], other) for other in facts],
        bool(link),
        topic.get("takes", 1),
        topic.get("asked", 1),
        topic.get("set", "train"),
        more,
        [_decorated(wording, rng) for wording in rng.sample(more, min(len(more), MORE_RECORDED))],
    )


def _decorated(wording: str, rng: random.Random) -> str:
    """Sometimes with the words that people put around a question."""
    if rng.random() < DECORATED:
        first = wording[0] if wording.split()[0] in NAMES else wording[0].lower()
        wording = f"{rng.choice(OPENINGS)} {first}{wording[1:]}"
    if rng.random() < DECORATED:
        wording = f"{wording[:-1]}, {rng.choice(CLOSINGS)}{wording[-1]}"
    return wording


def _fill(form: str, fact: list[str]) -> str:
    text = form.format(*fact)
    return text[0].upper() + text[1:]


def dialogues(questions: list[Question], split: str) -> Iterator[list[Exchange]]:
    rng = random.Random(split)
    for number in range(ROUNDS if split == "train" else 1):
        dialogue: list[Exchange] = []
        for thread in _threads(questions, split, rng):
            # In the first round, every question opens a dialogue.
            goes_on = number and len(dialogue + thread) <= MAX_TURNS and rng.random() < NEW_TOPIC
            if dialogue and not goes_on:
                yield dialogue
                dialogue = []
            dialogue += thread
        if dialogue:
            yield dialogue
        if split == "train":
            yield from ([exchange] for exchange in _only_typed(questions, rng))


def unknown_questions(questions: list[Question], split: str) -> list[str]:
    """Those that are recorded. Fewer facts get fewer of them."""
    count, listed = OFF_TOPIC_RECORDED * len(questions), _listed(split)
    return _invented(count, "recorded") if split == "train" else listed[:count]


def transcript(unknown_question: str) -> str:
    return masked(unknown_question, _known_words())


@cache
def _listed(split: str) -> list[str]:
    return off_topic(split, TRAIN_WORDINGS)


@cache
def _invented(count: int, seed: str) -> list[str]:
    inventor = Inventor(_listed("train"), TRAIN_WORDINGS, seed)
    made = (inventor.question() for _ in range(2 * count))
    # By chance, one may be a question that it should answer, or one that is kept for testing.
    taken = {text.lower() for split in ("valid", "test") for text in _listed(split)}
    return [t for t in made if UNKNOWN in transcript(t) and t.lower() not in taken][:count]


@cache
def _known_words() -> set[str]:
    texts = [*OPENINGS, *CLOSINGS, DONT_KNOW]
    for q in read_questions(None):
        texts += [*q.wordings["train"], *q.follow_ups["train"], *q.more, q.answer]
    return set(WORD.findall(" ".join(texts).lower()))


def _only_typed(questions: list[Question], rng: random.Random) -> Iterator[Exchange]:
    """Text is cheap, so it shows many more ways to ask than the recordings do."""
    for q in questions:
        for wording in rng.sample(q.more, min(len(q.more), 3)):
            yield Exchange(_decorated(wording, rng), q.answer)
    for wording in rng.sample(_invented(2 * len(questions), "typed"), len(questions)):
        yield Exchange(_decorated(wording, rng), DONT_KNOW)
    known = sorted(_known_words())
    answerable = {w.lower() for q in questions for split in SPLITS for w in q.wordings[split]}
    for wording in rng.sample(_listed("train"), len(questions)):
        if (garbled := misheard(wording, known, rng)).lower() not in answerable:
            yield Exchange(garbled[0].upper() + garbled[1:], DONT_KNOW)
    for count in range(2, 8):  # a long recording is asked as the transcripts of its pieces
        pieces = rng.choices(unknown_questions(questions, "train"), k=count)
        yield Exchange(" ".join(map(transcript, pieces)), DONT_KNOW)


def _threads(questions: list[Question], split: str, rng: random.Random) -> list[list[Exchange]]:
    """Each wording of each question, with the follow-ups dealt out among them."""
    threads = [[Exchange(w, q.answer)] for q in questions for w in q.wordings[split] * q.asked]
    unknown = unknown_questions(questions, split)
    if split == "train":
        unknown = list(map(transcript, rng.sample(unknown, OFF_TOPIC_ASKED * len(questions))))
        threads += [
            [Exchange(w, q.answer)] for q in questions for w in q.recorded if rng.random() < 0.5
        ]
    threads += [[Exchange(wording, DONT_KNOW)] for wording in unknown]
    follow_ups = [
        (wording, q)
        for q in questions
        for wording in q.follow_ups[split] * (LINKED_REPEATS if q.linked else 1)
    ]
    for wording, q in rng.sample(follow_ups, len(follow_ups)):
        if fitting := [t for t in threads if t[-1].answer in q.after and len(t) < MAX_TURNS]:
            rng.choice(fitting).append(Exchange(wording, q.answer))
    return rng.sample(threads, len(threads))
