"""The loss of DPO and its gradient, held to TRL's."""

import copy

import pytest
import torch

from tests.support.models import tiny
from tracker.models import dpo, likelihoods, tuning

TEXTS = [
    {"prompt": "Yesterday I", "chosen": " went home.", "rejected": " was in the garden all day."},
    {"prompt": "It is a", "chosen": " very long way to the sea.", "rejected": " cat."},
    {"prompt": "We said that it was", "chosen": " so.", "rejected": " so."},
    {"prompt": "No", "chosen": " more.", "rejected": " less than that."},
]


@pytest.mark.parametrize("lora", [False, True])
def test_the_loss_and_its_gradient_equal_trls(lora, tmp_path, monkeypatch):
    from datasets import Dataset
    from trl import DPOConfig, DPOTrainer

    monkeypatch.setattr(likelihoods, "_MOST_LOGITS_ON_A_CPU", 3000 * 20)  # several passes
    model, tokenizer = tiny(initializer_range=0.1)
    reference = copy.deepcopy(model)
    ours = tuning.with_lora(model, 2, 0) if lora else model
    with torch.no_grad():
        for weight in (weight for weight in ours.parameters() if weight.requires_grad):
            weight += 0.15 * torch.randn_like(weight)
    theirs = copy.deepcopy(ours)
    config = DPOConfig(
        str(tmp_path), beta=0.3, use_cpu=True, bf16=False, report_to="none", disable_tqdm=True
    )
    trainer = DPOTrainer(
        theirs,
        copy.deepcopy(reference),
        config,
        train_dataset=Dataset.from_list(TEXTS),
        processing_class=tokenizer,
    )
    rows = list(trainer.train_dataset)
    wanted = trainer.compute_loss(theirs, trainer.data_collator(rows))
    wanted.backward()

    pairs = []
    for row in rows:
        both = [(row["prompt_ids"], row[key]) for key in ("chosen_ids", "rejected_ids")]
        ((won, lost),) = likelihoods.log_likelihoods(reference, both)
        pairs.append(dpo.Pair(*both, float(won - lost)))
    loss = dpo.add_gradient(model, pairs, 0.3, 1.0, 1 / len(pairs)) / len(pairs)
    assert loss == pytest.approx(wanted.item(), abs=1e-5) and abs(loss - 0.693) > 0.01
    others = dict(theirs.named_parameters())
    trained = {name: weight for name, weight in ours.named_parameters() if weight.requires_grad}
    assert max(weight.grad.abs().max() for weight in trained.values()) > 0.01
    for name, weight in trained.items():
        torch.testing.assert_close(weight.grad, others[name].grad, atol=1e-5, rtol=1e-3)
