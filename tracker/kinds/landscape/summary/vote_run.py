"""The summary of a run on votes, for `show`, `diff` and MLflow."""

from collections.abc import Iterator

from tracker.core.rows import Row
from tracker.core.summary import Point, Section, Summary, thinned, with_audit
from tracker.core.text import count
from tracker.kinds.landscape.store.vote_table import LeftOut, notes
from tracker.kinds.landscape.summary import groups as of_groups
from tracker.kinds.landscape.summary import wording
from tracker.kinds.landscape.summary.vote_findings import CAUSES, VoteResult

_CURVE_POINTS, _MOST_GAPS_IN_MLFLOW = 60, 15
_SOURCE = ("file_name", "group_column", "higher_is_better")
_SIZES = ("n_raters", "n_items", "n_votes")
_GAINS = {"gain": "", "ci_low": "_low", "ci_high": "_high"}  # columns, with their metrics' suffixes
_THRESHOLDS = {
    "needed": "raters at least",
    "effective_needed": "effective raters at least",
    "overlap_needed": "overlap at least",
}


def summarize(result: VoteResult) -> Summary:
    """Build the summary of a finished run on votes."""
    run, source = result.run, {key: result.run[key] for key in _SOURCE}
    metrics = {key: run[key] for key in (*_SIZES, "n_dividing")} | _metrics(result)
    tags = {f"direction.{group['group_name']}": group["direction"] for group in result.groups}
    if result.gaps:
        tags |= {"gap_found": any(gap["supported"] for gap in result.gaps)}
        tags |= {"clustered": run["clustered"]}
    summary = Summary(
        result.finding(),
        remarks=[*_remarks(result), *left_out(result)],
        sections=_sections(result),
        facts={"spec": {"landscape": source}, "result": tags | metrics, "audit": {}},
        params={key: x for key, x in source.items() if x is not None}
        | of_groups.params([row | {"written": True} for row in result.rows("group_result")]),
        metrics=metrics,
        tags=tags,
        marks=["audit failed"] * bool(result.failed),
        curves=[*_curves(result)] if result.has_gains else [],
    )
    verdicts = sorted(result.rows("verdict"), key=lambda row: [*CAUSES].index(row["clause"]))
    return with_audit(summary, verdicts, run["audit_form"], CAUSES, _THRESHOLDS)


def left_out(result: VoteResult) -> list[str]:
    """Sentences on the votes that were not used as they were given."""
    each = [
        LeftOut(row["reason"], *(row[key] for key in _SIZES))
        for row in result.rows("vote_left_out")
    ]
    return notes(each, result.run["n_repeated"], result.run["is_pairs"])


def _remarks(result: VoteResult) -> Iterator[str]:
    run = result.run
    by = f", grouped by {run['group_column']!r}" if run["group_column"] else ""
    yield (
        f"This rests on {count(run['n_votes'], 'comparison' if run['is_pairs'] else 'vote')} on "
        f"{count(run['n_items'], 'item')} by {count(run['n_raters'], 'rater')}{by}."
    )
    if result.gaps:
        n = run["n_dividing"]
        yield (
            f"{count(n, 'item') if n else 'No item'} {'divide' if n > 1 else 'divides'} the groups "
            "more than shuffled labels would."
        )


def _sections(result: VoteResult) -> dict[str, Section]:
    dividing = [
        {key: row[key] for key in ("rank", "item_id", "prompt", "text")}
        | {f"group_{side}": result.names[row[f"position_{side}"]] for side in ("for", "against")}
        | {key: row[key] for key in ("mean_for", "mean_against", "p_value")}
        | {"excerpt": wording.quoted(row)}
        for row in result.rows("dividing_item")
    ]
    texts = [row | {"excerpt": wording.quoted(row)} for row in result.rows("top_text")]
    means = "the parts of its comparisons that it won" if result.run["is_pairs"] else "of the votes"
    steps = {t for t in range(result.run["steps"]) if t.bit_count() == 1} | {result.run["steps"]}
    return {
        "groups": Section(
            result.groups,
            ["group_name", "share", "n_raters", "n_votes", *_GAINS, "direction"],
            "held-out gains at the last step, with 95% intervals",
        ),
        "gaps": Section(result.gaps, remark="a's gain less b's; p allows for the number of gaps"),
        "held_out_gains": Section([row for row in result.gains if row["t"] in steps]),
        "texts": Section(
            texts,
            ["rank", "excerpt", "mass_start", "mass_final"],
            "those that take over, by the rewards fitted on all raters",
        ),
        "dividing_items": Section(
            dividing,
            ["excerpt", "group_for", "mean_for", "group_against", "mean_against"],
            f"the clearest first; the means are {means}",
        ),
        "left_out": Section(
            [{key: row[key] for key in ("reason", *_SIZES)} for row in result.rows("vote_left_out")]
        ),
    }


def _metrics(result: VoteResult) -> Row:
    if not result.has_gains:
        return {}
    found = {
        f"gain_held_out{suffix}.{group['group_name']}": group[column]
        for column, suffix in _GAINS.items()
        for group in result.groups
    }
    for gap in result.gaps[:_MOST_GAPS_IN_MLFLOW]:
        found |= {
            f"{key}.{gap['group_a']}.{gap['group_b']}": gap[key] for key in ("gap", "p_value")
        }
    return found


def _curves(result: VoteResult) -> Iterator[Point]:
    for n, name in enumerate(result.names.values()):
        for column, suffix in _GAINS.items():
            points = [(row["t"], row[column]) for row in result.gains[n :: len(result.names)]]
            for t, value in thinned(points, _CURVE_POINTS):
                yield f"gain{suffix}.{name}", value, t
