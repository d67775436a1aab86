"""What `model.method = "dpo"` asks of the rest of a spec, and its defaults."""

from typing import Any

from tracker.core.rows import Row
from tracker.errors import InputError
from tracker.kinds.landscape.spec.rules import RULES
from tracker.kinds.retraining.learners.base import LEARNERS, LoopSpec

BETA = 0.5
LEARNING_RATE, LORA_LEARNING_RATE = 1e-5, 3e-4

_DPO = 'model.method = "dpo"'
_REINFORCEMENT = ("rlhf", "ppo", "grpo", "rloo", "rl", "reinforce")
_INSTEAD = (
    "DPO has the same optimum as RLHF with one reward model, and `kl` at the top of the spec adds "
    "a penalty on leaving the starting model. To measure a training of your own, such as TRL's "
    "GRPO, use TrackerCallback"
)


def known_method(given: Any) -> Any:
    """Tell a user who names a method of reinforcement learning what comes nearest to it."""
    if (name := str(given).strip().lower()) in _REINFORCEMENT:
        raise ValueError(f'the methods are "sft" and "dpo". {_INSTEAD}')
    return name


def refuse_guesses(point: Row) -> None:
    """Point to DPO's keys if a spec has them, or a method's name, in another place."""
    model = point.get("model")
    own = model if isinstance(model, dict) else {}
    places = {
        "rule": point.get("rule"),
        "method": point.get("method"),
        "model.type": own.get("type"),
    }
    for key, given in places.items():
        name = str(given).strip().lower()
        if name in ("sft", "dpo", *_REINFORCEMENT) and name not in {*RULES, *LEARNERS}:
            nearest = "" if name in ("sft", "dpo") else f" {_INSTEAD}."
            raise InputError(
                f'{key} = "{name}" names a method of training. That is model.method, "sft" or '
                f'"dpo", with model.type = "transformers".{nearest}'
            )
    known = LEARNERS.get(str(own.get("type")).strip().lower())
    if "beta" in point or ("beta" in own and known and "beta" not in known.model_fields):
        raise InputError(
            f'beta belongs in [model], with model.type = "transformers" and {_DPO}. For any model, '
            "`temperature` sets the size of a step, and `kl` weighs a penalty on leaving the start"
        )


def top_level_keys(spec: LoopSpec) -> Row:
    """Refuse what has no meaning for pairs, and give the resolved `rule` and `k`."""
    from tracker.engine.groups.reward_rule import RewardRule

    rule = spec.rule if "rule" in spec.model_fields_set else "pooled"
    if rule == "own" or not issubclass(RULES[rule], RewardRule):
        raise InputError(
            f'rule = "{rule}" has no meaning with {_DPO}, which fits one reward to all pairs. If '
            'each group picks the winners of its own pairs, that is rule = "pooled", the default '
            'here. "maxmin", "mean" and "nash" work too'
        )
    if spec.choice == "best":
        raise InputError(
            f'choice = "best" has no forecast with {_DPO}: if the better reply always wins, the '
            "optimum of DPO is infinitely far away. For nearly sure choices, lower `temperature`"
        )
    if spec.k not in (None, 2):
        raise InputError(f"k = {spec.k}, but {_DPO} compares two replies at a time. Remove `k`")
    if spec.real_share:
        raise InputError(
            f"real_share adds single examples to the picks, but {_DPO} trains on pairs. To hold "
            "the model near its start, use `kl`"
        )
    if spec.data == "accumulate":
        raise InputError(
            f'data = "accumulate" does not work with {_DPO}, which trains each round against the '
            "model that drew its pairs. To hold the model near its start, use `kl`"
        )
    return {"rule": rule, "k": None}
