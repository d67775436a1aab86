"""Everything that is known of one run."""

from dataclasses import dataclass

from tracker.instruments.findings import complaints
from tracker.landscapes.findings import particulars
from tracker.queries.launched import state_finding
from tracker.rows import Row
from tracker.store import runs
from tracker.store.database import Database
from tracker.store.readonly import fetch, literal

_CLAUSES = """A1_i_bounded_rewards A1_ii_basins_disjoint A1_ii_nontrivial_init A1_iii_outside_gap
    A1_iii_cross_gaps leakage_factors lemma35_q_window answer_mass frame_agreement not_constant
    not_one_sided"""
_SECTIONS = {
    "audit": "SELECT form, clause, ok, evidence FROM audit_verdicts WHERE {}",
    "claims": "SELECT claim, status, margin, reason FROM claim_verdicts WHERE {} ORDER BY claim",
    "grid_levels": """SELECT level, n, audit_ok, a_final, b_final, m_final, a_limit, b_limit,
        m_limit, rho_limit, outside_decay, non_collapse, variance_floor
        FROM grid_levels WHERE {} ORDER BY n""",
    "profile": """SELECT dimension, score, ci_low, ci_high, contrast, human_score, n_items
        FROM profile JOIN run USING (run_key) WHERE {} ORDER BY position""",
    "calibration": """SELECT n_items, soft_nll, temperature, soft_nll_held_out, mean_abs_error,
        top1, informedness, reason FROM calibrations WHERE {}""",
    "annotations": """SELECT created_at, author, kind, key, value FROM annotations WHERE {}
        ORDER BY created_at, kind, key""",
}


@dataclass(frozen=True)
class RunView:
    run: Row  # of `runs` and `run_details`, with its experiments, tags, aliases and finding
    sections: dict[str, list[Row]]

    def sentences(self) -> list[str]:
        run = self.run
        lines = [f"{run['finding'][0].upper()}{run['finding'][1:]}."]
        if run["void"]:
            lines.insert(0, "This run is void: it is outside every comparison.")
        if run["conflict"]:
            lines.insert(
                0, "This run conflicts with another of its identity, which counts instead."
            )
        if run["kind"] == "instrument":
            source = run["source_run_id"]
            lines += [f"Rescored from the readings of run {source[:8]}."] if source else []
            return [*lines, *complaints(self.sections["audit"])]
        form = run["audit_form"]
        if failed := [
            v["clause"] for v in self.sections["audit"] if v["form"] == form and not v["ok"]
        ]:
            lines.append(f"Failed clauses: {', '.join(failed)}.")
        if run["status"] == "finished":
            lines += particulars(run)
        return lines


def one_run(db: Database, prefix: str) -> RunView:
    with db.reading() as connection:
        _, run_id = runs.find_run(connection, prefix)

    def ask(query: str) -> list[Row]:
        return list(fetch(db, query.format(f"run_id = {literal(run_id)}")).dicts())

    run = ask("SELECT * FROM runs WHERE {}")[0] | ask("SELECT * FROM run_details WHERE {}")[0]
    run["experiments"] = sorted(
        row["experiment"] for row in ask("SELECT experiment FROM experiment_runs WHERE {}")
    )
    run["aliases"] = sorted(row["alias_id"] for row in ask("SELECT * FROM run_aliases WHERE {}"))
    run["tags"] = {
        r["key"]: r["value"] for r in ask("SELECT * FROM run_tags WHERE {} ORDER BY key")
    }
    sections = {name: ask(query) for name, query in _SECTIONS.items()}
    order = _CLAUSES.split()
    sections["audit"].sort(key=lambda row: (row["form"] == "appendix", order.index(row["clause"])))
    run["finding"] = state_finding(run)
    return RunView(run, sections)
