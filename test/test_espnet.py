"""Our classes live in ESPnet's registries."""

import shutil

import pytest
import torch
from espnet2.tasks.gan_tts import GANTTSTask
from espnet2.tasks.lm import LMTask, lm_choices

from espnet_speechgpt import SpeechGPT, register
from espnet_speechgpt.model.speech_lm import SpeechLM
from espnet_speechgpt.settings import write_yaml
from espnet_speechgpt.tasks.lm import UnitLMTask
from espnet_speechgpt.tasks.text2unit import TextToUnitTask
from espnet_speechgpt.tasks.vocoder import UnitVocoderTask
from espnet_speechgpt.vocoder.unit_hifigan import UnitHiFiGAN


class MyLM(SpeechLM):
    pass


def test_espnets_own_lm_task_trains_our_lm(backbone, template, tmp_path):
    register()
    (tmp_path / "tokens").write_text("".join(f"t{n}\n" for n in range(template.vocabulary.size)))
    (tmp_path / "text").write_text("a 5 6 7 8\nb 9 8 7\n")
    (tmp_path / "shape").write_text("a 4\nb 3\n")
    command = ["--lm=unit_llm", f"--lm_conf=backbone={backbone}", "--model=speechgpt"]
    command += [f"--token_list={tmp_path}/tokens", f"--output_dir={tmp_path}", "--max_epoch=1"]
    command += ["--use_preprocessor=false", "--batch_type=unsorted", "--num_workers=0"]
    command += ["--use_matplotlib=false", "--optim=adam"]
    for part in ("train", "valid"):
        command.append(f"--{part}_data_path_and_name_and_type={tmp_path}/text,text,text_int")
        command.append(f"--{part}_shape_file={tmp_path}/shape")
    LMTask.main(cmd=command)
    trained, _ = LMTask.build_model_from_file(tmp_path / "config.yaml", tmp_path / "1epoch.pth")
    ids = torch.tensor([5, 6, 7])
    before, after = (
        lm.score(ids, None, ids)[0] for lm in (SpeechLM(backbone=str(backbone)), trained.lm)
    )
    assert after[8] > before[8]
    nll, lengths = trained.nll(torch.tensor([[5, 6, 7, 8, -1]]), torch.tensor([4]))
    assert (nll[0, 2:].tolist(), lengths.tolist()) == (
        [pytest.approx(-after[8].item(), 1e-4), 0],
        [3],
    )


def test_espnets_own_tts_task_builds_our_vocoder():
    register()
    command = ["--tts=unit_hifigan", "--tts_conf={generator_conf: {head: istft}, spks: 2}"]
    args = GANTTSTask.get_parser().parse_args(command)
    args.token_list, args.normalize = list("abcdefg"), None
    args.feats_extract_conf = {"hop_length": 320}
    tts = GANTTSTask.build_model(args).tts
    assert isinstance(tts, UnitHiFiGAN)
    assert tts.generator.units.num_embeddings == 7


def test_yaml_selects_a_class_that_a_user_registered(recipe, backbone, tmp_path, monkeypatch):
    monkeypatch.setitem(lm_choices.classes, "mine", MyLM)
    args = UnitLMTask.get_parser().parse_args(["--lm=mine", f"--backbone={backbone}"])
    assert type(UnitLMTask.build_model(args).lm) is MyLM
    folder = shutil.copytree(recipe.exp / "model", tmp_path / "model")
    write_yaml(folder / "lm/config.yaml", {"lm": "mine", "lm_conf": {}})
    assert type(SpeechGPT(folder).engine.runner.lm) is MyLM


@pytest.mark.parametrize("task", [UnitLMTask, UnitVocoderTask, TextToUnitTask])
def test_the_config_that_a_task_prints_is_one_that_it_takes(task, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["train"])
    with (tmp_path / "default.yaml").open("w") as file:
        task.print_config(file)
    paths = [f"--{name}={tmp_path}/gone" for name in ("output_dir", *task.path_options)]
    with pytest.raises(FileNotFoundError, match="gone"):  # so it got past every setting
        task.main(cmd=[f"--config={tmp_path}/default.yaml", *paths])
