"""`speechgpt export`: the LM in forms that need none of this package."""

import json
import shutil
import string
from collections import Counter
from pathlib import Path
from typing import Any

from transformers import GenerationConfig

from espnet_speechgpt.artefacts.pretrained import read_config
from espnet_speechgpt.foreign.adapters import Adapter
from espnet_speechgpt.foreign.tokenizer_files import write_tokenizer
from espnet_speechgpt.lm.weight_files import WeightFiles, write_weights
from espnet_speechgpt.prompt.conversation import SPANS, SPEECH, Request, Span, Task, Turn, spans
from espnet_speechgpt.prompt.stops import Stops
from espnet_speechgpt.prompt.template import Template
from espnet_speechgpt.zoo.contents import ADAPTER, LM
from espnet_speechgpt.zoo.folder import Parts
from espnet_speechgpt.zoo.manifest import Manifest

PROMPTS = "prompts.json"
_CHAT = string.Template(
    "{{ $start }}{% for message in messages %}"
    "{% if message.role == 'user' %}{{ $asking + message.content | trim + $prompting }}"
    "{% elif message.role == 'assistant' %}{{ $space + message.content | trim + $end }}"
    "{% endif %}{% endfor %}"
)


def export_lm(model: Parts, what: str, folder: Path) -> None:
    """`what` is `merged`, the `adapter` alone, or the `base` that the adapter goes on."""
    source = model.require(LM)
    if what != "merged" and not model.has(ADAPTER):
        raise ValueError("this model has no adapter: its last LM stage trained all the weights")
    if what == "adapter":
        Adapter(model.path / ADAPTER).save(folder)
        return
    weights = list(source.glob("model*.safetensors*"))
    if what == "base":
        adapter, files = Adapter(model.path / ADAPTER), WeightFiles(source)
        unmerged = ((name, adapter.applied(name, files.read(name), -1)) for name in files)
        write_weights(folder, unmerged, sum(path.stat().st_size for path in weights))
    else:
        for path in weights:
            shutil.copyfile(path, folder / path.name)
    template, manifest = Template.load(source), Manifest.read(model.path)
    ends = _end_ids(template, manifest.tasks)
    config, sampling = read_config(source), manifest.sampling
    config.eos_token_id = ends[0] if ends else None
    _write_config(config, folder)
    drawing = sampling.model_dump(include={"temperature", "top_k", "top_p"})
    GenerationConfig(
        bos_token_id=config.bos_token_id,
        eos_token_id=ends or None,
        pad_token_id=config.eos_token_id,
        max_length=min(sampling.max_length, config.max_position_embeddings),
        **(drawing | {"do_sample": True} if sampling.temperature else {}),
    ).save_pretrained(folder)
    chat = _chat_template(template) if Task.TEXT_TO_TEXT in manifest.tasks else None
    end = template.vocabulary.show(ends[:1]) or None
    write_tokenizer(source, template.vocabulary, end, chat, folder)
    prompts = {task: _prompt(template, manifest, task) for task in manifest.tasks}
    (folder / PROMPTS).write_text(json.dumps(prompts, indent=2, ensure_ascii=False), "utf-8")


def _write_config(config: Any, folder: Path) -> None:
    """Under transformers 4's names too: it passes over the new ones, and takes its own defaults."""
    config.save_pretrained(folder)
    values = json.loads((path := folder / "config.json").read_bytes())
    scaling = dict(config.rope_parameters)
    values["rope_theta"] = scaling.pop("rope_theta")
    values["rope_scaling"] = None if scaling["rope_type"] == "default" else scaling
    values["torch_dtype"] = values.get("dtype")
    path.write_text(json.dumps(values, indent=2, sort_keys=True) + "\n")


def _end_ids(template: Template, tasks: list[Task]) -> list[int]:
    """Tokens that end a reply, and come nowhere else in one. llama.cpp takes only the first."""
    vocabulary = template.vocabulary
    single = vocabulary.special_ids | vocabulary.marker_ids
    forms = [template.replies[task] for task in tasks]
    fixed = [[*form.opening, *(id for slot in form.slots for id in slot.after)] for form in forms]
    ends = sorted(Stops(template).tokens)
    ends += [ids[-1] for ids in fixed if ids[-1] in single.values()]
    inside = {id for ids in fixed for id in ids[:-1]}
    return [id for id, _ in Counter(ends).most_common() if id not in inside]


def _prompt(template: Template, manifest: Manifest, task: Task) -> str:
    """With slots such as `{text}` to fill in. The tokenizer adds the start token."""
    instruction = manifest.instructions.get(task, "{instruction}")
    contents = {SPEECH: [0], "text": "{text}", "instruction": instruction}
    asked = [Span(name, contents[name]) for name in SPANS[task][0]]  # type: ignore[arg-type]
    ids = template.prompt(Request(task, asked)) + template.replies[task].opening
    vocabulary = template.vocabulary
    return vocabulary.show(ids[len(vocabulary.layout.start) :]).replace("<0>", "{speech}")


def _chat_template(template: Template) -> str:
    """Typed questions and written answers, in Jinja. The model knows one system prompt."""
    vocabulary, task = template.vocabulary, Task.TEXT_TO_TEXT
    turn = template.turn(Turn(task, spans(text="{text}"), spans(answer="{text}")))
    asking, between, end = vocabulary.show(id for run in turn for id in run.ids).split("{text}")
    prompting = between.rstrip()  # a space before the answer is part of its first token
    start, space = vocabulary.show(template.preamble(task).ids), between.removeprefix(prompting)
    texts = {"start": start, "asking": asking, "prompting": prompting, "space": space, "end": end}
    quoted = {name: json.dumps(text, ensure_ascii=False) for name, text in texts.items()}
    return _CHAT.substitute(quoted)
