"""What each column of a user's list is: one that we read, a harmless one, or a reason to stop."""

import re
import shlex
from collections.abc import Sequence
from fnmatch import fnmatch

# Each role's column names, in lower case and without spaces, `_` or `-`.
NAMES = {
    "audio": "audio audiofile audiofilename audiopath audiofilepath path file filename filepath "
    "wav wavfile wavfilename wavpath recording clip",
    "text": "text sentence transcript transcription",
    "speaker": "speaker speakerid speakername spk spkid clientid",
    "id": "id utt uttid utteranceid audioid key",
    "split": "split",
    "start": "start starttime begin begintime offset",
    "end": "end endtime stop",
    "duration": "duration",
    "channel": "channel channelselector",
}
# Other spellings of the transcript, which serve in this order if there is no plain one.
_OTHER_TEXTS = [
    re.compile(f"({kind})(text|transcript(ion)?|sentence)|(text|transcript(ion)?)({kind})")
    for kind in ("normali[sz]ed|norm", "raw|original|orig|nopreprocessing")
]
# What can't change which audio goes with which words: facts about the speaker, the file or the
# source, and a table's own numbering.
_HARMLESS = re.compile(
    "age|gender|sex|accents?|dialect|variant|region|country|locale|lang(uage)?(group)?(id)?|"
    "emotion|style|mood|topic|domain|category|genre|title|author|book(id)?|chapter(id)?|"
    "sentence(id|domain)|segment|(up|down)votes|source|dataset|corpus|licen[cs]e|(original)?url|"
    "originalpath|notes?|comments?|date|(created|recorded)(at|on)?|device|microphone|snr|"
    "sampl(e|ing)rate|(num|n)(samples|frames|channels)|channels|format|(wav)?(file)?size|"
    "(audio|clip)(duration|length)|length|seconds|durationms|phonemes|translation|"
    "index|row|no|#|unnamed:\\d+|indexlevel\\d+"
)

type Columns = dict[str, str]  # role: a column's name or number, or "" for none


class NotAList(ValueError):
    """The file doesn't say which recordings it is about."""


def parse_columns(text: str) -> Columns:
    """Read `audio=Datei,text=Satz`."""
    pairs = [pair.partition("=") for pair in text.split(",") if pair.strip()]
    if any(role.strip() not in NAMES or not sign for role, sign, _ in pairs):
        raise ValueError(f"--columns takes ROLE=COLUMN,...; the roles are {', '.join(NAMES)}")
    return {role.strip(): name.strip() for role, _, name in pairs}


def plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def is_ignored(name: str, patterns: Sequence[str]) -> bool:
    return any(
        name == pattern or fnmatch(name.casefold(), pattern.casefold()) for pattern in patterns
    )


def matching(header: list[str], role: str, columns: Columns) -> list[int]:
    if role not in columns:
        names = NAMES[role].split()
    elif columns[role].isdecimal():
        return [int(columns[role]) - 1] if 0 < int(columns[role]) <= len(header) else []
    else:
        names = [plain(columns[role])] if columns[role] else []
    return [index for index, name in enumerate(header) if plain(name) in names]


def find_roles(
    header: list[str], columns: Columns, ignored: Sequence[str], place: str
) -> tuple[dict[str, int], list[int]]:
    """Return (each role's column, the columns that must be empty, as nothing explains them)."""
    header = ["" if is_ignored(name, ignored) else name for name in header]
    shown, roles = ", ".join(filter(None, header)), {}
    for role in NAMES:
        matches = matching(header, role, columns)
        if len(matches) > 1:
            both = " and ".join(header[index] for index in matches)
            raise ValueError(f"{place}: {both} could each be the {role}: add --columns {role}=NAME")
        if matches:
            roles[role] = matches[0]
        elif columns.get(role):
            raise ValueError(f"{place}: there is no column {columns[role]!r} among: {shown}")
    if "audio" not in roles and "id" in roles:
        roles["audio"] = roles["id"]
    if "audio" not in roles:
        raise NotAList(f"{place}: which of ({shown}) is the audio? Add --columns audio=NAME")
    texts = [
        n for kind in _OTHER_TEXTS for n, name in enumerate(header) if kind.fullmatch(plain(name))
    ]
    if texts and "text" not in columns:
        roles.setdefault("text", texts[0])
    # A role's usual column is known too, if the user has chosen another or none.
    known = {*roles.values(), *texts, *(n for role in columns for n in matching(header, role, {}))}
    unknown = [
        index
        for index, name in enumerate(header)
        if name and index not in known and not _HARMLESS.fullmatch(plain(name))
    ]
    others = [name for index, name in enumerate(header) if name and index not in roles.values()]
    if (
        others
        and "text" not in roles
        and "text" not in columns
        and (unknown or "speaker" not in roles)
    ):
        raise ValueError(
            f"{place}: which of ({shown}) is the transcript? Add --columns text=NAME, "
            "or --columns text= if there is none"
        )
    return roles, unknown


def unexplained(name: str, place: str) -> ValueError:
    return ValueError(
        f"{place}: what is the column {name!r}? Add --ignore {shlex.quote(name)} if it doesn't "
        f"matter, or give it a role with --columns ROLE=NAME: one of {', '.join(NAMES)}"
    )
