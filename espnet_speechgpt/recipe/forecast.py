"""What a dry run says of a result before it is made: its data, and the passes over that."""

from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.corpus.mixing import Mix
from espnet_speechgpt.corpus.tables import stream_table
from espnet_speechgpt.recipe.configuration import Configuration
from espnet_speechgpt.recipe.stages.formatting import audio
from espnet_speechgpt.training.defaults import resolved


def utterances(config: Configuration, mix: Mix) -> float | None:
    """The utterances in one pass over a mix, or None before stage 1 has listed them."""
    total = 0.0
    for name, weight in mix.items():
        folder = config.options.datadir / name
        table = next((t for t in (folder / "segments", folder / "wav.scp") if t.exists()), None)
        if (formatted := audio(config, name)).done:
            total += weight * FormattedSet(formatted.path).size
        elif table:
            total += weight * sum(1 for _ in stream_table(table))
        else:
            return None
    return total


def of_audio(config: Configuration, name: str) -> str:
    """A set's size. Only stage 2 reads the audio, so its hours are unknown until then."""
    if (count := utterances(config, {name: 1})) is None:
        return ""
    formatted = audio(config, name)
    hours = f", {FormattedSet(formatted.path).seconds / 3600:.2g} hours" if formatted.done else ""
    return f"{count:,.0f} utterances{hours}"


def of_training(
    config: Configuration, name: str, size: float | None, items: str = "utterances"
) -> str:
    """A training's length, in steps and in passes over `size` items, as far as they are known."""
    settings = resolved(config.trainings[name], config.training_configs[name])
    steps, batch, passes = settings["max_steps"], settings["batch_size"], settings["epochs"]
    if not size:
        return f"{steps:,} steps of {batch} {items}" if steps else f"{passes:g} passes"
    steps = steps or passes * size / batch
    data = f"{steps * batch / size:,.1f} passes over {size:,.0f} {items}"
    return f"{steps:,.0f} steps of {batch}: {data}"
