"""Downloads into the user's cache."""

import logging
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from espnet_speechgpt.artefacts.cache import cache_folder
from espnet_speechgpt.artefacts.fingerprint import fingerprint

PATIENCE = 60  # seconds without a byte
log = logging.getLogger(__name__)


def is_url(name: object) -> bool:
    return isinstance(name, str) and name.lower().startswith(("http://", "https://"))


def without_secrets(url: str) -> str:
    """The URL without its query and password, either of which may hold a key."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


@contextmanager
def downloading(url: str) -> Iterator[Path]:
    """Yield the whole of `url` as a temporary file."""
    import requests

    log.info("downloading %s", without_secrets(url))
    with tempfile.TemporaryDirectory(dir=cache_folder("downloads"), prefix=".") as folder:
        path = Path(folder, "download")
        try:
            with requests.get(url, stream=True, timeout=PATIENCE) as got, path.open("wb") as file:
                got.raise_for_status()
                file.writelines(got.iter_content(1 << 20))
        except requests.RequestException as error:
            cause = f"the connection failed ({type(error).__name__})"
            if error.response is not None:
                cause = f"{error.response.status_code} {error.response.reason}"
            raise ValueError(f"can't download {without_secrets(url)}: {cause}") from None
        yield path


def download_corpus(url: str, folder: Path, variable: str) -> None:
    """Unpack a tar file's one folder as `folder`. `variable` is how a user names a copy instead."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as unpacked:
        try:
            with downloading(url) as path, tarfile.open(path) as archive:
                archive.extractall(unpacked, filter="data")
        except (ValueError, EOFError, OSError, tarfile.TarError) as error:
            raise ValueError(f"{error}: set {variable} to a copy of the corpus") from None
        (top,) = Path(unpacked).iterdir()
        top.rename(folder)


def local_file(name: str) -> Path:
    """The file at a path or a URL. A URL is downloaded once."""
    if not is_url(name):
        if not (path := Path(name).expanduser()).is_file():
            raise ValueError(f"{name}: no such file")
        return path
    path = cache_folder("downloads") / f"{fingerprint(name)}-{Path(urlsplit(name).path).name}"
    if not path.exists():
        with downloading(name) as download:
            download.replace(path)
    return path
