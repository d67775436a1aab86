"""Short names for an experiment's runs in MLflow, whose tables show only the start of a name.

A generated name is a head, such as a model, and terms of the form KEY=VALUE. Its short form has the
terms that tell it from the other runs of its kind. A name that a user gave is left as it is.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from tracker.core.catalog import kind_of, manifest_of
from tracker.core.labels import LONGEST_RUN_NAME
from tracker.core.rows import Row, dotted
from tracker.core.text import cell, digest, listing, name_terms
from tracker.store import runs
from tracker.store.schema import MEMBER, experiment, membership, run

_SHORT, _LONGEST_VALUE = 44, 24
_MOST_SPECS = 2000  # that are read to tell apart runs of one name
_HASH = re.compile(r"[0-9a-f]{16,}")

Terms = dict[str, str]  # whole terms by their keys; the head's key is ""


class ShortName(NamedTuple):
    """What tells a run from the others, and then what it shares with them."""

    own: str
    shared: str = ""


class Names:
    """The short names of one experiment's runs. `state` changes whenever any of them may."""

    def __init__(self, connection: sa.Connection, name: str) -> None:
        query = sa.select(*run.c["run_id", "kind", "name"])
        query = query.select_from(experiment.join(membership).join(run))
        by_kind: dict[str, dict[str, str]] = defaultdict(dict)
        for run_id, kind, own in connection.execute(
            query.where(experiment.c.name == name, MEMBER, ~run.c.alias)
        ):
            by_kind[kind][run_id] = own
        self._kinds = {kind: _OfOneKind(connection, kind, own) for kind, own in by_kind.items()}
        self.state = digest({kind: each.state for kind, each in self._kinds.items()})

    def of(self, run: Row) -> ShortName:
        """Shorten a run's generated name."""
        known = self._kinds.get(run["kind"])
        if not known or run["run_id"] not in known.terms:
            return ShortName(run["name"])
        return known.short(run["run_id"])


class _OfOneKind:
    """The keys that tell apart the generated names of one kind."""

    def __init__(self, connection: sa.Connection, kind: str, names: Mapping[str, str]) -> None:
        manifest = manifest_of(kind)
        self._is_free_form = manifest.free_form
        parsed = {run_id: name_terms(name) for run_id, name in names.items()}
        self.terms = {i: own for i, own in parsed.items() if not (manifest.free_form and own[""])}
        self._groups = _groups(connection, kind, self.terms)
        cut = [i for i in self.terms if manifest.free_form and len(names[i]) == LONGEST_RUN_NAME]
        if 1 < len(cut) <= _MOST_SPECS:
            self.terms |= {i: {"": ""} for i in cut}
        _add_spec_terms(connection, self.terms)
        self._heads = _short_heads({own[""] for own in self.terms.values()})
        every = dict.fromkeys(key for own in self.terms.values() for key in own)
        self._keys = [k for k in every if len({own.get(k) for own in self.terms.values()}) > 1]
        self._treatments = {*manifest.treatments} & {*self._keys}
        if self._groups & {*self._keys}:  # a share means something only beside the others
            self._keys = [key for key in every if key in self._groups or key in self._keys]
        self._drop_needless_keys()
        self._alike = {i for ids in _alike(self.terms, self._keys) for i in ids}
        self.state = [sorted(self._keys), self._heads, sorted(self._alike), len(self.terms) == 1]

    def _drop_needless_keys(self) -> None:
        """Drop keys that follow from the others: the groups' own, and more while a name is long."""

        def named(keys: Sequence[str]) -> set[str]:
            return {self._joined(own, keys) for own in self.terms.values()}

        names, kept = named(self._keys), {"", *self._groups, *self._treatments}
        for key in sorted(self._keys, key=lambda key: "." in key)[::-1]:
            of_a_group = "." in key and not self._is_free_form
            if key not in kept and (of_a_group or max(map(len, names)) > _SHORT):
                fewer = [each for each in self._keys if each != key]
                if len(own := named(fewer)) == len(names):
                    self._keys, names = fewer, own

    def _joined(self, terms: Terms, keys: Collection[str]) -> str:
        own = (term if key else self._heads[term] for key, term in terms.items() if key in keys)
        return " ".join(filter(None, own))

    def short(self, run_id: str) -> ShortName:
        terms = self.terms[run_id]
        head = self._heads[terms[""]]
        if len(self.terms) == 1:
            return ShortName("", _start_of([head, *list(terms.values())[1:]]))
        words = [self._joined(terms, self._keys), *[f"#{run_id[:6]}"] * (run_id in self._alike)]
        varied = [key for key in self._keys if key not in ("", "seed", *self._groups)]
        if self._treatments and not self._treatments & terms.keys():
            words.insert(0, "untreated")
        elif varied and not terms.keys() & {*varied} and "" not in self._keys:
            words.insert(0, f"{'no ' if self._is_free_form else 'default '}{listing(varied, 2)}")
        return ShortName(" ".join(filter(None, words)), "" if "" in self._keys else head)


