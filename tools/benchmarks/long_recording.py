"""Time, memory and disk to turn one recording of an hour into units.

The hour is a corpus's speech, joined and saved as 44.1 kHz stereo WAV. It goes through stages 2
and 4 with the paper's encoder size, and with --model through `speechgpt units` too.
"""

import argparse
import tempfile
from itertools import cycle
from pathlib import Path

import numpy as np
import soundfile
import soxr
from measuring import measure, megabytes

from espnet_speechgpt.corpus.audio import SAMPLE_RATE, load_audio
from espnet_speechgpt.corpus.layouts.common import Choices
from espnet_speechgpt.corpus.layouts.reading import read_corpus
from espnet_speechgpt.tokenizer.dump import UnitDump

RATE, SECONDS = 44100, 3600


def write_hour(corpus: Path, path: Path) -> None:
    with soundfile.SoundFile(path, "w", RATE, channels=2) as file:
        for entry in cycle(read_corpus(corpus, None, Choices())):
            samples = soxr.resample(load_audio(entry.source), SAMPLE_RATE, RATE).clip(-1, 1)
            file.write(np.stack([samples, samples], axis=1)[: RATE * SECONDS - file.frames])
            if file.frames == RATE * SECONDS:
                return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="one audio file for each utterance")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--encoder", default="facebook/wav2vec2-base-960h")
    parser.add_argument("--precision", default="auto")
    args = parser.parse_args()
    units = f"--encoder {args.encoder} --precision {args.precision} --layer 11 --num_units 1000"
    options = [
        "--valid_set",
        "train",
        "--test_sets",
        "",
        "--units_args",
        f"{units} --max_frames 5000",
    ]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_hour(args.corpus, folder / "hour.wav")
        (folder / "data/train").mkdir(parents=True)
        (folder / "data/train/wav.scp").write_text("hour hour.wav\n")
        for stage in (2, 3, 4):
            print(
                f"stage {stage}: {measure('stage', ['--only', stage, *options], folder)}",
                flush=True,
            )
        (dump,) = folder.glob("dump/units/*")
        print(f"{UnitDump(dump).per_second:.1f} units a second")
        for kind in ("audio", "units"):
            print(f"dump/{kind}: {megabytes(folder, f'dump/{kind}/*/*'):.2f} MB of disk")
        if args.model:
            arguments = ["units", "--model", args.model.resolve(), "hour.wav"]
            print(f"speechgpt units: {measure('speechgpt', arguments, folder)}")


if __name__ == "__main__":
    main()
