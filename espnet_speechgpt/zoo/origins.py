"""`origins.json`: the outside models that a part was made from. It travels with the part."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from espnet_speechgpt.artefacts.downloads import is_url, without_secrets
from espnet_speechgpt.artefacts.hub import Tag
from espnet_speechgpt.artefacts.versioned import read_versioned, write_versioned
from espnet_speechgpt.settings import Settings

FORMAT_VERSION = 1
FILE = "origins.json"
log = logging.getLogger(__name__)


class Origin(Settings):
    role: str
    name: str  # a Hub name, a URL, or a local file's own name
    licence: str | None = None

    @classmethod
    def of(cls, role: str, source: str | Path) -> Self:
        """A source's origin, with no network: a Hub model's licence is looked up for the card."""
        card = Path(source).expanduser() / "README.md"
        licence = _licence_on(card) if card.is_file() else None
        return cls(role=role, name=public_name(source), licence=licence)

    def find_licence(self) -> str | None:
        tag = Tag.parse(self.name)
        return self.licence or (_licence_on(tag.repo) if tag else None)


def public_name(source: str | Path) -> str:
    """What may be published of a model's name: never the folders above a local one."""
    if is_url(source):
        return without_secrets(str(source))
    path = Path(source).expanduser()
    if isinstance(source, str) and Tag.parse(source) and not Path(path.parts[0]).exists():
        return source
    return path.absolute().name


def _licence_on(card: str | Path) -> str | None:
    from huggingface_hub import ModelCard, errors

    try:
        data = ModelCard.load(card).data
    except (ValueError, OSError, errors.HTTPError, errors.EntryNotFoundError):
        log.warning("can't read the licence of %s", card)
        return None
    licence = data.get("license_name") or data.get("license")
    return ", ".join(licence) if isinstance(licence, list) else licence


def read_origins(part: Path) -> list[Origin]:
    if not (part / FILE).exists():
        return []
    listed = read_versioned(part / FILE, FORMAT_VERSION)["origins"]
    return [Origin.parse(values, part / FILE) for values in listed]


def write_origins(part: Path, origins: Iterable[Origin]) -> None:
    listed = [origin.model_dump() for origin in dict.fromkeys(origins)]
    write_versioned(part / FILE, FORMAT_VERSION, {"origins": listed})
