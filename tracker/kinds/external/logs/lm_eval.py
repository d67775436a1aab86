"""The `results_*.json` of lm-evaluation-harness, from version 0.3 on."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from tracker.core.rows import Row
from tracker.core.text import digest
from tracker.errors import InputError
from tracker.kinds.external.logs.log import Log, typed

FORMAT = "lm-eval"

_LABELS = ("alias", "name", "sample_len", "sample_count", "samples", " ")  # these are no metrics
_OF_RUNNING = ("batch_sizes", "use_cache", "no_cache", "device", "bootstrap_iters")
_OF_PROMPTS = ("system_instruction", "chat_template_sha", "fewshot_as_multiturn")
_VERSIONS = {"lm_eval": "lm_eval_version", "transformers": "transformers_version"}


def fits(document: Row) -> bool:
    own = {"config", "configs", "n-shot", "versions"} & document.keys()
    return isinstance(document.get("results"), dict) and len(own) > 1


def read(path: Path, document: Row) -> Log:
    log = Log(FORMAT, path, [], params=_params(document), ended=True)
    unknown = []
    for task, metrics in ((document.get("groups") or {}) | document["results"]).items():
        for key, value in metrics.items():
            name = f"{task}.{key.removesuffix(',none').replace(',', '.')}"
            if key in _LABELS:
                continue
            if isinstance(value := typed(value), int | float):  # NumPy's may be saved as text
                log.results[name] = value
            else:
                unknown.append(name)
    if not log.results:
        raise InputError(f"{path}: no task in it has a result")
    for task, n in (document.get("n-samples") or {}).items():
        log.results[f"{task}.samples"] = typed(n["effective"])
    log.leave_out("results that are N/A, or not numbers,", unknown)
    if document.get("samples"):
        log.remarks.append("its samples are not imported")
    arguments = log.params.get("model_args")
    named = arguments if isinstance(arguments, dict) else {}
    model = document.get("model_name") or named.get("pretrained") or named.get("model")
    log.name = str(model or log.params.get("model") or path.stem)
    log.origins = [digest([document.get("date"), log.results])]
    log.versions = {name: document[key] for name, key in _VERSIONS.items() if document.get(key)}
    log.started = path.stat().st_mtime
    with suppress(KeyError, TypeError, ValueError):  # older versions have neither
        log.started = float(document["date"])
        log.seconds = float(document["total_evaluation_time_seconds"])
    return log


def _params(document: Row) -> Row:
    config = document.get("config") or {}
    params = {key: x for key, x in config.items() if x is not None and key not in _OF_RUNNING}
    for key in params.keys() & {"model_args", "gen_kwargs"}:
        params[key] = _arguments(params[key])
    params |= {key: document[key] for key in _OF_PROMPTS if document.get(key)}
    params["tasks"] = sorted(document["results"])
    for name, key in ("n_shot", "n-shot"), ("task_version", "versions"):
        if by_task := document.get(key):
            params[name] = by_task
    if configs := document.get("configs"):
        # A task's metadata repeats the model's arguments, and a function's text has its address.
        own = {task: each | {"metadata": None} for task, each in configs.items()}
        text = json.dumps(own, sort_keys=True)
        params["task_definitions"] = digest(re.sub(r" at 0x\w+", "", text))[:12]
    return params


def _arguments(given: Any) -> Any:
    """Split "pretrained=gpt2,dtype=float16" into a dict, so that each can be compared or masked."""
    if not isinstance(given, str) or "=" not in given:
        return given
    pairs = (each.partition("=") for each in re.split(r",(?=\s*[\w.-]+=)", given.strip(", ")))
    return {key.strip(): typed(value) for key, _, value in pairs}
