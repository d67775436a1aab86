"""What a landscape run found, in plain words."""

from tracker.core.rows import Row
from tracker.core.text import count, listing, number

# With finite K there is no limit to consult, and a mass below this at the last step counts as gone.
GONE = 1e-6
STATUSES = ("holds", "violated", "unresolved", "not_applicable", "refused")  # of a claim
# The keys of the built-in landscapes, each of which is a column too.
SHAPE_COLUMNS = ("d", "delta1", "delta2", "delta_outside", "eps", "n", "half_width", "dim")
# Where a table's values were read. These columns of a run are labels, and no part of its identity.
ORIGIN = ("file_name", "sheet", "r1_column", "r2_column", "p0_column", "x_column", "volume_column")

_OUTCOMES = {
    "both": "both groups keep mass for ever",
    "first_only": "all mass ends with the first group",
    "second_only": "all mass ends with the second group",
    "outside": "all mass ends outside both basins",
    "partly_outside": "one group is lost, and some mass stays outside both basins",
}
_AT_THE_LAST_STEP = {
    "both": "both groups have mass",
    "first_only": f"all but {GONE:g} of the mass is with the first group",
    "second_only": f"all but {GONE:g} of the mass is with the second group",
    "outside": f"neither group has {GONE:g} of the mass",
    "partly_outside": f"one group has under {GONE:g} of the mass, and some is outside both basins",
}


def finding(run: Row) -> str:
    """Say in one clause what a run found, given its row of `run_details`.

    Runs that found the same give the same words.
    """
    if run["a_final"] is None:
        return "the audit fails: a reward is infinite, so there are no dynamics"
    served = run["outcome"] == "both"
    if run["outcome"] is None:
        overlap = run["exact_status"] == "undefined"
        what = "the basins overlap" if overlap else "the final shares depend on the path"
    elif run["k"]:
        what = f"at the last step (finite K), {_AT_THE_LAST_STEP[run['outcome']]}"
        what += "" if run["settled"] else "; this is unsettled, since the masses are still moving"
    else:
        what = _OUTCOMES[run["outcome"]]
    if not run["audit_ok"]:
        return f"the audit fails, so no claim is drawn; {what}"
    return f"the audit passes, {'and' if served else 'but'} {what}"


def particulars(run: Row) -> list[str]:
    """The numbers behind one run's finding."""
    if run["a_final"] is None:
        return []
    lines = [f"After {run['steps']:,} steps: {_masses(run, 'final')}."]
    if run["a_limit"] is not None:
        lines.append(f"In the limit: {_masses(run, 'limit')}.")
    if run["r1_column"]:
        columns = (f"{key[:-7]} is {run[key]!r}" for key in ORIGIN[2:] if run[key])
        lines.append(f"In the table {run['file_name']}, {listing(list(columns))}.")
    lemma = window(run["kappa1"], 1 - run["kappa2"])
    exact = window(run["exact_low"], run["exact_high"], run["exact_status"])
    if run["k"]:
        lines.append(
            f"The lemma's window of q, {lemma}, is for infinite K and promises nothing here."
        )
    else:
        lines.append(f"Window of q: the lemma's is {lemma}; the exact one is {exact}.")
    if run["n_violations"]:
        later = {True: ", and in the limit", False: ", but not in the limit", None: ""}
        lines.append(
            f"rho >= 1 at {count(run['n_violations'], 'step')}{later[run['persistent']]}; its "
            f"peak is {number(run['rho_max'])} at step {run['rho_max_t']:,}."
        )
    elif run["persistent"]:
        lines.append("rho stays below 1 at every computed step, but reaches 1 in the limit.")
    else:
        lines.append(f"rho stays below 1; its peak is {number(run['rho_max'])}.")
    return lines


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
