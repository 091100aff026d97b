"""A recipe's command-line options."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from espnet_speechgpt.artefacts.hub import Tag
from espnet_speechgpt.corpus.checking import MAX_SECONDS, MIN_SECONDS
from espnet_speechgpt.corpus.mixing import Mix, parse_mix
from espnet_speechgpt.recipe.lm_stages import LM_STAGES
from espnet_speechgpt.settings import override, read_yaml, spellings

CONFIGS = {
    "language": "the wordings, system prompt, text normaliser and error rates",
    "units": "stages 3 and 4: the encoder, its layer and k-means",
    "vocoder": "stage 5",
    "text2unit": "stage 6; in the paper's way, '' goes without this stage",
    "instruct": "stage 7: what goes into SpeechInstruct",
    "tokens": "stage 8: the backbone, the template and the rows",
    **{
        s.name: f"stage {s.number}" + "; '' goes without this stage" * s.optional for s in LM_STAGES
    },
    "inference": "stage 12: the model's default voice and sampling",
    "evaluation": "stages 13 and 14",
    "card": "stage 15: the model card's description and licences",
}
TUNABLE = ("vocoder", *(stage.name for stage in LM_STAGES))
JOBS_A_GPU = 2  # each holds a model, and a second fills the gaps that the first leaves
# Options that users know from ESPnet's recipes, and what takes their place.
_ESPNETS = {
    "lang": "use --language_args '--code de'",
    "skip_(data_prep|train|eval|packing|upload|upload_hf)": "use --skip_stages, such as '1 2'",
    "(inference|decode)_nj": "use --nj",
    "gpu_inference": "--ngpu applies to decoding too",
    "(asr|tts|lm|train)_(config|args)": "each training has its own, such as --lm2_config",
    "(asr|tts|lm|inference)_tag": "use --tag",
    "(asr|tts|lm)_exp": "use --expdir and --tag",
    "inference_(asr_)?model": "set best_by in that training's config",
    "pretrained_model": "use --download_model with --finetune",
    "dev_set": "use --valid_set",
    "speed_perturb_factors": "use --instruct_args '--varied_copies 2'",
    "fs|audio_format|feats_type": "audio is always stored as FLAC at 16 kHz",
    "token_type|nbpe|bpe_train_text": "the backbone's own tokenizer is used",
    "cleaner|g2p": "use the language config's normalizer, and data/lexicon.txt",
    "use_lm|lm_train_text": "the backbone is the LM: choose it with --backbone",
}


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"expected true or false, not {text!r}")
    return text.lower() == "true"


def at_least(smallest: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if int(text) < smallest:
            raise argparse.ArgumentTypeError(f"must be {smallest} or more")
        return int(text)

    return number


def numbers(text: str) -> list[int]:
    return [int(word) for word in text.replace(",", " ").split()]


def mix(text: str) -> Mix:
    try:
        return parse_mix(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def tunable(text: str) -> list[str]:
    parts = text.replace(",", " ").split()
    if not set(parts) <= set(TUNABLE):
        raise argparse.ArgumentTypeError(f"expected some of {', '.join(TUNABLE)}, not {text!r}")
    return parts


def repository(text: str) -> str:
    tag = Tag.parse(text)
    if text and (not tag or tag.revision):
        raise argparse.ArgumentTypeError(f"expected owner/name, not {text!r}")
    return tag.repo if tag else ""


def tag(text: str) -> str:
    if text and (not re.fullmatch(r"\w[\w.+-]*", text) or text in ("model", "model.zip")):
        raise argparse.ArgumentTypeError(f"{text!r} can't be a folder's name here")
    return text


def add_options(parser: argparse.ArgumentParser) -> None:
    def option(name: str, kind: Any, default: Any, meaning: str, **more: Any) -> None:
        meaning += f" (default: {default})" if default not in ("", None) else ""
        flags = spellings(name)[::-1]  # as in ESPnet first
        parser.add_argument(*flags, type=kind, default=default, metavar="X", help=meaning, **more)

    option("stage", int, 1, "the first stage to run")
    option("stop_stage", int, 15, "the last stage to run")
    option("skip_stages", numbers, "", "stages to leave out, such as '1 2'")
    option("dry_run", boolean, "false", "only list what would run")
    option("ngpu", at_least(0), 0, "GPUs on each machine of a training; other jobs take one each")
    option("num_nodes", at_least(1), 1, "machines for each training")
    option("cpu_ranks", at_least(1), 1, "processes on each machine of a training without GPUs")
    option("nj", at_least(1), None, "parallel jobs, as for units (default: 2 for each GPU, or 2)")
    option("datadir", Path, "data", "Kaldi data directories, and dialogues/")
    option("dumpdir", Path, "dump", "audio, units and tokens")
    option("expdir", Path, "exp", "trained models and results")
    option("tag", tag, "", "names this run: its model and report go in that folder of --expdir")
    option("local_data_opts", str, "", "passed to local/data.sh")
    option("train_set", mix, "train", "the data directories to train on, as 'big small:3'")
    for use in ("codebook", "vocoder", "text2unit", "lm1"):
        option(f"{use}_set", mix, "", f"for {use}, in place of --train_set")
    option("valid_set", str, "valid", "the data directory to validate on")
    option("test_sets", str.split, "test", "the data directories to decode and score")
    option("min_wav_duration", float, MIN_SECONDS, "seconds; training drops shorter utterances")
    option("max_wav_duration", float, MAX_SECONDS, "seconds; longer ones are cut, or dropped")
    option("download_model", str, "", "a tag, URL, zip or folder, to use in place of training")
    for part in ("units", "vocoder", "lm"):
        option(f"{part}_from", str, "", f"a model whose {part} to use, in place of training")
    option("backbone", str, "", "the text LLM, in place of the tokens config's")
    option("finetune", tunable, "", "what to train further: vocoder, and the LM stage to start at")
    option("hf_repo", repository, "", "owner/name; stage 15 uploads the model there")
    option("hf_private", boolean, "true", "whether a new repository is private")
    for name, meaning in CONFIGS.items():
        option(f"{name}_config", str, "", f"YAML for {meaning}")
        option(f"{name}_args", str, "", "overrides, as '--name value ...'", action=_Accumulate)


class _Accumulate(argparse.Action):
    """Joins a repeated option's values, so that a user's `--lm2_args` adds to `run.sh`'s."""

    def __call__(self, parser: Any, namespace: Any, value: Any, option: Any = None) -> None:
        setattr(namespace, self.dest, f"{getattr(namespace, self.dest)} {value}".strip())


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    # argparse would take the value in `--lm2_args --max_steps=5` for an option.
    joined, remaining = [], iter(words)
    for word in remaining:
        takes_options = re.fullmatch(r"--[^=]*(args|opts)", word)
        joined.append(f"{word}={next(remaining, '')}" if takes_options else word)
    for word in (word.partition("=")[0] for word in joined if word.startswith("--")):
        for pattern, ours in _ESPNETS.items():
            if re.fullmatch(pattern, word[2:].replace("-", "_")):
                parser.error(f"{word} is ESPnet's: here, {ours}")
    options = parser.parse_args(joined)
    options.nj = options.nj or JOBS_A_GPU * max(1, options.ngpu)
    return options


def read_settings(options: argparse.Namespace, name: str) -> dict[str, Any]:
    """`--<name>_config` with `--<name>_args` applied."""
    path = getattr(options, f"{name}_config")
    return override(read_yaml(path) if path else {}, getattr(options, f"{name}_args"))
