"""A small history for each schema revision, as the rows of its tables.

After adding a revision, write its dump with: python -m tests.support.dumps

`0002-audit` was written by the release of revision 0002. It has two profiles that passed the audit
of that release: one that reads its items, and one that agrees with everything.
`0009-kinds` was written by the release of revision 0009, and has runs of every kind.
"""

import contextlib
import gzip
import json
import tempfile
from datetime import UTC, datetime

import sqlalchemy as sa

from tests.support.user import DATA, User, plateau, write
from tracker.store import migrate
from tracker.store.database import Database
from tracker.store.revisions import HEAD, VERSION_TABLE


def load(revision):
    """`tables` to restore, and `views` as that revision showed them."""
    return json.loads(gzip.decompress((DATA / "dumps" / f"{revision}.json.gz").read_bytes()))


def restore(url, revision):
    with Database(url, create=True) as db:
        migrate.upgrade(db, revision[:4])
        with db.writing() as connection:
            for table in _tables(connection):
                rows = [
                    {c.name: _restored(c, row[c.name]) for c in table.c}
                    for row in load(revision)["tables"][table.name]
                ]
                if rows:
                    connection.execute(table.insert(), rows)
                if rows and not db.path and (serial := table.autoincrement_column) is not None:
                    sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
                    connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))


def dump(user, revision):
    with Database(user.url) as db, db.reading() as connection:
        tables = {
            t.name: [r._asdict() for r in connection.execute(t.select())]
            for t in _tables(connection)
        }
        names = sa.inspect(connection).get_view_names()
    found = {
        "tables": tables,
        "views": {name: user.rows(f"SELECT * FROM {name}") for name in names},
    }
    text = json.dumps(found, default=lambda x: x.hex() if isinstance(x, bytes) else x.isoformat())
    (DATA / "dumps" / f"{revision}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


def fill(user):
    write("t.csv", "r1,r2\n0,-3\n-3,0\n")
    shapes = [{"type": "table", "path": "t.csv"}, {"type": "quadratic", "d": 2, "n": 101}]
    runs = user.launch(
        plateau(steps=3, k=["inf", 3], landscape=shapes), tags={"a": "1"}, note="n"
    ).run_ids
    user.api.void(runs[-1], "an example")
    user.tamper("UPDATE provenance SET host = 'example', user_name = 'first'")
    user.tamper("UPDATE annotation SET author = 'first'")


def _tables(connection):
    found = sa.MetaData()
    found.reflect(connection)
    return [table for table in found.sorted_tables if table.name != VERSION_TABLE]


def _restored(column, value):
    if value is not None and isinstance(column.type, sa.DateTime):
        return datetime.fromisoformat(value).replace(tzinfo=UTC)
    if isinstance(column.type, sa.LargeBinary):
        return bytes.fromhex(value)
    return json.dumps(value) if isinstance(column.type, sa.JSON) else value


if __name__ == "__main__":
    from tests.support.instruments import copy_instruments, recorded
    from tests.support.polls import member_of, poll_rows, record_poll, write_poll

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        author = User("history.db")
        copy_instruments()
        author.launch(recorded("scenes"))
        author.launch(record_poll("m.jsonl", write_poll(poll_rows(8)), member_of("North")))
        author.launch("finite-samples", set={"rounds": 3, "steps": 4, "samples": 30, "seed": 0})
        fill(author)
        dump(author, HEAD)
