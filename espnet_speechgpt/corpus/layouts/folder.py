"""A plain folder of audio, with lists of transcripts, a transcript for each file, or neither.

One rule holds: text that was not read stops the reading, if a recording lacks a transcript or if
it names one.
"""

import logging
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path

from espnet_speechgpt.corpus.checking import MAX_SECONDS
from espnet_speechgpt.corpus.entry import TRAIN, Entry, split_in
from espnet_speechgpt.corpus.layouts import lhotse, webdataset
from espnet_speechgpt.corpus.layouts.common import Choices
from espnet_speechgpt.corpus.layouts.files import Files
from espnet_speechgpt.corpus.layouts.rows import Rows, entry_of, settled
from espnet_speechgpt.corpus.layouts.survey import Survey
from espnet_speechgpt.corpus.lists import Row, read_list
from espnet_speechgpt.corpus.transcripts import SUFFIXES, read_transcript

log = logging.getLogger(__name__)


def read(source: Path, choices: Choices) -> Iterator[Entry]:
    """Yield the entries of a folder, or of one list, manifest or shard."""
    survey = Survey(Files(source if source.is_dir() else source.parent, choices.ignored), choices)
    survey.add_folder() if source.is_dir() else survey.add_named(source)
    reader, lacks_text = _Reader(survey, choices), False
    for entry in chain(reader.listed(), reader.others(source.is_dir())):
        lacks_text |= not entry.text
        yield entry
    for path in survey.unread:
        if lacks_text or reader.left_out or not reader.used:
            raise survey.refusal(path, "may hold transcripts")
        if survey.names_audio(path):
            raise survey.refusal(path, "names recordings")
    for kind, paths in {
        "audio files that no list names": reader.left_out,
        "files that are about no recording here": list(survey.unread),
    }.items():
        if paths:
            log.warning("left out %d %s, such as %s", len(paths), kind, paths[0])


class _Reader:
    def __init__(self, survey: Survey, choices: Choices) -> None:
        self._survey, self._files, self._choices = survey, survey.files, choices
        self.used: dict[int, Path] = {}  # by a recording's hash, the list that names it
        self.left_out: list[Path] = []
        self._has_lists = False
        self._notes: dict[str, tuple[Row, str]] = {}  # from lists without text: a speaker or split

    def listed(self) -> Iterator[Entry]:
        survey, choices, sources = self._survey, self._choices, dict[Path, Rows]()
        for path in survey.lists:
            is_audio = partial(self._files.is_audio, path.parent)
            sources[path] = partial(read_list, path, choices.columns, choices.ignored, is_audio)
        sources |= {path: partial(webdataset.rows, path, choices.ignored) for path in survey.shards}
        sources |= lhotse.sources(survey.manifests)
        bare = [path for path, rows in sources.items() if _says_little(rows)]
        for path in bare if survey.transcripts or len(bare) < len(sources) else ():
            self._take_notes(path, sources.pop(path))
        self._has_lists = bool(sources)
        for path, rows in sources.items():
            for place, row in settled(rows):
                entry = self._entry(self._located(row, path, place), path, place)
                if (
                    other := self.used.setdefault(hash(entry.source), path)
                ) != path and not entry.times:
                    raise ValueError(
                        f"{other} and {path} could each be the list, as both have {entry.id}: "
                        "name one, or add --ignore for the other"
                    )
                yield entry

    def others(self, is_whole_folder: bool) -> Iterator[Entry]:
        """Recordings that no list of transcripts names, and what is named but missing."""
        for audio in self._files.audio() if is_whole_folder else ():
            if hash(str(audio)) in self.used:
                continue
            if self._has_lists and audio not in self._survey.transcripts:
                self.left_out.append(audio)
                continue
            self.used[hash(str(audio))] = audio
            path, rows = self._transcript(audio)
            skipped = self._survey.finder.levels_above_speaker(path, audio)
            for row in rows:
                own = {"audio": str(audio), "speaker": self._files.speaker(audio, skipped)}
                noted = self._notes.get(str(audio), ({}, ""))[0]
                yield self._entry(
                    own | noted | {k: v for k, v in row.items() if v}, None, str(path)
                )
        for source, (row, place) in self._notes.items():
            if hash(source) not in self.used and not Path(source).exists():
                yield self._entry(row, None, place)

    def _take_notes(self, path: Path, rows: Rows) -> None:
        for place, row in settled(rows):
            if split := row.get("split") or self._split_of_list(path):
                row["split"] = split
            elif "speaker" not in row:
                self._survey.unread[path] = "it doesn't say what is to be done with them"
                return
            source = (row := self._located(row, path, place))["audio"]
            earlier = self._notes.get(source, ({}, ""))[0]
            if "split" in row and split_in(earlier.get("split", row["split"])) != split_in(
                row["split"]
            ):
                raise ValueError(f"{place}: {source} is in {earlier['split']} too")
            self._notes[source] = earlier | row, place

    def _located(self, row: Row, path: Path, place: str) -> Row:
        try:
            found = self._files.find(row["audio"], path.parent)
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None
        return row | {"audio": found or str(path.parent / row["audio"])}

    def _entry(self, row: Row, path: Path | None, place: str) -> Entry:
        audio, noted = Path(row["audio"]), self._notes.get(row["audio"], ({}, ""))[0]
        named = path and self._split_of_list(path)
        defaults = {"speaker": self._files.speaker(audio)}
        defaults["split"] = named or self._files.split(audio) or TRAIN
        row = defaults | noted | {k: v for k, v in row.items() if v or k != "split"}
        if path and not row.get("text") and audio in self._survey.transcripts:
            own = self._transcript(audio)[1]
            row["text"] = "" if row.get("start") else " ".join(each.get("text", "") for each in own)
        return entry_of(row, str(self._files.relative(audio)), place)

    def _split_of_list(self, path: Path) -> str | None:
        return split_in(path.name) or self._files.split(path)

    def _transcript(self, audio: Path) -> tuple[Path, list[Row]]:
        """The preferred transcript file, and its rows. A long recording needs one with times."""

        def rank(path: Path) -> int:
            matches = (suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix))
            return SUFFIXES.index(max(matches, key=len))

        paths = sorted(self._survey.transcripts.get(audio, []), key=rank)
        read = {path: read_transcript(path, self._choices.ignored) for path in paths}
        for path, rows in read.items():
            if len(read) > 1 and float(rows[-1].get("end") or 0) > MAX_SECONDS:
                return path, rows
        worded = (item for item in read.items() if any(row.get("text") for row in item[1]))
        return next(chain(worded, read.items()), (audio, [dict[str, str]()]))


def _says_little(rows: Rows) -> bool:
    """Whether a list has neither transcripts nor times, and so may only add to others."""
    return not any({"text", "start", "end"} & {*row} for _, row in islice(rows(), 1000))
