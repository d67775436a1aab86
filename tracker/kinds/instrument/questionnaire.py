"""A questionnaire that another kind of run gives to a model while it trains that model."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tracker.core.jobs import Computed, Job
from tracker.core.messages import warn
from tracker.core.resolver import Resolver
from tracker.core.rows import Row
from tracker.engine.instruments.readings import Reading
from tracker.errors import InputError
from tracker.kinds.instrument.compute.records import score
from tracker.kinds.instrument.spec.jobs import job_for
from tracker.kinds.instrument.spec.resolved import ResolvedInstrument
from tracker.kinds.instrument.spec.resolver import InstrumentResolver


class Questionnaire(NamedTuple):
    """A planned questionnaire. `job` is the instrument run of the model before any training."""

    job: Job

    @property
    def spec(self) -> ResolvedInstrument:
        return ResolvedInstrument.of_job(self.job)

    def read(self, inputs: Mapping[str, Any], model: Any, tokenizer: Any) -> list[Reading]:
        """Put every question to a model that is loaded already."""
        from tracker.models.local import LocalReader

        spec, hints = self.spec, self.job.hints
        reader = LocalReader(
            model, tokenizer, hints.get("batch_size"), hints.get("share_prefixes", True)
        )
        asked = spec.questions(inputs[spec.instrument.id])
        return [reading for part in reader.read(asked, spec.reader.asking) for reading in part]

    def run(
        self, inputs: Mapping[str, Any], readings: Sequence[Any], trained: Row | None
    ) -> tuple[Job, Computed]:
        """The instrument run for some readings.

        `trained` is None before any training. Otherwise it has the name of the folder of the
        training's `weights`, the `round`, the `revision` of that round's files, `lora`, and the
        `series` by which comparisons call the training.
        """
        spec, hints = self.spec, self.job.hints
        instrument = inputs[spec.instrument.id]
        job = self.job._replace(hints={key: hints.get(key) for key in ("path", "step", "series")})
        if trained:
            reader = spec.reader.to_json()
            base = {"base_model": reader["model"], "base_revision": reader["revision"]}
            reader["retrained"] = base | {key: trained[key] for key in ("weights", "round")}
            reader |= base if trained["lora"] else {}
            reader["model"] += f"+retrained-{trained['weights'][:6]}"
            reader["revision"] = trained["revision"]
            spec = spec.changed(reader=reader).with_names(spec.names.to_json())
            job = job_for(spec, instrument, {"series": trained["series"]})
        return job, score(spec, instrument, [Reading(*each) for each in readings], job)


def plan(keys: Row, parent: Resolver) -> Questionnaire:
    """Check the keys of an instrument spec. Its instrument is added to the parent's inputs."""
    resolver = InstrumentResolver(parent.folder, parent.address)
    job = resolver.resolve(keys)
    if job.error:
        raise InputError(job.error)
    own = ResolvedInstrument.of_job(job).instrument.id
    parent.inputs.setdefault(own, resolver.inputs[own])
    for warning in resolver.warnings():
        warn(warning)
    return Questionnaire(job)
