"""Training a model that can be saved, with a checkpoint and any questionnaire after each round."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from tracker.core.jobs import Computed, Context, Job
from tracker.core.messages import say, warn
from tracker.core.rows import Row
from tracker.engine.instruments.readings import Reading
from tracker.engine.retraining.rounds import Retraining
from tracker.errors import TrackerError, TrainingError
from tracker.kinds.instrument.questionnaire import Questionnaire
from tracker.kinds.retraining.compute import band_records, records, watching
from tracker.kinds.retraining.learners.base import Setting
from tracker.kinds.retraining.rewards.base import reward_type
from tracker.kinds.retraining.rewards.rescoring import change_of
from tracker.kinds.retraining.rewards.samples import token_rows, tokens_of
from tracker.kinds.retraining.rewards.scoring import Scorer
from tracker.kinds.retraining.spec.resolved import ResolvedRetraining
from tracker.kinds.retraining.store.checkpoints import Checkpoints, SavedRound, SavedRun
from tracker.models.sources import folder_revision


class Training:
    """One run of a learner that can be saved.

    It resumes from the last sound round on this machine, if its rewards still score that alike.
    """

    def __init__(
        self, spec: ResolvedRetraining, setting: Setting, untrained: dict[str, list[Reading]]
    ) -> None:
        """`untrained` caches, from run to run, the readings of models before any training."""
        self._spec, self._setting, self._untrained = spec, setting, untrained
        self._loop, self._due = spec.loop(), spec.questionnaire_rounds
        self._saved = Checkpoints(setting.hints["weights_id"], setting.hints["keep"])
        self.journal = SavedRun()
        self.device: str | None = None

    @property
    def _questionnaire(self) -> Questionnaire:
        return self._setting.hints["questionnaire"]

    def run(self, score: Scorer, context: Context) -> Retraining:
        """Train in the lineage's first folder that has no rounds of a reward that has changed."""
        first, others = self._saved.id, count(2)
        while True:
            with self._saved.locked():
                if not (change := _changed_reward(self._saved.longest_journal(), score)):
                    with self._naming_the_saved_rounds():
                        return self._train(score, context)
            say(f"{context.job.name}: saved rounds are not resumed, because {change}.")
            self._saved = Checkpoints(f"{first}-{next(others)}", self._setting.hints["keep"])

    @contextmanager
    def _naming_the_saved_rounds(self) -> Iterator[None]:
        """Add to a failure of the training how to get the rounds that were finished before it."""
        try:
            yield
        except TrainingError as error:
            if (last := len(self.journal.rounds) - 1) < 0:
                raise
            raise TrackerError(
                f"{error}. The run is saved up to round {last:,}: launching this run alone with "
                f"--set rounds={last} stores that much, with no more training"
            ) from None

    def _train(self, score: Scorer, context: Context) -> Retraining:
        self.journal = journal = self._saved.latest(self._loop.rounds, self._can_resume)
        done = len(journal.rounds)
        if done:
            say(f"{context.job.name}: going on from round {done - 1}, which was saved")
        weights = self._saved.folder(done - 1) if journal.weights else None
        learner: Any = self._spec.learner.make(self._setting._replace(saved=weights))
        self.device = getattr(learner, "device", None)
        score.spacing = partial(self._spec.learner.spacing, self._spec.model, learner)
        retraining = Retraining(learner, score, self._loop, [each.batch for each in journal.rounds])
        score.finished, alarms = retraining.rounds, watching.Alarms(self._loop)
        with context.progress(self._loop.rounds + 1 - done, "rounds") as advance:
            for each in retraining:
                if is_new := each.t >= done:
                    journal.rounds.append(
                        SavedRound(each.batch, each.loss, score.spacing(each.batch))
                    )
                # The loaded model is that of the last saved round, so it can still be read.
                if is_new or (each.t == done - 1 and self._needs_reading(each.t, journal)):
                    self._save(each.t, learner)
                start = retraining.forecast.start
                context.log(each.t, watching.points(each, start, score.names))
                for words in alarms(retraining.rounds):
                    warn(f"{context.job.name}: {words}")
                for made in retraining.bands:
                    if is_new and made.made_at == each.t < self._loop.rounds:
                        band_records.announce(made, start, score.names, context)
                advance(int(is_new), watching.gains(each, start, score.names))
        self._saved.finish(self._loop.rounds, journal)
        return retraining

    def result(self, job: Job, retraining: Retraining, score: Scorer) -> Computed:
        """Build the rows of the finished run, with its tokens and its questionnaires."""
        job = job._replace(hints={**job.hints, "weights_id": self._saved.id})
        found = records.of_rounds(
            job, self._spec, self._loop, retraining, score.prompts, self.journal.losses
        )
        return replace(
            found,
            rows=found.rows | _tokens(retraining, score),
            machine={"device": self.device},
            child_runs=self._child_runs(job.name),
        )

    def _child_runs(self, name: str) -> dict[int, tuple[Job, Computed]]:
        """The instrument run of each round that had the questionnaire."""
        found = {}
        for t in self._due:
            read = self.journal.readings[self._key(t)]
            trained = {
                "weights": self._saved.id,
                "round": t,
                "revision": read["revision"],
            }
            trained["series"] = re.sub(r" (rounds|read_every)=\d+", "", name)
            trained["lora"] = bool(self._spec.model.get("lora_rank"))
            job, computed = self._questionnaire.run(
                self._setting.inputs, read["readings"], trained if t else None
            )
            found[t] = (
                job,
                replace(computed, machine={"device": self.device}, seconds=read.get("seconds")),
            )
        return found

    def _key(self, t: int) -> str:
        return f"{self._questionnaire.job.identity} {t}"

    def _needs_reading(self, t: int, journal: SavedRun) -> bool:
        """Whether round t is due for the questionnaire, and the journal has no readings of it."""
        return t in self._due and self._key(t) not in journal.readings

    def _can_resume(self, t: int, journal: SavedRun) -> bool:
        """Whether the run can resume from a saved round, with no need of an earlier model."""
        finished = (
            t == self._loop.rounds
            and self._setting.hints["keep"] == "none"
            and not self._needs_reading(t, journal)
        )
        return (finished or t == 0 or bool(journal.weights)) and not any(
            self._needs_reading(n, journal) for n in range(t)
        )

    def _save(self, t: int, learner: Any) -> None:
        with self._saved.writing(t, self.journal, learner.save) as folder:
            if self._needs_reading(t, self.journal):
                start = time.perf_counter()
                readings = self._untrained.get(self._key(t)) or self._questionnaire.read(
                    self._setting.inputs, learner.model, learner.tokenizer
                )
                if t == 0:
                    self._untrained[self._key(t)] = readings
                self.journal.readings[self._key(t)] = {
                    "readings": readings,
                    "seconds": time.perf_counter() - start,
                    "revision": folder_revision(folder) if t else None,
                }


def _tokens(retraining: Retraining, score: Scorer) -> dict[str, list[Row]]:
    """The samples' tokens, which are stored if a reward may need them to score again."""
    if all(reward_type(keys).is_fixed for keys in score.rewards):
        return {}
    batches = {records.REAL: retraining.examples} if retraining.examples else {}
    batches |= {each.t: each.batch for each in retraining.rounds}
    rows = token_rows((t, tokens_of(batch, score.spacing(batch))) for t, batch in batches.items())
    return {"sample_tokens": rows} if rows else {}


def _changed_reward(journal: SavedRun, score: Scorer) -> str | None:
    """Say which reward no longer gives the scores in a journal, if any."""
    if not score.rewards:
        return None
    rounds = [
        (score.samples(t, batch, tokens_of(batch, spacing)), batch.rewards)
        for t, (batch, _, spacing) in enumerate(journal.rounds)
        if batch.rewards is not None
    ]
    for n, name in enumerate(score.names):
        if change := change_of(score, n, [(samples, own[:, n]) for samples, own in rounds]):
            return f"the reward of the group {name!r} has changed: {change}"
    return None
