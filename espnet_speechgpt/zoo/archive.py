"""A model folder as one zip, laid out as an ESPnet pack."""

import os
import tempfile
import zipfile
from pathlib import Path

from espnet_speechgpt.artefacts.fingerprint import file_fingerprint


def write_zip(model: Path, path: Path) -> None:
    with zipfile.ZipFile(path, "w", strict_timestamps=False) as archive:
        archive.writestr("meta.yaml", "files:\n  model_dir: model\nyaml_files: {}\n")
        for file in sorted(filter(Path.is_file, model.rglob("*"))):
            archive.write(file, "model" / file.relative_to(model))


def locate(model: str | os.PathLike[str]) -> Path:
    """The model folder at `model`. A zip is unpacked into the user's cache, once."""
    path = Path(model).expanduser()
    if path.is_dir():
        return path
    if not path.exists():
        raise ValueError(f"{model}: no such model folder or zip")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "espnet_speechgpt"
    folder = cache / file_fingerprint(path)
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as unpacked:
            try:
                with zipfile.ZipFile(path) as archive:
                    archive.getinfo("model/model.json")
                    archive.extractall(unpacked)
            except (zipfile.BadZipFile, KeyError) as error:
                raise ValueError(f"{model} is not a model zip: {error.args[0]}") from None
            if not folder.exists():  # another process may have been quicker
                Path(unpacked, "model").rename(folder)
    return folder
