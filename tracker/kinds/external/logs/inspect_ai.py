"""The logs of Inspect: `.eval` archives, and JSON.

Only a log's header is imported, which has its settings and its scores. Inspect itself would bring
some forty packages with it, and is not needed for that.
"""

import sys
from datetime import datetime
from pathlib import Path

from tracker import settings
from tracker.core.rows import Row
from tracker.core.text import count, digest
from tracker.errors import InputError
from tracker.kinds.external.logs.log import Log, parse_json, typed

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

FORMAT = "inspect"
SHARDS = (
    ".shards"  # ends the folder of an evaluation's parts, which are merged into a log beside it
)

_HEADERS = ("header.json", "_journal/start.json")  # the first is written when the evaluation ends
_SETTINGS = (
    *("task", "task_version", "task_args", "task_attribs", "model", "model_args", "model_base_url"),
    *("model_roles", "solver", "solver_args", "metadata"),
)
# Options that start like this change how an evaluation is run or logged, and not what it finds.
_OF_RUNNING = (
    *("log_", "max_samples", "max_tasks", "max_subprocesses", "max_sandboxes", "max_dataset"),
    *("max_connections", "max_retries", "sandbox_", "score_display", "notification", "acp_"),
    *("adaptive_connections", "fail_on_error", "continue_on_fail"),
)
_ENDINGS = {
    "started": "the evaluation had not ended when its log was imported",
    "cancelled": "the evaluation was cancelled",
}


def fits(document: Row) -> bool:
    return isinstance(document.get("eval"), dict) and "task" in document["eval"]


def header_of(path: Path) -> Row:
    """The header of an `.eval` archive, whose members are compressed with deflate or zstd."""
    try:
        with zipfile.ZipFile(path) as archive:
            if not (name := next((each for each in _HEADERS if each in archive.namelist()), None)):
                raise InputError(f"{path}: this archive has no header, so it is no log of Inspect")
            settings.JSON_BYTES.check(archive.getinfo(name).file_size, f"{path}, {name}")
            header = parse_json(archive.read(name), f"{path}, {name}")
            return header | {"samples": any(e.startswith("samples/") for e in archive.namelist())}
    except InputError:
        raise
    except Exception as error:  # each decompressor has errors of its own
        raise InputError(
            f"{path}: this is no whole .eval archive, and may be cut short ({error})"
        ) from None


def read(path: Path, document: Row) -> Log:
    spec, stats = document["eval"], document.get("stats") or {}
    # A retry keeps the id of the task, and so it replaces the attempt that failed.
    origin = digest(spec.get("task_id") or [spec.get("run_id"), spec["task"], spec["created"]])
    log = Log(FORMAT, path, [origin], f"{spec['task']} {spec['model']}", _params(document))
    log.started = log.progress = datetime.fromisoformat(spec["created"]).timestamp()
    if stats.get("completed_at"):
        log.seconds = datetime.fromisoformat(stats["completed_at"]).timestamp() - log.started
    log.versions = spec.get("packages") or {}
    _add_results(log, document.get("results") or {})
    for model, usage in (stats.get("model_usage") or {}).items():
        log.results |= {f"usage.{model}.{key}": x for key, x in usage.items() if x is not None}
    if (status := document.get("status", "started")) != "success":
        message = (document.get("error") or {}).get("message") or status
        log.error = _ENDINGS.get(status, f"the evaluation ended in an error: {message}")
    elif document.get("invalidated"):
        log.error = "some of the evaluation's samples were marked as invalid"
    log.ended, log.is_editable = status == "success", True
    if path.parent.parent.suffix == SHARDS:
        log.incomplete = log.incomplete or "it is one shard of an evaluation, which is not merged"
    if log.ended and not (document.get("results") or {}).keys() & {"scores", "scorer"}:
        log.remarks.append("it has no scores")
    log.progress += (status != "started") / 4 + bool(document.get("invalidated")) / 4
    if document.get("samples"):
        log.remarks.append("its samples and their transcripts are not imported")
    return log


def _params(document: Row) -> Row:
    spec, plan = document["eval"], document.get("plan") or {}
    params = {key: spec[key] for key in _SETTINGS if spec.get(key) not in (None, {})}
    dataset = spec.get("dataset") or {}
    params["dataset"] = {key: dataset.get(key) for key in ("name", "samples", "shuffled")}
    for options in spec.get("config"), spec.get("model_generate_config"), plan.get("config"):
        chosen = (options or {}).items()
        params |= {k: x for k, x in chosen if x is not None and not k.startswith(_OF_RUNNING)}
    for n, step in enumerate(plan.get("steps") or (), 1):
        params[f"solvers.{n}"] = {"name": step["solver"], **(step.get("params") or {})}
    for scorer in spec.get("scorers") or ():
        if scorer.get("options"):
            params[f"scorers.{scorer['name']}"] = scorer["options"]
    return params


def _add_results(log: Log, results: Row) -> None:
    scores = results.get("scores") or []
    if "scorer" in results:  # version 1 of the format had one scorer
        scores = [results["scorer"] | {"metrics": results.get("metrics")}]
    for score in scores:
        # A scorer may give several scores, and each may be reduced over epochs in several ways.
        reducer = None if score.get("reducer") == "mean" else score.get("reducer")
        name = ".".join(filter(None, dict.fromkeys([score.get("scorer"), score["name"], reducer])))
        for key, metric in (score.get("metrics") or {}).items():
            log.add_result(f"{name}.{key}", typed(metric.get("value")))
        if unscored := score.get("unscored_samples"):
            log.results[f"{name}.unscored_samples"] = unscored
            log.incomplete = f"{name} could not score {count(unscored, 'sample')}"
    done, total = (typed(results.get(key)) for key in ("completed_samples", "total_samples"))
    if done is not None and total is not None:
        log.results |= {"completed_samples": done, "total_samples": total}
        if done < total:
            log.incomplete = f"only {done:,} of its {total:,} samples were completed"
