"""End a recipe by asking its model the first question of `data/test`. Takes run.sh's options."""

import argparse
import shlex
import shutil
import sys
from pathlib import Path

from espnet_speechgpt.bin.errors import user_facing
from espnet_speechgpt.corpus.tables import read_table
from espnet_speechgpt.recipe.options import add_options, parse
from espnet_speechgpt.recipe.reuse import Reuse
from espnet_speechgpt.recipe.running import is_selected


def main(words: list[str]) -> None:
    parser = argparse.ArgumentParser()
    add_options(parser)
    options = parse(parser, words)
    if options.dry_run or not is_selected(14, options):
        return
    with user_facing():
        from espnet_speechgpt import SpeechGPT

        recordings = read_table(options.datadir / "test/wav.scp")
        id, question = next(iter(recordings.items()))
        model, answer = (
            options.expdir.resolve() / options.tag / name for name in ("model", "answer.wav")
        )
        if given := Reuse(options).model:
            model = given.path
        device = "auto" if options.ngpu else "cpu"  # a cluster's login node has no GPU
        reply = SpeechGPT(model, device=device).chat(audio=question)
        reply.save(answer)
    command = [shutil.which("speechgpt") or "speechgpt", "chat", "--model", str(model)]
    print(f"Question:    {read_table(options.datadir / 'test/text')[id]}")
    print(f"  spoken in  {Path(question).resolve()}")
    print(f"Transcript:  {reply.transcript}")
    print(f"Answer:      {reply.text}")
    print(f"  spoken in  {answer}")
    print(f"\nTo chat:\n  {shlex.join(command)}")


if __name__ == "__main__":
    main(sys.argv[1:])
