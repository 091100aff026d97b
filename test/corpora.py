"""Miniature corpora of tones, each in a real corpus's layout."""

import json

import numpy as np
import soundfile
from dummies import WORDS, say

PREFIX = "A system prompt.\n"


def save(path, samples, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, 16000, **options)
    return path


def phrase(number):
    return f"{WORDS[number % 4]} {WORDS[(number + 1 + number // 4 % 3) % 4]}"


def librispeech(root, subsets=("train-clean-100", "dev-clean", "test-clean")):
    for first, subset in enumerate(subsets):
        for speaker in range(10 * first, 10 * first + 3):
            chapter, lines = root / "LibriSpeech" / subset / str(speaker) / "7", []
            for number in range(4):
                id, text = f"{speaker}-7-{number:04}", phrase(speaker + number)
                save(chapter / f"{id}.flac", say(text))
                lines.append(f"{id} {text.upper()}\n")
            (chapter / f"{speaker}-7.trans.txt").write_text("".join(lines))
    return root


def libri_light(root):
    """Each chapter is 0.4 s of speech at 0, 1 and 5 s."""
    for subset, speaker in (
        ("small", "100"),
        ("small", "101"),
        ("medium", "102"),
        ("duplicate", "9"),
    ):
        samples = np.zeros(6 * 16000, "f4")
        for start in (0, 1, 5):
            samples[start * 16000 :][:6400] = say(phrase(start))
        path = save(root / subset / speaker / "a_book_64kb_mp3" / "chapter_01_64kb.flac", samples)
        activity = [[start, start + 0.4] for start in (0, 1, 5)]
        record = {"speaker": speaker, "book_meta": {"id": 1}, "voice_activity": activity}
        path.with_suffix(".json").write_text(json.dumps(record, indent=1))
    return root


def gigaspeech(root):
    texts = ["RED <COMMA> GREEN <PERIOD>", "<MUSIC>", "BLUE BLACK <QUESTIONMARK>"]
    audios = []
    for number, subsets in enumerate([["{XL}", "{XS}"], ["{XL}"], ["{DEV}"], ["{TEST}"]]):
        aid = f"POD000000000{number}"
        path = f"audio/podcast/P0001/{aid}.opus"
        save(root / path, say("red green red red blue black"), format="OGG", subtype="OPUS")
        segments = [
            {"sid": f"{aid}_S000000{n}", "speaker": "N/A", "text_tn": text, "subsets": subsets}
            | {"begin_time": 0.4 * n, "end_time": 0.4 * (n + 1)}
            for n, text in enumerate(texts)
        ]
        audios.append({"aid": aid, "path": path, "subsets": subsets, "segments": segments})
    listing = {"dataset": "GigaSpeech", "language": "EN", "version": "v1.0.0", "audios": audios}
    (root / "GigaSpeech.json").write_text(json.dumps(listing, indent=4))
    return root


def common_voice(root):
    """Speakers a to c train, d validates and e tests. Only validated.tsv has f, and a second e."""
    folder = root / "cv-corpus" / "en"
    rows = []
    for number, speaker in enumerate("abcdefe"):
        name = f"common_voice_en_{number}.mp3"
        save(folder / "clips" / name, say(phrase(number)))
        rows.append(f'{speaker * 128}\t{name}\t"{phrase(number)}\t2\t0\t\t\t\ten\t\n')
    header = (
        "client_id\tpath\tsentence\tup_votes\tdown_votes\tage\tgender\taccent\tlocale\tsegment\n"
    )
    lists = {"train": rows[:3], "dev": rows[3:4], "test": rows[4:5], "validated": rows}
    for name, listed in lists.items():
        (folder / f"{name}.tsv").write_text(header + "".join(listed))
    return root


def ljspeech(root):
    lines = []
    for number in range(8):
        save(root / f"wavs/LJ001-{number:04}.wav", say(phrase(number)))
        lines.append(f'LJ001-{number:04}|"{number}|"{phrase(number)}\n')
    (root / "metadata.csv").write_text("".join(lines))
    return root


def moss(root):
    records = [
        {
            "id": number,
            "prefix": PREFIX,
            "num_turns": 2,
            "plain_text": f"[Human]: {phrase(number)}<eoh> [MOSS]: {phrase(number + 1)}<eoa> "
            f"[Human]: red<eoh> [MOSS]: {'blue ' * 40}<eoa>",
        }
        for number in range(12)
    ]
    root.mkdir(parents=True)
    (root / "en_helpfulness.json").write_text(json.dumps(records))
    return root


def speechinstruct(root):
    def write(name, texts):
        records = [json.dumps({"prefix": PREFIX, "plain_text": text}) + "\n" for text in texts]
        (root / f"{name}_instruction.jsonl").write_text("".join(records * 60))

    root.mkdir(parents=True)
    speech = "<sosp><3><1><7><eosp>"
    (root / "stage1.txt").write_text(f"{speech}\n" * 120)
    write(
        "cross_modal",
        [
            f"[Human]: Say it. This is input: red<eoh> [SpeechGPT]: {speech}<eoa> ",
            f"[Human]: Write it. This is input: {speech}<eoh> [SpeechGPT]: red<eoa> ",
        ],
    )
    write(
        "chain_of_modality",
        [
            f"[Human]: {speech}<eoh>. [SpeechGPT]: red; [ta] blue; [ua] {speech}<eoa>.",
            "[Human]: red<eoh>. [SpeechGPT]: [ta] blue<eoa>.",
        ],
    )
    return root
