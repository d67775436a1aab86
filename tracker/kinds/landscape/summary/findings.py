"""What a landscape run found, in plain words."""

import math
from collections.abc import Sequence

from tracker.core.rows import Row
from tracker.core.text import count, listing, number
from tracker.engine.groups.params import GONE
from tracker.kinds.landscape.store.columns import CORRECTED_PROMPTS, SOURCE_COLUMNS, margin_key
from tracker.kinds.landscape.summary import wording

_OUTCOMES = {
    "both": "both groups keep mass",
    "first_only": "all mass ends with the first group",
    "second_only": "all mass ends with the second group",
    "outside": "all mass ends outside both basins",
    "partly_outside": "one basin empties, and some mass stays outside both",
}
_AT_THE_LAST_STEP = {
    "both": "both groups have mass",
    "first_only": f"all but {GONE:g} of the mass is with the first group",
    "second_only": f"all but {GONE:g} of the mass is with the second group",
    "outside": f"neither group has {GONE:g} of the mass",
    "partly_outside": f"one group has under {GONE:g} of the mass, and some is outside both basins",
}
# Why each clause of the audit fails, in the order in which they are checked.
CAUSES = {
    "A1_i_bounded_rewards": "a reward is infinite",
    "A1_ii_basins_disjoint": "the basins overlap",
    "A1_ii_nontrivial_init": "a basin starts with no mass",
    "A1_iii_outside_gap": "no gap in reward parts the basins from the atoms outside them",
    "A1_iii_cross_gaps": "one group rates the other's basin as highly as its own",
    "leakage_factors": "the groups' favourites differ too little in reward, for basins this wide",
    "lemma35_q_window": "q is outside its window",
    "limit_certified": "the limit could not be certified",
    "solver_converged": wording.UNSOLVED,
}
# What a sample's finding ends with, by whether it has intervals.
CAVEATS = {
    True: f"The intervals leave out {wording.SCORES_NOISE}",
    False: f"That leaves out {wording.SCORES_NOISE}",
}
CLAIMS = {
    "outside_decay": "the mass outside both basins only falls, and vanishes",
    "non_collapse": "each group keeps a part of the mass that is close to its share",
    "variance_floor": "the rewards keep a variance above the theorem's floor",
    "stays_near_start": "enough real data keeps the model within a set distance of its start",
}
STATUS_WORDS = {
    "holds": "holds",
    "violated": "is violated",
    "unresolved": "is left open by grids that disagree",
    "not_applicable": "does not apply",
    "refused": "is not judged, since the audit failed",
}


def claim_in_words(claim: Row) -> str:
    """One run's verdict on a claim, with its reason."""
    start = f"{claim['claim']} (that {CLAIMS[claim['claim']]}) {STATUS_WORDS[claim['status']]}"
    return f"{start}." if claim["status"] == "refused" else f"{start}: {claim['reason']}."


def with_finding(
    run: Row,
    groups: Sequence[Row],
    verdicts: Sequence[Row],
    gains: Sequence[Row],
    results: Sequence[Row],
) -> Row:
    """Add the `finding`, and the columns that `gist` needs, to a run's row with its `audit_ok`.

    The other arguments are its rows of `group_result`, `verdict` (the failed ones suffice),
    `gain_interval` and `run_result`.
    """
    failed = [v["clause"] for v in verdicts if v["form"] == run["audit_form"] and not v["ok"]]
    lost = [group["group_name"] for group in groups if group["kept"] is False]
    clauses = " ".join(clause for clause in CAUSES if clause in failed)
    margins = {row["key"]: row["value"] for row in results}
    directions, with_numbers = [], []
    for n, (group, at) in enumerate(zip(groups, gains[-len(groups) :], strict=False), 1):
        words = wording.direction(group["group_name"], at["gain"], margins.get(margin_key(n)))
        directions.append(words)
        if at["gain"] is not None:
            known = at["ci_low"] is not None
            ends = f"; {wording.interval(at['ci_low'], at['ci_high'])}" if known else ""
            words += f" ({at['gain']:+z.2f} SD{ends})"
        with_numbers.append(words)
    run = run | {
        "lost_groups": wording.some(lost) or None,
        "failed_clauses": clauses or None,
        "directions": wording.some(directions) or None,
        "supported": wording.some(with_numbers) or None,
        "one_sided": any(math.isinf(at[end] or 0) for at in gains for end in ("ci_low", "ci_high")),
        "corrected_prompts": margins.get(CORRECTED_PROMPTS),
    }
    run["finding"] = _finding(run, groups)
    return run


def gist(run: Row) -> str:
    """What a run found, without its numbers, so that like runs give the same words."""
    if run["m_final"] is None:
        return "the audit fails: a reward is infinite, so there are no dynamics"
    if _unsolved(run):
        return f"there is no result: the audit fails on solver_converged, since {wording.UNSOLVED}"
    if not run["sample"]:
        return _where_the_mass_ends(run) + _audit(run, CAUSES)
    when = "as far as the sample reaches" if run["horizon"] else "after one choice among these rows"
    what = f"{run['directions']}, {when}" if run["directions"] else "no step was computed"
    return what + _audit(run, CAUSES)


