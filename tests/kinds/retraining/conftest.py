import pytest

from tracker.kinds.retraining.learners.base import LEARNERS
from tracker.kinds.retraining.rewards.base import REWARDS


@pytest.fixture
def parrot():
    """Makes the spec of a run of the learners in parrots.py, with one group, `g`."""
    entries = [(LEARNERS, "Repeating"), (LEARNERS, "Saving"), (REWARDS, "Letter")]
    entries += [(LEARNERS, "Hosted"), (REWARDS, "Judge")]
    for registry, name in entries:
        registry.register(name.lower(), f"tests.kinds.retraining.parrots:{name}")

    def make(function="rewards.py:score", model="repeating", reward=None, **keys):
        groups = {"g": {"reward": reward or {"type": "function", "function": function}}}
        own = {"name": "p", "kind": "retraining", "rounds": 3, "samples": 64}
        return own | {"model": {"type": model}, "groups": groups} | keys

    yield make
    for registry, name in entries:
        registry.unregister(name.lower())
