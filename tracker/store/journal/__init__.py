"""The one store for work in progress: each run that is not stored yet may have a journal.

A journal has a head, which says whose run it is, and content: keyed parts, and points of series.
It is kept in the database (`table`), and in a local file (`files`) where the database may be out of
reach. Jobs write it through their `Context`, and recordings through `writer` itself. A `saver`
copies it to the database in the background, where `running` shows it as a run. Storing the run and
dropping its journal are one transaction. A `snapshot` keeps parts beside a checkpoint.
"""
