"""From a job to all rows of a landscape run, on the engine that its setting calls for."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tracker.core.jobs import Computed, Context, Job
from tracker.core.progress import Advance
from tracker.core.rows import Row
from tracker.core.summary import value_rows
from tracker.core.text import digest
from tracker.engine.groups.params import ScoredTable
from tracker.engine.landscapes.trajectory import Reached
from tracker.engine.numerics import Floats
from tracker.kinds.landscape.compute.records import PairComputer, to_params
from tracker.kinds.landscape.compute.results import labelled
from tracker.kinds.landscape.spec.atoms import Site, site_of
from tracker.kinds.landscape.spec.groups import curation_of, groups_in
from tracker.kinds.landscape.spec.table_type import is_sample
from tracker.kinds.landscape.store.columns import SHAPE_COLUMNS, margin_key
from tracker.kinds.landscape.store.schema import landscape_run

if TYPE_CHECKING:
    from tracker.engine.groups.pools import State
    from tracker.kinds.landscape.compute.group_records import GroupsComputer

_EMPTY = dict.fromkeys(landscape_run.columns.keys()[1:])
_TOP_TEXTS = 10


class LandscapeComputer:
    """Computes landscape jobs, keeping the work that neighbours in a sweep share."""

    def __init__(self, tables: Mapping[str, ScoredTable]) -> None:
        self._tables, self.pair = tables, PairComputer()
        self._last: tuple[Row, Site, Row] | None = (
            None  # a spec but for its q, its site and columns
        )

    @cached_property
    def general(self) -> "GroupsComputer":
        from tracker.kinds.landscape.compute.group_records import GroupsComputer

        return GroupsComputer()

    def site(self, spec: Row) -> Site:
        return site_of(spec["landscape"], spec, self._tables)

    def __call__(self, job: Job, context: Context) -> Computed:
        spec = json.loads(job.spec)
        others = spec | {"q": None}
        if not self._last or self._last[0] != others:
            self._last = others, (site := self.site(spec)), _EMPTY | _parameters(spec, site)
        _, site, parameters = self._last
        last: Sequence[State] = ()
        with context.progress(spec["steps"] * (3 if spec.get("refine") else 1), "steps") as advance:
            if "audit_form" in spec:
                computed = self.pair(spec, site, _watcher(advance))
            else:
                computed, last = self.general(spec, site, _watcher(advance))
        rows = computed.rows
        summary = parameters | (job.hints.get("origin") or {}) | rows["landscape_run"][0]
        summary["q"] = spec.get("q", summary["q"])
        if summary["sample"] and summary["m_final"] is not None:
            columns, parts = self.sample_check(spec, site, last)
            rows.update(parts)
            summary |= columns
        if site.table and "text" in site.table.texts and summary["m_final"] is not None:
            rows["top_text"] = self._top_texts(spec, site, site.table, last)
        rows["landscape_run"] = [summary]
        rows["group_result"] = labelled(rows["group_result"], spec, job.hints)
        return computed

    def sample_check(
        self, spec: Row, site: Site, last: "Sequence[State]" = ()
    ) -> tuple[Row, dict[str, list[Row]]]:
        """The sample check's columns of `landscape_run`, and its rows of other tables."""
        from tracker.engine.groups.sample_check import check
        from tracker.kinds.landscape.compute.group_records import known

        population = self.general.population(spec, site)
        curation = replace(curation_of(spec), distinct=True)
        columns = check(population, curation, spec["steps"], last)._asdict()
        gains, margins = columns.pop("gains"), known(columns.pop("margins"))
        rows = [
            dict(
                zip(
                    ("t", "position", "gain", "ci_low", "ci_high"),
                    (t, n, *known(ends)),
                    strict=True,
                )
            )
            for t, groups in gains.items()
            if t in (1, len(gains)) or t % spec["record_every"] == 0
            for n, ends in enumerate(groups, 1)
        ]
        results = value_rows({margin_key(n): x for n, x in enumerate(margins, 1) if gains})
        return columns, {"gain_interval": rows, "run_result": results}

    def log_masses(self, spec: Row, site: Site, t: int) -> Floats:
        """Each atom's log mass after t updates."""
        if "audit_form" in spec:
            return self.pair.study.distribution(to_params(spec, site), t)[2]
        from tracker.engine.groups.dynamics import after
        from tracker.kinds.landscape.compute.group_records import curation_on

        population, curation = self.general.population(spec, site), curation_on(spec, site)
        return population.log_masses(
            [state.log_p for state in after(population.pools, curation, t)]
        )

    def _top_texts(
        self, spec: Row, site: Site, table: ScoredTable, last: "Sequence[State]"
    ) -> list[Row]:
        """The texts with the most mass at the last step. Rows with one text count together."""
        import numpy as np
        import pandas as pd

        if last:
            final = self.general.population(spec, site).log_masses([state.log_p for state in last])
        else:
            final = self.log_masses(spec, site, spec["steps"])
        masses = {"mass_start": np.exp(self.log_masses(spec, site, 0)), "mass_final": np.exp(final)}
        rows = pd.DataFrame(
            {"text": table.texts["text"], "prompt": table.numbers.get("prompt", 0)} | masses
        )
        totals = rows.groupby(["text", "prompt"], sort=False, as_index=False).sum()
        prompts, found = table.texts.get("prompt"), []
        for row in totals.nlargest(_TOP_TEXTS, "mass_final").to_dict("records"):
            if row["mass_final"] > row["mass_start"] * (1 + 1e-9):
                prompt = prompts[int(row["prompt"])] if prompts else None
                found.append({str(key): value for key, value in row.items()} | {"prompt": prompt})
        return [row | {"rank": rank} for rank, row in enumerate(found, 1)]


def _watcher(advance: Advance) -> Reached:
    """Says how far a long run has come. A step that is computed twice counts once."""
    furthest = 0

    def reached(step: int) -> None:
        nonlocal furthest
        advance(max(step - furthest, 0))
        furthest = max(step, furthest)

    return reached


def _parameters(spec: Row, site: Site) -> Row:
    shape, init, groups = spec["landscape"], spec["init"], groups_in(spec)
    own = [{k: v for k, v in group.items() if k not in ("share", "schedule")} for group in groups]
    setting = [shape, init, spec["temperature"], *([] if own == [{}, {}] else [own])]
    table = site.table
    return {
        "landscape_id": digest(setting),
        "landscape_type": shape["type"],
        "dataset_id": table.digest if table else None,
        # A plug-in's key fills the column of its name only if it is a number of the same sort.
        **{key: _number(shape.get(key), key in ("n", "dim")) for key in SHAPE_COLUMNS},
        **{f"init_{key}": init.get(key) for key in ("type", "mean", "sd")},
        **{key: spec[key] for key in ("temperature", "steps", "record_every")},
        **{key: spec.get(key) for key in ("refine", "k", "k_method", "n_mc", "seed")},
        "q": groups[0]["share"] if len(groups) == 2 and "schedule" not in groups[0] else None,
        "audit_form": spec.get("audit_form", "groups"),
        "n_groups": len(groups),
        "real_share": spec.get("real_share", 0.0),
        "choice": spec.get("choice", "bradley_terry"),
        "n_prompts": len(table.texts["prompt"]) if table and "prompt" in table.texts else None,
        "sample": bool(table and is_sample(table, shape)),
    }


def _number(value: Any, whole: bool) -> float | None:
    fits = (type(value) is int and abs(value) < 2**31) or (type(value) is float and not whole)
    return value if fits else None
