"""The one kind of error that a server may blame on its caller."""


class RequestError(ValueError):
    """The request asks for something that this model can't do."""
