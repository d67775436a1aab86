"""The installed kinds of run, and what their manifests add to the commands."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tracker.core.manifest import Comparison, Manifest, Option
from tracker.core.registry import Registry, load, warn_once
from tracker.core.text import suggest
from tracker.errors import InputError

if TYPE_CHECKING:
    from tracker.core.kind import Kind

_BUILT_IN: dict[str, Manifest] = {each.name: each for each in load("tracker.kinds:MANIFESTS")}

# By each member of `Kind` or each other place: the former members whose work it took over. A
# plug-in that sets one of those expects an effect that it would not get.
_REPLACEMENTS = {
    "`manifest`": "comparisons commands exports verify_options views sections example implied_by "
    "table_keys listed dated_at_start overview report_tables",
    "`unavailable_reason`": "lacks",
    "`checker`": "tolerance disagreement verifier",
    "`inputs`": "input_ids has_input save_input load_input library merge_library",
    "`spec_type`": "params written_spec dependent_keys rows_in",
    "`headlines`": "outcomes tally launch_columns launch_shows columns_to_show",
    "the resolver's `notes`, `warnings` or `allow_code`": "preview launch_warnings not_applied "
    "notices code_in",
    "a script of your own": "complete",
}


def _as_kind(name: str, found: type[Kind] | Kind) -> Kind:
    """Instantiate a plug-in's kind, and refuse one that declares what would be ignored."""
    kind = found() if isinstance(found, type) else found
    if getattr(kind, "name", None) != name:
        raise InputError(f"its attribute `name` must be {name!r} too")
    faults = [
        f"Kind no longer has `{member}`, so use {replacement}"
        for replacement, members in _REPLACEMENTS.items()
        for member in members.split()
        if hasattr(kind, member)
    ]
    if callable(kind.tables):
        faults.append("`tables` is now an attribute, and not a method")
    if not isinstance(kind.manifest, Manifest) or kind.manifest.name != name:
        faults.append(f"its `manifest` must be a Manifest with the name {name!r}")
    elif kind.manifest.result_version not in (1, kind.result_version):
        faults.append("set `result_version` on the class, and not in its manifest alone")
    if faults:
        raise InputError("; ".join(faults))
    return kind


KINDS: Registry[Kind] = Registry(
    "kind",
    "tracker.kinds",
    "tracker.core.kind:Kind",
    {name: f"tracker.kinds.{name}.kind:KIND" for name in _BUILT_IN},
    _as_kind,
)


def kind_of(name: str) -> Kind:
    """The kind of a stored run. Without its plug-in, a placeholder shows and merges it."""
    from tracker.core.kind import MissingPlugin

    return KINDS.get(name) or MissingPlugin(name)


def manifest_of(name: str) -> Manifest:
    """A kind's manifest. A built-in kind is not imported for it."""
    return _BUILT_IN.get(name) or kind_of(name).manifest


def manifests() -> list[Manifest]:
    """The manifest of every kind that can be used."""
    return [manifest_of(name) for name in KINDS if name in _BUILT_IN or KINDS.get(name)]


def comparisons() -> dict[str, Comparison]:
    """The comparisons of every kind, by the name that `tracker compare` takes."""
    found: dict[str, Comparison] = {}
    for each in (each for manifest in manifests() for each in manifest.comparisons):
        if found.setdefault(each.name, each) is not each:
            warn_once(f"A plug-in's comparison {each.name!r} is not used: the name is taken.")
    return found


def comparison(name: str) -> Comparison:
    """Look up a comparison by its name, in which `_` may replace `-`."""
    if (found := comparisons().get(name.replace("_", "-"))) is None:
        raise InputError(f"there is no comparison {name!r}. {suggest(name, comparisons())}")
    return found


def comparison_options() -> dict[str, Option]:
    """The options that any comparison takes, by name."""
    return {option.name: option for each in comparisons().values() for option in each.options}


def verify_options() -> dict[str, Option]:
    """The options that the kinds add to verifying, by name."""
    return {option.name: option for each in manifests() for option in each.verify_options}
