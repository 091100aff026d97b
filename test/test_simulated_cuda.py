"""A simulated GPU, with its graphs: the CPU's results, for few launches and waits."""

from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
import simulated_cuda
import test_cuda
import torch
from conftest import OPENINGS
from dummies import say, spell
from test_fast_paths import folder  # noqa: F401
from trainings import Training

from espnet_speechgpt import SpeechGPT
from espnet_speechgpt.graphs import Graphed
from espnet_speechgpt.settings import read_yaml
from espnet_speechgpt.tasks.frozen import FrozenTask
from espnet_speechgpt.tasks.lm import UnitLMTask
from espnet_speechgpt.tasks.vocoder import UnitVocoderTask
from espnet_speechgpt.training.step import Stepper

pytestmark = pytest.mark.xdist_group("simulated_cuda")


@pytest.fixture(scope="module")
def on_gpu():
    with ProcessPoolExecutor(1, get_context("spawn"), simulated_cuda.install) as process:
        yield lambda function, *arguments: process.submit(function, *arguments).result()


def use_in_every_way(path, device, samples):
    model, audio = SpeechGPT(path, device, "float32"), (samples, 16000)
    conversation = model.conversation(temperature=0)
    replies = [conversation.chat(audio=audio), list(conversation.stream("black"))[-1].reply]
    with ThreadPoolExecutor() as clients:
        replies += clients.map(lambda text: model.synthesize(text, seed=1), ["red", "green red"])
    texts = [model.units(audio), model.transcribe(audio, beam=3).text, conversation.turns]
    return texts, [model.resynthesize(audio).audio, *(reply.audio for reply in replies)]


@pytest.mark.parametrize("name, sound", [("talker", say), ("frozen_recipe", spell)])
def test_a_model_gives_the_cpus_results(on_gpu, request, name, sound):
    path = request.getfixturevalue(name).exp / "model"
    texts, sounds = on_gpu(use_in_every_way, path, "cuda", sound("red"))
    expected_texts, expected_sounds = use_in_every_way(path, "cpu", sound("red"))
    assert texts == expected_texts
    for actual, expected in zip(sounds, expected_sounds, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("folder", ["llama", "mistral", "gemma3_text", "qwen3"], indirect=True)
def test_a_graph_serves_sequences_that_join_leave_and_fork(on_gpu, folder):  # noqa: F811
    on_gpu(test_cuda.test_sequences_join_leave_and_fork, folder, "float32", 1e-4)


def count_a_reply(path, precision):
    model = SpeechGPT(path, "cuda", precision)
    for _ in range(2):  # the first records the graphs
        simulated_cuda.COUNTS.clear()
        reply = model.chat(audio=(say("red"), 16000), temperature=0)
    return reply.text, simulated_cuda.COUNTS


@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_a_step_of_decoding_takes_one_wait_and_few_launches(on_gpu, talker, precision):
    text, counts = on_gpu(count_a_reply, talker.exp / "model", precision)
    assert text == OPENINGS["red"]
    assert counts["replays"] > 20
    assert counts["waits"] <= counts["replays"] + 10  # the rest fetch the units and the audio
    assert counts["launches"] < 80 * counts["replays"]  # with the encoder's and the vocoder's


def take_two_steps(task, trained, output, ngpu):
    """Return (the second step's counts, the first one's losses), of a recipe's training."""
    counts, train = [], Stepper.train

    def counted(*arguments):
        simulated_cuda.COUNTS.clear()
        outcome = train(*arguments)
        counts.append(simulated_cuda.COUNTS.copy())
        return outcome

    accepted = task._acting_options() - {"config", "output_dir"}
    config = {n: value for n, value in read_yaml(trained / "config.yaml").items() if n in accepted}
    config |= {"max_steps": 2, "log_interval": 1, "max_valid_size": 2, "precision": "float32"}
    training = Training(task, output, config | ({"mel_only_steps": 1} if "tts" in config else {}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Stepper, "train", counted)
        training(name := f"on_{ngpu}", ngpu=ngpu)
    return counts[1], {key: loss for key, loss in training.losses(name).items() if key[1] == 1}


@pytest.mark.parametrize(
    "fixture, name, task, waits, launches",
    [
        ("recipe", "lm2", UnitLMTask, 6, 800),  # all its waits are for the step's statistics
        ("recipe", "lm3", UnitLMTask, 7, 900),
        ("recipe", "vocoder", UnitVocoderTask, 12, 3000),
        ("frozen_recipe", "text2unit", FrozenTask, 20, 400),
        ("frozen_recipe", "lm1", FrozenTask, 6, 200),
        ("frozen_recipe", "lm2", FrozenTask, 110, 1100),
    ],
)
def test_a_training_has_the_cpus_losses_for_few_waits(
    on_gpu, request, tmp_path, fixture, name, task, waits, launches
):
    trained = request.getfixturevalue(fixture).one(f"exp/{name}-*")
    counts, losses = on_gpu(take_two_steps, task, trained, tmp_path, 1)
    assert losses and losses == pytest.approx(take_two_steps(task, trained, tmp_path, 0)[1], 1e-3)
    assert 0 < counts["waits"] <= waits and counts["launches"] <= launches


def mix_devices():
    torch.ones(2, device="cuda") + torch.ones(2)


def wait_in_a_graph():
    Graphed(lambda x: x * x.sum().item(), torch.device("cuda"))(torch.ones(2))


@pytest.mark.parametrize("fault", [mix_devices, wait_in_a_graph])
def test_the_simulation_refuses_what_cuda_does(on_gpu, fault):
    with pytest.raises(RuntimeError, match=r"two devices|needs the host"):
        on_gpu(fault)
