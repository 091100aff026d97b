"""Train the unit vocoder. Running it again resumes."""

from espnet_speechgpt.bin.errors import run_task

if __name__ == "__main__":
    run_task("vocoder:UnitVocoderTask")
