"""Answers are tokenised after the last control token alone, and must come out as in the whole."""

import random

import pytest
from transformers import AutoTokenizer

from tests.support.instruments import GPT2, SMALL, need_model
from tracker.engine.instruments.readings import Question
from tracker.models.slots import Slots
from tracker.models.templates import ReplyStart


@pytest.mark.parametrize("name", [SMALL, GPT2])
def test_a_slots_tokens_are_those_of_its_whole_text(name):
    tokenizer, rng = AutoTokenizer.from_pretrained(need_model(name)), random.Random(0)
    control = tokenizer.eos_token
    tokenizer.add_tokens([f"({control}", f"({control}1"])  # these do span a control token
    slots = Slots(tokenizer)
    for _ in range(500):
        opening = "a" + "".join(rng.choices([control, " ", "\n", "is", "(", "é"], k=5))
        answers = rng.choice([("1", "2"), ("1", "10"), ("Not at all", "Agree")])
        slot = slots.slot(ReplyStart(opening), None, Question("a", "forward", "", "", answers))
        for given, scored, tokens in zip(answers, slot.answers, slot.answer_tokens, strict=True):
            assert (slot.context + scored).startswith(opening + given)
            assert slots.encode([slot.context + scored]) == [slot.context_tokens + tokens]
