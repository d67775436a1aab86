"""Computing a landscape job, from its resolved spec to its rows."""

from collections.abc import Callable, Mapping

from tracker.core.jobs import Computed, Context, Job
from tracker.core.progress import Advance
from tracker.core.registry import load
from tracker.core.rows import Row
from tracker.core.text import stored_json
from tracker.engine.groups.params import ScoredTable
from tracker.kinds.landscape.compute import rows
from tracker.kinds.landscape.compute.engines import Engines
from tracker.kinds.landscape.compute.group_rows import group_rows
from tracker.kinds.landscape.compute.result import LandscapeResult
from tracker.kinds.landscape.spec.inputs import LandscapeInputs, landscape_inputs
from tracker.kinds.landscape.spec.resolved import ResolvedLandscape
from tracker.kinds.landscape.spec.types import LANDSCAPE_TYPES, type_of

# What a landscape type adds to a run that has dynamics. A row of `landscape_run` adds
# columns to the run's own. A type names its analysis in `LandscapeType.analysis_path`.
Analysis = Callable[[Engines, ResolvedLandscape, LandscapeInputs, LandscapeResult], Computed]


class LandscapeComputer:
    """Computes landscape jobs, and caches the work that neighbours in a sweep share."""

    def __init__(self, tables: Mapping[str, ScoredTable]) -> None:
        self._tables, self.engines, self._verdict_rows = tables, Engines(), rows.VerdictRows()
        self._last: tuple[Row, LandscapeInputs, Row] | None = None

    def inputs(self, spec: ResolvedLandscape) -> LandscapeInputs:
        return landscape_inputs(spec.landscape.to_json(), spec.init, spec, self._tables)

    def __call__(self, job: Job, context: Context) -> Computed:
        keys = stored_json(job.spec)
        spec, all_but_q = ResolvedLandscape.model_validate(keys), keys | {"q": None}
        if not self._last or self._last[0] != all_but_q:
            if path := type_of(keys["landscape"]).computer_path:
                return load(path)(spec, self._tables, job, context)
            inputs = self.inputs(spec)
            self._last = all_but_q, inputs, rows.parameter_columns(spec, inputs)
        _, inputs, parameters = self._last
        with context.progress(spec.steps * (3 if spec.refine else 1), "steps") as advance:
            result = self.engines.for_spec(spec).run(spec, inputs, _step_counter(advance))

        run = (
            parameters | (job.hints.get("origin") or {}) | rows.result_columns(result, not spec.kl)
        )
        if spec.q is not None:
            run["q"] = spec.q
        has_limit = bool(result.base.limit)
        groups = [rows.group_columns(group, has_limit, not spec.kl) for group in result.groups]
        tables = {
            "verdict": self._verdict_rows(result.verdicts),
            "claim": rows.claim_rows(result),
            "grid_level": rows.grid_rows(result),
            "group_result": group_rows(groups or [{}] * spec.n_groups, spec, job.hints),
        }
        arrays = dict(result.traces)
        if result.groups and (path := LANDSCAPE_TYPES[spec.landscape.type].analysis_path):
            analysis: Analysis = load(path)
            added = analysis(self.engines, spec, inputs, result)
            tables, arrays = tables | added.rows, arrays | added.arrays
        tables["landscape_run"] = [run | tables.get("landscape_run", [{}])[0]]
        return Computed(result.base.audit_ok, tables, arrays)


def _step_counter(advance: Advance) -> Callable[[int], None]:
    """Make the callback that reports a run's progress. A step that is repeated counts once."""
    furthest = 0

    def reached(step: int) -> None:
        nonlocal furthest
        advance(max(step - furthest, 0))
        furthest = max(step, furthest)

    return reached
