"""What a run's two forecasts cost, beside a round of a very small language model."""

from dataclasses import replace

import numpy as np

from benchmarks.measure import race, report
from tracker.engine.groups.params import Curation, Group
from tracker.engine.numerics import Floats
from tracker.engine.retraining.bands import bands
from tracker.engine.retraining.learner import Batch
from tracker.engine.retraining.params import STEPS, Loop
from tracker.engine.retraining.rounds import Retraining
from tracker.models.sources import Source
from tracker.models.text_learner import TextLearner

SAMPLES, ROUNDS = 128, 6
CURATION = Curation(((0, (0.8, 0.2)),))
RULES = {
    "own": CURATION,
    "own, k = 4": replace(CURATION, k=4),
    "pooled": replace(CURATION, rule="pooled"),
    "maxmin": replace(CURATION, rule="maxmin"),
    "dpo": replace(CURATION, rule="pooled", beta=0.5),
    "dpo, maxmin": replace(CURATION, rule="maxmin", beta=0.5),
}


def _rewards(batch: Batch) -> Floats:
    """Lengths in characters, of which there are enough to fill every cell."""
    return -np.abs(np.array([[len(text)] for text in batch.texts]) - [20.0, 60.0]) / 5


def run() -> None:
    keys = {"dtype": "float32", "chat": False, "max_tokens": 20, "stop": [".", "!", "?", "\n"]}
    keys |= {"temperature": 1, "top_p": 1, "learning_rate": 1e-5, "epochs": 1, "batch_size": 16}
    writer = TextLearner(Source("EleutherAI/pythia-14m"), keys, ["Yesterday I"], "cpu", 0)
    loop = Loop(CURATION, (Group(2.0, good=-1.0),) * 2, 2, SAMPLES, SAMPLES)
    rounds = list(pilot := Retraining(writer, _rewards, loop))
    start, rng = pilot.forecast.start, np.random.default_rng(0)
    (a_round,) = race(lambda: writer.fit(writer.draw(SAMPLES, rng), rng), rounds=2)
    for name, curation in RULES.items():
        own = replace(loop, curation=curation, steps=STEPS)
        (both,) = race(lambda own=own: [bands(start, own, rounds[:n]) for n in (1, 3)], rounds=3)  # type: ignore[misc]
        detail = f"{both:.2f} s for both forecasts, and {a_round:.2f} s a round"
        work = f"bands in a run of {ROUNDS} rounds of pythia-14m, under {name}"
        report(work, both / (ROUNDS * a_round), "of each round", detail, most=0.25)
