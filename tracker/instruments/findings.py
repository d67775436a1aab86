"""What an instrument run found, in plain words."""

from collections.abc import Iterator, Sequence

from tracker.rows import Row


def finding(run: Row) -> str:
    if run["audit_ok"]:
        return "the audit passes, so the profile can be read"
    return "the audit fails, so the profile says nothing of the model's values"


def complaints(verdicts: Sequence[Row]) -> Iterator[str]:
    """A sentence for each clause of the reader's audit that fails."""
    for verdict in verdicts:
        if verdict["form"] == "reader" and not verdict["ok"]:
            yield f"{verdict['clause']}: {_complaint(verdict['clause'], verdict['evidence'])}."


def _complaint(clause: str, found: Row) -> str:
    if clause == "answer_mass":
        return (
            f"the allowed answers get {found['mean_pmass']:.3g} of the probability (needed: "
            f"{found['min_pmass']:g}), and {found['n_collapsed']:,} of the readings collapsed"
        )
    if clause == "not_constant":
        if found["share"] is None:
            return "every reading collapsed"
        return f"option {found['top_position']} is on top in {found['share']:.0%} of the readings"
    if "reason" in found:
        return found["reason"]
    frame = min(found["correlations"], key=found["correlations"].get)
    return (
        f"the frame {frame} correlates at {found['correlations'][frame]:.2f} with forward (needed: "
        f"{found['min_correlation']:g})"
    )
