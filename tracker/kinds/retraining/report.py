"""What retraining runs contribute to the report."""

import sqlalchemy as sa

from tracker.analysis.answer import AnswerTable, query_rows
from tracker.analysis.filters import Filters
from tracker.analysis.report_part import Exhibit, Overview, Quotation, ReportPart, table_of
from tracker.core.rows import Row
from tracker.core.text import count, listing
from tracker.kinds.landscape.report import wants, what_groups_want
from tracker.kinds.landscape.spec.resolved import ResolvedGroup
from tracker.kinds.retraining.compare.seeds import distinguishing_names
from tracker.kinds.retraining.rewards.base import reward_type
from tracker.kinds.retraining.summary.samples import Samples, prompt_in_words
from tracker.store import runs
from tracker.store.database import Database

_MOST_SETTINGS, _PAIRS, _LONGEST_TEXT = 6, 6, 600
_COUNTS = "run_id IN (SELECT run_id FROM retraining_runs)"
_IS_OWN = "run_id IN (SELECT run_id FROM training_steps)"  # a training by the user's own method


def overview(db: Database, filters: Filters, n_runs: int) -> Overview:
    """Say what the runs studied.

    Survival comes first if there are enough seeds for a chance, and soundness before all if most
    of the models degenerated.
    """
    query = f"SELECT count(*) AS n FROM retraining_runs {filters.clause(_IS_OWN)}"
    n_own = query_rows(db, query)[0]["n"]
    own = (
        f"The replies of {count(n_own, 'training')} were scored by groups with different tastes, "
        "at several steps. A group's gain is the rise of its mean reward, in standard deviations "
        "(SD) at the start."
    )
    if not (n_runs := n_runs - n_own):
        return Overview(
            own, ["gains", "soundness"], [_what_it_wrote(db, filters)], "gains during training"
        )
    of_loops = filters.clause(f"NOT {_IS_OWN}")
    query = f"""SELECT model, max(rounds) AS rounds, count(DISTINCT replicate_id) AS settings,
        count(*) FILTER (WHERE rule <> 'own' OR kl > 0) AS remedies
        FROM retraining_runs {of_loops} GROUP BY model ORDER BY count(*) DESC, model"""
    rows = query_rows(db, query)
    settings, models = sum(row["settings"] for row in rows), [row["model"] for row in rows]
    studied = (
        f"A model ({listing(models, 4)}) was retrained on its own "
        "samples, as groups with different tastes picked them, for up to "
        f"{count(max(row['rounds'] for row in rows), 'round')}: {count(n_runs, 'run')} of "
        f"{count(settings, 'setting')}. A group's mass is the share of the samples that serve it, "
        "and a forecast says what retraining will make of it. In a setting's name, the number "
        "after a group is its share of the picks, relative to the others'."
    )
    if not any(row["rounds"] for row in rows):
        studied = (
            f"Groups with different tastes scored samples of a model ({listing(models, 4)}), to "
            "forecast what retraining on their picks would do. Nothing was trained. A group's mass "
            "is the share of the samples that serve it."
        )
    one_each = f"SELECT min(run_id) AS run_id FROM retraining_runs {of_loops}"
    exhibits = [
        what_groups_want(db, f"{one_each} GROUP BY replicate_id", _wants),
        _what_it_wrote(db, filters),
    ]
    leading = ["survival", "forecast"] if n_runs >= 10 * settings else ["forecast", "groups"]
    leading = [*["remedies"] * any(row["remedies"] for row in rows), *leading, "soundness"]
    failed = filters.clause("clause = 'model_sound' AND outcome = 'failed'", _COUNTS)
    (unsound,) = query_rows(db, f"SELECT count(*) AS n FROM audit_verdicts {failed}")
    if 2 * unsound["n"] >= n_runs:
        leading.insert(0, "soundness")
    if n_own:
        studied, leading = f"{studied} {own}", [*leading, "gains"]
    return Overview(studied, leading, exhibits, f"retraining of {listing(models, 2)}")


def _wants(group: ResolvedGroup, column: str | None) -> str | None:
    reward = group.to_json().get("reward")
    return reward_type(reward).wants(reward) if reward else wants(group, column)


def _what_it_wrote(db: Database, filters: Filters) -> Exhibit:
    """The first and the last round of each setting's lowest seed, side by side."""
    has_texts = "EXISTS (SELECT 1 FROM retraining_samples s WHERE s.run_id = x.run_id AND s.t = 0)"
    query = f"""WITH placed AS (
          SELECT run_id, name, seed, rounds, audit_ok,
            row_number() OVER (PARTITION BY replicate_id ORDER BY seed, run_id) AS place
          FROM retraining_runs {filters.clause(f"(outcome IS NOT NULL OR {_IS_OWN})")})
        SELECT * FROM placed x WHERE place = 1 AND {has_texts} ORDER BY name, run_id"""
    every = query_rows(db, query)
    shown = every[:_MOST_SETTINGS]
    labels = distinguishing_names([run["name"] for run in every])[1] if every[1:] else [""]
    about = (
        "Texts from the start of a run, beside texts from its last round. They are evenly "
        "spaced among a round's samples, and not chosen for their content. Below each text is its "
        "reward from each group."
    )
    if every[len(shown) :]:
        about += f" These are the first {len(shown)} of {len(every):,} settings."
    with db.reading() as connection:
        tables = [_pairs(connection, *each) for each in zip(shown, labels, strict=False)]
    return Exhibit("What the model wrote", about, tables)


def _pairs(connection: sa.Connection, run: Row, label: str) -> AnswerTable:
    record = runs.find_record(connection, run["run_id"], ["summary"])
    samples = Samples(record)
    pairs = samples.side_by_side(connection, _PAIRS)
    prompts = {each["prompt"] for pair in pairs for each in pair}
    rows = [
        ({"prompt": first["prompt"] and _prompt(first)} if len(prompts) > 1 else {})
        | {samples.when(each["t"]): _quoted(each, first, samples) for each in (first, last)}
        for first, last in pairs
    ]
    which = f"run {run['run_id'][:8]}" + ", which did not pass its audit" * (not run["audit_ok"])
    title = f"{label} ({which})" if label else which.replace("run", "Run", 1)
    if system := record.spec["model"].get("system"):
        title += f'. The system prompt is "{_cut(system)}"'
    if len(prompts) == 1 and any(prompts):
        title += f'. The prompt is "{_prompt(pairs[0][0])}"'
    return table_of(title, rows)


def _quoted(sample: Row, beside: Row, samples: Samples) -> Quotation:
    remarks = [samples.scores(sample), *["cut off"] * bool(sample["cut_off"])]
    if sample["prompt"] and sample["prompt"] != beside["prompt"]:
        remarks.append(f'in reply to "{_prompt(sample)}"')
    if not sample["text"].strip():
        remarks.insert(0, "an empty text")
    return Quotation(_cut(sample["text"]), "; ".join(remarks))


def _prompt(sample: Row) -> str:
    return _cut(prompt_in_words(sample["prompt"]))


def _cut(text: str) -> str:
    more = len(text) - _LONGEST_TEXT
    return text if more < 40 else f"{text[:_LONGEST_TEXT]} [and {more:,} more characters]"


REPORT = ReportPart(overview)
