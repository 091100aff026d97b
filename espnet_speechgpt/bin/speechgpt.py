"""Listen and talk with a trained model, get data ready for training one, and convert models."""

import argparse
import json
import os
import re
import sys
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from espnet_speechgpt.artefacts.atomic import check_writable
from espnet_speechgpt.bin import (
    data_commands,
    evaluate_command,
    interactive,
    run_commands,
    serve_command,
    transcribe_command,
    zoo_commands,
)
from espnet_speechgpt.bin.errors import OneLineParser, user_facing
from espnet_speechgpt.bin.parsing import add_settings, given_settings
from espnet_speechgpt.corpus.audio import WRITTEN_FORMATS
from espnet_speechgpt.corpus.text import read_lines
from espnet_speechgpt.engine.reply import Reply, final_replies
from espnet_speechgpt.errors import complain
from espnet_speechgpt.zoo.manifest import Sampling

if TYPE_CHECKING:
    from espnet_speechgpt.engine.speechgpt import SpeechGPT

_OUTPUT = f"a {' or '.join(WRITTEN_FORMATS)} file"


def build_parser() -> argparse.ArgumentParser:
    common = OneLineParser(add_help=False)
    common.add_argument("--model", help=zoo_commands.MODEL_OR_DEFAULT_HELP)
    common.add_argument("--backbone", help="another LLM, to put behind the model's speech layers")
    common.add_argument("--json", action="store_true", help="print one JSON object per input")
    common.add_argument("--voice", help="one of the model's voices")
    common.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")
    common.add_argument("--precision", choices=("auto", "float32", "bfloat16", "float16", "int8"))
    add_settings(common, Sampling)

    parser = OneLineParser(prog="speechgpt", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable, meaning: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, parents=[common], help=meaning, description=meaning)
        subparser.set_defaults(run=run, output=None, audio=None)
        return subparser

    sub = command("chat", chat, "answer a question; with neither --text nor --audio, converse")
    sub.add_argument("--text", help="a typed question; with --audio, an instruction about it")
    sub.add_argument("--audio", type=Path, help="a spoken question")
    sub.add_argument("--system", help="a system prompt, in place of the model's")
    sub.add_argument("--reply", choices=("speech", "text"), default="speech")
    sub.add_argument("-o", "--output", type=Path, help="default: reply.wav, or the next free name")
    sub.add_argument("--player", help="a command that plays a WAV stream, such as 'aplay -q'")
    sub = command("transcribe", transcribe, "write speech down")
    sub.add_argument("files", nargs="+", help="recordings; or a folder, wav.scp or data directory")
    sub.add_argument("-o", "--output", dest="table", type=Path, help="a file for a Kaldi `text`")
    sub = command("units", partial(_each_file, units), "print units and durations")
    sub.add_argument("files", nargs="+")
    for name, run, source, meaning in (
        ("synthesize", synthesize, "text", "speak a text, or the text in a file"),
        ("resynthesize", resynthesize, "audio", "turn speech into units and back"),
        ("continue", continue_speech, "audio", "go on from where a recording ends"),
    ):
        sub = command(name, run, meaning)
        sub.add_argument(source)
        sub.add_argument("-o", "--output", type=Path, required=True, help=_OUTPUT)
    serve_command.add_command(commands, common)
    evaluate_command.add_command(commands)
    data_commands.add_commands(commands)
    run_commands.add_commands(commands)
    zoo_commands.add_commands(commands)
    return parser


def chat(model: "SpeechGPT", args: argparse.Namespace) -> None:
    conversation = model.conversation(args.voice, args.system, **args.sampling)

    def ask(text: str | None, audio: Path | None, output: Path | None = None) -> None:
        events = conversation.stream(text, audio, args.reply)
        if args.player and args.reply == "speech":
            events = interactive.playing(events, args.player)
        (reply,) = final_replies(events if args.json else interactive.printing(events))
        path = None
        if reply.audio is not None:
            path = output or _free_name(args.output or Path("reply.wav"))
            reply.save(path)
        fields = {"transcript": reply.transcript, "text": reply.text, "audio": path and str(path)}
        _show(args, fields, path and f"audio: {path}", reply)

    if args.text is None and args.audio is None:
        interactive.converse(ask, conversation.clear)
    else:
        ask(args.text, args.audio, args.output)


