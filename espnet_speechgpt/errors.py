"""The one kind of error that a server may blame on its caller."""

import sys


class RequestError(ValueError):
    """The request asks for something that this model can't do."""


def complain(error: Exception) -> None:
    cause = str(error)
    if isinstance(error, OSError) and error.filename:
        cause = f"{error.filename}: {error.strerror}"
    sys.stderr.write(f"error: {' '.join(cause.split())}\n")  # at once, as ranks share a log
