"""Train the text-to-unit generator. Running it again resumes."""

from espnet_speechgpt.bin.errors import run_task

if __name__ == "__main__":
    run_task("text2unit:TextToUnitTask")
