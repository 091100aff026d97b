"""Lock a recipe's folders, then become the script that runs its stages, which keeps the locks."""

import os
import signal
import sys

from espnet_speechgpt.bin.errors import user_facing
from espnet_speechgpt.bin.stage import parse_options
from espnet_speechgpt.recipe.locks import lock_run
from espnet_speechgpt.recipe.stages import STAGES, is_selected


def main(script: str, *words: str) -> None:
    options = parse_options(list(words))
    with user_facing():
        locks = lock_run(options)
        for lock in locks:
            os.set_inheritable(lock.fileno(), True)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them
            signal.signal(number, signal.SIG_DFL)
        stages = " ".join(str(number) for number in STAGES if is_selected(number, options))
        os.execvpe(
            "bash", ["bash", script, *words], os.environ | {"SPEECHGPT_STAGES": f" {stages} "}
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
