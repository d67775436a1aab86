"""Expanding a spec into the list of its runs. Nothing is computed or stored here."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracker import settings
from tracker.core.catalog import KINDS, manifests
from tracker.core.kind import Kind
from tracker.core.labels import check_experiment, check_tags
from tracker.core.messages import warn
from tracker.core.plan import Plan
from tracker.core.resolver import Resolver
from tracker.core.rows import Row
from tracker.core.text import count, listing, near_miss, suggest
from tracker.errors import InputError
from tracker.specs import sweep
from tracker.specs.documents import SUFFIXES, checked, override, read_document
from tracker.specs.examples import DEFAULT_EXAMPLE, EXAMPLES, examples
from tracker.specs.validation import RunSpec

if TYPE_CHECKING:
    from tracker.core.address import Address


Spec = str | PathLike[str] | Mapping[str, Any] | None


def make_plan(
    spec: Spec,
    overrides: Mapping[str, Any] | None = None,
    address: Address = None,
    source: str = "the spec",
    allow_code: bool = False,
) -> Plan:
    """Check a spec's whole grid, and list its jobs. The history at `address` is only read.

    `overrides` has dotted keys, and applies to every part. Messages call a dict `source`.
    A spec that holds Python source is refused without `allow_code`.
    """
    if not isinstance(spec, Mapping | str | PathLike | None):
        raise InputError(
            "a spec is a file's path, an example's name or a dict, and not a "
            f"{type(spec).__name__}. A table goes inside one, as in "
            '{"q": 0.5, "landscape": {"data": table}}'
        )
    if isinstance(spec, Mapping):
        path, document = Path("unnamed"), checked(spec, source)
    else:
        path = _find(spec or DEFAULT_EXAMPLE)
        source, document = str(spec or DEFAULT_EXAMPLE), read_document(path)
    try:
        return _plan(document, checked(overrides or {}, "--set"), path, address, allow_code)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def _find(spec: str | PathLike[str]) -> Path:
    path = Path(spec).expanduser()
    if path.suffix.lower() in SUFFIXES or path.is_file():
        return path
    if str(spec) not in examples():
        hint = suggest(str(spec), examples())
        raise InputError(f"{spec}: no such file, and no bundled example of that name. {hint}")
    return EXAMPLES / f"{spec}.toml"


def _plan(
    document: dict[str, Any],
    overrides: dict[str, Any],
    path: Path,
    address: Address,
    allow_code: bool,
) -> Plan:
    parts = _parts(document)
    for key, value in overrides.items():
        parts = override(parts, key, value)
    name = check_experiment(parts[0].get("name", path.stem))
    kind = _kind(parts[0])
    resolver = kind.resolver(path.parent, address)
    resolver.allow_code = allow_code
    expanded = [(part, grid) for part in parts for grid in resolver.grids(_grid(part, resolver))]
    grids = [grid for _, grid in expanded]
    points = sum(sweep.size(grid, resolver.whole_keys(grid)) for grid in grids)
    settings.RUNS.check(points, "the sweep")

    own_file = path if path.is_file() and path.parent != EXAMPLES else None
    plan = Plan(name, kind.name, own_file, resolver.inputs, notes=resolver.notes)
    for part, grid in expanded:
        tags = check_tags(part.get("tags", {}))
        for point in sweep.points(grid, resolver.whole_keys(grid)):
            plan.jobs.add(resolver.resolve(point)._replace(tags=tags))
    plan.takes_every_core = resolver.takes_every_core
    plan.swept = frozenset(_swept(grids, resolver))
    for warning in _warnings(plan, resolver, grids, points):
        # The examples share one table, and each uses only some of its columns.
        if not warning.startswith(str(EXAMPLES)):
            warn(warning)
    return plan


def _swept(grids: list[Row], resolver: Resolver) -> Iterator[str]:
    """The top-level keys that are swept within a grid, or that differ between the grids."""
    for grid in grids:
        whole = resolver.whole_keys(grid)
        for key, value in grid.items():
            differs = isinstance(value, str | int | float) and value != grids[0].get(key)
            if differs or sweep.size(value, whole, key) > 1:
                yield key


def _warnings(plan: Plan, resolver: Resolver, grids: list[Row], points: int) -> Iterator[str]:
    """Warn about whatever in the spec has no effect, or a surprising one."""
    yield from resolver.warnings()
    for key in dict.fromkeys(
        key for grid in grids for key in sweep.flattened(grid, resolver.whole_keys(grid))
    ):
        yield f"{key} takes one value, so its list within a list is swept like a flat one."
    for key, n in plan.jobs.replaced_tags.items():
        yield (
            f"parts overlap, and a later one replaces the tag {key!r} of {count(n, 'run')}. To "
            "keep both, give each part a key of its own."
        )
    if points > len(plan.jobs) and len(grids) == 1:
        yield (
            f"the sweep has {points:,} points but {count(len(plan.jobs), 'distinct run')}. Points "
            "that repeat, or differ only in what has no effect, are one run."
        )


def _kind(spec: Row) -> Kind:
    """The kind that a spec names, or else the one that one of its keys implies."""
    if "kind" in spec:
        return KINDS[str(spec["kind"]).lower()]
    if implied := [each for each in manifests() if spec.keys() & set(each.implied_by)]:
        return KINDS[implied[-1].name]
    names = [each.implied_by[0] for each in manifests() if each.implied_by]
    for key in spec:
        if nearest := near_miss(key, names):
            raise InputError(f"unknown key {key!r}. Did you mean {nearest!r}?")
    raise InputError(
        f"the spec does not say what to run. It needs one of the keys {listing(names)}, or a kind"
    )


def _parts(document: dict[str, Any]) -> list[dict[str, Any]]:
    """Merge each `[[parts]]` table with the rest of the spec."""
    parts = document.get("parts", [{}])
    if not parts or not isinstance(parts, list) or not all(isinstance(p, dict) for p in parts):
        raise InputError("parts must be a list of tables, each written as [[parts]]")
    for key in {"name", "kind", "parts"} & {key for part in parts for key in part}:
        raise InputError(f"{key!r} belongs at the top of the spec, not in a part")
    return [
        document | {key: _merged(document.get(key), value) for key, value in part.items()}
        for part in parts
    ]


def _merged(base: Any, own: Any) -> Any:
    """Merge a part's table into the spec's, unless their types differ or the part's is a range.

    In a table of tables, such as `[groups]`, each inner one is merged too.
    """
    if isinstance(base, dict) and isinstance(own, dict) and "from" not in own:
        if all(isinstance(table, dict) for table in (*base.values(), *own.values())):
            return base | {key: _merged(base.get(key), table) for key, table in own.items()}
        return base | own if own.get("type", base.get("type")) == base.get("type") else own
    return own


def _grid(part: dict[str, Any], resolver: Resolver) -> dict[str, Any]:
    return {key: part[key] for key in resolver.order(part) if key not in RunSpec.other_keys}
