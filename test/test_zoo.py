"""Packs: fetching them, refusing bad ones, and publishing them."""

import json
import shutil
import stat
import zipfile
from pathlib import Path

import pytest
from conftest import ANSWERS, last_error
from espnet_model_zoo.downloader import ModelDownloader
from huggingface_hub import ModelCard

from espnet_speechgpt import SpeechGPT
from espnet_speechgpt.bin.speechgpt import main
from espnet_speechgpt.zoo.fetching import locate
from espnet_speechgpt.zoo.upload import upload

REPO = "lab/tones"


def answers(model):
    return model.chat("red", reply="text").text == ANSWERS["red"]


@pytest.fixture
def published(recipe, hub):
    upload(recipe.exp / "model", "# Tones", REPO, private=False)
    hub.files["model.zip"] = (recipe.exp / "model.zip").read_bytes()
    return {"zip": str(recipe.exp / "model.zip"), "url": f"{hub.url}/files/model.zip", "tag": REPO}


@pytest.fixture
def rezip(recipe, tmp_path):
    """The pack with some members changed. `None` removes one."""

    def write(changes, rename=lambda name: name):
        with zipfile.ZipFile(recipe.exp / "model.zip") as pack:
            members = {rename(name): pack.read(name) for name in pack.namelist()}
        with zipfile.ZipFile(tmp_path / "changed.zip", "w") as pack:
            for name, content in (members | changes).items():
                if isinstance(content, dict):
                    content = json.dumps(json.loads(members.get(name, "{}")) | content)
                if content is not None:
                    pack.writestr(name, content)
        return tmp_path / "changed.zip"

    return write


@pytest.mark.parametrize("kind", ["zip", "url", "tag"])
def test_the_stock_downloader_fetches_a_pack(published, tmp_path, kind):
    found = ModelDownloader(tmp_path / "zoo").download_and_unpack(published[kind], quiet=True)
    assert answers(SpeechGPT(**found))
    assert answers(SpeechGPT(Path(found["model_dir"]).parent))  # the unzipped pack


@pytest.mark.parametrize("kind", ["zip", "url", "tag"])
def test_a_model_is_fetched_and_unpacked_once(published, hub, monkeypatch, kind):
    assert answers(SpeechGPT.from_pretrained(published[kind]))
    hub.asked.clear()
    monkeypatch.delattr(zipfile, "ZipFile")
    assert answers(SpeechGPT.from_pretrained(published[kind]))
    assert hub.asked == []


def test_other_names_of_a_model(published, hub, monkeypatch):
    first = locate(REPO)
    for name in (f"https://huggingface.co/{REPO}/", f"https://hf.co/{REPO}/tree/main"):
        assert locate(name) == first
    assert locate(f"{REPO}@{hub.commit_of(REPO)}") == first
    table = {"tones": published["url"], REPO: "https://huggingface.co/"}
    monkeypatch.setattr("espnet_speechgpt.zoo.fetching._in_the_model_zoo", table.get)
    assert (locate("tones"), locate(REPO)) == (locate(published["zip"]), first)


def test_download_fetches_the_newest_version_and_mends_the_cache(published, hub, capsys):
    first = locate(REPO)
    hub.repos[REPO]["model/notes.txt"] = b"new"
    assert locate(REPO) == first
    main(["download", REPO])
    assert Path(capsys.readouterr().out.strip()) == locate(REPO) != first

    (locate(published["url"]) / "lm/config.json").unlink()
    main(["download", published["url"]])
    assert answers(SpeechGPT(published["url"]))


def test_a_mistyped_path_is_never_asked_of_the_hub(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "exp").mkdir()
    for name in ("exp/modle", "out/model.zip", "./a/b", "a/b/c", "model", "", Path("a/b")):
        with pytest.raises(ValueError, match="no such model folder"):
            locate(name)
    assert hub.asked == []


def test_failed_downloads_name_their_cause(published, hub):
    hub.repos["lab/other"] = {"pytorch_model.bin": b"large"}
    hub.repos["lab/asr"] = {"meta.yaml": b"files: {asr_model_file: a.pth}", "a.pth": b"large"}
    weights = bytearray(hub.repos[REPO]["model/lm/model.safetensors"])
    weights[-1] ^= 1
    hub.repos[REPO]["model/lm/model.safetensors"] = bytes(weights)
    causes = {
        "lab/none": "no such model",
        "lab/other": "not a SpeechGPT pack.*speechgpt import",
        "lab/asr": "names no model_dir",
        REPO: "damaged: model/lm/model.safetensors",
        f"{hub.url}/files/none.zip?key=secret": "none.zip: 404",
        f"{hub.url}/files/model.zip.cut": "the connection failed",
    }
    for name, cause in [*causes.items()] * 2:  # nothing of a failure is remembered
        with pytest.raises(ValueError, match=cause) as raised:
            locate(name)
        assert "secret" not in str(raised.value)
    assert not [line for line in hub.asked if line.endswith((".bin", ".pth"))]


def link():
    member = zipfile.ZipInfo("model/lm/more")
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


