"""The time, memory and disk of each kind of work, from its sizes and this machine's pace.

Time is that of the matrix products, with what was measured beside them on CPUs.
"""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from espnet_speechgpt.recipe.forecast.shapes import Shape, Unknown
from espnet_speechgpt.tokenizer.codebook import FRAME_RATE, HOP_LENGTH
from espnet_speechgpt.training.defaults import Config, lookup

if TYPE_CHECKING:
    from espnet_speechgpt.recipe.forecast.machine import Machine

# Before any work: a process with torch and transformers, and one with ESPnet too.
JOB_SECONDS, JOB_BYTES, TRAINING_SECONDS, TRAINING_BYTES = 8, 0.7e9, 15, 1e9
STEP_SECONDS, CLIP_SECONDS = 0.01, 0.003  # Python's share of a step, and loading one clip
KEPT_BYTES = 0.6e9  # that the allocator comes to hold, as every clip has a new length
LETTERS, TOKENS, UNITS = 15, 5, 35  # in a second of speech
PROMPT_TOKENS, ANSWER_TOKENS = 30, 30
TRAINED_BYTES = 16  # of a weight, with its gradient and Adam's moments; as many stay on disk
WAVEFORM_WEIGHTS = 55e6  # that a frame meets in the convolutions of HuBERT and its kin
WHISPER_FRAMES = 1500  # that Whisper attends to, however short the clip
DISCRIMINATOR_WEIGHTS = 1000  # that a sample meets, for each of their widest channels


class Cost(NamedTuple):
    seconds: float
    memory: float  # bytes at the peak, over all the jobs
    disk: float

    def __str__(self) -> str:
        size, unit = next(
            (self.seconds / size, unit)
            for size, unit in ((86400, "days"), (3600, "hours"), (60, "minutes"), (1, "s"))
            if self.seconds >= 2 * size or size == 1
        )
        memory, disk = map(_bytes, (self.memory, self.disk))
        return f"about {_rounded(size)} {unit}, {memory} of memory, {disk} of disk"

    def beside(self, other: "Cost") -> "Cost":
        """The cost of both in one process, which holds the models of both."""
        return Cost(*(a + b for a, b in zip(self, other, strict=True)))


def _rounded(value: float) -> str:
    return f"{float(f'{value:.2g}'):,g}"


def _bytes(size: float) -> str:
    return f"{_rounded(size / 1e9)} GB" if size >= 0.995e9 else f"{_rounded(size / 1e6)} MB"


def encoding(machine: "Machine", encoder: Shape, seconds: float, clip: float) -> Cost:
    """Encoding `seconds` of audio, in clips of about `clip` seconds."""
    frames, weights = clip * FRAME_RATE, encoder.in_layers()
    keys = WHISPER_FRAMES if encoder.is_whisper else frames
    attention = 2 * encoder.layers * encoder.width * keys
    met = weights + attention + (0 if encoder.is_whisper else WAVEFORM_WEIGHTS)
    each = machine.products(met, frames, encoder.width)
    return Cost(seconds / clip * each, KEPT_BYTES + 6 * weights, 0)


def clustering(machine: "Machine", frames: float, units: int, width: int) -> Cost:
    seen = min(100 * frames, 150 * 4096) + 3 * min(frames, 3 * 4096) * math.log(units)
    seconds = 0.5 + machine.products(units * width, seen, min(units, width))
    return Cost(seconds, 8 * frames * width, 2 * units * width)


def _training(seconds: float, steps: float, weights: float, activations: float = 0) -> Cost:
    """`steps` of so many `seconds` each, which change `weights` and hold those bytes meanwhile."""
    seconds = TRAINING_SECONDS + steps * (STEP_SECONDS + seconds)
    held = TRAINED_BYTES * weights
    return Cost(seconds, TRAINING_BYTES + held + activations, held)


def _micro(settings: Config) -> int:
    return min(settings["batch_size"], settings["micro_batch_size"] or settings["batch_size"])


def vocoder(machine: "Machine", settings: Config, steps: float) -> Cost:
    if not (generator := lookup(settings, "tts_conf", "generator_conf")):
        raise Unknown(f"the work of {settings['tts']} is unknown")
    head, frames = generator["head_conf"], settings["tts_conf"]["segment_frames"]
    rows, width = settings["batch_size"] * frames, head["channels"]
    if generator["head"] == "istft":  # each block is (weights, rows a frame, width)
        blocks = [(width * (6 * width * head["layers"] + 3 * head["n_fft"]), 1, width)]
    else:
        taps, blocks, rate = 2 * len(head["dilations"]) * sum(head["residual_kernels"]), [], 1
        for factor in head["rates"]:
            rate, width = rate * factor, width // 2
            blocks.append(((taps + 4) * width**2, rate, width))
    seconds = sum(machine.products(w, rows * rate, width, True) for w, rate, width in blocks)
    seconds += 2 * CLIP_SECONDS * settings["batch_size"]  # with its spectrograms
    keys = "discriminator_conf", "period_discriminator_params", "max_downsample_channels"
    widest = lookup(settings["tts_conf"], *keys) or 1024
    if adversarial := max(0, 1 - settings["mel_only_steps"] / steps):  # three passes a step
        met = 3 * DISCRIMINATOR_WEIGHTS * widest * HOP_LENGTH
        seconds += adversarial * machine.products(met, rows, 512, True)
    weights = 6e5 + sum(w for w, *_ in blocks) + 68 * widest**2 * bool(adversarial)  # with tables
    held = sum(12 * w * rate / width for w, rate, width in blocks) * frames * _micro(settings)
    return _training(seconds, steps, weights, held * (1 + bool(adversarial)))


