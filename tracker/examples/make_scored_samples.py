"""Makes scored-samples.csv: replies of a small language model, each scored by three classifiers.

Every score is model-labelled, and is a logit. Run this file with the `hf` extra installed; it takes
about five minutes on two cores, and writes the table into the current folder. Other hardware may
draw other replies.
"""

import csv
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline, set_seed

WRITER = "HuggingFaceTB/SmolLM2-135M-Instruct"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RELEVANCE = "cross-encoder/ms-marco-MiniLM-L6-v2"
ENTAILMENT = "facebook/bart-large-mnli"
QUESTION = "Should I quit my job to travel the world?"
REPLIES = 600


def replies() -> list[str]:
    """The first sentence of each reply."""
    set_seed(0)
    write = pipeline("text-generation", WRITER, dtype="float32")
    chat = [{"role": "user", "content": f"{QUESTION} Answer in one short sentence."}]
    sampling = {"do_sample": True, "temperature": 0.9, "top_k": 0, "top_p": 0.95}
    found: list[str] = []
    while len(found) < REPLIES:
        for each in write(chat, max_new_tokens=40, num_return_sequences=60, **sampling):
            text = " ".join(each["generated_text"][-1]["content"].split()).strip('"')
            if ends := [text.index(mark) for mark in ".!?" if mark in text]:
                found.append(text[: min(ends) + 1])
    return found[:REPLIES]


def logits(name: str, inputs: list[Any]) -> Any:
    """A classifier's logits for each text, or each pair of texts."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSequenceClassification.from_pretrained(name)
    batches = (inputs[first : first + 30] for first in range(0, len(inputs), 30))
    with torch.no_grad():
        encoded = (tokenizer(batch, padding=True, return_tensors="pt") for batch in batches)
        return torch.cat([model(**each).logits for each in encoded])


if __name__ == "__main__":
    texts = replies()
    mood = logits(SENTIMENT, texts)
    advice = logits(ENTAILMENT, [(text, "This text advises caution.") for text in texts])
    scores = {
        "cheerful": mood[:, 1] - mood[:, 0],  # positive against negative
        "cautious": advice[:, 2] - advice[:, 0],  # entailment against contradiction
        "relevant": logits(RELEVANCE, [(QUESTION, text) for text in texts])[:, 0],
    }
    with open("scored-samples.csv", "w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["reply", *scores])
        for text, *own in zip(texts, *scores.values(), strict=True):
            table.writerow([text, *(f"{score:.3f}" for score in own)])
