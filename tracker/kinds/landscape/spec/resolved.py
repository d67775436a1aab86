"""The typed resolved spec of a landscape run, and the tables that retraining runs share with it."""

from collections.abc import Mapping
from decimal import Context, Decimal
from typing import ClassVar, Literal

from pydantic import Field

from tracker.core.jobs import Record
from tracker.core.resolved import Resolved, ResolvedSpec, flat_params
from tracker.core.rows import Row
from tracker.core.text import stored_json
from tracker.engine.groups.params import Curation, Group, Shares
from tracker.engine.landscapes.params import FiniteK, Start
from tracker.errors import TrackerError
from tracker.kinds.landscape.spec.groups import UNWRITTEN, resolved_names, role
from tracker.kinds.landscape.spec.rules import RULES, unavailable_rule

_EXACT = Context(prec=400)  # enough digits for 1 - q with any double q


class ResolvedGroup(Resolved):
    """One group. Its shares are normalised, and `schedule` has them by step, written as text."""

    share: float
    schedule: Mapping[str, float] = Field(default_factory=dict)
    temperature: float | str = 1.0  # or "sd"
    eps: float | None = None
    good: float | None = None
    top: float | None = None
    optimum: float | list[float] | None = None


class ResolvedInit(Resolved):
    """The starting distribution. Only a Gaussian one has a mean and a standard deviation."""

    type: str
    mean: float | None = None
    sd: float | None = None

    def start(self) -> Start:
        """The start as the engine takes it."""
        return Start(**self.to_json())


class ResolvedShape(Resolved):
    """The `[landscape]` table. Its other keys belong to its type, which may be a plug-in's."""

    type: str

    @property
    def is_table(self) -> bool:
        return self.type == "table"

    @property
    def is_votes(self) -> bool:
        return self.type == "votes"


class ResolvedCuration(ResolvedSpec):
    """The keys of any resolved spec in which groups curate samples.

    `groups` and `names` are keyed by role: r1, r2 and so on. Two groups that differ only in their
    shares are stored as `q`, the first one's share, in place of `groups`.
    """

    kind: str
    groups: Mapping[str, ResolvedGroup] = Field(default_factory=dict)
    q: float | None = None
    names: Mapping[str, str] = Field(default_factory=dict)
    temperature: float = 1.0
    real_share: float = 0.0
    k: int | None = None
    choice: str = Curation.choice
    rule: str = Curation.rule
    rule_version: int | None = None  # that of a plug-in
    kl: float = 0.0

    def each_group(self) -> list[ResolvedGroup]:
        """The groups in their order, whether they are stored as `groups` or as `q`."""
        if self.q is None:
            return [self.groups[role(n)] for n in range(len(self.groups))]
        return [ResolvedGroup(share=x) for x in _shares_of_two(self.q)]

    def group_names(self) -> list[str]:
        return [self.names.get(own, own) for own in map(role, range(len(self.each_group())))]

    def curation(self) -> Curation:
        """How the groups curate, as the engine takes it."""
        if self.q is not None:  # sweeps of q are large, so they skip making the groups
            phases: list[tuple[int, Shares]] = [(0, _shares_of_two(self.q))]
        else:
            groups = self.each_group()
            phases = [(0, tuple(group.share for group in groups))]
            for t in sorted(groups[0].schedule, key=int):
                phases.append((int(t), tuple(group.schedule[t] for group in groups)))
        if reason := self.rule_version is not None and unavailable_rule(self.to_json()):
            raise TrackerError(reason)
        rule = self.rule if self.rule_version is None else RULES.path(self.rule)
        return Curation(tuple(phases), self.real_share, self.k, self.choice, rule=rule, kl=self.kl)

    def measured_groups(self, eps: float) -> tuple[Group, ...]:
        """Each group's temperature and basin, as the engine takes them. `eps` is the default."""
        return tuple(
            Group(g.temperature, eps if g.eps is None else g.eps, g.good, g.top)
            for g in self.each_group()
        )

    def optima(self) -> tuple[tuple[float, ...], ...]:
        """The coordinates of each group's optimum, if the groups have optima."""
        found = (group.optimum for group in self.each_group() if group.optimum is not None)
        return tuple(tuple(at) if isinstance(at, list) else (at,) for at in found)

    def with_written_groups(self, record: Record, from_columns: bool) -> Row:
        """The spec with the groups' names and shares as the user wrote them.

        That lets `launch --from` take `--set groups.NAME.share`. With `from_columns`, each group
        names its column of the stored table.
        """
        spec = {key: value for key, value in record.spec.items() if key not in UNWRITTEN}
        results = record.rows.get("group_result", ())
        if not results or stored_json(results[0]["written"] or "null") is None:
            names = resolved_names([row["group_name"] for row in results])
            return spec | ({"group_names": names["names"]} if names else {})
        groups = {}
        for n, (row, group) in enumerate(zip(results, self.each_group(), strict=True)):
            written = stored_json(row["written"])
            own = {key: x for key, x in group.to_json().items() if key != "schedule"} | written
            if len(at := written.get("optimum", ())) == 1:
                own["optimum"] = at[0]
            if from_columns or "reward" in own:  # where the default may be "sd"
                own.setdefault("temperature", 1.0)
            groups[row["group_name"]] = own | ({"column": role(n)} if from_columns else {})
        return {key: value for key, value in spec.items() if key != "q"} | {"groups": groups}