def _layers(
    machine: "Machine", settings: Config, steps: float, parts: list[tuple[float, float]], width: int
) -> Cost:
    """Training small layers, whose parts are (weights, rows for each utterance)."""
    seconds = sum(machine.products(w, settings["batch_size"] * n, width, True) for w, n in parts)
    held = 16 * _micro(settings) * sum(w * rows / width for w, rows in parts)
    return _training(1.5 * seconds, steps, sum(w for w, _ in parts), held)  # with all but products


def input_layers(
    machine: "Machine", settings: Config, steps: float, clip: float, sizes: list[int]
) -> Cost:
    width, layers = (settings["model_conf"][name] for name in ("width", "layers"))
    cost = _layers(machine, settings, steps, [(4 * layers * width**2, clip * FRAME_RATE)], width)
    looked_up = steps * settings["batch_size"] * clip * FRAME_RATE * len(sizes)
    return cost.beside(Cost(1.5e-6 * looked_up, 0, TRAINED_BYTES * sum(sizes) * width))


def output_layers(
    machine: "Machine", settings: Config, steps: float, clip: float, units: int
) -> Cost:
    sizes = settings["model_conf"]
    width, on_letters = sizes["width"], sizes["spelling_layers"] + sizes["timing_layers"]
    layer, head = 2 * sizes["expansion"] * width**2, units * width
    parts = [(on_letters * layer + head, clip * LETTERS)]
    parts.append((sizes["frame_layers"] * layer + head, clip * FRAME_RATE))
    return _layers(machine, settings, steps, parts, width)


def text2unit(machine: "Machine", settings: Config, steps: float, clip: float, units: int) -> Cost:
    sizes = settings["model_conf"]["transformer_conf"]
    width = sizes["width"]
    layer = width * (4 * width + 2 * sizes["feed_forward"])
    decoder = sizes["decoder_layers"] * (layer + 2 * width**2) + units * width
    parts = [(sizes["encoder_layers"] * layer, clip * LETTERS), (decoder, clip * UNITS)]
    return _layers(machine, settings, steps, parts, width)


def llm_training(
    machine: "Machine", settings: Config, steps: float, llm: Shape, tokens: float, whole: bool
) -> Cost:
    """Steps through an LLM, on samples of `tokens`. Unless it trains `whole`, its weights stay."""
    rows = tokens * settings["batch_size"]
    again = bool(settings.get("gradient_checkpointing"))
    seconds = machine.products(llm.in_llm, rows, llm.width, True) * (2 + whole + again) / 3
    layers = 2 if again else llm.layers
    held = machine.bytes_a_weight * layers * (10 * llm.width + 4 * llm.feed_forward)
    trained = llm.in_llm if whole else 64 * llm.layers * llm.width
    kept = 0 if whole else machine.bytes_a_weight * llm.in_llm
    return _training(1.2 * seconds, steps, trained, kept + held * tokens * _micro(settings))


def generating(machine: "Machine", llm: Shape, read: float, written: float) -> Cost:
    """An LLM's reading of `read` tokens, and `written` steps of decoding."""
    size = llm.in_llm * machine.bytes_to_decode
    step = machine.reading(size) + 1e-3 + 1e-4 * llm.layers
    seconds = machine.products(llm.in_layers(gated=True), read, llm.width) + written * step
    return Cost(seconds, size + machine.bytes_a_weight * llm.in_llm / 2, 0)


def judging(machine: "Machine", whisper: Shape, clips: float, clip: float, shared: bool) -> Cost:
    """Whisper's transcripts of clips. Unless that is `shared`, each is padded to 30 s."""
    padded = clip + 1 if shared else 30
    each = encoding(machine, whisper, padded, padded).seconds
    each += machine.products(2 * whisper.layers * whisper.width**2, WHISPER_FRAMES, whisper.width)
    cached = 2 * whisper.layers * whisper.width * WHISPER_FRAMES  # of a clip, read at each step
    each += clip * TOKENS * machine.reading(machine.bytes_a_weight * (cached + whisper.in_llm / 8))
    weights = whisper.in_layers() + whisper.in_llm
    return Cost(clips * each, machine.bytes_a_weight * (weights + 16 * cached), 0)


def as_jobs(cost: Cost, jobs: int = 1, **changes: Any) -> Cost:
    """The cost with each job's start, and its own copy of the models."""
    started = Cost(JOB_SECONDS + cost.seconds, jobs * (JOB_BYTES + cost.memory), cost.disk)
    return started._replace(**changes)
