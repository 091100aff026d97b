"""Train the unit vocoder. Running it again resumes."""

from espnet_speechgpt.bin.errors import user_facing
from espnet_speechgpt.cluster.lifetime import end_if_rank

if __name__ == "__main__":
    with user_facing():
        from espnet_speechgpt.tasks.vocoder import UnitVocoderTask

        UnitVocoderTask.main()
    end_if_rank()