INDEX = "model/lm/model.safetensors.index.json"


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"model/model.json": {"format_version": 3}, "model/lm/config.yaml": None}, "version 3"),
        ({"model/model.json": "[1]"}, "damaged"),
        ({"model/lm/tokenizer.json": "{"}, "damaged: lm/tokenizer.json"),
        ({"model/lm/model.safetensors": "cut"}, "damaged: lm/model.safetensors"),
        ({"model/lm/model.safetensors": None}, "lacks lm/model.safetensors"),
        ({"model/codebook/centroids.safetensors": None}, "lacks codebook/centroids"),
        ({INDEX: {"weight_map": {"a": "b.safetensors"}}}, "b.safetensors, which is missing"),
        ({"../escaped": ""}, "points outside itself"),
        ({"/escaped": ""}, "points outside itself"),
        ({link(): "/etc"}, "points outside itself.*is a link"),
        ({"meta.yaml": "files: {model_dir: ../other}"}, "points outside itself"),
        ({"meta.yaml": "files: {model_dir: /other}"}, "points outside itself"),
        ({INDEX: {"weight_map": {"a": "../b.safetensors"}}}, "points outside itself"),
        ({"model/lm/adapter_config.json": {}}, "points outside itself"),
        ({"meta.yaml": "!!python/name:os.system"}, "not valid YAML"),
        ({"model/lm/pytorch_model.bin": ""}, "could run code"),
        ({"setup.py": ""}, "could run code"),
        ({"model/lm/config.json": {"auto_map": {}}}, "could run code"),
        ({"model/codebook/encoder/config.json": {"_attn_implementation": "a/b"}}, "could run code"),
    ],
)
def test_a_bad_pack_is_refused_and_leaves_nothing(rezip, tmp_path, changes, cause):
    with pytest.raises(ValueError, match=cause):
        SpeechGPT(rezip(changes))
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["changed.zip"]


def test_a_zip_that_is_cut_short_or_has_a_flipped_bit(recipe, tmp_path):
    whole = (recipe.exp / "model.zip").read_bytes()
    middle = len(whole) // 2
    for content in (
        whole[:middle],
        whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :],
    ):
        (tmp_path / "a.zip").write_bytes(content)
        with pytest.raises(ValueError, match="is damaged"):
            SpeechGPT(tmp_path / "a.zip")


def test_a_pack_that_a_file_manager_zipped_again(rezip):
    litter = {"__MACOSX/mine/model/._model.json": "x", "mine/model/lm/._config.json": "x"}
    assert answers(SpeechGPT(rezip(litter, lambda name: f"mine/{name}")))


def test_stage_15_uploads_only_when_asked(copy, hub, capsys, caplog):
    card = "--license mit --description Tones. --data '{our <tones>: CC0}' --parts llm=apache-2.0"
    asked = "--stage", 15, "--hf_repo", REPO, "--card_args", card
    copy.run("--stage", 15)
    copy.run(*asked, "--dry_run", "true")
    assert ("give --hf_repo" in caplog.text, hub.asked) == (True, [])
    preview = capsys.readouterr().out

    copy.run(*asked)
    assert hub.private == {REPO}
    text = hub.repos[REPO]["README.md"].decode()
    assert text.strip() == preview.strip()
    assert ModelCard(text).data.license == "mit"
    scores = json.loads((copy.exp / "results.json").read_text())["sets"]["test"]["transcribe"]
    for expected in (
        f"| transcription | 16 | {scores['wer']:.1f} [",
        "| backbone | llm | apache-2.0 |",
        "| encoder | encoder | not stated |",
        r"| data | our \<tones\> | CC0 |",
        "max_steps: 500",
    ):
        assert expected in text
    for content in hub.repos[REPO].values():
        assert str(copy.parts.parent).encode() not in content
    assert answers(SpeechGPT(REPO))


def test_a_card_credits_the_hubs_models_and_a_second_upload_replaces_the_first(copy, hub):
    hub.repos["lab/llm"] = {"README.md": b"---\nlicense: llama2\n---\n"}
    model = shutil.copytree(copy.exp / "model", copy.folder / "mine")
    origins = {"format_version": 1, "origins": [{"role": "backbone", "name": "lab/llm"}]}
    (model / "lm/origins.json").write_text(json.dumps(origins))
    asked = "--stage", 15, "--hf_repo", REPO, "--hf_private", "false"
    copy.run(*asked)
    assert (locate(REPO) / "adapter").is_dir()
    shutil.rmtree(model / "adapter")
    for name in ("my voice.wav", "notes.json", "lm/notes.txt"):
        (model / name).write_text("private")
    copy.run(*asked, "--download_model", model)
    assert not (locate(REPO) / "adapter").exists()
    assert b"private" not in hub.repos[REPO].values()
    card = ModelCard(hub.repos[REPO]["README.md"].decode())
    assert (card.data.base_model, hub.private) == (["lab/llm"], set())
    assert "| backbone | lab/llm | llama2 |" in card.text
    assert "has not been scored" in card.text


def test_an_upload_that_cant_work_changes_nothing(copy, hub, capsys, monkeypatch):
    hub.repos[REPO] = {"README.md": b"another model", "weights.bin": b""}
    asked = "--stage", 15, "--hf_repo", REPO
    assert "other than a SpeechGPT model" in last_error(capsys, copy.run, *asked)
    monkeypatch.setenv("HF_TOKEN", "wrong")
    assert "can't upload to lab/new" in last_error(capsys, copy.run, *asked, "--hf_repo=lab/new")
    assert hub.repos[REPO]["README.md"] == b"another model"


def test_a_bad_licence_is_found_before_a_repository_is_made(copy, hub, capsys):
    asked = "--stage", 15, "--hf_repo", REPO, "--card_args", "--license 'Apache 2'"
    assert "refuses the model card" in last_error(capsys, copy.run, *asked)
    assert not hub.repos
