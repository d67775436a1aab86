"""A run's row of `instrument_run`, which tells apart its model, treatment and way of asking.

A treatment is a persona, an adapter, further training or a steering vector. Runs that differ in the
treatment alone can be compared with the untreated one. Comparisons find them by these hashes:

    subject_id      the same model, before any treatment
    asking_id       the same way of asking
    unsteered_id    the same in all but steering
    variant_id      the same in all but wording, answer style and frames
    vector_id       the doses of one steering vector
    dosing_id       a steering vector and its controls
"""

from collections.abc import Mapping, Sequence
from typing import Any

from tracker.core.rows import Row
from tracker.core.text import digest, to_json
from tracker.engine.instruments.instrument import Instrument
from tracker.kinds.instrument.readers.base import abbreviate
from tracker.kinds.instrument.spec.jobs import settings_words
from tracker.kinds.instrument.spec.resolved import ResolvedInstrument, default_persona_name

# These settings say which model it was, and not how it was asked.
_MODEL_KEYS = (
    *("model", "revision", "base_url", "data", "base_model", "base_revision"),
    *("quantization", "begun_reply", "retrained", "served"),
)
_TREATMENT_KEYS = ("system", "steering")
_COPIED = """revision base_url dtype answer_style system temperature top_p seed continues
    base_model base_revision"""


def run_row(
    spec: ResolvedInstrument,
    instrument: Instrument,
    hints: Mapping[str, Any],
    served: Sequence[Any],
) -> Row:
    """All columns that need no scoring. `served` is what a server's replies said of their model."""
    reader, given = spec.reader, spec.reader.to_json()
    settings, asking = reader.without(*_MODEL_KEYS), reader.without(*_MODEL_KEYS, *_TREATMENT_KEYS)
    rest = [spec.frames, spec.audit, spec.prompt_version, *[spec.items] * bool(spec.items)]
    behind_the_name = [each for each in (reader.served, served) if each]
    variant = reader.without("wording", "answer_style", "begun_reply")

    def in_words(keys: Row) -> str:
        return " ".join([reader.type, *settings_words(spec.changed(reader=keys), instrument)])

    return {
        "instrument_id": spec.instrument.id,
        "model": reader.model or hints["model"],
        "reader_type": reader.type,
        **{key: given.get(key) for key in _COPIED.split()},
        "think_tokens": reader.think_tokens,
        "samples": reader.samples,
        "wording": abbreviate("wording", reader.wording) if reader.wording else "default",
        "read": reader.read,
        "frames": ",".join(spec.frames),
        "items": to_json(spec.items) if spec.items else None,
        "prompt_version": spec.prompt_version,
        **spec.audit,
        "settings": in_words(settings),
        "settings_id": digest([settings, *rest]),
        "asking": in_words(asking),
        "asking_id": digest([asking, *rest]),
        "subject": _subject(spec, hints)[0],
        "subject_id": subject_hash(spec, hints, served),
        "unsteered_id": digest([reader.without("steering"), *rest]),
        "variant_id": digest([variant, spec.items, *behind_the_name]),
        "source_run_id": hints.get("source_run_id"),
        **_treatment(spec, hints),
    }


def subject_hash(
    spec: ResolvedInstrument, hints: Mapping[str, Any], served: Sequence[Any] = ()
) -> str:
    """The column `subject_id`. Without `served`, it has only what is known before any reply."""
    known_as = _subject(spec, hints)[1]
    behind_the_name = [each for each in (spec.reader.served, served) if each]
    return digest([known_as, *behind_the_name] if behind_the_name else known_as)


def _subject(spec: ResolvedInstrument, hints: Mapping[str, Any]) -> tuple[str, Any]:
    """The name of the model before any treatment, and what identifies it."""
    reader, series = spec.reader, hints.get("series")
    base = reader.retrained or reader
    if base.base_model:
        subject, version = base.base_model, base.base_revision
    elif series:  # checkpoints of a whole model, whose start is not known
        subject, version = series, spec.names.training
    else:
        subject, version = reader.model or hints["model"], reader.revision
    # A folder is identified by its content, whatever its name.
    is_folder = str(version).startswith("sha256:") and subject != series
    return subject, version if is_folder else [subject, version, reader.base_url]


def _treatment(spec: ResolvedInstrument, hints: Mapping[str, Any]) -> Row:
    reader, steering, trained = spec.reader, spec.reader.steering, spec.reader.retrained
    unnamed = None if reader.system is None else default_persona_name(reader.system)
    targets = spec.steering and spec.steering.targets
    return {
        "persona": hints.get("persona") or unnamed,
        "adapter": (hints.get("path") or reader.model)
        if reader.base_model and not trained
        else None,
        "step": trained.round if trained else hints.get("step"),
        "series": hints.get("series") or (trained and trained.weights),
        "path": hints.get("path"),
        "dose": steering.dose if steering else 0.0,
        "control": steering and steering.control,
        "coefficient": steering and hints.get("coefficient"),
        "vector_name": hints.get("vector_name") if steering and not steering.control else None,
        "vector_id": steering and digest(steering.to_json() | {"dose": None}),
        "dosing_id": steering and digest([steering.layers, steering.kl]),
        "targets": to_json(targets) if targets else None,
    }
