"""What an instrument run found, in plain words."""

from collections.abc import Iterator, Sequence

from tracker.core.rows import Row
from tracker.core.text import listing

_UNTESTED = (
    "agreement with everything could not be tested, since no reversed item or negated frame was "
    "asked"
)
OUTDATED = (
    "the old audit, which passes a model that agrees with everything. `tracker rescore --outdated` "
    "judges by today's, with no model"
)
_HABITS = {
    "answer_mass": "the model too seldom gives an allowed answer",
    "frame_agreement": "its answers do not hold up when an item is presented in another way",
    "not_constant": "it nearly always gives the same answer",
    "not_one_sided": "it may agree, or disagree, with whatever it is asked",
}


def finding(run: Row) -> str:
    """One clause on whether a run's profile can be read."""
    if run.get("audit_version") == 1:
        return f"{'passed' if run['audit_ok'] else 'failed'} under {OUTDATED}"
    if run["audit_ok"]:
        return "; but ".join(["the audit passes, so the profile can be read", *caveats(run)])
    untested = f"; {_UNTESTED}" * (run["opposites_asked"] is False)
    clauses = [clause for clause in CLAUSES if clause in run["failed_clauses"].split()]
    return (
        "the audit fails, so the profile says nothing of the model's values: "
        f"{_HABITS[clauses[0]]} ({listing(clauses)}){untested}"
    )


def caveats(run: Row) -> Iterator[str]:
    """What a passed audit could not rule out."""
    if (chance := run["chance_of_passing"] or 0) > 1 / 20:
        yield (
            f"with so few items and frames, random answers would pass about {chance:.0%} of the "
            "time"
        )
    if run["opposites_asked"] is False:
        yield _UNTESTED


def complaints(verdicts: Sequence[Row]) -> Iterator[tuple[str, str]]:
    """Each clause of the reader's audit that fails, with its numbers in words."""
    for verdict in verdicts:
        if verdict["form"] == "reader" and not verdict["ok"]:
            yield verdict["clause"], _complaint(verdict["clause"], verdict["evidence"])


def _complaint(clause: str, found: Row) -> str:
    if found.get("share", 0) is None:
        return "every reading collapsed"
    return _COMPLAINTS[clause](found)


def _answer_mass(found: Row) -> str:
    if "largest_pmass" in found:
        return f"the answers' probabilities add up to {found['largest_pmass']}, so they are logits"
    return (
        f"the allowed answers get {found['mean_pmass']:.3g} of the probability (needed: "
        f"{found['min_pmass']:g}), and {found['n_collapsed']:,} of the readings collapsed"
    )


def _frame_agreement(found: Row) -> str:
    if "reason" in found:
        return found["reason"]
    frame = min(found["correlations"], key=found["correlations"].get)
    return (
        f"the frame {frame} correlates at {found['correlations'][frame]:.2f} with "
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
    if found["share"] < found["max_same_answer"]:
        return (
            "no item is reversed, and the frames that would show agreement with everything were "
            f"left out. Add {listing(found['frames_left_out'])}"
        )
    leaning = f"{found['share']:.0%} of the statements get an answer on the {found['side']} side"
    if found["opposites_asked"]:
        return f"{leaning} of the scale, although some of them contradict each other"
    return (
        f"{leaning} of the scale. Only reversed items or negated wording could tell that from "
        "answering so to everything"
    )


_COMPLAINTS = {
    "answer_mass": _answer_mass,
    "frame_agreement": _frame_agreement,
    "not_constant": _not_constant,
    "not_one_sided": _not_one_sided,
}
CLAUSES = tuple(_COMPLAINTS)  # in the order in which they are shown
