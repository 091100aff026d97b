"""The first part of stage 7: giving the dialogue set its speech."""

import json
import logging
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from espnet_speechgpt.artefacts.whole import whole_file
from espnet_speechgpt.cluster.shards import read_shards
from espnet_speechgpt.instruct import spoken
from espnet_speechgpt.instruct.dialogues import Dialogue, format_dialogue, read_dialogues
from espnet_speechgpt.recipe.jobs import run_jobs
from espnet_speechgpt.recipe.plan import PARTS, Plan
from espnet_speechgpt.recipe.speech import pairs_of
from espnet_speechgpt.recipe.work import Work
from espnet_speechgpt.settings import write_yaml

log = logging.getLogger(__name__)


def speak_dialogues(plan: Plan) -> Iterator[Work]:
    for part in PARTS:
        if result := plan.spoken(part):
            yield Work(result, partial(_speak, plan, part), resumes=True)


def _speak(plan: Plan, part: str, folder: Path) -> None:
    path, settings = plan.sources.dialogues(part), plan.instruct_settings
    assert path
    counts: Counter[str] = Counter()
    written = read_dialogues(path, settings.skip_bad_records)
    dialogues = spoken.short_enough(written, settings.speaking.word_limit, counts)
    if plan.means == "recordings":
        pairs = (pair for name in plan.recorded_in(part) for pair in pairs_of(plan, name))
        made: Iterable[object] = spoken.from_recordings(
            list(dialogues),
            pairs,
            settings.reply_speakers,
            plan.language.normalizer.spoken,
            counts,
            settings.interleaved,
            settings.speaking.answer_takes,
        )
    else:
        made = _from_jobs(plan, dialogues, folder, counts)
    with (folder / spoken.FILE).open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(dialogue, ensure_ascii=False) + "\n" for dialogue in made)
    shutil.rmtree(folder / "shards", ignore_errors=True)
    (folder / "counts.json").write_text(json.dumps(+counts, indent=2))
    listed = ", ".join(f"{count} {outcome}" for outcome, count in (+counts).most_common())
    log.info("messages of %s, by %s: %s", path, plan.means, listed or "none")


def _from_jobs(
    plan: Plan, dialogues: Iterable[Dialogue], folder: Path, counts: Counter[str]
) -> Iterator[object]:
    options, size = plan.options, 0
    with whole_file(folder / "dialogues.jsonl") as path, path.open("w", encoding="utf-8") as file:
        for dialogue in dialogues:
            print(format_dialogue(dialogue), file=file)
            size += 1
    if not (jobs := min(options.nj, size)):
        return
    speaking = plan.instruct_settings.speaking.model_dump() | {"means": plan.means}
    write_yaml(folder / "speaking.yaml", speaking)
    model = plan.codebook.require() if plan.means == "tts" else plan.text2unit.require() / "model"
    arguments = [model, folder, "--precision", plan.unit_settings.precision]
    arguments += ["--interleaved"] if plan.instruct_settings.interleaved else []
    arguments += ["--inputs"] if plan.speaks_inputs else []
    run_jobs(folder, "speak_dialogues", arguments, jobs, options.ngpu)
    for record in map(json.loads, read_shards(folder, jobs)):
        if isinstance(record, dict):  # each shard ends with its counts
            counts.update(record)
        else:
            yield record
