"""A small Chinese corpus, from a spreadsheet's list to a model that answers."""

import json
import re

from conftest import ANSWERS, PHRASES, TEXT2UNIT, Recipe
from corpora import save
from dummies import WORDS, say

from espnet_speechgpt import SpeechGPT
from espnet_speechgpt.bin import show_sample, speechgpt
from espnet_speechgpt.settings import write_yaml


def chinese(phrase):
    return "".join("红绿蓝黑"[WORDS.index(word)] for word in phrase.split())


def test_no_english_is_needed(recipe, tmp_path, in_process, capsys):
    corpus, made = tmp_path / "语料", Recipe(tmp_path, recipe.parts)
    rows = ["文件;句子;说话人"]
    for number, phrase in enumerate(PHRASES * 7):
        save(corpus / f"录音 {number}.wav", say(phrase, 0.16 + 0.02 * (number % 5)))
        rows.append(
            f"录音 {number}.wav;{chinese(phrase)}（噪音）。;{'甲乙丙丁戊己庚'[number // 16]}"
        )
    (corpus / "清单.csv").write_text("\r\n".join(rows), encoding="utf-8-sig")
    dialogues = [{"instruction": chinese(q), "output": chinese(a)} for q, a in ANSWERS.items()]
    (tmp_path / "对话.json").write_text(json.dumps(dialogues))
    write_yaml(tmp_path / "说法.yaml", {"asr": ["写"], "tts": ["读"]})
    language = {"code": "zh", "metrics": ["cer"], "system": "你好"}
    language |= {"normalizer": {"replace": {r"\(.*?\)": ""}}, "wordings": f"{tmp_path}/说法.yaml"}
    write_yaml(tmp_path / "language.yaml", language)
    write_yaml(tmp_path / "text2unit.yaml", TEXT2UNIT | {"max_steps": 300})

    columns = "audio=文件,text=句子,speaker=说话人"
    speechgpt.main(["prepare", str(corpus), str(made.data), "--columns", columns])
    speechgpt.main(["prepare-dialogues", str(tmp_path / "对话.json"), str(made.data)])
    made.run(
        *[f"--{name}_config={tmp_path / name}.yaml" for name in ("language", "text2unit")],
        *["--instruct_args", "--normalize_text true"],
        *["--evaluation_args", "--counts text2unit=0"],
        *["--tokens_args", "--prune_vocabulary true"],
    )

    scores = json.loads((made.exp / "results.json").read_text())["sets"]["test"]["transcribe"]
    assert (scores["utterances"], "wer" in scores) == (16, False)
    assert scores["cer"] < 10
    assert "WER" not in (made.exp / "RESULTS.md").read_text()
    reply = SpeechGPT(made.exp / "model").chat(audio=(say("red"), 16000), temperature=0)
    assert (reply.transcript, reply.text) == ("红", "绿蓝")

    show_sample.main([str(made.one("dump/tokens/lm2-train-*")), "--count", "500"])
    without_markers = re.sub(r"<\w+>|\[[\w ]+\]", "", capsys.readouterr().out)
    assert set(re.findall(r"\w", without_markers)) == set("红绿蓝黑写读你好")
