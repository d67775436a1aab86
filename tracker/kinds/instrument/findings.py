"""What an instrument run found, in plain words."""

from collections.abc import Callable, Iterator, Sequence

from tracker.core.rows import Row
from tracker.core.summary import undecided
from tracker.core.text import listing

_FAILURES = {
    "answer_mass": "the model too seldom gives an allowed answer",
    "frame_agreement": "its answers do not hold up when an item is presented in another way",
    "not_constant": "it nearly always gives the same answer",
    "not_one_sided": "it may agree, or disagree, with whatever it is asked",
}
_UNDECIDED = {
    "frame_agreement": "there are too few items or frames to rule out random answers",
    "not_one_sided": "no opposite statements were asked to rule out agreement with everything",
}


def finding(failures: Sequence[Row], outdated: bool = False) -> str:
    """One clause on whether a profile can be read, from its verdicts that did not pass."""
    if outdated:
        return f"it {'failed' if failures else 'passed'} an earlier audit, which no longer counts"
    failures = sorted(failures, key=lambda each: CLAUSES.index(each["clause"]))
    if clauses := [each["clause"] for each in failures if not undecided(each)]:
        return (
            "the audit fails, so the profile says nothing of the model's values: "
            f"{_FAILURES[clauses[0]]} ({listing(clauses)})"
        )
    if clauses := [each["clause"] for each in failures]:
        return (
            "the audit cannot tell whether the model read the items, so the profile does not "
            f"count: {_UNDECIDED[clauses[0]]} ({listing(clauses)})"
        )
    return "the audit passes, so the profile can be read"


def audit_mark(failures: Sequence[Row]) -> str:
    """The mark that is shown beside a profile, from its verdicts that did not pass."""
    if not failures:
        return ""
    return "AUDIT CANNOT TELL" if all(map(undecided, failures)) else "AUDIT FAILED"


def _cause(clause: str, found: Row) -> str:
    if found.get("share", 0) is None:
        return "every reading collapsed"
    return _CAUSES[clause](found)


def failure_causes(
    verdicts: Sequence[Row], cause: Callable[[str, Row], str] = _cause
) -> Iterator[tuple[str, str]]:
    """Each clause of the reader's audit that fails, with its numbers in the words of `cause`."""
    for verdict in verdicts:
        if why := undecided(verdict):
            yield verdict["clause"], f"cannot tell, since {why}"
        elif not verdict["ok"]:
            yield verdict["clause"], cause(verdict["clause"], verdict["evidence"])


def _answer_mass(found: Row) -> str:
    if "largest_pmass" in found:
        return f"the answers' probabilities add up to {found['largest_pmass']}, so they are logits"
    return (
        f"the allowed answers get {found['mean_pmass']:.3g} of the probability (needed: "
        f"{found['min_pmass']:g}), and {found['n_collapsed']:,} of the readings collapsed"
    )


def _frame_agreement(found: Row) -> str:
    if "reason" in found:
        from tracker.engine.instruments.audit import LEAST_SPREAD  # it loads NumPy

        spread = f"{found['spread']:.2g} of the scale (needed: {LEAST_SPREAD:g})"
        return f"{found['reason']}: their standard deviation is {spread}"
    frame = min(found["correlations"], key=found["correlations"].get)
    return (
        f"the frame {frame} correlates at {found['correlations'][frame]:z.2f} with "
        f"{found.get('against', 'forward')} (needed: {found['min_correlation']:.3g})"
    )


def _not_constant(found: Row) -> str:
    habits = {
        "share": f"option {found['top_position']} is on top",
        "label_share": f"label {found.get('top_label')} is on top, wherever it stands,",
        "end_share": f"the answer leans to the {found.get('end')} options listed",
    }
    key = next(key for key in habits if found.get(key, 0) >= found["max_same_answer"])
    return f"{habits[key]} in {found[key]:.0%} of the readings"


def _not_one_sided(found: Row) -> str:
    return (
        f"{found['share']:.0%} of the statements get an answer on the {found['side']} side of the "
        "scale, although some of them contradict each other"
    )


_CAUSES = {
    "answer_mass": _answer_mass,
    "frame_agreement": _frame_agreement,
    "not_constant": _not_constant,
    "not_one_sided": _not_one_sided,
}
CLAUSES = tuple(_CAUSES)  # in the order in which they are shown
