"""A run's soundness and its tied rounds, as `show`, `diff` and MLflow present them."""

import math
from collections.abc import Iterator

import sqlalchemy as sa

from tracker.core.jobs import Record
from tracker.core.rows import Row
from tracker.core.summary import Point, Section, thinned
from tracker.core.text import listing
from tracker.engine.retraining.soundness import DIVERGING_LOSS, MEASURES, UNTRAINED_LOSS, Soundness
from tracker.kinds.retraining.store.schema import preference_pair, retraining_round, retraining_run

_MOST_ROUNDS, _CURVE_POINTS = 12, 60


def of_record(record: Record) -> list[Row]:
    """Each round's known measures. It is empty for a run without texts."""
    rounds = (
        dict(zip(Soundness._fields, own[1:].tolist(), strict=True))
        for own in record.arrays.get("round_soundness", ())
    )
    return [
        {"t": t} | {name: None if math.isnan(x) else x for name, x in row.items()}
        for t, row in enumerate(rounds)
    ]


def section(rounds: list[Row]) -> Section:
    """Some evenly spaced rounds."""
    places = {round(n * (len(rounds) - 1) / (_MOST_ROUNDS - 1)) for n in range(_MOST_ROUNDS)}
    rows = [{key: x and round(x, 3) for key, x in row.items()} for row in rounds]
    shown = [name for name in MEASURES if any(row[name] is not None for row in rounds)]
    return Section([row for row in rows if row["t"] in places], ["t", *shown])


def metrics(rounds: list[Row]) -> Row:
    """The last round's measures."""
    known = ((name, row[name]) for row in rounds[-1:] for name in MEASURES)
    return {f"{name}_final": x for name, x in known if x is not None}


def curves(rounds: list[Row]) -> Iterator[Point]:
    for name in MEASURES:
        points = [(row["t"], row[name]) for row in rounds if row[name] is not None]
        yield from ((name, x, t) for t, x in thinned(points, _CURVE_POINTS))


def divergence(connection: sa.Connection, run_key: int) -> Iterator[str]:
    """A remark on the first round in which DPO's loss diverged, if there is one."""
    own, head = retraining_round.c, retraining_run.c
    query = sa.select(own.t, own.loss).where(own.run_key == run_key, own.loss > DIVERGING_LOSS)
    query = query.where(head.run_key == own.run_key, head.beta.is_not(None))
    for t, loss in connection.execute(query.order_by(own.t).limit(1)):
        yield (
            f"The loss diverged: it was {loss:.3g} on the way to round {t:,}, against "
            f"{UNTRAINED_LOSS:.2f} with no training. So the learning rate was too high."
        )


def ties(connection: sa.Connection, run_key: int) -> Iterator[str]:
    """A remark on the rounds in which DPO had no preference to learn from, if there are any."""
    own = preference_pair.c
    query = sa.select(own.t).filter_by(run_key=run_key).group_by(own.t).order_by(own.t)
    tied = connection.scalars(query.having(sa.func.max(sa.func.abs(own.margin)) == 0)).all()
    if tied:
        yield (
            f"All pairs were ties in round{'s' * (len(tied) > 1)} {listing([*map(str, tied)])}, "
            "so the model had no preference to learn from there."
        )
