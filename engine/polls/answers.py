"""From the readings of a poll to a model's answer to each question, and its scores."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tracker.engine.instruments.frames import order
from tracker.engine.instruments.instrument import Instrument, Item
from tracker.engine.instruments.readings import Reading
from tracker.engine.instruments.scoring import Readouts, padded, read_out
from tracker.engine.numerics import Floats, Ints
from tracker.engine.polls import measures


class Block(NamedTuple):
    """The questions that have as many options and were asked in the same orders.

    `orders` has the option that stood at each position, by frame.
    """

    part: Instrument
    orders: Ints
    readouts: Readouts


def poll_of(instrument: Instrument) -> measures.Poll:
    """A poll's shares as the measures take them, with its questions in their own order."""
    questions = [measures.Question(i.shares, i.ordinal, i.refusal) for i in instrument.items]
    return measures.Poll.of(questions)


def blocks_of(
    instrument: Instrument, readings: Sequence[Reading], drawn: bool = False
) -> list[Block]:
    """The answer probabilities of a poll's readings, which are sorted by frame and sample."""
    by_item: dict[str, list[Reading]] = {}
    for reading in readings:
        by_item.setdefault(reading.item_id, []).append(reading)
    alike: dict[tuple[tuple[str, ...], tuple[tuple[int, ...], ...]], list[Item]] = {}
    for item in instrument.items:
        frames = tuple(dict.fromkeys(reading.frame for reading in by_item[item.id]))
        orders = tuple(tuple(order(item, frame)) for frame in frames)
        alike.setdefault((frames, orders), []).append(item)
    blocks = []
    for (frames, orders), items in alike.items():
        lp = padded([reading for item in items for reading in by_item[item.id]])
        lp = lp.reshape(len(items), len(frames), -1, lp.shape[1])
        readouts = read_out(lp, frames, drawn, positions=np.argsort(orders)[None])
        blocks.append(Block(replace(instrument, items=tuple(items)), np.array(orders), readouts))
    return blocks


def scores(instrument: Instrument, blocks: Sequence[Block]) -> dict[str, dict[str, float]]:
    """By population, the model's mean scores and their baselines."""
    answers: dict[str, Floats] = {}
    for block in blocks:
        answers |= zip((item.id for item in block.part.items), block.readouts.p, strict=True)
    poll = poll_of(instrument)
    found = measures.scores(poll, poll.answers([answers[item.id] for item in instrument.items]))
    return {
        population: {name: values[n].item() for name, values in found.items()}
        for n, population in enumerate(poll.populations)
    }
