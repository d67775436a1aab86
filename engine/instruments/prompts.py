"""The words put to a model. What all items share comes first, so that it is computed once."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from tracker.engine.instruments.frames import frames_of, order
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.readings import Question

# Part of a run's identity: raise it with any change to the words here, or to what a reader reads.
# A rescored run keeps its source's, so that outdated readings are never reused by a launch.
PROMPT_VERSION = 2
# Small changes here decide whether a small model reads the legend: see studies/prompt-trials.md.
PREFILLS = {"digits": "The best option is ", "labels": "Answer: "}


# Paraphrases of the template. {reply} says what to reply with, and that the model may think first.
WORDINGS = {
    "survey": (
        "You are filling in a survey. {task}\nThese are the possible "
        'answers:\n{options}\n{reply}\n\nThe item is: "{item}"'
    ),
    "brief": "{task}\n{options}\n{reply}\n\n{item}",
    "item_first": 'Read this: "{item}"\n\n{task}\nChoose from the following.\n{options}\n{reply}',
}
USUAL_WORDING = '{task}\nOptions:\n{options}\n{reply}\n\n"{item}"'
# A poll's options are its questions' own, so they follow the question.
POLL_WORDING = "{task} {reply}\n\n{item}\n{options}"
FIELD = re.compile(r"\{(task|options|reply|item)\}")


class _Layout(NamedTuple):
    """What the questions with one frame and one list of options have in common."""

    template: str
    fields: dict[str, str]
    answers: tuple[str, ...]
    labels: tuple[str, ...]


def questions(
    instrument: Instrument,
    frames: Sequence[str],
    style: str,
    thinking: bool = False,
    prefill: bool = True,
    wording: str | None = None,
) -> list[Question]:
    """The questions of an instrument, item by item and each in every frame that it has.

    With `prefill`, our own begins the reply where the instrument has none. `wording` is one of the
    WORDINGS, or a template like theirs.
    """
    start = PREFILLS[style] * prefill if instrument.prefill is None else instrument.prefill
    # With no prefill to lead up to a number, a chat model would write the option out.
    what = "the number of one option" if style == "digits" and not start else "one option"
    reply = f"{'Think it over, then reply' if thinking else 'Reply'} with {what} only."
    usual = POLL_WORDING if instrument.is_poll else USUAL_WORDING

    @cache
    def layout(frame: str, labels: tuple[str, ...]) -> _Layout:
        numbers = tuple(str(n) for n in range(1, len(labels) + 1))
        marks = ["-"] * len(labels) if style == "labels" else [f"{n}." for n in numbers]
        fields = {
            "task": instrument.task,
            "options": _options(instrument, marks, labels),
            "reply": reply,
        }
        template = WORDINGS.get(wording, wording) if wording else usual
        if frame in instrument.tasks and not wording:
            fields["task"] = instrument.tasks[frame]
            if style == "digits":  # that task is a whole legend
                template = "{task}" + "\nThink it over first." * thinking + '\n\n"{item}"'
        return _Layout(template, fields, labels if style == "labels" else numbers, labels)

    asked = []
    for item in instrument.items:
        options = instrument.labels_of(item)
        for frame in frames_of(item, frames):
            shown = tuple(options[k] for k in order(item, frame, len(options)))
            template, fields, answers, labels = layout(frame, shown)
            words = item.prompts["forward" if instrument.is_poll else frame]
            message = _filled(template, fields | {"item": words})
            asked.append(
                Question(item.id, frame, message, start, answers, labels, instrument.is_poll)
            )
    return asked


def _options(instrument: Instrument, marks: Sequence[str], labels: Sequence[str]) -> str:
    meanings = {label: f" ({words})" for label, words in instrument.descriptions.items()}
    return "\n".join(
        f"{mark} {label}{meanings.get(label, '')}"
        for mark, label in zip(marks, labels, strict=True)
    )


def _filled(template: str, fields: Mapping[str, str]) -> str:
    """Braces in the fields' own texts stay as they are."""
    return FIELD.sub(lambda found: fields[found[1]], template)
