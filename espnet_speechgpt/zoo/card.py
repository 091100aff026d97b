"""The model card: what a model does, how it scored, how it was made, and from whose parts."""

import re
from collections.abc import Iterable
from typing import Any

import yaml
from pydantic import Field

from espnet_speechgpt.artefacts.hub import Tag
from espnet_speechgpt.settings import Settings
from espnet_speechgpt.zoo.contents import CODEBOOK, LM, VOCODER
from espnet_speechgpt.zoo.folder import ModelFolder
from espnet_speechgpt.zoo.origins import read_origins

UNKNOWN = "not stated"
MAX_VOICES = 20  # that are named
_MARKUP = re.compile(r"[\\`*_<>\[\]|&]")


class CardSettings(Settings):
    description: str = ""  # Markdown
    license: str | None = None  # of the model itself, as the Hub names licences
    data: dict[str, str] = Field(default_factory=dict)  # each corpus, and its licence
    parts: dict[str, str] = Field(default_factory=dict)  # licences that no card states, by name


def write_card(
    model: ModelFolder, repo: str, settings: CardSettings, results: str, training: dict[str, Any]
) -> str:
    """The card as Markdown. `results` is Markdown, and `training` has each stage's settings."""
    manifest, codebook = model.manifest, model.codebook
    origins = [o for part in (CODEBOOK, LM, VOCODER) for o in read_origins(model.path / part)]
    tags = [Tag.parse(origin.name) for origin in read_origins(model.path / LM)]
    metadata = {
        "library_name": "espnet",
        "pipeline_tag": "audio-to-audio",
        "tags": ["espnet", "audio", "speechgpt"],
        "language": manifest.language,
        "license": settings.license,
        "base_model": [tag.repo for tag in tags if tag][-1:],
    }
    more = len(model.voices) - MAX_VOICES
    facts = {
        "tasks": ", ".join(manifest.tasks),
        "voices": ", ".join(model.voices[:MAX_VOICES]) + (f" and {more} more" if more > 0 else ""),
        "units": f"{codebook.num_units}, from the encoder's layer {codebook.layer}",
    }
    licences = [
        ("this model", repo, settings.license or UNKNOWN),
        *(
            (o.role, o.name, settings.parts.get(o.name) or o.find_licence() or UNKNOWN)
            for o in dict.fromkeys(origins)
        ),
        *(("data", name, licence) for name, licence in settings.data.items()),
    ]
    made_with = _without_paths(training | {"sampling": manifest.sampling.model_dump()})
    sections = [
        f"---\n{_yaml({name: value for name, value in metadata.items() if value})}---",
        f"# {repo}",
        settings.description.strip(),
        "A [SpeechGPT](https://arxiv.org/abs/2305.11000) model: an LLM that listens and speaks "
        "through discrete speech units. It runs with the `espnet_speechgpt` package.",
        "```python\nfrom espnet_speechgpt import SpeechGPT\n\n"
        f'model = SpeechGPT.from_pretrained("{repo}")\n{_example(model)}\n```',
        _table(("", ""), facts.items()),
        "## Results",
        re.sub(r"(?m)^## ", "### ", results.strip()) or "This model has not been scored.",
        "## Licences",
        "The licence of each part also binds those who use this model.",
        _table(("part", "name", "licence"), licences),
        "## Settings",
        "".join(f"    {line}\n" for line in _yaml(made_with).splitlines()),
    ]
    return "\n\n".join(filter(None, sections))


def _example(model: ModelFolder) -> str:
    if "speech_to_speech" in model.manifest.tasks:
        return 'model.chat(audio="question.wav").save("answer.wav")'
    if "asr" in model.manifest.tasks:
        return 'print(model.transcribe("speech.wav").text)'
    return 'model.resynthesize("speech.wav").save("again.wav")'


def _without_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_paths(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_without_paths, value))
    return "(a path)" if isinstance(value, str) and "/" in value else value


def _yaml(values: dict[str, Any]) -> str:
    return yaml.safe_dump(values, allow_unicode=True, sort_keys=False, default_flow_style=None)


def _table(titles: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    cells = [[_MARKUP.sub(r"\\\g<0>", " ".join(cell.split())) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in (titles, ["---"] * len(titles), *cells))