def _specs(connection: sa.Connection, ids: Iterable[str]) -> dict[str, Row]:
    found = runs.among(connection, sa.select(run.c.run_id, run.c.spec), run.c.run_id, ids)
    return {row.run_id: row.spec for row in found}


def _groups(connection: sa.Connection, kind: str, terms: Mapping[str, Terms]) -> set[str]:
    """The keys that are groups' names, from the spec of one run for each set of keys."""
    one_each = list({tuple(own): run_id for run_id, own in terms.items()}.values())[:_MOST_SPECS]
    specs = map(kind_of(kind).spec_type.model_validate, _specs(connection, one_each).values())
    return {name for spec in specs for name in spec.group_names()}


def _alike(terms: Mapping[str, Terms], keys: Sequence[str] | None = None) -> list[list[str]]:
    """The ids of each set of runs that agree in these keys, or in all."""
    found = defaultdict(list)
    for run_id, own in terms.items():
        found[tuple(own.values() if keys is None else map(own.get, keys))].append(run_id)
    return [ids for ids in found.values() if ids[1:]]


def _add_spec_terms(connection: sa.Connection, terms: dict[str, Terms]) -> None:
    """Give runs of one name the values in which their specs differ, such as a prompt."""
    if sum(map(len, alike := _alike(terms))) > _MOST_SPECS:
        return
    found = _specs(connection, [i for own in alike for i in own])
    specs = {i: {key: cell(value) for key, value in dotted(spec)} for i, spec in found.items()}
    for own in alike:
        for key in dict.fromkeys(key for i in own for key in specs[i]):
            values = {i: specs[i][key] for i in own if key in specs[i]}
            if len({*map(values.get, own)}) > 1 and not any(map(_HASH.fullmatch, values.values())):
                label = key.partition(".")[2] or key  # without the name of its table
                for i, value in values.items():
                    terms[i][label] = f"{label}={_start_of(value.split(), _LONGEST_VALUE)}"


def _short_heads(heads: Collection[str]) -> dict[str, str]:
    """Drop a model's commit, its owner or folder, and a shared first word, if none then clash."""
    found = {head: head for head in heads}
    patterns = [r"@[0-9a-f]{7,}\b", r"[^\s/]*/(?=[^\s/]+/[^\s/])", r"\S*/(?=[^\s/])"]
    if len(heads) > 1 and max(map(len, heads)) > _SHORT // 2:
        patterns += [r"^\S+ "] * (len({head.split(" ")[0] for head in heads}) == 1)
    for pattern in patterns:
        shorter = {head: re.sub(pattern, "", own) for head, own in found.items()}
        found = shorter if len(set(shorter.values())) == len(found) else found
    return found


def _start_of(words: Sequence[str], most: int = 2 * _SHORT) -> str:
    """As many whole words as fit."""
    words = [word for word in words if word]
    n = next((n for n in range(1, len(words)) if len(" ".join(words[: n + 1])) > most), len(words))
    return " ".join(words[:n])[: 2 * most] + " ..." * (n < len(words))
