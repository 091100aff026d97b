"""Opening transformers checkpoints, so that a missing weight is an error and not a random one."""

from pathlib import Path
from typing import Any


def read_config(name: str | Path) -> Any:
    from transformers import AutoConfig

    try:
        return AutoConfig.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"{name} is not a usable model folder or Hub name: {cause}") from None


def load_pretrained(auto_class: Any, name: str | Path, **options: Any) -> Any:
    from safetensors import SafetensorError

    try:
        model, report = auto_class.from_pretrained(
            name, output_loading_info=True, trust_remote_code=False, **options
        )
    except SafetensorError as error:
        raise ValueError(f"the weights in {name} are damaged: {error}") from None
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"{name} lacks {len(missing)} weights, such as {missing[0]}")
    return model
