"""What each file of a folder is: used, harmless, or unread, which may be a reason to stop."""

import re
import shlex
from collections import defaultdict
from functools import partial
from pathlib import Path

from espnet_speechgpt.corpus.columns import NotAList
from espnet_speechgpt.corpus.containers import TAR
from espnet_speechgpt.corpus.layouts import lhotse
from espnet_speechgpt.corpus.layouts.common import Choices, has_audio_suffix, without_audio_suffix
from espnet_speechgpt.corpus.layouts.files import Files, comparable
from espnet_speechgpt.corpus.layouts.sidecars import Sidecars
from espnet_speechgpt.corpus.lists import RECORD_SUFFIXES, read_list
from espnet_speechgpt.corpus.text import suffix_of
from espnet_speechgpt.corpus.transcripts import SUFFIXES

WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
_LIST_SUFFIXES = (".csv", ".tsv", *RECORD_SUFFIXES)  # a fault in such a file is never passed over
_ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".7z")
_HARMLESS = re.compile(
    r"(readme|licen[cs]e|copying|citation|changelog|notice|authors|terms|speaker-info)([-_.].*)?|"
    r"(dataset_infos?|dataset_dict|state|sizes)\.json|thumbs\.db|desktop\.ini|(md5|sha\d+)sums?.*|"
    r"utt2(dur|num_frames|gender|lang)|spk2gender|"
    r".*\.(md|jpe?g|png|gif|svg|py|sh|ipynb|log|md5|sha256|lock|npy|npz|pt|h5|ark|pkf|sfk|reapeaks)"
)
_SEARCHED_BYTES = 1 << 20


class Survey:
    def __init__(self, files: Files, choices: Choices) -> None:
        self.files, self._choices, self.finder = files, choices, Sidecars(files)
        self.lists: list[Path] = []
        self.manifests: list[Path] = []  # Lhotse's
        self.shards: list[Path] = []  # WebDataset's
        self.transcripts = defaultdict[Path, list[Path]](list)  # of each recording
        self.unread: dict[Path, str] = {}  # with the reason
        self._companions: dict[Path, list[Path]] = {}  # named after recordings, in no known format

    def add_folder(self) -> None:
        for path in self.files:
            name = path.name.lower()
            if not has_audio_suffix(name) and not self._add_sidecar(path):
                if name.endswith(TAR) and not self.files.by_stem:
                    self.shards.append(path)
                elif not _HARMLESS.fullmatch(name):
                    self._add_other(path)
        # A spreadsheet that was saved as the list, or the download that was unpacked here.
        stems = {path.stem for path in self.lists}
        self.unread = {
            path: reason
            for path, reason in self.unread.items()
            if path.stem not in stems and not (path.suffix in _ARCHIVES and self.files.by_stem)
        }
        for path, recordings in self._companions.items():
            if all(audio in self.transcripts for audio in recordings):
                self.unread.pop(path, None)
            else:
                self.unread[path] = "its format is not one that is read"

    def add_named(self, path: Path) -> None:
        """Take the file that the user named, and what it may need from beside it."""
        if path.name.lower().endswith(WORKBOOK_SUFFIXES):
            raise ValueError(f"{path} is a workbook: save it as CSV UTF-8")
        if path.suffix.lower() == TAR:
            self.shards.append(path)
        elif lhotse.kind_of(path):
            beside = (each for each in self.files if each.parent == path.parent)
            self.manifests += [path, *(p for p in beside if lhotse.kind_of(p) == lhotse.RECORDINGS)]
        else:
            self.lists.append(path)

    def _add_sidecar(self, path: Path) -> bool:
        recordings = self.finder.recordings_of(path)
        if path.name.lower().endswith(SUFFIXES):
            for audio in recordings:
                self.transcripts[audio].append(path)
        elif recordings and not _HARMLESS.fullmatch(path.name.lower()):
            if suffix_of(path) in _LIST_SUFFIXES and self._is_list(path):
                return False  # such as talk.csv, which lists the parts of talk.wav
            self._companions[path] = recordings
        return bool(recordings)

    def _add_other(self, path: Path) -> None:
        if path.name.lower().endswith(WORKBOOK_SUFFIXES):
            self.unread[path] = "save a workbook as CSV UTF-8"
        elif path.name == "wav.scp":
            self.unread[path] = "name its Kaldi data directory, or the folder that holds that"
        elif path.name.lower().endswith((".tar.gz", ".tgz", ".zip")):
            self.unread[path] = "unpack it"
        elif lhotse.kind_of(path):
            self.manifests.append(path)
        elif self._is_list(path):
            self.lists.append(path)

    def _is_list(self, path: Path) -> bool:
        is_audio = partial(self.files.is_audio, path.parent)
        rows = read_list(path, self._choices.columns, self._choices.ignored, is_audio)
        try:
            return bool(next(rows, None)) or suffix_of(path) in _LIST_SUFFIXES  # an empty one
        except ValueError as error:
            is_sure = suffix_of(path) in _LIST_SUFFIXES or self.names_audio(path)
            if is_sure and not isinstance(error, NotAList):
                raise
            self.unread[path] = str(error).removeprefix(str(path)).lstrip(": ")
            return False

    def names_audio(self, path: Path) -> bool:
        """Whether a file mentions a recording, by a name that could be no ordinary word."""
        with path.open("rb") as file:
            words = set(re.findall(r"[\w.-]+", file.read(_SEARCHED_BYTES).decode(errors="ignore")))
        names = (w for w in words if has_audio_suffix(w) or (len(w) > 4 and not w.isalpha()))
        return any(comparable(without_audio_suffix(name)) in self.files.by_stem for name in names)

    def refusal(self, path: Path, why: str) -> ValueError:
        inside = shlex.quote(self.files.relative(path).as_posix())
        others = f" (and {len(self.unread) - 1} more files)" if len(self.unread) > 1 else ""
        return ValueError(
            f"{path} {why}, but was not read: {self.unread[path]}. If it can be left out{others}, "
            f"add --ignore {inside}, or a pattern such as '*{path.suffix or path.name}'"
        )
