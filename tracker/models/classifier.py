"""Scoring texts with a Hugging Face classifier or reward model, whole or as an adapter."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tracker.errors import TrackerError
from tracker.models import loading
from tracker.models.conversations import messages_of
from tracker.models.inspection import Outline, explained, has_tokenizer, refuse_prompt_adapter
from tracker.models.sources import Source
from tracker.models.templates import Template

_TEXTS_AT_ONCE = 32
_HEAD = re.compile(r"base_model\.model\.(score|classifier(\.out_proj)?)\.weight")
# Weights that classifiers often carry over from pre-training, and that no score passes through.
_UNUSED_BY_DESIGN = re.compile(
    r"(^|\.)(lm_head|cls|vocab_\w+|(lm|mask|discriminator)_predictions|position_ids|inv_freq)(\.|$)"
    r"|roberta\.pooler\.|\.attn\.(masked_)?bias$"
)


class Reply(NamedTuple):
    """A text, its prompt if the model is to see that, and the space between them if it is known."""

    text: str
    prompt: str | None = None
    spacing: str | None = None


def labels_of(source: Source, adapter: Source | None = None) -> list[str]:
    """A classifier's labels, read without the model's weights. Any other model is refused."""
    config = _config(source, adapter)
    return [str(config.id2label[n]) for n in range(config.num_labels)]


def _config(source: Source, adapter: Source | None) -> Any:
    """Load the configuration. For an adapter, the size of its head gives the number of labels."""
    from transformers import AutoConfig

    with explained(f"the classifier {source.name} cannot be loaded"):
        config = AutoConfig.from_pretrained(source.name, **source.load_options)
    has_head = any("SequenceClassification" in name for name in config.architectures or ())
    if adapter and (outputs := _outputs_of(adapter)):
        if outputs != config.num_labels:
            config.num_labels = outputs
    elif not has_head:
        raise TrackerError(
            f"{(adapter or source).name} has no head that classifies a text, so its scores would "
            "be random. Use a model that AutoModelForSequenceClassification loads whole"
        )
    return config


def _outputs_of(adapter: Source) -> int | None:
    from peft import load_peft_weights

    refuse_prompt_adapter(adapter)
    with explained(f"the adapter {adapter.name} cannot be loaded"):
        weights = load_peft_weights(adapter.name, "cpu", revision=adapter.commit)
    return next((len(weight) for key, weight in weights.items() if _HEAD.fullmatch(key)), None)


def _load(source: Source, adapter: Source | None, dtype: str, device: str) -> tuple[Any, Any]:
    import torch
    import transformers as hf

    config, loader = _config(source, adapter), hf.AutoModelForSequenceClassification
    options = loading.weight_options(source, config, dtype) | {"config": config}
    with_tokenizer = adapter if adapter and has_tokenizer(adapter) else source
    if with_tokenizer.folder and not has_tokenizer(with_tokenizer):
        raise TrackerError(
            f"the classifier {with_tokenizer.name} has no tokenizer. Save one beside it"
        )
    with explained(f"the classifier {source.name} cannot be loaded"):
        tokenizer = hf.AutoTokenizer.from_pretrained(
            with_tokenizer.name, **with_tokenizer.load_options
        )
        with torch.device("meta"):
            parameters = loader.from_config(config, trust_remote_code=False).num_parameters()
        needed = Outline(config, tokenizer, loader, parameters, False).size(dtype)
        options["device_map"] = loading.place(source.name, needed, dtype, device)
        model, loaded = loader.from_pretrained(source.name, output_loading_info=True, **options)
    missing = set(loaded["missing_keys"])
    if adapter:
        wrapped = loading.adapted(model, source.name, adapter, len(tokenizer))
        model = wrapped.get_base_model()
        missing -= {key for key in missing if _is_replaced(model, key)}
        if model.config.pad_token_id is None:  # a trainer sets it, and an adapter does not save it
            model.config.pad_token_id = tokenizer.pad_token_id
    if missing:
        raise TrackerError(f"the classifier {source.name} lacks weights, such as {min(missing)}")
    if unused := [key for key in loaded["unexpected_keys"] if not _UNUSED_BY_DESIGN.search(key)]:
        raise TrackerError(
            f"the classifier {source.name} has weights that {type(model).__name__} does not use, "
            f"such as {min(unused)}, so its scores would not be its own. Load it with its own "
            'code, in a reward of the type "function"'
        )
    return model.eval(), tokenizer


def _is_replaced(model: Any, key: str) -> bool:
    """Whether a weight lies in a module of which the adapter holds a whole copy."""
    wrappers = (
        name for name, module in model.named_modules() if hasattr(module, "original_module")
    )
    return any(key.startswith(f"{name}.") for name in wrappers)


class TextClassifier:
    """Gives a reward model's one logit, or the log-odds of a classifier's label.

    A reply's prompt goes into the model's chat template. A model without one gets a pair of texts
    if its tokenizer has a separator, as BERT's has, and otherwise one text, as it was written.
    """

    def __init__(
        self, source: Source, adapter: Source | None, label: str, dtype: str, device: str
    ) -> None:
        self._name = (adapter or source).name
        self._model, self._tokenizer = _load(source, adapter, dtype, device)
        labels = self._model.config.id2label
        self._place = next(n for n in labels if str(labels[n]) == label)
        self._template = Template(self._tokenizer) if self._tokenizer.chat_template else None
        self._takes_pairs = self._tokenizer.sep_token_id in self._tokenizer("a", "b")["input_ids"]

    def __call__(self, replies: Sequence[Reply]) -> list[float]:
        """Score replies. Only texts of equal length share a batch, so nothing is padded."""
        import torch

        encoded = {reply: self._encoded(reply) for reply in dict.fromkeys(replies)}
        by_length: dict[int, list[Reply]] = {}
        for reply, tokens in encoded.items():
            by_length.setdefault(len(tokens["input_ids"]), []).append(reply)
        # A causal model without a padding token takes one text at a time.
        size = 1 if getattr(self._model.config, "pad_token_id", None) is None else _TEXTS_AT_ONCE
        scores: dict[Reply, float] = {}
        with torch.inference_mode(), explained(f"the classifier {self._name} failed"):
            for alike in by_length.values():
                for part in (alike[first : first + size] for first in range(0, len(alike), size)):
                    inputs = {
                        key: torch.tensor(
                            [encoded[reply][key] for reply in part], device=self._model.device
                        )
                        for key in encoded[part[0]]
                    }
                    logits = self._model(**inputs).logits.float()
                    scores |= dict(zip(part, self._scores(logits), strict=True))
        return [scores[reply] for reply in replies]

    def _encoded(self, reply: Reply) -> Any:
        tokenizer, (text, prompt, spacing) = self._tokenizer, reply
        if prompt is None:
            found = tokenizer(text or " ")
        elif self._template:
            chat = messages_of(prompt) or [{"role": "user", "content": prompt}]
            rendered = self._template.render([*chat, {"role": "assistant", "content": text}])
            found = tokenizer(rendered, add_special_tokens=False)
        else:
            if messages := messages_of(prompt):
                prompt = "\n\n".join(str(message["content"]) for message in messages)
            if spacing is None:
                spacing = " " if prompt[-1:].strip() else ""
            parts = [prompt, text or " "] if self._takes_pairs else [prompt + spacing + text or " "]
            found = tokenizer(*parts)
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
