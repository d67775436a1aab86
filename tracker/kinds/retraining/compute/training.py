"""Running the loop for a model that takes long: saving each round, and giving its questionnaire."""

import re
import time
from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from typing import Any

from tracker.core.jobs import Computed, Context, Job
from tracker.core.messages import say
from tracker.engine.retraining.params import Loop
from tracker.engine.retraining.rounds import Retraining
from tracker.kinds.retraining.learners.base import LearnerType, Setting
from tracker.kinds.retraining.rewards.rescoring import change_of
from tracker.kinds.retraining.rewards.samples import tokens_of
from tracker.kinds.retraining.rewards.scoring import Scorer
from tracker.kinds.retraining.store.checkpoints import Checkpoints, Journal
from tracker.models.sources import folder_revision


class Training:
    """One run of a learner that can be saved.

    It resumes from the last sound round on this machine, if its rewards still score that alike.
    """

    def __init__(
        self, type_: type[LearnerType], setting: Setting, loop: Loop, before: dict[str, Any]
    ) -> None:
        """`before` lasts from run to run, and holds the readings of models before any training."""
        self._type, self._setting, self._loop, self._before = type_, setting, loop, before
        self._saved = Checkpoints(setting.hints["weights_id"], setting.hints["keep"])
        self._questionnaire: Any = setting.hints.get("questionnaire")
        every = setting.spec.get("read_every")
        self._due = sorted({*range(0, loop.rounds, every), loop.rounds}) if every else []
        self.journal = Journal()
        self.device: str | None = None

    @property
    def weights_id(self) -> str:
        """The folder that holds its checkpoints."""
        return self._saved.id

    def run(self, score: Scorer, context: Context) -> Retraining:
        """Train in the lineage's first folder that has no rounds of a reward that has changed."""
        first, others = self._saved.id, count(2)
        while True:
            with self._saved.held():
                if not (change := _changed_reward(self._saved.any_journal(), score)):
                    return self._train(score, context)
            say(f"{context.job.name}: saved rounds are not resumed, because {change}.")
            self._saved = Checkpoints(f"{first}-{next(others)}", self._setting.hints["keep"])

    def _train(self, score: Scorer, context: Context) -> Retraining:
        self.journal = journal = self._saved.latest(self._loop.rounds, self._suffices)
        done = len(journal.batches)
        if done:
            say(f"{context.job.name}: going on from round {done - 1}, which was saved")
        weights = self._saved.folder(done - 1) if journal.weights else None
        learner: Any = self._type.make(self._setting._replace(saved=weights))
        self.device = getattr(learner, "device", None)
        if self._setting.keys["type"] == "transformers":
            score.tokenizer = learner.tokenizer
        retraining = Retraining(learner, score, self._loop, list(journal.batches))
        score.finished = retraining.rounds
        with context.progress(self._loop.rounds + 1 - done, "rounds") as advance:
            for each in retraining:
                if is_new := each.t >= done:
                    journal.batches.append(each.batch)
                    journal.losses.append(each.loss)
                    journal.spacing.append(score.spacing(each.batch))
                # The model at hand is that of the last saved round, which can still be read.
                if is_new or (each.t == done - 1 and self._lacks(each.t, journal)):
                    self._save(each.t, learner)
                advance(int(is_new))
        self._saved.finish(self._loop.rounds, journal)
        return retraining

    def child_runs(self, inputs: Mapping[str, Any], name: str) -> dict[int, tuple[Job, Computed]]:
        """The instrument run of each round that had the questionnaire."""
        found = {}
        for t in self._due:
            read = self.journal.readings[self._key(t)]
            trained = {
                "weights": self.weights_id,
                "round": t,
                "revision": read["revision"],
            }
            trained["series"] = re.sub(r" (rounds|read_every)=\d+", "", name)
            trained["lora"] = "lora_rank" in self._setting.keys
            job, computed = self._questionnaire.run(
                inputs, read["readings"], trained if t else None
            )
            found[t] = (
                job,
                replace(computed, machine={"device": self.device}, seconds=read.get("seconds")),
            )
        return found

    def _key(self, t: int) -> str:
        return f"{self._questionnaire.job.identity} {t}"

    def _lacks(self, t: int, journal: Journal) -> bool:
        """Whether round t is due for the questionnaire, and the journal has no readings of it."""
        return t in self._due and self._key(t) not in journal.readings

    def _suffices(self, t: int, journal: Journal) -> bool:
        """Whether the run can go on from a saved round, with no need of an earlier model."""
        finished = (
            t == self._loop.rounds
            and self._setting.hints["keep"] == "none"
            and not self._lacks(t, journal)
        )
        return (finished or t == 0 or bool(journal.weights)) and not any(
            self._lacks(n, journal) for n in range(t)
        )

    def _save(self, t: int, learner: Any) -> None:
        with self._saved.writing(t, self.journal, learner.save) as folder:
            if self._lacks(t, self.journal):
                start = time.perf_counter()
                readings = self._before.get(self._key(t)) or self._questionnaire.read(
                    self._setting.inputs, learner.model, learner.tokenizer
                )
                if t == 0:
                    self._before[self._key(t)] = readings
                self.journal.readings[self._key(t)] = {
                    "readings": readings,
                    "seconds": time.perf_counter() - start,
                    "revision": folder_revision(folder) if t else None,
                }


def _changed_reward(journal: Journal, score: Scorer) -> str | None:
    """Say which reward no longer gives the scores in a journal, if any."""
    if not score.rewards:
        return None
    rounds = [
        (score.samples(t, batch, tokens_of(batch, spacing)), batch.rewards)
        for t, (batch, spacing) in enumerate(zip(journal.batches, journal.spacing, strict=True))
        if batch.rewards is not None
    ]
    for n, name in enumerate(score.names):
        if change := change_of(score, n, [(samples, own[:, n]) for samples, own in rounds]):
            return f"the reward of the group {name!r} has changed: {change}"
    return None
