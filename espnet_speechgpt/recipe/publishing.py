"""Stage 15: the model on the Hub, with its card."""

import logging
from typing import Any

from espnet_speechgpt.instruct.settings import SampleSettings
from espnet_speechgpt.recipe.evaluating import scores_so_far
from espnet_speechgpt.recipe.plan import Plan, model_in
from espnet_speechgpt.zoo.card import write_card
from espnet_speechgpt.zoo.folder import ModelFolder
from espnet_speechgpt.zoo.upload import upload

log = logging.getLogger(__name__)


def card(plan: Plan) -> str:
    model, repo = ModelFolder(model_in(plan.model)), plan.options.hf_repo
    scored = scores_so_far(plan, repo)
    stages = [*["vocoder"] * plan.trains_vocoder, *plan.lm_stages]
    training = {name: plan.training_configs[name] for name in stages}
    if plan.lm_stages:
        # Only these, as others hold paths and commands.
        rows = {*plan.lm_stages, *([] if plan.reuse.lm else ["layers", "prune_vocabulary"])}
        shown: dict[str, Any] = dict.fromkeys([*SampleSettings.model_fields, "reply_format"], True)
        shown |= {stage: {"pair_passes", "dialogue_passes", "replay"} for stage in plan.lm_stages}
        training["tokens"] = plan.token_settings.model_dump(include=rows)
        training["instruct"] = plan.instruct_settings.model_dump(include=shown)
    results = scored.markdown().removeprefix("# Results") if scored.sets else ""
    return write_card(model, repo, plan.card_settings, results, training)


def show_card(plan: Plan) -> None:
    log.info("would upload to %s", plan.options.hf_repo)
    if plan.model.done:
        print(card(plan))


def publish(plan: Plan) -> None:
    options = plan.options
    address = upload(model_in(plan.model), card(plan), options.hf_repo, options.hf_private)
    log.info("the model is at %s", address)
