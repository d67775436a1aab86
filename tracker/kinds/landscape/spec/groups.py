"""A spec's `[groups]`, and its keys that say how they curate."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import BeforeValidator, Field

from tracker import settings
from tracker.core.registry import VERSION_KEY
from tracker.core.rows import Row
from tracker.core.text import digest, listing
from tracker.engine.landscapes.params import MAX_K
from tracker.errors import InputError
from tracker.kinds.landscape.spec.rules import RULES
from tracker.specs.usage import Usage
from tracker.specs.validation import AnyCase, Real, RunSpec, Strict, Text, Whole, validate

# Squares of rewards, and their sums over many steps, must stay finite.
LARGEST_REWARD = 1e100

Size = Annotated[Real, Field(ge=0, le=LARGEST_REWARD)]
Scale = Annotated[Real, Field(gt=0), Field(ge=1e-20, le=1e20)]
# The keys of a resolved spec that users do not write.
UNWRITTEN = ("names", "method_version", "rule_version")
_WRITTEN = {"schedule", "optimum"}
_TOP_LEVEL_KEYS = (
    "q",
    "steps",
    "rounds",
    "samples",
    "picks",
    "seed",
    "k",
    "choice",
    "real_share",
    "rule",
    "kl",
)
_BASINS = ("eps", "good", "top")


def _infinite_is_none(k: Any) -> Any:
    return None if str(k).strip().lower() in ("inf", "infinity", "infinite") else k


def _sd_is_none(temperature: Any) -> Any:
    return None if str(temperature).strip().lower() == "sd" else temperature


def _as_point(optimum: Any) -> Any:
    return optimum if isinstance(optimum, list) else [optimum]


class CurationSpec(RunSpec):
    """The top-level keys of every spec in which groups curate samples."""

    groups: Any = None
    temperature: Scale = 1.0
    real_share: Annotated[Real, Field(ge=0, le=1)] = 0.0
    k: Annotated[
        Annotated[Whole, Field(ge=2, le=MAX_K)] | None, BeforeValidator(_infinite_is_none)
    ] = None
    choice: Annotated[Literal["bradley_terry", "best"], AnyCase] = "bradley_terry"
    rule: Annotated[Text, AnyCase] = "own"
    kl: Annotated[Real, Field(ge=0, le=1e6)] = 0.0

    def extensions(self) -> Row:
        """The resolved keys that go beyond the paper, each left out while it has its default."""
        if self.choice == "best" and not self.k:
            raise InputError(
                'choice = "best" takes the best of k samples, so it needs a finite k, such as k = 4'
            )
        found: Row = {"real_share": self.real_share} if self.real_share else {}
        found |= {"choice": "best"} if self.choice == "best" else {}
        if self.rule != "own":
            found["rule"] = self.rule
            if stamp := RULES.stamp(self.rule):
                found["rule_version"] = stamp[VERSION_KEY]
        return found | ({"kl": self.kl} if self.kl else {})


class GroupSpec(Strict):
    """The keys of one group. A `temperature` of None stands for "sd"."""

    share: Size = 1.0
    schedule: dict[Annotated[Whole, Field(ge=1, le=10**9)], Size] = Field(default_factory=dict)
    column: Annotated[Text, Field(min_length=1)] | None = None
    optimum: Annotated[tuple[Real, ...], BeforeValidator(_as_point)] | None = None
    temperature: Annotated[Scale | None, BeforeValidator(_sd_is_none)] = 1.0
    eps: Size | None = None
    good: Real | None = None
    top: Annotated[Real, Field(gt=0, le=1)] | None = None

    def own_keys(self) -> Row:
        """Its resolved temperature and basin, without those that are at their defaults."""
        found: Row = {} if self.temperature == 1 else {"temperature": self.temperature or "sd"}
        return found | {key: v for key in _BASINS if (v := getattr(self, key)) is not None}

    def default_scale(self) -> Row:
        """What a reward on an arbitrary scale adds to its resolved keys: "sd", unless it is set."""
        return {} if "temperature" in self.model_fields_set else {"temperature": "sd"}


G = TypeVar("G", bound=GroupSpec)


@dataclass(frozen=True)
class Groups(Generic[G]):
    """The groups of one point of a spec, by name and in the order written."""

    specs: dict[str, G]

    def columns(self) -> tuple[str, ...]:
        return tuple(spec.column or name for name, spec in self.specs.items())

    def resolved(self, more: Sequence[Row] = ()) -> Row:
        """The groups of a resolved spec: named r1, r2 and so on, with shares that add up to 1.

        `more` has further keys for each group.
        """
        (_, first), *later = self._phases()
        found = {}
        for n, spec in enumerate(self.specs.values()):
            schedule = {"schedule": {str(t): shares[n] for t, shares in later}} if later else {}
            own = spec.own_keys() | (more[n] if more else {})
            found[role(n)] = {"share": first[n]} | schedule | own
        return found

    def names(self) -> Row:
        """The key `names` of a resolved spec, which makes the names part of a run's identity."""
        return resolved_names(list(self.specs))

    def labels(self) -> list[Row]:
        """Each group's name, and some keys as they were written."""
        return [
            {
                "group_name": name,
                "written": spec.model_dump(include=_WRITTEN, exclude_defaults=True)
                | {"share": spec.share},
            }
            for name, spec in self.specs.items()
        ]

    def words(self) -> list[str]:
        """The groups' part of a run's name: each one's share, and any keys of its own."""
        words = []
        for name, spec in self.specs.items():
            steps = "".join(f",{x:.6g}@{t}" for t, x in sorted(spec.schedule.items()))
            words.append(f"{name}={spec.share:.6g}{steps}")
        own = [
            {key: v if isinstance(v, str) else f"{v:.12g}" for key, v in spec.own_keys().items()}
            | ({"optimum": _in_a_name(spec.optimum)} if spec.optimum else {})
            | ({"temperature": "1"} if spec.temperature == 1 and not spec.default_scale() else {})
            for spec in self.specs.values()
        ]
        shared = {
            key: v
            for key, v in own[0].items()
            if own[1:] and all(each.get(key) == v for each in own)
        }
        for n, (name, column) in enumerate(zip(self.specs, self.columns(), strict=True)):
            if column not in (name, role(n)):  # a stored table's columns are named by their roles
                words.append(f"{name}.column={column}")
        for name, keys in zip(self.specs, own, strict=True):
            words += [f"{name}.{key}={value}" for key, value in keys.items() if key not in shared]
        return words + [f"each.{key}={value}" for key, value in shared.items()]

    def note_usage(self, usage: Usage, idle: dict[str, str], steps: float, unit: str) -> None:
        """Warn of the groups' keys that have no effect (`idle`), and of schedules that end late."""
        for name, spec in self.specs.items():
            usage.keys(spec.model_fields_set, idle, f"groups.{name}")
            late = (t for t in spec.schedule if t >= steps)
            if (t := min(late, default=None)) is not None:
                usage.remark(
                    f"groups.{name}.schedule changes the share at {unit} {t:,}, and the run ends "
                    f"at {unit} {steps:,}. No computed {unit} has that share."
                )

    def _phases(self) -> list[tuple[int, tuple[float, ...]]]:
        """The normalised shares, each with the step from which they hold."""
        phases: list[tuple[int, tuple[float, ...]]] = []
        shares = [spec.share for spec in self.specs.values()]
        for t in sorted({0, *(t for spec in self.specs.values() for t in spec.schedule)}):
            shares = [
                s.schedule.get(t, x) for s, x in zip(self.specs.values(), shares, strict=True)
            ]
            if not any(shares):
                raise InputError(
                    f"the groups' shares are all zero{f' from step {t} on' if t else ''}, so "
                    "nobody would curate. Give a positive share to one of "
                    f"{listing(list(self.specs))}"
                )
            if not phases or normalised(shares) != phases[-1][1]:
                phases.append((t, normalised(shares)))
        return phases


