"""What a poll run found: its audit in words, and its scores beside their baselines.

No population is named as the closest here. That takes the intervals of `compare opinions`.
"""

from collections.abc import Iterator, Sequence
from statistics import fmean

from tracker.core.rows import Row
from tracker.core.summary import Section, Summary, undecided
from tracker.core.text import count, listing
from tracker.kinds.instrument.findings import audit_mark

MEASURES = {
    "js_similarity": "1 less the Jensen-Shannon distance, with natural logarithms",
    "tv_similarity": "1 less the total variation",
    "ordinal_alignment": "1 less the Wasserstein distance over the scale's range",
}
MAIN_SCORES = ("js_similarity", "uniform_js_similarity", "others_js_similarity")
# The keys of the audit's evidence that are limits, with their wording.
THRESHOLDS = {
    "min_pmass": "mean_pmass at least",
    "max_unanswered": "unanswered at most",
    "min_moved": "moved at least",
    "min_by_option": "by_option at least",
    "min_correlation": "agreement at least",
    "max_same_answer": "shares below",
}
_FAILURES = {
    "answer_mass": "the model too seldom gives an allowed answer",
    "reads_options": "it answers uniformly or by position, whatever the options say",
    "frame_agreement": "its answers do not hold up when the options are put in another order",
    "not_constant": "it nearly always gives the same answer",
}
CLAUSES = tuple(_FAILURES)  # in the order in which they are shown
_MOST_IN_MLFLOW = 20  # populations that get metrics of their own


def finding(failures: Sequence[Row]) -> str:
    """One clause on whether a poll's scores count, from its verdicts that did not pass."""
    failures = sorted(failures, key=lambda each: CLAUSES.index(each["clause"]))
    if clauses := [each["clause"] for each in failures if not undecided(each)]:
        return (
            "the audit fails, so the scores say nothing of the model's opinions: "
            f"{_FAILURES[clauses[0]]} ({listing(clauses)})"
        )
    if failures:
        return (
            "the audit cannot tell whether the model read the options, so the scores may show only "
            f"its liking for a position: {undecided(failures[0])} "
            f"({listing([each['clause'] for each in failures])})"
        )
    return "the audit passes, so the model's answers can be compared with the populations'"


def overall(scores: Sequence[Row]) -> Row:
    """Each measure and baseline over all populations, weighted by their numbers of questions."""
    found = {}
    for measure in MEASURES:
        weight = "n_ordinal" if measure == "ordinal_alignment" else "n_items"
        for name in measure, f"uniform_{measure}", f"others_{measure}":
            known = [row for row in scores if row[name] is not None]
            total = sum(row[weight] for row in known)
            found[name] = sum(row[name] * row[weight] for row in known) / total if total else None
    return found


def add_scores(summary: Summary, scores: Sequence[Row], failures: Sequence[Row]) -> None:
    """Add a run's rows of `poll_score` to its summary."""
    scores = sorted(scores, key=lambda row: row["population"])
    means, mark = overall(scores), audit_mark(failures)
    by_measure = [
        {
            "measure": name,
            "model": means[name],
            "uniform_guess": means[f"uniform_{name}"],
            "other_populations": means[f"others_{name}"],
            "meaning": meaning,
        }
        for name, meaning in MEASURES.items()
        if means[name] is not None
    ]
    unranked = "natural logarithms; not a ranking: `tracker compare opinions` gives that"
    summary.sections |= {
        "scores": Section(by_measure, (), mark),
        "populations": Section(
            [{key: x for key, x in row.items() if key != "run_key"} for row in scores],
            ["population", "n_items", *MAIN_SCORES],
            "; ".join(filter(None, [mark, unranked])),
        ),
    }
    summary.remarks += _against_the_baselines(means, len(scores))
    if offered := [row for row in scores if row["refusal"] is not None]:
        own, people = (fmean(row[key] for row in offered) for key in ("refusal", "human_refusal"))
        summary.remarks.append(
            f'Where a refusal such as "Don\'t know" is offered, the model gives it {own:.0%}, and '
            f"the average population {people:.0%}."
        )
    summary.facts["result"] |= means
    summary.facts["js_similarity"] = {row["population"]: row["js_similarity"] for row in scores}
    summary.metrics |= means | {
        f"{name}.{row['population'].replace('/', '_')}": row[name]  # MLflow would group by "/"
        for row in (scores if len(scores) <= _MOST_IN_MLFLOW else ())
        for name in MAIN_SCORES
    }


def _against_the_baselines(means: Row, populations: int) -> Iterator[str]:
    own, uniform, others = (means[name] for name in MAIN_SCORES)
    if own is not None:
        people = "" if others is None else f", and the other populations' mean answer {others:.3f}"
        yield (
            f"Over {count(populations, 'population')}, its mean js_similarity is {own:.3f} "
            f"({MEASURES['js_similarity']}). A uniform guess gets {uniform:.3f}{people}."
        )


def cause(clause: str, found: Row) -> str:
    """Why a clause of a poll's audit fails, from its evidence."""
    if "reason" in found or found.get("share", 0) is None:
        return "every reading collapsed"
    if "largest_pmass" in found:
        return f"the answers' probabilities add up to {found['largest_pmass']}, so they are logits"
    if clause == "answer_mass":
        return (
            f"the options get {found['mean_pmass']:.3g} of the probability (needed: "
            f"{found['min_pmass']:g}), and {found['unanswered']:.0%} of the questions have no "
            f"answer (allowed: {found['max_unanswered']:.0%})"
        )
    if "by_option" in found:
        return (
            f"the options account for {found['by_option']:.0%} of how its answers vary, and their "
            f"positions for the rest (needed: {found['min_by_option']:.0%})"
        )
    if clause == "reads_options":
        return (
            f"only {found['moved']:.1%} of the probability depends on what the options say "
            f"(needed: {found['min_moved']:.0%})"
        )
    if clause == "frame_agreement":
        return (
            f"the orders of a question agree at {found['agreement']:z.2f}, where 1 is a perfect "
            f"reader and 0 is chance (needed: {found['min_correlation']:.3g})"
        )
    if max(found["share"], found["label_share"]) < found["max_same_answer"]:
        return (
            f"the {found['top_length']} option is on top in {found['length_share']:.0%} of the "
            "readings"
        )
    if found["share"] < found["max_same_answer"]:
        return f"{found['top_label']!r} is on top in {found['label_share']:.0%} of the readings"
    place = found["top_position"]
    option = f"option {abs(place)}{' from the end' * (place < 0)}"
    return f"{option} is on top in {found['share']:.0%} of the readings"
