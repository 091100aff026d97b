"""Each kind of result's forecast, as lines for the user: its data, and then its cost."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING

from espnet_speechgpt.artefacts.pinned import is_pinned
from espnet_speechgpt.cluster.local import usable_cores
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.corpus.mixing import Mix
from espnet_speechgpt.model.frozen.settings import BACKBONE, CONNECTIONS, INPUT, OUTPUT
from espnet_speechgpt.recipe.configuration import FROZEN_PARTS, Configuration
from espnet_speechgpt.recipe.forecast import costs
from espnet_speechgpt.recipe.forecast.costs import ANSWER_TOKENS, PROMPT_TOKENS, TOKENS, UNITS, Cost
from espnet_speechgpt.recipe.forecast.sampling import Amount, sampled
from espnet_speechgpt.recipe.forecast.shapes import Shape, Unknown
from espnet_speechgpt.recipe.stages import formatting
from espnet_speechgpt.tokenizer.codebook import ENCODER, FRAME_RATE, Codebook
from espnet_speechgpt.training.defaults import Config, lookup, resolved
from espnet_speechgpt.training.options import cpu_micro_batch_size

if TYPE_CHECKING:
    from espnet_speechgpt.recipe.forecast.machine import Machine

WAV_BYTES, UNIT_BYTES = 32_000, 3.5  # for a second, and for one in a table
POSITION_SECONDS = 600  # that Whisper encodes for its position means
PRUNED_TOKENS = 2000  # that a small corpus keeps
ANSWER_SECONDS = 4
JUDGED = "chat", "synthesize", "text2unit", "resynthesize", "recordings"

type Lines = Iterator[object]


def lines(forecast: Callable[[], Iterable[object]]) -> Iterator[str]:
    try:
        yield from map(str, forecast())
    except Unknown as unknown:
        yield f"no estimate: {unknown}"


@cache
def _machine(ngpu: int) -> "Machine":
    from espnet_speechgpt.recipe.forecast.machine import Machine  # only now is torch needed

    try:
        return Machine(ngpu)
    except ValueError:
        raise Unknown("this machine has no GPU to time") from None


def _shared(config: Configuration, cost: Cost, jobs: int = 1, nodes: int = 1) -> Cost:
    """The cost with its time shared among the GPUs, or among more jobs than were timed threads."""
    ngpu = config.options.ngpu
    among = ngpu * nodes or min(jobs, usable_cores()) / _machine(0).threads
    return cost._replace(seconds=cost.seconds / max(1, among))


def _encoder(config: Configuration, listens: bool = True) -> tuple[Shape, list[int]]:
    """Return (as much of the encoder as is run, the number of units in each stream)."""
    if given := config.reuse.codebook:
        book, shape = Codebook.read(given.path), Shape.of(given.path / ENCODER)
        return shape._replace(layers=book.listening_layer or book.layer), book.sizes
    settings = config.unit_settings
    late = settings.listening if listens else None
    sizes = [settings.num_units, *([late.num_units] * late.levels if late else [])]
    return Shape.of(settings.encoder)._replace(layers=(late or settings).layer), sizes


def _llm(config: Configuration) -> Shape:
    settings = config.token_settings
    if not config.new_backbone and (given := config.reuse.lm):
        return Shape.of(given.path / BACKBONE if config.frozen else given.path)
    shape = Shape.of(settings.backbone)
    if config.frozen:
        return shape
    words = PRUNED_TOKENS if settings.prune_vocabulary else shape.vocabulary
    return shape._replace(
        layers=settings.layers or shape.layers,
        feed_forward=settings.new_feed_forward or shape.feed_forward,
        vocabulary=words + config.unit_settings.num_units,
    )


def amount(config: Configuration, mix: Mix) -> Amount:
    """The audio in one pass over a mix."""
    utterances = seconds = 0.0
    for name, weight in mix.items():
        if (formatted := formatting.audio(config, name)).done:
            own = Amount((corpus := FormattedSet(formatted.path)).size, corpus.seconds)
        else:
            own = sampled(config.options.datadir / name)[0]
        utterances, seconds = utterances + weight * own.utterances, seconds + weight * own.seconds
    if not seconds:
        raise Unknown("it has no audio to go by")
    return Amount(utterances, seconds)


def of_codebook(config: Configuration) -> Lines:
    settings, machine = config.unit_settings, _machine(config.options.ngpu)
    audio, (encoder, _) = amount(config, config.sources.codebook), _encoder(config)
    learned = [] if settings.centroids else [(settings, 1)]
    cost, largest = Cost(0, 0, 0 if settings.pin_encoder else 4 * encoder.in_layers()), 0.0
    for own, levels in learned + [(e, e.levels) for e in filter(None, [settings.listening])]:
        frames = min(own.max_frames, audio.seconds * FRAME_RATE)
        yield f"{levels * own.num_units:,} units from {frames:,.0f} frames of layer {own.layer}"
        seconds = frames / FRAME_RATE + POSITION_SECONDS * encoder.is_whisper
        encoding = costs.encoding(machine, encoder._replace(layers=own.layer), seconds, audio.clip)
        level = costs.clustering(_machine(0), frames, own.num_units, encoder.width)
        means = 1500 * encoder.width * encoder.is_whisper
        cost = cost.beside(
            Cost(encoding.seconds + levels * level.seconds, 0, levels * level.disk + means)
        )
        largest = max(largest, encoding.memory + level.memory)
    yield costs.as_jobs(cost._replace(memory=largest))


def of_units(config: Configuration, name: str, listens: bool) -> Lines:
    yield (audio := amount(config, {name: 1}))
    (encoder, sizes), machine = _encoder(config, listens), _machine(config.options.ngpu)
    cost = costs.encoding(machine, encoder, audio.seconds, audio.clip)
    cost = _shared(config, cost, config.options.nj)
    disk = UNIT_BYTES * audio.seconds * FRAME_RATE * (1 + len(sizes))
    yield costs.as_jobs(cost, config.options.nj, disk=disk)


def _training(
    config: Configuration,
    name: str,
    size: float,
    items: str,
    cost: Callable[["Machine", Config, float], Cost],
) -> Lines:
    settings = resolved(config.trainings[name], config.training_configs[name])
    batch = settings["batch_size"]
    if not (steps := settings["max_steps"] or settings["epochs"] * size / batch):
        yield f"{settings['epochs']:g} passes"
        raise Unknown(f"its {items} are counted in an earlier stage")
    passes = size and f": {steps * batch / size:,.1f} passes over {size:,.0f}"
    yield f"{steps:,.0f} steps of {batch}{passes or ''} {items}"
    machine = _machine(config.options.ngpu)
    yield _shared(config, cost(machine, settings, steps), nodes=config.options.num_nodes)


def of_vocoder(config: Configuration) -> Lines:
    size = amount(config, config.sources.vocoder).utterances
    yield from _training(config, "vocoder", size, "utterances", costs.vocoder)


def of_text2unit(config: Configuration) -> Lines:
    audio, units = amount(config, config.sources.text2unit), config.unit_settings.num_units

    def cost(machine: "Machine", settings: Config, steps: float) -> Cost:
        of_kind = costs.output_layers if config.frozen else costs.text2unit
        return of_kind(machine, settings, steps, audio.clip, units)

    yield from _training(config, "text2unit", audio.utterances, "utterances", cost)


def of_frozen(config: Configuration, part: str, heard: Mix) -> Lines:
    if part == OUTPUT:
        yield from of_text2unit(config)
        return
    audio = amount(config, heard) if part in (INPUT, CONNECTIONS) else None

    def cost(machine: "Machine", settings: Config, steps: float) -> Cost:
        if audio and part == INPUT:
            return costs.input_layers(machine, settings, steps, audio.clip, _encoder(config)[1])
        tokens = PROMPT_TOKENS + 2 * (audio.clip * TOKENS if audio else ANSWER_TOKENS)
        through = costs.llm_training(machine, settings, steps, _llm(config), tokens, False)
        # The connections are smaller than an adapter, and take two more passes without gradients.
        return Cost(2 * through.seconds, through.memory, through.disk / 6) if audio else through

    size = audio.utterances if audio else 0
    yield from _training(config, FROZEN_PARTS[part], size, "examples", cost)


def of_lm(config: Configuration, name: str, rows: int) -> Lines:
    """`rows` is 0 until stage 8 has made them."""
    length = getattr(config.token_settings, name).length

    def cost(machine: "Machine", settings: Config, steps: float) -> Cost:
        if not config.options.ngpu and not settings["micro_batch_size"]:
            settings = settings | {"micro_batch_size": cpu_micro_batch_size(length)}
        whole = lookup(settings, "lm_conf", "lora") is None
        return costs.llm_training(machine, settings, steps, _llm(config), length, whole)

    yield from _training(config, name, rows, "rows", cost)


def of_pack(config: Configuration) -> Lines:
    """The zip holds the pretrained models too, and the folder those that aren't pinned."""
    given = config.reuse.codebook
    is_named = is_pinned(given.path / ENCODER) if given else config.unit_settings.pin_encoder
    encoder = Shape.of(given.path / ENCODER if given else config.unit_settings.encoder)
    whole = encoder.in_layers() + encoder.in_llm * (encoder.is_whisper)
    size = 4 * whole if is_named else 8 * _encoder(config)[0].in_layers()
    size += _llm(config).in_llm * (2 if config.frozen else 8)
    yield Cost(2 + size / 4e8, 2e8, size)