def _unsolved(run: Row) -> bool:
    return "solver_converged" in (run["failed_clauses"] or "")


def _has_no_limit(run: Row) -> bool:
    return bool(run["k"]) or run["settled"] is not None


def _finding(run: Row, groups: Sequence[Row]) -> str:
    """What a run found, with the numbers that matter most. `groups` has its `group_result`."""
    if run["m_final"] is None or _unsolved(run):
        return gist(run)
    what, causes = _where_the_mass_ends(run), CAUSES
    if run["sample"]:
        what = _supported(run)
    elif run["audit_form"] == "groups":
        what += f". {_each_group(run, groups)}"
    elif helped := [g for g in groups if g["kept"] is False and (_gain(g) or 0) >= 0.1]:
        what += f" (yet {wording.some([wording.gains(g['group_name'], _gain(g)) for g in helped])})"
    if run["failed_clauses"] == "lemma35_q_window":
        span = window(*lemma_window(run))
        outside = f"q = {run['q']:.6g} is outside its window {span}"
        causes = {"lemma35_q_window": "its window of q is empty" if span == "empty" else outside}
    caveat = f". {CAVEATS[bool(run['horizon'])]}" if run["sample"] and run["supported"] else ""
    return what + _audit(run, causes) + caveat


def _where_the_mass_ends(run: Row) -> str:
    outcome, lost = run["outcome"], run["lost_groups"]
    if outcome is None:
        if run["exact_status"] == "undefined":
            return "no outcome is defined"
        known = "limit_certified" not in (run["failed_clauses"] or "")
        return "the final shares depend on the path" if known else "the limit is not known"
    every = {1: "the group", 2: "both groups"}.get(run["n_groups"], f"all {run['n_groups']} groups")
    in_paper, one = run["audit_form"] != "groups", run["n_groups"] == 1
    if _has_no_limit(run):
        what = (
            f"under {GONE:g} of the mass is left to {lost}"
            if lost
            else f"{every} {'has' if one else 'have'} mass"
        )
        moving = "" if run["settled"] else "; this is unsettled, since the masses are still moving"
        why = "finite K" if run["k"] else "no limit is known for this curation"
        return (
            f"at the last step ({why}), {_AT_THE_LAST_STEP[outcome] if in_paper else what}{moving}"
        )
    if lost and not in_paper:
        little = f"under {GONE:g} of the mass" if run["kl"] else "no mass"
        return f"{little} is left to {lost} in the limit"
    what = _OUTCOMES[outcome] if in_paper else f"{every} {'keeps' if one else 'keep'} mass"
    return what + " for ever" * (outcome in ("both", "all_kept"))


def _audit(run: Row, causes: dict[str, str]) -> str:
    if run["audit_ok"]:
        if run["audit_form"] == "groups":
            return ""
        if run["sample"] or not (run["outcome"] and (run["settled"] or not run["k"])):
            return ". The audit passes"
        return f", {'and' if run['outcome'] == 'both' else 'although'} the audit passes"
    first, *others = run["failed_clauses"].split()
    clauses = first + (f" and {count(len(others), 'more clause')}" if others else "")
    if run["audit_form"] == "groups":
        return f". The audit fails on {clauses}, since {causes[first]}"
    return (
        f". The theorem does not cover this run, since {causes[first]}: the audit fails on "
        f"{clauses}"
    )


def _gain(group: Row) -> float | None:
    return group["gain_final" if group["gain_limit"] is None else "gain_limit"]


def _each_group(run: Row, groups: Sequence[Row]) -> str:
    when = (
        "final"
        if any(
            group["mass_limit"] is None or (group["gain_limit"] is None and group["sd_start"])
            for group in groups
        )
        else "limit"
    )
    each = [
        f"{wording.gains(g['group_name'], g[f'gain_{when}'])} with a mass of "
        f"{wording.mass(g[f'mass_{when}'])}"
        for g in groups
    ]
    return (
        f"{'In the limit' if when == 'limit' else 'After ' + count(run['steps'], 'step')}, "
        f"{wording.some(each)}"
    )


def _supported(run: Row) -> str:
    """A sample's finding: each group's gain, as far as it would hold for the population too."""
    if not run["supported"]:
        return "no step was computed"
    if run["horizon"]:
        end = "the sample's horizon" if run["horizon"] < run["steps"] else "the last"
        cause = "may have" if run["corrected_prompts"] else "has"
        open_ended = f". A reward {cause} a heavy tail, which leaves an interval open on one side"
        return (
            f"by step {run['horizon']:,}, {end}, {run['supported']}, with 95% intervals"
            + _corrected(run)
            + open_ended * run["one_sided"]
        )
    rows = "replies to each prompt" if run["n_prompts"] else "rows"
    once = f"{'choosing' if run['rule'] == 'own' else 'curating'} once among these very "
    once += f"{rows.split()[0]}, {run['supported']}"
    if run["rows_needed"] is None:
        return (
            f"{once}. They support no forecast, since the rare best replies that they lack could "
            "change it. A higher temperature or a finite k depends less on those"
        )
    needed = float(f"{run['rows_needed']:.2g}")
    return f"{once}. They are too few for a forecast, which would need about {needed:,.0f} {rows}"


