"""Applies a steering vector to a local model while it is read."""

from collections.abc import Mapping
from typing import Any

from tracker.core.rows import Row
from tracker.core.text import digest
from tracker.models import vectors


def applied(
    reader: Any,
    model: Any,
    tokenizer: Any,
    settings: Row,
    hints: Mapping[str, Any],
    cache: dict[str, Any],
) -> Any:
    """The reader of the steered model.

    The doses of one vector share the work of computing and calibrating it.
    """
    from tracker.models import steering

    own = settings["steering"]
    key = digest(
        [
            own | {"dose": None},
            *(settings.get(key) for key in ("revision", "base_revision", "dtype")),
        ]
    )
    if key not in cache:
        if "control" in own:
            width = model.config.get_text_config().hidden_size
            vector = vectors.random_vector(own["layers"], width, own["control"])
        elif "vector" in hints:
            vector = vectors.from_bytes(hints["vector"])
        else:
            vector = steering.from_pairs(model, tokenizer, hints["pairs"], own["layers"])
        cache[key] = (
            vector,
            hints.get("coefficient") or steering.calibrate(model, tokenizer, vector, own["kl"]),
        )
    vector, coefficient = cache[key]
    return steering.SteeredReader(reader, model, vector, coefficient, own["dose"])


def found_hints(reader: Any, settings: Row) -> Row:
    """The vector and coefficient that a steered reader computed, for the rows of its run."""
    if "steering" not in settings:
        return {}
    vector = (
        {} if "control" in settings["steering"] else {"vector": vectors.to_bytes(reader.vector)}
    )
    return vector | {"coefficient": reader.coefficient}


def words(own: Row | None) -> list[str]:
    """The steering's part of a run's name."""
    if not own:
        return []
    source = next((own[key][:4] for key in ("pairs", "vector") if key in own), None)
    which = f"control={own['control']}" if "control" in own else f"vector=#{source}"
    return [which, f"dose={own['dose']:.12g}", *[f"kl={own['kl']:.12g}"] * (own["kl"] != 1)]
