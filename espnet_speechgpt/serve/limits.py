"""What the server takes on. Each field is an option of `speechgpt serve`."""

from pydantic import Field

from espnet_speechgpt.settings import Settings


class ServerLimits(Settings):
    max_upload_mb: float = Field(25, gt=0, description="MiB in a request's body")
    max_audio_seconds: float = Field(300, gt=0, description="decoded audio in a request")
    max_characters: int = Field(4096, gt=0, description="in a message, or a text to speak")
    max_active: int = Field(4, gt=0, description="requests that take turns at the model")
    max_queue: int = Field(32, ge=0, description="requests that wait behind those")
    drain_seconds: float = Field(20, ge=0, description="that requests get to finish at a shutdown")

    @property
    def max_upload_bytes(self) -> int:
        return int(self.max_upload_mb * 2**20)