def _shares_of_two(q: float) -> tuple[float, float]:
    """q and 1 - q. They are subtracted as decimals, so 0.7 leaves 0.3."""
    return q, float(_EXACT.subtract(1, Decimal(repr(q))))


class ResolvedLandscape(ResolvedCuration):
    """The resolved spec of a landscape run."""

    landscape: ResolvedShape
    init: ResolvedInit
    steps: int
    record_every: int
    refine: bool | None = None  # None where the landscape has no other grids
    method_version: int | None = None
    # The rest are set only in the paper's setting.
    audit_form: Literal["main", "appendix"] | None = None
    k_method: Literal["exact", "monte_carlo"] | None = None
    n_mc: int | None = None
    seed: int | None = None

    dependent_keys: ClassVar = {
        "landscape.path": ["landscape.data", "landscape.clustered", "group_names"],
        "groups.*.eps": ["groups.*.good", "groups.*.top"],
        "groups.*.good": ["groups.*.eps", "groups.*.top"],
        "groups.*.top": ["groups.*.eps", "groups.*.good"],
    }

    @property
    def in_paper_setting(self) -> bool:
        """Whether it has two plain groups, with no real data, prompts or best-of-k choice."""
        return self.audit_form is not None

    @property
    def n_groups(self) -> int:
        return len(self.groups) or 2

    @property
    def has_top_basin(self) -> bool:
        return any(group.top is not None for group in self.groups.values())

    @property
    def predates_method_version(self) -> bool:
        """For a run on a sample or with a `top` basin: whether an earlier release computed it."""
        return self.method_version is None

    def finite_k(self) -> FiniteK | None:
        """How the paper's engine is to compute a finite k."""
        if self.k is None:
            return None
        n_mc, seed = self.n_mc or FiniteK.n_mc, self.seed or FiniteK.seed
        return FiniteK(self.k, self.k_method or FiniteK.method, n_mc, seed)

    def written(self, record: Record) -> Row:
        spec = self.with_written_groups(record, self.landscape.is_table)
        if self.landscape.is_votes:  # a group without a written share has that of its votes
            rows = record.rows.get("group_result")
            spec["groups"] = (
                {row["group_name"]: stored_json(row["written"]) for row in rows}
                if rows
                else {self.names.get(own, own): x for own, x in spec["groups"].items()}
            )
            return {key: value for key, value in spec.items() if key != "init"}
        if groups := spec.get("groups", {}).values():
            if all("optimum" in group for group in groups):
                spec["landscape"].pop("d", None)
            if self.landscape.is_table and all(group.keys() & {"good", "top"} for group in groups):
                spec["landscape"].pop("eps", None)
        return spec

    def params(self) -> Row:
        return flat_params(self.to_json(), short="landscape")

    def n_rows(self) -> int:
        return self.steps // self.record_every * (len(self.groups) or 1)
