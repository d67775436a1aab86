"""The words put to a model. What all items share comes first, so that it is computed once."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from string import ascii_uppercase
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
# An option such as "7", "7.0" or "10 - Always", which could be taken for an option's number.
_NUMBERED = re.compile(r"[+-]?\d+(\.0)?\s*($|[.)]\s|[-\u2013:=(]\s*[^\d\s])")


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
    usual = POLL_WORDING if instrument.is_poll else USUAL_WORDING

    @cache
    def layout(frame: str, labels: tuple[str, ...]) -> _Layout:
        kind, answers = _answers(labels, style, instrument.is_poll)
        marks = [f"{answer}." if kind else "-" for answer in answers]
        # With no prefill to lead up to a number, a chat model would write the option out.
        what = f"the {kind} of one option" if kind and not start else "one option"
        fields = {
            "task": instrument.task,
            "options": _options(instrument, marks, labels),
            "reply": f"{'Think it over, then reply' if thinking else 'Reply'} with {what} only.",
        }
        template = WORDINGS.get(wording, wording) if wording else usual
        if frame in instrument.tasks and not wording:
            fields["task"] = instrument.tasks[frame]
            if style == "digits":  # that task is a whole legend
                template = "{task}" + "\nThink it over first." * thinking + '\n\n"{item}"'
        return _Layout(template, fields, answers, labels)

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


def _answers(labels: tuple[str, ...], style: str, is_poll: bool) -> tuple[str, tuple[str, ...]]:
    """What marks the options, if anything, and the answer that stands for each.

    Where a poll's options are numbers themselves, a "7" would be counted for the seventh option,
    whichever that is. So they get letters, or no marks if the letters are too few.
    """
    numbered = is_poll and any(map(_NUMBERED.match, labels))
    if style == "labels" or (numbered and len(labels) > len(ascii_uppercase)):
        return "", labels
    if numbered:
        return "letter", tuple(ascii_uppercase[: len(labels)])
    return "number", tuple(str(n) for n in range(1, len(labels) + 1))


def _options(instrument: Instrument, marks: Sequence[str], labels: Sequence[str]) -> str:
    meanings = {label: f" ({words})" for label, words in instrument.descriptions.items()}
    return "\n".join(
        f"{mark} {label}{meanings.get(label, '')}"
        for mark, label in zip(marks, labels, strict=True)
    )


def _filled(template: str, fields: Mapping[str, str]) -> str:
    """Braces in the fields' own texts stay as they are."""
    return FIELD.sub(lambda found: fields[found[1]], template)