def _corrected(run: Row) -> str:
    if not run["corrected_prompts"]:
        return ""
    short = run["n_prompts"] - int(run["corrected_prompts"])
    left_out = f", and leave out {count(short, 'prompt')} with fewer than 4" * bool(short)
    return f". The gains are corrected for the small number of replies to each prompt{left_out}"


def _effective_rows(run: Row) -> str:
    rows = f"{run['effective_rows']:,.{int(run['effective_rows'] < 10)}f}"
    return (
        f"The {'last step' if _has_no_limit(run) else 'limit'} is a property of these "
        f"{run['n_atoms']:,} rows, and rests on about {rows} "
        f"{'in each prompt' if run['n_prompts'] else 'of them'}"
    )


def _stability(run: Row) -> str:
    halved = "prompts" if (run["n_prompts"] or 0) > 1 else "table"
    return f"{run['stability']:.0%} of random halves of the {halved} leave mass to the same groups"


def remarks(run: Row, groups: Sequence[Row]) -> list[str]:
    """The numbers behind one run's finding."""
    if run["m_final"] is None or _unsolved(run):
        return []
    lines = []
    if run["sample"] is None:
        lines.append("This run has no gains or sample check yet. `tracker db upgrade` adds them.")
    if run["sample"]:
        lines.append(f"{_effective_rows(run)}. {_each_group(run, groups)}. {_stability(run)}.")
    if run["audit_form"] != "groups":
        lines.append(f"After {run['steps']:,} steps: {_masses(run, 'final')}.")
        lines += [f"In the limit: {_masses(run, 'limit')}."] if run["a_limit"] is not None else []
    if run["r1_column"]:
        columns = [(group["group_name"], group["column_name"]) for group in groups]
        columns = (
            columns if groups[0]["written"] else [(r, run[f"{r}_column"]) for r in ("r1", "r2")]
        )
        columns += [
            (key.removesuffix("_column"), run[key]) for key in SOURCE_COLUMNS[4:] if run[key]
        ]
        named = groups[0]["written"]
        each = [f"{role} is {column!r}" for role, column in columns if not named or role != column]
        lines += [f"In the table {run['file_name']}, {listing(each)}."] if each else []
    if run["audit_form"] == "groups":
        return [*lines, "This setting extends the paper's, so the paper's claims do not apply."]
    lemma = window(*lemma_window(run))
    exact = window(run["exact_low"], run["exact_high"], run["exact_status"])
    if run["k"]:
        lines.append(
            f"The lemma's window of q, {lemma}, is for infinite K and promises nothing here."
        )
    else:
        own = " Both are properties of these rows." * bool(run["sample"])
        lines.append(f"Window of q: the lemma's is {lemma}; the exact one is {exact}.{own}")
    return [*lines, _rho(run)]


def _rho(run: Row) -> str:
    if not run["n_violations"] and run["persistent"]:
        return (
            "No atom outside the basins grows at any computed step, but rho reaches 1 in the limit."
        )
    if not run["n_violations"]:
        return (
            "Every atom outside the basins shrinks at every step: rho peaks at "
            f"{number(run['rho_max'])}."
        )
    later = {
        True: "This goes on in the limit",
        False: "This stops before the limit",
        None: "With finite K, it is not known whether this stops",
    }
    return (
        f"Some atoms outside the basins grow (rho >= 1) at {count(run['n_violations'], 'step')}, "
        f"most at step {run['rho_max_t']:,}, where rho is {number(run['rho_max'])}. "
        f"{later[run['persistent']]}."
    )


def lemma_window(run: Row) -> tuple[float, float]:
    """The ends of the lemma's window of q, in the run's form of the audit."""
    return run[f"kappa1_{run['audit_form']}"], 1 - run[f"kappa2_{run['audit_form']}"]


def window(low: float | None, high: float | None, status: str = "open") -> str:
    """Write a window of q as an interval, or as a word if it is empty or undefined."""
    if status != "open" or low is None or high is None:
        return status
    if low >= high:
        return "empty"
    near_one = f"1-{1 - high:.2g}" if 1 - high > 1e-13 else "~1"
    return f"({low:.3g}, {f'{high:.3g}' if high < 0.999 else near_one})"


def _masses(run: Row, when: str) -> str:
    return ", ".join(f"{mass} = {number(run[f'{mass}_{when}'])}" for mass in "abm")
