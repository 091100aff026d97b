"""Unit dumps as the data that ParallelWaveGAN's `hubert_voc1` recipes train from."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile

from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.corpus.tables import stream_table, writing_tables
from espnet_speechgpt.tokenizer.codebook import check_same_codebook, hop_length
from espnet_speechgpt.tokenizer.dump import UnitDump, parse_numbers

UNITS = "hubert_text"


def export_units(dumps: Sequence[Path], folder: Path, final: Path) -> None:
    """Write a data directory for each dump, and one table of all their units, frame by frame.

    `wav.scp` names its files as they will be once `folder` is renamed to `final`.
    """
    sets = {path.resolve().name.rpartition("-")[0]: UnitDump(path) for path in dumps}
    if len(sets) < len(dumps):
        raise ValueError("two of the dumps are of one set: give the one that the model uses")
    check_same_codebook({str(dump.folder): dump.codebook for dump in sets.values()})
    corpora = {name: _audio_of(dump) for name, dump in sets.items()}
    speakers = sorted({name for corpus in corpora.values() for name in corpus.speaker_seconds})
    numbers = "".join(f"{speaker} {number}\n" for number, speaker in enumerate(speakers))
    with (folder / UNITS).open("w", encoding="utf-8") as table:
        for name, dump in sets.items():
            (folder / name / "wav").mkdir(parents=True)
            (folder / name / "spk2idx").write_text(numbers, encoding="utf-8")
            rows = corpora[name], dump, stream_table(dump.folder / "durations")
            with writing_tables(folder / name, "wav.scp", "utt2spk") as (scp, utt2spk):
                for number, (utterance, (_, units), (_, runs)) in enumerate(
                    zip(*rows, strict=True)
                ):
                    # Its recipes name files after ids, and look every set up in the one table.
                    id, wav = f"{name}-{number:08}", Path(name, "wav", f"{number:08}.wav")
                    frames = np.repeat(units, parse_numbers(runs))
                    samples = utterance.samples()[: len(frames) * hop_length(dump.frame_rate)]
                    soundfile.write(folder / wav, samples, SAMPLE_RATE, "PCM_16")
                    print(id, *frames, file=table)
                    print(id, final.resolve() / wav, file=scp)
                    print(id, utterance.speaker, file=utt2spk)


def _audio_of(dump: UnitDump) -> FormattedSet:
    audio = dump.folder.resolve().parents[1] / "audio"
    for path in audio.glob("*/audio.json"):
        if (corpus := FormattedSet(path.parent)).fingerprint == dump.source:
            return corpus
    raise ValueError(f"the audio of {dump.folder} is not in {audio}")
