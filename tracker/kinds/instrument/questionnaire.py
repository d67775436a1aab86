"""A questionnaire that another kind of run gives to a model while it trains that model."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tracker.core.jobs import Computed, Job
from tracker.core.messages import warn
from tracker.core.resolver import Resolver
from tracker.core.rows import Row
from tracker.engine.instruments.readings import Reading
from tracker.errors import InputError
from tracker.kinds.instrument.compute.records import score
from tracker.kinds.instrument.spec import resolved as names
from tracker.kinds.instrument.spec.resolver import InstrumentResolver, job_for
from tracker.kinds.instrument.store.readings import asking_of, questions_of


class Questionnaire(NamedTuple):
    """`job` is the ordinary instrument run of the model before any training."""

    job: Job

    def read(self, inputs: Mapping[str, Any], model: Any, tokenizer: Any) -> list[Reading]:
        """Put every question to a model that is loaded already."""
        from tracker.models.local import LocalReader

        spec, hints = json.loads(self.job.spec), self.job.hints
        reader = LocalReader(
            model, tokenizer, hints.get("batch_size"), hints.get("share_prefixes", True)
        )
        asked = questions_of(spec, inputs[spec["instrument"]["id"]])
        return [reading for part in reader.read(asked, asking_of(spec)) for reading in part]

    def run(
        self, inputs: Mapping[str, Any], readings: Sequence[Any], trained: Row | None
    ) -> tuple[Job, Computed]:
        """The instrument run for some readings.

        `trained` is None before any training. Otherwise it has the name of the folder of the
        training's `weights`, the `round`, the `revision` of that round's files, `lora`, and the
        `series` by which comparisons call the training.
        """
        spec = json.loads(self.job.spec)
        own, job = (
            spec["instrument"]["id"],
            self.job._replace(
                hints={key: self.job.hints.get(key) for key in ("path", "step", "series")}
            ),
        )
        if trained:
            reader = spec["reader"]
            base = {"base_model": reader["model"], "base_revision": reader["revision"]}
            reader["retrained"] = base | {key: trained[key] for key in ("weights", "round")}
            reader |= base if trained["lora"] else {}
            reader["model"] += f"+retrained-{trained['weights'][:6]}"
            reader["revision"] = trained["revision"]
            spec = names.named(spec, spec.get("names", {}))
            job = job_for(spec, inputs[own], own, {"series": trained["series"]})
        return job, score(spec, inputs[own], [Reading(*each) for each in readings], job)


def plan(keys: Row, parent: Resolver) -> Questionnaire:
    """Check the keys of an instrument spec. Its instrument is added to the parent's inputs."""
    resolver = InstrumentResolver(parent.folder, parent.address)
    job = resolver.resolve(keys)
    if job.error:
        raise InputError(job.error)
    own = json.loads(job.spec)["instrument"]["id"]
    parent.inputs.setdefault(own, resolver.inputs[own])
    for warning in resolver.warnings():
        warn(warning)
    return Questionnaire(job)
