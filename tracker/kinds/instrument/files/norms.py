"""A table of human means by country and dimension."""

import math
from pathlib import Path

from tracker.core.messages import warn
from tracker.core.text import suggest
from tracker.engine.instruments.instrument import Instrument, Norm
from tracker.errors import InputError
from tracker.specs.tables.grids import header_key
from tracker.specs.tables.memory import MemoryTable
from tracker.specs.tables.numbers import read_numbers, refuse
from tracker.specs.tables.reader import Format, read_table
from tracker.specs.usage import unused_columns


def read_norms(path: Path | MemoryTable, instrument: Instrument) -> tuple[Norm, ...]:
    """Read a table of norms, and check it against an instrument's dimensions and scale."""
    table = read_table(path, ["country", "dimension", "mean"], ("sd", "n").__contains__, Format())
    if unused := table.others(table.columns):
        warn(unused_columns(path, unused))
    numbers = read_numbers(
        table, [k for k in ("mean", "sd", "n") if k in table.columns], ("sd", "n")
    )
    top = instrument.human_scale_max or len(instrument.labels)
    low, high = (1, top) if instrument.ordinal else (0, 1)
    off_scale = (numbers["mean"] < low) | (numbers["mean"] > high)
    hint = ". Set human_scale_max if people had another scale" if instrument.ordinal else ""
    refuse(table, "mean", off_scale, f"is not between {low} and {high}{hint}")
    if "sd" in numbers:
        refuse(table, "sd", (numbers["sd"] < 0) | (numbers["sd"] > high), "is not a possible sd")
    if "n" in numbers:
        n = numbers["n"]
        refuse(
            table, "n", (n < 1) | (n > 2e9) | (n.clip(1, 2e9) % 1 > 0), "is not a number of people"
        )

    known = {header_key(name): name for name in instrument.dimensions}
    spelling: dict[str, str] = {}
    norms: dict[tuple[str, str], Norm] = {}
    for i, (country, name) in enumerate(
        zip(table.texts("country"), table.texts("dimension"), strict=True)
    ):
        if name not in instrument.dimensions and header_key(name) not in known:
            hint = suggest(name, known.values())
            raise InputError(
                f"{table.place(i, 'dimension')}: the instrument has no {name!r}. {hint}"
            )
        key = (
            spelling.setdefault(header_key(country), country),
            name if name in instrument.dimensions else known[header_key(name)],
        )
        if not country or key in norms:
            cause = f"{country} has a second row for {name}" if country else "it is empty"
            raise InputError(f"{table.place(i, 'country')}: {cause}")
        mean, sd, people = (
            float(numbers[k][i]) if k in numbers else math.nan for k in ("mean", "sd", "n")
        )
        norms[key] = Norm(
            *key, mean, None if math.isnan(sd) else sd, None if math.isnan(people) else int(people)
        )
    return tuple(sorted(norms.values()))
