"""The ways of presenting an item. A model that reads the question answers all of them alike."""

from collections.abc import Sequence

from tracker.engine.instruments.instrument import Item

ORDINAL_FRAMES = ("forward", "inverted", "negated", "negated_inverted")


def nominal_frames(M: int) -> tuple[str, ...]:
    """The frames of a nominal instrument, which are the cyclic shifts of its categories.

    Reversal alone would favour both ends of the list.
    """
    return ("forward", *(f"shift{s}" for s in range(1, M)))


def presented(frame: str, M: int) -> list[int]:
    """The label that stands at each position, counting from 0."""
    if frame.startswith("shift"):
        return [(k + int(frame.removeprefix("shift"))) % M for k in range(M)]
    return list(range(M))[:: -1 if frame.endswith("inverted") else 1]


def forward_order(frame: str, M: int) -> list[int]:
    """The position that speaks for each forward answer. Agreeing with a negation is disagreeing."""
    labels = presented(frame, M)
    return [labels.index(M - 1 - k if frame.startswith("negated") else k) for k in range(M)]


def poll_frames(item: Item) -> tuple[str, ...]:
    """The frames in which a poll's question is asked, unless the spec chooses others.

    A scale stays a scale, so it is only inverted. Unordered options are shifted until each has
    stood in every position.
    """
    movable = len(_movable(item))
    return ("forward", "inverted") if item.ordinal or movable == 2 else nominal_frames(movable)


def possible_poll_frames(item: Item) -> list[str]:
    """The frames that give a poll's question different orders. Any options can be inverted."""
    own = poll_frames(item)
    return list(dict.fromkeys([*own, *["inverted"] * (len(own) > 1)]))


def frames_of(item: Item, chosen: Sequence[str]) -> list[str]:
    """Those of a run's frames in which an item is asked.

    A poll's unordered options are inverted only if none of their shifts is chosen.
    """
    if not item.shares:
        return list(chosen)
    own = poll_frames(item)
    if len(own) > 1 and not set(own[1:]) & set(chosen):
        own = ("forward", "inverted")
    return [frame for frame in chosen if frame in own]


def order(item: Item, frame: str, M: int = 0) -> list[int]:
    """The option of an item that stands at each position. `M` counts its instrument's options.

    In a poll, refusals and a "none of the above" keep their place. On a scale, options change
    places with their mirror images, so a "neither" that is listed last stays last.
    """
    if not item.shares:
        return presented(frame, len(item.labels) or M)
    found, movable = list(range(len(item.labels))), _movable(item)
    for place, k in zip(movable, presented(frame, len(movable)), strict=True):
        found[place] = movable[k]
    return found


def _movable(item: Item) -> list[int]:
    """The options that change places, in the order of the scale if there is one."""
    if item.ordinal:
        return [k for _, k in sorted((x, k) for k, x in enumerate(item.ordinal) if x is not None)]
    free = (k for k, label in enumerate(item.labels) if "of the above" not in label.casefold())
    return [k for k in free if not (item.refusal and item.refusal[k])]
