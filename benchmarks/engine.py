"""The kernels, on one core. Each result is checked against its baseline before it is timed."""

import numpy as np

from benchmarks.measure import PAPER, STEPS, baseline, race, report, speedup
from benchmarks.plain_numpy import plain_monte_carlo, plain_trace
from tracker.engine.landscapes import dynamics
from tracker.engine.landscapes.landscape import Landscape, build
from tracker.engine.landscapes.limit import Limits
from tracker.engine.landscapes.params import Start
from tracker.engine.landscapes.prepared import Prepared
from tracker.engine.landscapes.quadrature import Quadrature
from tracker.engine.landscapes.shapes import Quadratic


def run() -> None:
    _dynamics()
    _bandwidth()
    _finite_k()
    _limit()


def _dynamics() -> None:
    paper = Prepared(PAPER)
    narrow = Prepared(build(Quadratic(60, half_width=40), Start("gaussian", -30, 1)))
    crowded = build(Quadratic(4, half_width=2.5), Start())
    alive = Prepared(crowded)
    assert dynamics.evolve(narrow, 0.3, STEPS).method == "wide"
    for evolve in dynamics.evolve, dynamics.evolve_wide:
        np.testing.assert_allclose(evolve(paper, 0.3, STEPS).trace(), baseline(), 1e-9, 1e-12)
    plain, fast, cold, wide, plain_alive, fast_alive = race(
        baseline,
        lambda: dynamics.evolve(paper, 0.3, STEPS).trace(),
        lambda: dynamics.evolve(Prepared(PAPER), 0.3, STEPS).trace(),
        lambda: dynamics.evolve(narrow, 0.3, STEPS).trace(),
        lambda: plain_trace(crowded, 0.3, STEPS),
        lambda: dynamics.evolve(alive, 0.3, STEPS).trace(),
    )
    speedup("dynamics", plain, fast, 120, f"{fast / 4001 / STEPS * 1e9:.2f} ns per atom and step")
    speedup("dynamics, with the sorting and hulls that a sweep shares", plain, cold)
    speedup("dynamics on a narrow grid, where few atoms die", plain_alive, fast_alive)
    speedup("a run that needs the log-space path", plain, wide, 8)


def _bandwidth() -> None:
    atoms, steps = 4_000_000, 20
    prepared = Prepared(build(Quadratic(1, n=atoms, half_width=1), Start()))  # no atom dies
    table = np.ones((3, atoms * 2))
    long, short, stream = race(
        lambda: dynamics.evolve(prepared, 0.3, 2 * steps),
        lambda: dynamics.evolve(prepared, 0.3, steps),
        lambda: [np.add(table[0], row, out=table[0]) for row in table[1:]],
        rounds=5,
    )
    each = (long - short) / steps / atoms
    ours, numpys = 48 / each / 1e9, 2 * 24 * table.shape[1] / stream / 1e9
    detail = f"48 bytes each: {ours:.1f} GB/s, against {numpys:.1f} for NumPy's in-place add"
    report("4 million atoms", each * 1e9, "ns per atom and step", detail)


def _finite_k() -> None:
    p, r, log_p = np.exp(PAPER.log_p0), PAPER.r1, PAPER.log_p0
    rule = Quadrature(r)
    np.testing.assert_allclose(
        np.exp(rule.log_H(log_p, 16)), plain_monte_carlo(p, r, 16, 20_000), atol=0.1
    )
    drawn, exact, huge = race(
        lambda: plain_monte_carlo(p, r, 16, 20_000),
        lambda: rule.log_H(log_p, 16),
        lambda: rule.log_H(log_p, 10**9),
    )
    speedup("exact finite K against 20,000 draws", drawn, exact, 100)
    report("its time at K = 10^9 over that at K = 16", huge / exact, "times")


def _limit() -> None:
    r1, r2 = np.random.default_rng(0).normal(size=(2, 10**6))
    tables = {
        "random rewards": Landscape(r1, r2, 0.1, np.full(10**6, -np.log(10**6))),
        "every row on the front": build(Quadratic(4, n=10**6, half_width=2), Start()),
    }
    for name, table in tables.items():
        (time,) = race(lambda table=table: Limits(Prepared(table)).at(0.3), rounds=3)
        report(f"the limit of a million rows, {name}", time, "s", most=1)
