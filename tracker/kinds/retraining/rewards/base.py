"""The types of reward with which a group can score texts.

A type is a pydantic model of a group's `reward` table. The least that a new one needs is `make`.
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, ClassVar

from pydantic import Field

from tracker.core.registry import VERSION_KEY, Registry
from tracker.core.rows import Row
from tracker.core.secrets import MASK
from tracker.core.text import to_json
from tracker.kinds.retraining.rewards.calling import call
from tracker.kinds.retraining.rewards.samples import Samples
from tracker.specs.planning import Planning
from tracker.specs.validation import Name, Real, Strict

Reward = Callable[..., Any]  # from texts and their prompts, or from TRL's keywords, to numbers
Scoring = Callable[[Samples], Any]

REWARDS: Registry[type["RewardType"]] = Registry(
    "reward.type",
    "tracker.rewards",
    f"{__name__}:RewardType",
    {
        "length": f"{__name__}:Length",
        "classifier": "tracker.kinds.retraining.rewards.classifier:Classifier",
        "function": "tracker.kinds.retraining.rewards.functions:Function",
    },
)

FINGERPRINT = "fingerprint"


class RewardType(Strict):
    """One value of `reward.type`. Its keys are part of a run's identity."""

    type: str
    # In a stored spec, it tells apart rewards of the same keys that gave other scores. A launch
    # works it out anew.
    fingerprint: Annotated[Name | None, Field(exclude=True)] = None

    result_version: ClassVar[int] = 1  # a plug-in raises it when a correction changes rewards
    pinned: ClassVar[bool] = False  # whether its keys name, by content, all the files that it reads
    has_unit: ClassVar[bool] = True  # without one, a group's temperature defaults to "sd"
    is_code: ClassVar[bool] = True  # whether it is a user's code, which may read a prompt's columns
    is_fixed: ClassVar[bool] = False  # whether a text's reward depends on nothing but its keys

    def resolve(self, planning: Planning) -> tuple[Row, Row]:
        """Its keys as they are hashed, and hints, such as a path, that change no reward."""
        return self.model_dump(mode="json"), {}

    @classmethod
    def make(cls, keys: Row, hints: Row) -> Reward:
        """Make the function that gives a number to each text."""
        raise NotImplementedError

    @classmethod
    def wants(cls, keys: Row) -> str:
        """For the report: which texts a group with this reward prefers."""
        return f"texts that the reward {keys['type']} scores highly"

    @classmethod
    def scoring(cls, keys: Row, hints: Row) -> Scoring:
        """Make the reward as a function of whole samples."""
        return partial(call, cls.make(keys, hints))

    @classmethod
    def unavailable_reason(cls, keys: Row, options: Row) -> str | None:
        """For verifying: why this reward cannot or may not be computed here."""
        return f"the keys of the reward {keys['type']} are masked" if has_secrets(keys) else None

    @classmethod
    def is_checked(cls, keys: Row, hints: Row) -> bool:
        """Whether stored samples are scored again before their run is reused or resumed."""
        return not cls.is_fixed

    @classmethod
    def precision(cls, keys: Row) -> float:
        """How far other hardware may move a reward, as a share of the rewards' spread."""
        return 2e-3


class Length(RewardType):
    """Minus the distance of a text's length, in words, from the `target`."""

    target: Annotated[Real, Field(ge=0, le=1e9)]

    is_code, is_fixed = False, True

    @classmethod
    def make(cls, keys: Row, hints: Row) -> Reward:
        return lambda texts, prompts: [-abs(len(text.split()) - keys["target"]) for text in texts]

    @classmethod
    def wants(cls, keys: Row) -> str:
        return f"texts of {keys['target']:g} words: each word more or fewer costs 1"


def reward_type(keys: Row) -> type[RewardType]:
    """The type of a resolved reward. If its plug-in is missing, the base class stands in."""
    return REWARDS.get(keys["type"]) or RewardType


def has_secrets(keys: Row) -> bool:
    """Whether some of a plug-in's stored keys are masked, so that they cannot be used again."""
    return VERSION_KEY in keys and MASK in to_json(keys)
