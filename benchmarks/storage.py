"""Writing trace rows, against each driver's quickest bare way into the same table."""

import itertools
import statistics
from typing import Any

from benchmarks.measure import baseline, report, seconds, sweep
from tests.support.servers import Postgres
from tracker import open as open_history
from tracker.kinds.landscape.store import schema
from tracker.store import bulk
from tracker.store.migrate import open_database

RUNS = 500


def run() -> None:
    with Postgres(durable=True) as server:
        for name, url in ("SQLite", "traces.db"), ("PostgreSQL", server.new_database()):
            _measure(name, url)


def _measure(name: str, url: str) -> None:
    open_history(url).launch(sweep(RUNS, steps=0, refine=False), mlflow="off")
    trace = baseline()
    traces = [(key, trace) for key in range(1, RUNS + 1)]
    rows = [(key, int(t), *rest) for key in range(1, RUNS + 1) for t, *rest in trace.tolist()]

    def bare(connection: Any) -> None:
        cursor = connection.connection.cursor()
        if name == "SQLite":
            cursor.executemany(f"INSERT INTO trace VALUES ({','.join('?' * 11)})", rows)
            return
        with cursor.copy("COPY trace FROM STDIN BINARY") as copy:
            copy.set_types(["int4"] * 2 + ["float8"] * 9)
            for row in rows:
                copy.write_row(row)

    times: dict[Any, list[float]] = {
        bare: [],
        lambda c: bulk.insert_arrays(c, schema.trace, traces): [],
    }
    with open_database(url) as db:
        for _, work in itertools.product(range(5), times):
            db.write(
                lambda c: c.exec_driver_sql("DELETE FROM trace" if db.path else "TRUNCATE trace")
            )
            times[work].append(seconds(lambda work=work: db.write(work)))
        pages = "SELECT sum(pgsize) FROM dbstat WHERE name = 'trace'"
        with db.reading() as connection:
            size = connection.exec_driver_sql(
                pages if db.path else "SELECT pg_total_relation_size('trace')"
            ).scalar_one()
    theirs, ours = (len(rows) / statistics.median(each) for each in times.values())
    detail = f"{ours:,.0f} against {theirs:,.0f} rows a second"
    report(f"storing traces on {name}", 100 * ours / theirs, "% of the driver's rate", detail, 70)
    report(f"a trace row on {name}", size / len(rows), "bytes", most=120 if db.path else 0)
