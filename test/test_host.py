"""As a guest: the package fetches no code, leaves its host alone, and needs nowhere to write."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import soundfile
from conftest import ANSWERS
from dummies import ROOT, save_llm, say
from transformers import AutoModelForCausalLM, PreTrainedModel

from espnet_speechgpt.artefacts import cache
from espnet_speechgpt.artefacts.pretrained import load_pretrained
from espnet_speechgpt.model.speech_lm import SpeechLM


def python(script, *before, **variables):
    command = [*before, sys.executable, "-c", script]
    environment = {name: value for name, value in (os.environ | variables).items() if value}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_transformers_is_never_let_to_use_the_hubs_kernels(backbone, monkeypatch):
    asked, honest = [], PreTrainedModel.set_use_kernels
    monkeypatch.setattr(
        PreTrainedModel, "set_use_kernels", lambda *given: asked.append(given[1]) or honest(*given)
    )
    AutoModelForCausalLM.from_pretrained(backbone)
    SpeechLM(backbone=str(backbone))
    assert asked == [True, False]


def test_a_checkpoints_config_cannot_name_a_kernel(tmp_path, hub):
    path = save_llm(tmp_path) / "config.json"
    config = json.loads(path.read_text())
    for name in ("attn_implementation", "_attn_implementation"):
        path.write_text(json.dumps(config | {name: "lab/attention"}))
        assert load_pretrained(AutoModelForCausalLM, tmp_path).config._attn_implementation == "sdpa"
    path.write_text(json.dumps(config | {"quantization_config": {"quant_method": "fp8"}}))
    with pytest.raises(ValueError, match="is quantised"):
        load_pretrained(AutoModelForCausalLM, tmp_path)
    assert not hub.asked


def test_lora_asks_the_hub_for_nothing(backbone, hub):
    """peft imports bitsandbytes, which on a CPU with AVX-512 bf16 would fetch a kernel."""
    done = python(
        "import sys; from espnet_speechgpt.model.speech_lm import SpeechLM;"
        f"SpeechLM(backbone={str(backbone)!r}, lora={{}});"
        "assert 'bitsandbytes' in sys.modules; import kernels"
    )
    assert (hub.asked, "kernel" in done.stderr) == ([], False)


def test_only_our_commands_change_the_allocator(recipe, tmp_path):
    soundfile.write(question := tmp_path / "red.wav", say("red"), 16000)
    folder = str(recipe.exp / "model")
    done = python(
        "import sys; sys.addaudithook(lambda name, args: name == 'ctypes.dlsym'"
        " and args[1] == 'mallopt' and print('mallopt'));"
        "from espnet_speechgpt import SpeechGPT;"
        f"SpeechGPT({folder!r}).chat(audio={str(question)!r});"
        "from espnet_speechgpt.bin.speechgpt import main;"
        f"print('command'); main(['transcribe', '--model', {folder!r}, {str(question)!r}])"
    )
    assert done.stdout.split() == ["command", "mallopt", "mallopt", "red"]


@pytest.mark.long
def test_a_read_only_install_with_a_read_only_home_answers(recipe, tmp_path):
    no_caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "espnet_speechgpt", tmp_path / "site/espnet_speechgpt", ignore=no_caches)
    # Root may write anywhere, but nobody can make a folder where a file is.
    for blocked in ("site/espnet_speechgpt/backends/kernels/__pycache__", "home"):
        (tmp_path / blocked).touch()
    (tmp_path / "tmp").mkdir()
    done = python(
        f"import sys; sys.path[0] = {str(tmp_path / 'site')!r};"
        "from espnet_speechgpt import SpeechGPT;"
        f"print(SpeechGPT({str(recipe.exp / 'model.zip')!r}, 'cpu', 'float32').chat('red'))",
        HOME=str(tmp_path / "home"),
        TMPDIR=str(tmp_path / "tmp"),
        XDG_CACHE_HOME="",
        NUMBA_CACHE_DIR="",
    )
    assert done.stdout.strip() == ANSWERS["red"]
    assert list(tmp_path.glob("tmp/espnet_speechgpt-*/kernels/**/*.nbc"))  # for the next start


def test_a_temporary_cache_that_others_can_write_to_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (planted := tmp_path / f"espnet_speechgpt-{os.getuid()}").mkdir()
    planted.chmod(0o777)
    folder = cache.temporary_cache_folder("kernels")
    assert planted not in folder.parents
    assert folder.parent.stat().st_mode & 0o077 == 0
