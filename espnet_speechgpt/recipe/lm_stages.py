"""The LM stages, an entry each. Their options, settings, data and training follow from it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

from espnet_speechgpt.instruct.settings import ChainMix, CrossModalMix, StageMix
from espnet_speechgpt.model.rows import RowSettings
from espnet_speechgpt.prompt.conversation import Conversation

if TYPE_CHECKING:
    from espnet_speechgpt.recipe.stages.mixer import Mixer


@dataclass(frozen=True, eq=False)
class LmStage[M: StageMix]:
    name: str  # of its options, its settings and its results
    number: int  # of the recipe stage. Those that share one run in the order of `LM_STAGES`
    title: str
    mix: M  # the defaults of its settings in `instruct`
    data: Callable[["Mixer", M], Iterator[Conversation]]  # what it trains on
    unlabelled: bool = False  # that is speech alone, from --lm1_set
    rows: RowSettings = RowSettings()  # noqa: RUF009  # the defaults of its settings in `tokens`
    keeps_ctc: bool = False  # its objective has the CTC side loss, if the stage before had
    trains_new_rows: bool = True  # under LoRA too
    optional: bool = True  # it runs only when it has a config


MODALITY_ADAPTATION = LmStage(
    "lm1",
    9,
    "LM stage 1, modality adaptation",
    StageMix(),
    data=lambda mixer, mix: mixer.unlabelled(1),
    unlabelled=True,
    rows=RowSettings(length=2048),
)
CROSS_MODAL = LmStage(
    "lm2",
    10,
    "LM stage 2, cross-modal instructions",
    CrossModalMix(),
    data=lambda mixer, mix: chain(
        mixer.dialogues(),
        mixer.pairs(mix.pair_passes),
        mixer.spliced(mix.spliced_passes),
        mixer.unlabelled(mixer.unlabelled_passes()),
        mixer.text_only(mix.text_data),
    ),
    optional=False,
)
CHAIN_OF_MODALITY = LmStage(
    "lm3",
    11,
    "LM stage 3, chain of modality",
    ChainMix(),
    data=lambda mixer, mix: mixer.dialogues_with_replay(mix.replay),
    keeps_ctc=True,
    trains_new_rows=False,
)
LM_STAGES: list[LmStage] = [MODALITY_ADAPTATION, CROSS_MODAL, CHAIN_OF_MODALITY]