def _in_a_name(optimum: Sequence[float]) -> str:
    """An optimum's first coordinates, with a short hash of them all if there are more."""
    shown = ",".join(f"{x:.12g}" for x in optimum[:4])
    return shown + f",...#{digest(list(optimum))[:6]}" * (len(optimum) > 4)


def read_groups(data: Any, model: type[G]) -> Groups[G]:
    """Check a spec's `[groups]`."""
    if not isinstance(data, dict) or not data:
        raise InputError(
            "groups must have a table for each group, such as [groups.helpful] with share = 1"
        )
    settings.GROUPS.check(len(data), "[groups]")
    specs = {}
    for name, keys in data.items():
        if not name.strip():
            raise InputError("a group needs a name, as in [groups.helpful]")
        for key in keys if isinstance(keys, dict) else ():
            if key not in model.model_fields and key in _TOP_LEVEL_KEYS:
                raise InputError(f"the key {key!r} belongs at the top of the spec, above [groups]")
        if (
            isinstance(keys, dict)
            and isinstance(plan := keys.get("schedule"), dict)
            and {"0", 0} & plan.keys()
        ):
            raise InputError(
                f"groups.{name}.schedule begins at step 1. The share at step 0 is the key `share`"
            )
        specs[name] = spec = validate(model, keys, f"groups.{name}")
        if (basins := [key for key in _BASINS if getattr(spec, key) is not None])[1:]:
            raise InputError(f"groups.{name}: {listing(basins)} each define its basin. Keep one")
    return Groups(specs)


def point_keys(part: Row) -> Iterable[str]:
    """The dotted keys of the groups' optima, for a spec in which each is a list of coordinates."""
    tables = part.get("groups") if isinstance(part.get("groups"), list) else [part.get("groups")]
    return (
        f"groups.{name}.optimum" for each in tables or () if isinstance(each, dict) for name in each
    )


def normalised(shares: Sequence[float]) -> tuple[float, ...]:
    """Shares that add up to 1. They are divided as exact decimals, so 3 and 7 give 0.3 and 0.7."""
    exact = [Fraction(repr(share)) for share in shares]
    total = sum(exact, Fraction())
    if abs(total - 1) < 1e-14:  # so that a stored spec launches as itself
        return tuple(shares)
    return tuple(float(share / total) for share in exact)


def role(n: int) -> str:
    """The name that a resolved spec and a stored table give to the group at place n, from 0."""
    return f"r{n + 1}"


def resolved_names(names: Sequence[str]) -> Row:
    """The groups' names as a resolved spec has them. Those of the paper, r1 and r2, need no key."""
    by_role = {role(n): name for n, name in enumerate(names)}
    return {} if all(own == name.lower() for own, name in by_role.items()) else {"names": by_role}
