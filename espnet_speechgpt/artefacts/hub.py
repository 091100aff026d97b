"""Names on the Hugging Face Hub, and its failures as messages."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

_NAME = r"(\w[\w.-]*/\w[\w.-]*)"
_TAG = re.compile(rf"{_NAME}(?:@(\S+))?")
_PAGE = re.compile(rf"https://(?:huggingface|hf)\.co/{_NAME}(?:(?:@|/tree/)([^/\s]+))?/?")


class Tag(NamedTuple):
    repo: str
    revision: str | None = None

    @classmethod
    def parse(cls, name: str) -> Self | None:
        """Parse `owner/name`, with an optional `@revision`, or the address of a model's page."""
        match = _PAGE.fullmatch(name) or _TAG.fullmatch(name)
        return match and cls(*match.groups())

    @classmethod
    def unless_path(cls, name: str) -> Self:
        """Parse a tag, but refuse a mistyped path such as `exp/modle`, which a stranger may own."""
        tag = cls.parse(name)
        if not tag or name.lower().endswith(".zip"):
            raise ValueError(f"{name}: no such model folder or file")
        if Path(name.split("/")[0]).is_dir():
            raise ValueError(
                f"{name}: no such model folder or file. For a model on the Hub, "
                f"write https://huggingface.co/{name}"
            )
        return tag

    def __str__(self) -> str:
        return "@".join(filter(None, self))


@contextmanager
def hub_errors(doing: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError:
        raise ValueError(f"{doing}: it is gated: accept its terms, then `hf auth login`") from None
    except errors.RepositoryNotFoundError:
        cause = "the Hub has no such model. A private one needs `hf auth login`"
        raise ValueError(f"{doing}: {cause}") from None
    except errors.RevisionNotFoundError:
        raise ValueError(f"{doing}: it has no such revision") from None
    except (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled) as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise ValueError(f"{doing}: the Hub can't be reached, or refused: {cause}") from None
    except errors.HTTPError as error:
        raise ValueError(f"{doing}: {error}") from None
