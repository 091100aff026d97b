import numpy as np
import pytest
import torch
from conftest import VOCODER
from dummies import tone

from espnet_speechgpt.vocoder.generator import UnitGenerator, UnitTiming
from espnet_speechgpt.vocoder.streaming import VocoderStream
from espnet_speechgpt.vocoder.unit_hifigan import UnitHiFiGAN


@pytest.fixture(params=["hifigan", "istft"])
def vocoder(request):
    torch.manual_seed(0)
    generator = VOCODER["tts_conf"]["generator_conf"] | {"head": request.param}
    return UnitHiFiGAN(5, spks=2, **VOCODER["tts_conf"] | {"generator_conf": generator})


def test_the_default_generator_is_the_papers():
    head = UnitGenerator(1000, 1).head
    assert [(up.stride[0], up.kernel_size[0], up.in_channels) for up in head.ups] == [
        (5, 11, 512), (4, 8, 256), (4, 8, 128), (2, 4, 64), (2, 4, 32),
    ]  # fmt: skip


def test_its_convolutions_equal_torchs_plain_ones():
    head = UnitGenerator(5, 1, head_conf={"channels": 32}).head
    dilated = head.resblocks[1].convs1[2]
    for layer, plain in ((head.ups[0], torch.nn.ConvTranspose1d), (dilated, torch.nn.Conv1d)):
        x = torch.randn(2, 9, layer.in_channels).mT
        torch.testing.assert_close(layer(x), plain.forward(layer, x))


@pytest.mark.parametrize("count", [0, 1, 2, 50])
def test_any_number_of_units(vocoder, count):
    spoken = vocoder.eval().inference(torch.arange(count) % 5)
    assert len(spoken["wav"]) == 320 * spoken["duration"].sum()
    assert len(spoken["duration"]) == count
    assert (spoken["duration"] >= 1).all()


@torch.no_grad()
@pytest.mark.parametrize("count, chunk", [(0, 1), (1, 1), (60, 1), (60, 7), (120, 50)])
def test_streamed_audio_equals_offline(vocoder, count, chunk):
    generator = vocoder.eval().generator
    generator.duration_predictor.proj.bias += 1  # durations of several frames, and varied
    units = torch.randint(5, [count])
    stream, ends = VocoderStream(generator, 1), range(chunk, count + 1, chunk)
    parts = [stream.advance(units[:end].tolist(), last=False) for end in ends]
    parts.append(stream.advance(units.tolist(), last=True))
    offline = vocoder.inference(units, torch.tensor(1))["wav"]
    torch.testing.assert_close(torch.from_numpy(np.concatenate(parts)), offline, atol=1e-5, rtol=0)
    assert count < 60 or len(parts[-1]) < len(offline) / 2


@pytest.mark.parametrize(
    "head, conf",
    [
        ("hifigan", {"channels": 32}),
        ("hifigan", {"channels": 8, "rates": [2, 8, 20], "kernels": [8, 8, 40], "dilations": [2]}),
        ("istft", {"channels": 8}),
        ("istft", {"channels": 8, "layers": 1, "n_fft": 1500}),
    ],
)
def test_no_frame_past_a_heads_reach_has_any_say(head, conf):
    head = UnitGenerator(5, 1, 4, 4, head, conf).head
    frames = torch.randn(1, 8, 101, requires_grad=True)
    head(frames).view(101, 320)[50].square().sum().backward()
    furthest = (frames.grad[0].abs().sum(0).nonzero() - 50).abs().max()
    assert head.receptive_field - 2 <= furthest <= head.receptive_field


@pytest.mark.parametrize("keep_pace, frames", [(True, 3), (False, 2)])
def test_durations_that_the_units_dont_explain_can_keep_their_mean(keep_pace, frames):
    torch.manual_seed(0)
    timing, voice = UnitTiming(1, 1, 4, 4, 8, 0, keep_pace), torch.tensor([0])
    units, durations = torch.zeros(1, 400).long(), torch.tensor([[1, 1, 9, 1] * 100])
    optimizer = torch.optim.Adam(timing.parameters(), 1e-2)
    for _ in range(150):
        optimizer.zero_grad()
        timing.duration_loss(units, voice, durations).backward()
        optimizer.step()
    assert timing.durations(units[0], voice).median() == frames


def test_the_voice_changes_the_audio(vocoder):
    units, durations = torch.tensor([1, 2]), torch.tensor([2, 2])
    first, second = (vocoder.inference(units, torch.tensor(v), durations)["wav"] for v in (0, 1))
    assert not torch.allclose(first, second)


def test_it_learns_the_sound_and_durations_of_a_tenth_of_a_second(vocoder):
    units, durations = torch.tensor([[1, 2]]), torch.tensor([[3, 1]])
    batch = units, torch.tensor([2]), durations, torch.from_numpy(tone(500, 0.1))[None]
    assert vocoder(*batch)["loss"].isfinite()
    assert vocoder(*batch, forward_generator=False)["loss"].isfinite()
    vocoder.adversarial = False
    optimizer, mel = torch.optim.Adam(vocoder.generator.parameters(), 1e-3), []
    for _ in range(120):
        result = vocoder(*batch)
        optimizer.zero_grad()
        result["loss"].backward()
        optimizer.step()
        mel.append(result["stats"]["loss_mel"])
        optimizer.param_groups[0]["lr"] *= 0.99
    assert mel[-1] < 0.9 * mel[0]
    assert vocoder.eval().inference(units[0])["duration"].tolist() == [3, 1]
