"""A training's configuration, as the parameters of its run."""

import re
from collections.abc import Sized
from typing import Any

from tracker.core.rows import Row
from tracker.core.secrets import is_secret, masked
from tracker.core.text import digest
from tracker.kinds.external.values import as_table

# A training may be resumed with other values of these, and is still the same training.
_FREE_TO_CHANGE = re.compile(
    r"max_steps|num_train_epochs|output_dir|run_name|project|report_to|disable_tqdm|push_to_hub"
    r"|resume_from_checkpoint|restore_callback_states_from_checkpoint|local_rank|do_\w+"
    r"|(logging|log|save|eval|hub|ddp|dataloader|trackio|vllm_server)_\w+|per_device_eval_\w+"
)


def arguments(args: Any) -> Row:
    """The Trainer's arguments, without its access tokens."""
    found = args.to_dict()
    for name in [name for name in found if name.endswith("_token")]:
        value = getattr(args, name)  # `to_dict` hides `eos_token` as it does `hub_token`
        found[name] = None if is_secret(name, value) else value
    return {name: value for name, value in found.items() if value is not None}


def of_training(args: Any, model: Any, loader: Any) -> Row:
    """The arguments, the model's configuration and that of any adapter."""
    found = arguments(args) | _size(loader)
    if hasattr(getattr(model, "config", None), "to_dict"):
        own = {k: v for k, v in model.config.to_dict().items() if k not in ("id2label", "label2id")}
        found |= {"model": own.pop("_name_or_path", "") or type(model).__name__}
        found |= {"model_config": own}
    if adapters := getattr(model, "peft_config", None):
        found["peft"] = adapters.get("default", adapters)
    return found


def fingerprint(args: Any, loader: Any, params: Row) -> str:
    """A hash that is equal for a training and for its resumption."""
    own = {k: v for k, v in arguments(args).items() if not _FREE_TO_CHANGE.fullmatch(k)}
    return digest([as_table(masked(own | _size(loader)), "the arguments", described=True), params])


def _size(loader: Any) -> Row:
    data = getattr(loader, "dataset", None)
    return {"train_examples": len(data)} if isinstance(data, Sized) else {}
