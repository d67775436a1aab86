"""What a run on votes found, in plain words.

A group's direction follows from its held-out gain's interval, and a gap from the test against
shuffled labels alone. Fitted gains and the overlap of two intervals play no part.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

from tracker.core.jobs import Record
from tracker.core.rows import Row
from tracker.core.summary import undecided
from tracker.core.text import count, listing, stored_json
from tracker.engine.votes.params import LEVEL
from tracker.kinds.landscape.summary import wording

CAUSES = {
    "enough_raters": "a group has too few raters for its interval and its gaps to be trusted",
    "rewards_predict": "the rewards do not predict held-out votes clearly better than a constant",
    "same_items": "the groups judged different items, so their gains cannot be compared",
    "solver_converged": wording.UNSOLVED,
}
CLUSTERS = "The groups are clusters of these same votes, which inflates their gaps"
_MOST_GAPS = 3  # in one sentence


@dataclass(frozen=True)
class VoteResult:
    """A finished run on votes, read with its summary's rows."""

    record: Record

    def rows(self, table: str) -> list[Row]:
        return self.record.rows.get(table, [])

    @cached_property
    def run(self) -> Row:
        """Its rows of `landscape_run` and `vote_run` as one."""
        return self.rows("landscape_run")[0] | self.rows("vote_run")[0]

    @cached_property
    def names(self) -> dict[int, str]:
        return {row["position"]: row["group_name"] for row in self.rows("group_result")}

    @cached_property
    def gains(self) -> list[Row]:
        """The held-out gains at every stored step."""
        return [
            {"t": row["t"], "group_name": self.names[row["position"]]}
            | {key: row[key] for key in ("gain", "ci_low", "ci_high")}
            for row in self.rows("held_out_gain")
        ]

    @cached_property
    def groups(self) -> list[Row]:
        """Each group with its gain at the last step, and the `direction` that the votes support."""
        keys = "group_name", "share", "n_raters", "n_votes"
        last = zip(self.rows("group_result"), self.gains[-len(self.names) :], strict=True)
        return [
            {key: group[key] for key in keys} | at | {"direction": self._direction(at)}
            for group, at in last
        ]

    @cached_property
    def gaps(self) -> list[Row]:
        """Each gap, largest first. It is `supported` if it is significant and the audit allows."""
        rows = []
        for row in sorted(self.rows("group_gap"), key=lambda row: -abs(row["gap"])):
            pair = {f"group_{end}": self.names[row[f"position_{end}"]] for end in "ab"}
            trusted = not self.obstacle and not self.too_few.keys() & pair.values()
            keys = "gap", "ci_low", "ci_high", "p_value", "significant"
            supported = trusted and row["significant"]
            rows.append(pair | {key: row[key] for key in keys} | {"supported": supported})
        return rows

    @cached_property
    def failed(self) -> dict[str, Row]:
        return {row["clause"]: row for row in self.rows("verdict") if not row["ok"]}

    @cached_property
    def too_few(self) -> dict[str, str]:
        """For each group with too few raters, a clause that says so."""
        if "enough_raters" not in self.failed:
            return {}
        seen, found = stored_json(self.failed["enough_raters"]["evidence"]), {}
        sizes = zip(self.names.values(), seen["raters"], seen["effective_raters"], strict=True)
        for name, raters, effective in sizes:
            said = wording.group(name)
            if raters < seen["needed"]:
                found[name] = f"{said} has {raters} of the {seen['needed']} raters needed"
            elif effective < seen["effective_needed"]:
                found[name] = f"a few raters cast most of the votes of {said}"
        return found

    @cached_property
    def obstacle(self) -> str | None:
        """Why the audit allows no conclusion about any group, if that is so."""
        for clause in "solver_converged", "same_items", "rewards_predict":
            if clause in self.failed:
                if why := undecided(self.failed[clause]):
                    return f"the audit cannot tell whether the rewards predict votes, since {why}"
                return f"the audit fails on {clause}, since {CAUSES[clause]}"
        return None

    @property
    def has_gains(self) -> bool:
        """Whether the steps were computed rightly, so that the gains may be quoted."""
        return "solver_converged" not in self.failed

    @property
    def meaning(self) -> str:
        """What a gain is, for this shape of votes."""
        higher = self.run["higher_is_better"]
        if self.run["is_pairs"]:
            beats = "beats" if higher else "loses to"
            words = f"the chance that a curated item {beats} one from the start, less a half"
        else:
            words = f"the {'rise' if higher else 'fall'} in the group's mean vote"
        return words + " (lower is better)" * (not higher)

    @property
    def definition(self) -> str:
        return f"A gain is {self.meaning}, on held-out raters, with its 95% interval"

    def amount(self, x: float, sign: str = "") -> str:
        """A gain or a gap, with the digits that this run's intervals warrant."""
        return f"{x:{sign}z.{wording.decimals(self.gains[-len(self.names) :])}f}"

    def estimate(self, group: Row) -> str:
        """A gain with its interval, as in "+0.38 (0.31 to 0.45)"."""
        return f"{self.amount(group['gain'], '+')} ({self._ends(group)})"

    def finding(self) -> str:
        """Who gains and who loses, which gaps hold, and the items that matter most."""
        return ". ".join([*self.statement(), *self.quotations() * self.has_gains])

    def statement(self) -> list[str]:
        """The finding's sentences on the gains, the gaps and the audit, without full stops."""
        if not self.has_gains:
            return [self.conclusion()]
        return [self._each_group(), self.definition, *self._gap_sentences(), *self.caveats()]

    def gist(self) -> str:
        """The finding without its numbers and quotations, so that like runs give the same words."""
        return ". ".join([self.conclusion(), *self.caveats()])

    def conclusion(self) -> str:
        """The directions and the supported gaps, in one clause without numbers."""
        if self.obstacle:
            return f"the votes do not show who gains: {self.obstacle}"
        each = [self._verdict(group) for group in self.groups]
        directions = self._tally() if len(each) > wording.MOST_NAMED else listing(each)
        return "; ".join(filter(None, [directions, self.who_is_behind()]))

    def who_is_behind(self) -> str | None:
        """The supported gaps without their numbers. None for a single group."""
        if found := [self._behind(gap) for gap in self.gaps if gap["supported"]]:
            return listing(sorted(found), _MOST_GAPS)
        if any(gap["significant"] for gap in self.gaps):
            return "the audit supports no gap"
        return "the votes show no difference between the gains" if self.gaps else None

    def quotations(self) -> list[str]:
        """Sentences on the item that takes over most, and on the one that divides most clearly."""
        found = [
            f"The item that takes over most is {wording.quoted(row)}"
            for row in self.rows("top_text")[:1]
        ]
        return found + self.division()

    def division(self) -> list[str]:
        """The sentence on the item that divides the groups most clearly, if there is one."""
        found = []
        for row in [] if self.obstacle else self.rows("dividing_item")[:1]:
            sides = [
                (self.names[row[f"position_{s}"]], row[f"mean_{s}"]) for s in ("for", "against")
            ]
            if self.too_few.keys() & dict(sides):
                continue
            what, form = ("won", ".0%") if self.run["is_pairs"] else ("mean vote", "z.2f")
            means = ", ".join(f"{mean:{form}} in {wording.group(name)}" for name, mean in sides)
            found.append(
                f"The groups differ most clearly on {wording.quoted(row)} ({what}: {means})"
            )
        return found

    def _direction(self, at: Row) -> str:
        """Widen the interval for the number of groups, so that any false direction is rare."""
        if self.obstacle or at["group_name"] in self.too_few:
            return "not judged"
        z = NormalDist().inv_cdf
        widening = z(LEVEL / 2 / len(self.names)) / z(LEVEL / 2)
        margin = widening * abs(at["gain"] - at["ci_low" if at["gain"] > 0 else "ci_high"])
        if abs(at["gain"]) <= margin:
            return "too close to tell"
        return "gains" if at["gain"] > 0 else "loses"

    def _verdict(self, group: Row) -> str:
        name, direction = wording.group(group["group_name"]), group["direction"]
        if len(self.names) == 1 and not self.run["group_column"]:
            name = "the one group of all raters"
        if direction in ("gains", "loses"):
            return f"{name} {direction}"
        return f"the change for {name} is {direction}"

    def _with_numbers(self, group: Row) -> str:
        if group["direction"] == "gains":
            return f"{self._verdict(group)} {self.amount(group['gain'])} ({self._ends(group)})"
        verdict = self._verdict(group)
        if group["direction"] == "too close to tell" and group["ci_low"] * group["ci_high"] > 0:
            verdict += f", allowing for {len(self.names):,} groups"
        return f"{verdict} ({self.amount(group['gain'], '+')}; {self._ends(group)})"

    def _ends(self, row: Row) -> str:
        return f"{self.amount(row['ci_low'])} to {self.amount(row['ci_high'])}"

    def _tally(self) -> str:
        directions = [group["direction"] for group in self.groups]
        words = {"gains": ("gains", "gain"), "loses": ("loses", "lose")}
        each = [
            f"{n:,} {words.get(what, (f'is {what}', f'are {what}'))[n > 1]}"
            for what in (*words, "too close to tell", "not judged")
            if (n := directions.count(what))
        ]
        if not each[1:]:
            return f"all {each[0].replace(' ', ' groups ', 1)}"
        return f"of {len(directions):,} groups, {listing(each)}"

    def _each_group(self) -> str:
        after, shown = f"after {count(self.run['steps'], 'step')}", self.groups
        if many := len(shown) > wording.MOST_NAMED:
            ranked = sorted(shown, key=lambda group: -group["gain"])
            shown = [*ranked[:2], *ranked[-3:]]
        if self.obstacle:
            each = listing(
                [f"{self.estimate(g)} for {wording.group(g['group_name'])}" for g in shown]
            )
            which = "highest and lowest estimates" if many else "estimate"
            return f"{self.conclusion()}. The {which} {after} {'are' if many else 'is'} {each}"
        each = listing([*map(self._with_numbers, shown)])
        return f"{after}, {self._tally()}. At the extremes, {each}" if many else f"{after}, {each}"

    def _behind(self, gap: Row, by: str = "") -> str:
        ahead, behind = (gap["group_a"], gap["group_b"])[:: 1 if gap["gap"] > 0 else -1]
        return f"{wording.group(behind)} is {by}behind {wording.group(ahead)}"

    def _gap_sentences(self) -> list[str]:
        found = [gap for gap in self.gaps if gap["supported"]]
        others = [gap for gap in self.gaps if not gap["significant"]]
        sentences = []
        if found:
            each = [
                self._behind(gap, f"{self.amount(abs(gap['gap']))} ") + f" ({_p(gap)})"
                for gap in found
            ]
            which = f"{len(found):,} of {len(self.gaps):,} gaps" if self.gaps[1:] else "the gap"
            sentences.append(
                f"The test against shuffled labels supports {which}: {listing(each, _MOST_GAPS)}"
            )
        if n := len(self.gaps) - len(found) - len(others):
            sentences.append(
                f"The test against shuffled labels finds {count(n, 'gap')} that the audit does "
                "not support"
            )
        if others:
            least = min(others, key=lambda gap: gap["p_value"])
            p = f"{'the smallest ' * bool(others[1:])}{_p(least)}"
            reach = max(abs(gap[end]) for gap in others for end in ("ci_low", "ci_high"))
            pair = listing([wording.group(least[key]) for key in ("group_a", "group_b")])
            where = "the other gaps" if others[1:] else pair
            lead = f"For {where}, the votes show no difference ({p})"
            if len(others) == len(self.gaps):
                lead = (
                    f"The votes show no difference between the gains ({p} against shuffled labels)"
                )
            bound = f", though a gap of up to {self.amount(reach)} is not ruled out"
            sentences.append(lead + bound * (reach > 0 and not self.obstacle))
        return sentences

    def caveats(self) -> list[str]:
        """Sentences on the groups with too few raters, and on groups that are clusters."""
        found = []
        if self.too_few:
            which = "those groups" if len(self.too_few) > 1 else "that group"
            found.append(
                f"The audit fails on enough_raters, since {wording.some([*self.too_few.values()])}"
                f", so no gain or gap of {which} is judged"
            )
        return found + [CLUSTERS] * bool(self.run["clustered"] and self.gaps)


def _p(gap: Row) -> str:
    """Three decimals, so that a p-value beside the level is not rounded onto it."""
    return f"p = {math.ceil(round(gap['p_value'] * 1000, 6)) / 1000:g}"
