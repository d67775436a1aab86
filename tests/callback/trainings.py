"""Real trainers on a tiny model, with dropout so that every stray random number shows."""

import random

import numpy as np
import torch
import transformers
import trl
from datasets import Dataset
from peft import LoraConfig

from tests.support.models import tiny

PROMPTS = [f"Tell me about the number {n}" for n in range(6)]


def vowels(completions, **columns):
    random.random(), np.random.random(), torch.rand(1)
    texts = (each if isinstance(each, str) else each[0]["content"] for each in completions)
    return [sum(map(text.count, "aeiou")) for text in texts]


def few_vowels(completions, **columns):
    return [-n for n in vowels(completions)]


def noisy(completions, **columns):
    """A training's reward that depends on all three global generators."""
    noise = random.random() + np.random.random(len(completions)) + torch.rand(1).item()
    return (vowels(completions) + noise * np.arange(len(completions)) / 100).tolist()


def trainer(method, callbacks=(), lora=False, prompts=PROMPTS, rewards=noisy, **arguments):
    model, tokenizer = tiny(attention_dropout=0.1, initializer_range=0.05)
    model.config._name_or_path = "tiny"
    usual = {"output_dir": "out", "max_steps": 4, "logging_steps": 1, "learning_rate": 1e-2}
    usual |= {"per_device_train_batch_size": 4, "save_strategy": "no", "disable_tqdm": True}
    arguments = usual | {"use_cpu": True, "bf16": False, "report_to": "none"} | arguments
    more = {"processing_class": tokenizer, "callbacks": list(callbacks)}
    if lora:
        more["peft_config"] = LoraConfig(r=2, lora_dropout=0.1, task_type="CAUSAL_LM")
    if method == "grpo":
        config = trl.GRPOConfig(**{"num_generations": 2, "max_completion_length": 6} | arguments)
        data = Dataset.from_dict({"prompt": prompts})
        return trl.GRPOTrainer(model, rewards, config, data, data, **more)
    if method == "dpo":
        pairs = [{"prompt": p, "chosen": " it is a one", "rejected": " why try"} for p in prompts]
        data = Dataset.from_list(pairs)
        reference = None if lora else tiny(initializer_range=0.05)[0]
        config = trl.DPOConfig(disable_dropout=False, **arguments)
        return trl.DPOTrainer(model, reference, config, None, data, data, **more)
    if method == "sft":
        data = Dataset.from_dict({"text": prompts})
        return trl.SFTTrainer(model, trl.SFTConfig(**arguments), None, data, data, **more)
    data = [{"input_ids": ids, "labels": ids} for ids in tokenizer(prompts).input_ids]
    config = transformers.TrainingArguments(**arguments)
    return transformers.Trainer(model, config, None, data, data, **more)


class Crash(transformers.TrainerCallback):
    """Calls a function, or raises an error, as a step begins."""

    def __init__(self, after, action=None):
        self.after, self.action = after, action

    def on_step_begin(self, args, state, control, **given):
        if state.global_step == self.after:
            if not self.action:
                raise MemoryError("the training has crashed")
            self.action()