def _measures(config: Configuration, name: str) -> tuple[dict[str, float], float]:
    """Return (the items of each measure that takes time, an item's seconds)."""
    settings = config.evaluation_settings
    if name in config.benchmarks:
        if not (items := min(len(config.items(name)), config.item_limit(name) or math.inf)):
            raise Unknown("stage 1 has not written its items yet")
        return {"transcribe": items, "synthesize": items, "answer": 2 * items}, ANSWER_SECONDS
    audio, counts = amount(config, {name: 1}), settings.counts_by_set.get(name, settings.counts)
    spared = {"codebook", "follow_up", "chat_in_text", "unit_perplexity"}
    spared |= set() if config.has_text2unit else {"text2unit"}
    spared |= set() if config.sources.dialogues("train") else {"chat"}
    measures = dict[str, float]()
    for measure, count in counts.model_dump(exclude=spared).items():
        kind = measure.removesuffix("_new_instructions")
        if kind == measure or not config.frozen:
            items = min(audio.utterances, math.inf if count is None else count)
            measures[kind] = measures.get(kind, 0) + items
    return measures, audio.clip


def of_decoding(config: Configuration, name: str) -> Lines:
    (measures, clip), machine = _measures(config, name), _machine(config.options.ngpu)
    yield ", ".join(f"{measure} {count:,.0f}" for measure, count in measures.items() if count)
    heard, said, answers = (
        measures.get(kind, 0) + measures.get("chat", 0)
        for kind in ("transcribe", "synthesize", "answer")
    )
    read = (heard + said * (not config.frozen) + answers) * (PROMPT_TOKENS + clip * TOKENS)
    written = answers * ANSWER_TOKENS + heard * clip * TOKENS / (8 if config.frozen else 1)
    if not config.frozen:  # a batch shares each step
        read, written = read + heard * clip * UNITS, (written + said * clip * UNITS) / 4
    encoding = costs.encoding(machine, _encoder(config)[0], heard * clip, clip)
    cost = encoding.beside(costs.generating(machine, _llm(config), read, written))
    clips = 0 if name in config.benchmarks else sum(measures.get(kind, 0) for kind in JUDGED)
    jobs = 1 if name in config.benchmarks else config.options.nj
    yield costs.as_jobs(_shared(config, cost, jobs), jobs, disk=1e5 + WAV_BYTES * clips * clip)


def of_scoring(config: Configuration, name: str) -> Lines:
    measures, clip = _measures(config, name)
    if name in config.benchmarks or not (clips := sum(measures.get(kind, 0) for kind in JUDGED)):
        yield Cost(2, 2e8, 1e5)
        return
    yield f"{clips:,.0f} clips to judge"
    judge, machine = config.evaluation_settings.judge, _machine(config.options.ngpu)
    cost = costs.judging(machine, Shape.of(judge.model), clips, clip, judge.shared_padding)
    yield costs.as_jobs(cost, disk=1e3 * clips)
