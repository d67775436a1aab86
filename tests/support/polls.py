"""Invented polls, and the answers of simulated models to them."""

import csv
import json
from pathlib import Path

import numpy as np

from tests.support.user import write
from tracker.engine.instruments.frames import frames_of, order
from tracker.engine.instruments.readings import Reading
from tracker.kinds.instrument.files.definition import build_instrument

POPULATIONS = ("North", "South", "West")


def poll_rows(questions=24, seed=0, sizes=(2, 3, 4, 5)):
    """A long table. Every third question has a scale, and every other one a refusal."""
    rng, rows = np.random.default_rng(seed), []
    for q in range(questions):
        size, refusal = sizes[q // 2 % len(sizes)], q % 2
        for population in POPULATIONS:
            counts = 1 + rng.multinomial(700, rng.dirichlet([1.5] * size + [0.2] * refusal))
            rows += [
                {
                    "id": f"q{q}",
                    "prompt": f"What of topic {q}?",
                    "option": f"View {k} of {q}" if k < size else "Refused",
                    "population": population,
                    "share": int(n),
                    "ordinal": k + 1 if q % 3 == 0 and k < size else "",
                    "refusal": int(k == size),
                }
                for k, n in enumerate(counts)
            ]
    return rows


def write_rows(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_poll(rows=None, name="survey", **keys):
    """Write NAME.toml and NAME.csv, and return the poll."""
    items = write_rows(f"{name}.csv", rows or poll_rows())
    keys = {"name": name, "kind": "poll", "items": items} | keys
    write(f"{name}.toml", "\n".join(f"{key} = {json.dumps(x)}" for key, x in keys.items()))
    return build_instrument(keys, Path(), name)


def member_of(population):
    """A model that answers exactly as this population does."""
    return lambda item, shown: np.array(item.shares[population])[shown]


def readings_of(poll, model, frames=None):
    """`model(item, shown)` gives the probability of each position, where `shown` is the order."""
    found = []
    for item in poll.items:
        for frame in frames_of(item, frames or poll.frames):
            p = np.asarray(model(item, order(item, frame)), float)
            lp = np.log(np.maximum(p / p.sum(), 1e-300)).tolist()
            found.append(Reading(item.id, frame, 0, None, None, (), lp))
    return found


def record_poll(path, poll, model, frames=None):
    """Write a model's answers, and return the spec that reads them."""
    lines = (
        {"id": r.item_id, "frame": r.frame, "lp": r.lp} for r in readings_of(poll, model, frames)
    )
    write(path, "\n".join(map(json.dumps, lines)))
    return {"instrument": f"{poll.name}.toml", "reader": {"type": "recorded", "path": path}}
