"""The ways of presenting an item. A model that reads the question answers all of them alike."""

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
