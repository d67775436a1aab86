"""Resolved specs: all that decides a run's result, with every default and input made explicit."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from pydantic import BaseModel, ConfigDict

from tracker.core.jobs import Record
from tracker.core.rows import Row


class Resolved(BaseModel):
    """A resolved spec, or one of its tables, as a typed object.

    Its JSON has exactly the keys that it was given. So a field that is added later, and is not
    given while it has its default, changes no stored run's identity. The keys of a plug-in are kept
    too.
    """

    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)

    def to_json(self) -> Row:
        """The form that is stored and hashed."""
        return self.model_dump(exclude_unset=True, by_alias=True)


class ResolvedSpec(Resolved):
    """The resolved spec of one run. A kind derives its own class, and names it as `spec_type`."""

    # For `launch --from`: by each key that a user may set, the stored keys that depend on it. A
    # star stands for any one name, which is the same on both sides.
    dependent_keys: ClassVar[Mapping[str, Sequence[str]]] = {}

    def written(self, record: Record) -> Row:
        """A spec that a user could write to launch this run again."""
        return self.to_json()

    def params(self) -> Row:
        """The spec as flat parameters, for MLflow."""
        return flat_params(self.to_json())

    def group_names(self) -> Sequence[str]:
        """The names of its groups, whose shares are in a run's name."""
        return ()

    def explains(self, name: str) -> bool:
        """Whether a run's name was generated from this spec, and not given by a user."""
        return True

    def n_rows(self) -> int:
        """About how many rows the run stores, which sizes the transactions of a merge."""
        return 20_000


def flat_params(spec: Row, short: str = "", table: str = "") -> Row:
    """Flatten a nested spec into one level of parameters.

    A key inside a table becomes TABLE_KEY. In the table named by `short`, every key but `type`
    keeps its own name. Values of None are left out.
    """
    flat: Row = {}
    for key, value in spec.items():
        own_name = not table or (table == short and key != "type")
        if isinstance(value, dict):
            flat |= flat_params(value, short, key if table in ("", short) else f"{table}_{key}")
        elif value is not None:
            flat[key if own_name else f"{table}_{key}"] = value
    return flat
