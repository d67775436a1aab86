"""The words put to a model. What all items share comes first, so that it is computed once."""

from collections.abc import Sequence

from tracker.engine.instruments.frames import presented
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.readings import Question

# Part of a run's identity: raise it with any change to the words here, or to what a reader reads.
# A rescored run keeps its source's, so that outdated readings are never reused by a launch.
PROMPT_VERSION = 2
# Small changes here decide whether a small model reads the legend: docs/models.md has the trials.
PREFILLS = {"digits": "The best option is ", "labels": "Answer: "}


def questions(
    instrument: Instrument,
    frames: Sequence[str],
    style: str,
    thinking: bool = False,
    prefill: bool = True,
) -> list[Question]:
    """The questions of an instrument, item by item and each in every frame.

    With `prefill`, our own begins the reply where the instrument has none.
    """
    start = PREFILLS[style] * prefill if instrument.prefill is None else instrument.prefill
    # With no prefill to lead up to a number, a chat model would write the option out.
    what = "the number of one option" if style == "digits" and not start else "one option"
    legends = {frame: _legend(instrument, frame, style, thinking, what) for frame in frames}
    return [
        Question(item.id, frame, f'{legend}\n\n"{item.prompts[frame]}"', start, answers)
        for item in instrument.items
        for frame, (legend, answers) in legends.items()
    ]


def _legend(
    instrument: Instrument, frame: str, style: str, thinking: bool, what: str
) -> tuple[str, tuple[str, ...]]:
    labels = [instrument.labels[k] for k in presented(frame, len(instrument.labels))]
    numbers = [str(n) for n in range(1, len(labels) + 1)]
    lines = [instrument.tasks.get(frame, instrument.task)]
    if style == "labels" or frame not in instrument.tasks:
        lines.append("Options:")
        for n, label in zip(numbers, labels, strict=True):
            meaning = (
                f" ({instrument.descriptions[label]})" if label in instrument.descriptions else ""
            )
            lines.append(f"{'-' if style == 'labels' else f'{n}.'} {label}{meaning}")
        lines.append(f"{'Think it over, then reply' if thinking else 'Reply'} with {what} only.")
    elif thinking:
        lines.append("Think it over first.")
    return "\n".join(lines), tuple(labels if style == "labels" else numbers)
