"""Scoring texts with a Hugging Face classifier or reward model."""

from collections.abc import Sequence
from typing import Any

from tracker.errors import TrackerError
from tracker.models.inspection import explained
from tracker.models.sources import Source

_TEXTS_AT_ONCE = 32


def labels_of(source: Source) -> list[str]:
    """A classifier's labels, read without its weights. Any other model is refused."""
    from transformers import AutoConfig

    with explained(f"the classifier {source.name} cannot be loaded"):
        config = AutoConfig.from_pretrained(
            source.name, revision=source.commit, trust_remote_code=False
        )
    if not any("SequenceClassification" in name for name in config.architectures or ()):
        raise TrackerError(
            f"{source.name} has no head that classifies a text, so its scores would be random. "
            "Use a model that AutoModelForSequenceClassification loads whole"
        )
    return [str(config.id2label[n]) for n in range(config.num_labels)]


class TextClassifier:
    """Gives a reward model's one logit, or the log-odds of a classifier's label at `place`.

    With `with_prompt`, the model also sees the prompt: in its chat template if it has one, and
    otherwise as the first of a pair of texts.
    """

    def __init__(self, source: Source, place: int, with_prompt: bool, device: str) -> None:
        import torch
        import transformers as hf

        self._name, self._place, self._with_prompt = source.name, place, with_prompt
        which = {"revision": source.commit, "trust_remote_code": False}
        with explained(f"the classifier {source.name} cannot be loaded"):
            self._tokenizer = hf.AutoTokenizer.from_pretrained(source.name, **which)
            model, loaded = hf.AutoModelForSequenceClassification.from_pretrained(
                source.name, dtype="float32", output_loading_info=True, **which
            )
            best = "cuda" if torch.cuda.is_available() else "cpu"
            self._model = model.to(best if device == "auto" else device).eval()
        if missing := sorted(loaded["missing_keys"]):
            raise TrackerError(f"the classifier {source.name} lacks weights, such as {missing[0]}")

    def __call__(self, texts: Sequence[str], prompts: Sequence[str]) -> list[float]:
        """Texts of one length in tokens are scored together, so padding can change no score."""
        import torch

        encoded = {
            pair: self._encoded(*pair) for pair in dict.fromkeys(zip(texts, prompts, strict=True))
        }
        by_length: dict[int, list[tuple[str, str]]] = {}
        for pair, tokens in encoded.items():
            by_length.setdefault(len(tokens["input_ids"]), []).append(pair)
        # A causal model without a padding token takes one text at a time.
        size = 1 if getattr(self._model.config, "pad_token_id", None) is None else _TEXTS_AT_ONCE
        scores: dict[tuple[str, str], float] = {}
        with torch.inference_mode(), explained(f"the classifier {self._name} failed"):
            for pairs in by_length.values():
                for part in (pairs[first : first + size] for first in range(0, len(pairs), size)):
                    inputs = {
                        key: torch.tensor(
                            [encoded[pair][key] for pair in part], device=self._model.device
                        )
                        for key in encoded[part[0]]
                    }
                    scores |= dict(
                        zip(part, self._scores(self._model(**inputs).logits), strict=True)
                    )
        return [scores[pair] for pair in zip(texts, prompts, strict=True)]

    def _encoded(self, text: str, prompt: str) -> Any:
        tokenizer = self._tokenizer
        if self._with_prompt and tokenizer.chat_template:
            chat = [{"role": "user", "content": prompt}, {"role": "assistant", "content": text}]
            found = tokenizer(
                tokenizer.apply_chat_template(chat, tokenize=False), add_special_tokens=False
            )
        else:
            found = tokenizer(*[prompt] * self._with_prompt, text or " ")
        if len(found["input_ids"]) > tokenizer.model_max_length:
            raise TrackerError(
                f"a sample has {len(found['input_ids']):,} tokens, and the classifier {self._name} "
                f"sees {tokenizer.model_max_length:,} at most. Lower model.max_tokens"
            )
        return found

    def _scores(self, logits: Any) -> list[float]:
        own, config = logits[:, self._place], self._model.config
        if logits.shape[1] == 1 or config.problem_type in (
            "multi_label_classification",
            "regression",
        ):
            return own.tolist()
        others = [n for n in range(logits.shape[1]) if n != self._place]
        return (own - logits[:, others].logsumexp(1)).tolist()