def transcribe(model: "SpeechGPT", args: argparse.Namespace) -> None:
    if args.table or any(map(transcribe_command.is_corpus, args.files)):
        transcribe_command.write_text(model, args)
    else:
        _each_file(_transcribe_file, model, args)


def _transcribe_file(model: "SpeechGPT", args: argparse.Namespace, path: str) -> None:
    reply = model.transcribe(path, **args.sampling)
    _show(args, {"path": path, "text": reply.text}, _labelled(args, path, reply), reply)


def units(model: "SpeechGPT", args: argparse.Namespace, path: str) -> None:
    result = model.units(path)
    plain = _labelled(args, path, " ".join(map(str, result.units)))
    _show(args, {"path": path, **result._asdict()}, plain)


def synthesize(model: "SpeechGPT", args: argparse.Namespace) -> None:
    text = args.text
    # A word that merely is a file's name too, such as `test`, is said as it is.
    is_file = re.search(r"[./]\w", text) and os.path.isfile(text)  # noqa: PTH113  # never raises
    if is_file or re.fullmatch(r"\S+\.txt", text):
        text = "\n".join(line for _, line in read_lines(Path(text)))
    _save(args, {"text": text}, model.synthesize(text, args.voice, **args.sampling))


def resynthesize(model: "SpeechGPT", args: argparse.Namespace) -> None:
    _save(args, {"path": args.audio}, model.resynthesize(args.audio, args.voice))


def continue_speech(model: "SpeechGPT", args: argparse.Namespace) -> None:
    reply = model.continue_speech(args.audio, args.voice, **args.sampling)
    _save(args, {"path": args.audio}, reply)


def _each_file(run: Callable, model: "SpeechGPT", args: argparse.Namespace) -> None:
    """Run a command on each file. A bad one fails the command, but doesn't stop the others."""
    failed = False
    for path in args.files:
        try:
            run(model, args, path)
        except ValueError as error:
            complain(error)
            failed = True
    if failed:
        sys.exit(1)


def _labelled(args: argparse.Namespace, path: str, result: object) -> str:
    return f"{path}\t{result}" if len(args.files) > 1 else str(result)


def _save(args: argparse.Namespace, fields: dict[str, Any], reply: Reply) -> None:
    reply.save(args.output)
    _show(args, fields | {"audio": str(args.output)}, str(args.output), reply)


def _show(
    args: argparse.Namespace, fields: dict[str, Any], plain: object, reply: Reply | None = None
) -> None:
    if reply:
        fields = fields | {"finish_reason": reply.finish_reason}
        if reply.finish_reason == "length":
            print("warning: a length limit ended this reply, not the model", file=sys.stderr)
        if reply.heard_nothing:
            print("no speech was heard", file=sys.stderr)
    if args.json or plain is not None:
        print(json.dumps(fields) if args.json else plain, flush=True)


def _free_name(path: Path) -> Path:
    names = (path.with_stem(f"{path.stem}-{n}") if n > 1 else path for n in count(1))
    return next(name for name in names if not name.exists())


def _check_output(args: argparse.Namespace) -> None:
    if args.output is None:
        return
    if getattr(args, "reply", None) == "text":
        raise ValueError("--reply text makes no audio for -o to hold")
    if args.output.suffix.lower() not in WRITTEN_FORMATS or args.output.is_dir():
        raise ValueError(f"{args.output}: the output must be {_OUTPUT}")
    if args.audio and args.output.resolve() == Path(args.audio).resolve():
        raise ValueError(f"{args.output} is the input too: choose another output")
    if getattr(args, "text", None) or args.audio:  # a conversation takes the next free names
        check_writable(args.output)


def main(argv: list[str] | None = None) -> None:
    args, others = build_parser().parse_known_args(argv)
    if "recipe_options" in args:
        args.recipe_options = others
    elif others:
        build_parser().error(f"unrecognized arguments: {' '.join(others)}")
    with user_facing():
        if "run_alone" in args:
            args.run_alone(args)
            return
        _check_output(args)
        args.sampling = given_settings(args, Sampling)
        from espnet_speechgpt.engine.speechgpt import SpeechGPT

        args.run(SpeechGPT(args.model, args.device, args.precision, args.backbone), args)


if __name__ == "__main__":
    main()
