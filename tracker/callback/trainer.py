"""The callback for `transformers.Trainer`, and so for TRL's trainers."""

import math
import re
import sys
import uuid
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from tracker.api import Tracker
from tracker.callback import configuration, undisturbed
from tracker.callback.failures import Failures
from tracker.callback.folder import PARENT, SampleFolder
from tracker.callback.groups import Groups, Sampling
from tracker.callback.measuring import Measurer, sampling_keys
from tracker.core import labels
from tracker.core.address import resolve_address
from tracker.core.arguments import LaunchOptions, check_keywords
from tracker.core.messages import say, warn
from tracker.core.rows import Row
from tracker.core.secrets import masked
from tracker.core.text import count, digest, listing, sentence
from tracker.errors import InputError, TrackerError
from tracker.kinds.external.logs.trainer_entries import split_entry
from tracker.kinds.external.recording import Recording
from tracker.kinds.external.resuming import Resume
from tracker.kinds.external.values import as_table
from tracker.specs.validation import validate

STATE_KEY = "tracker"  # in the `stateful_callbacks` of each checkpoint's trainer_state.json
_MEASUREMENTS = 10  # in a training that has no evaluation


class TrackerCallback(TrainerCallback):  # type: ignore[misc]
    """Records a training as a live run: `Trainer(..., callbacks=[TrackerCallback("my-study")])`.

    With `groups` and `prompts`, it also samples the model at the start, at each evaluation and at
    the end, and follows each group's gain. `groups` maps names to rewards: functions as TRL takes
    them, names of reward models, or a spec's tables. `prompts` is a list, a dataset or a file. The
    keywords for `sampling` are `replies`, `every`, `max_tokens`, `temperature`, `stop`, `chat`,
    `kl` and `reward_device`. `db` is the history's URL or file. The other arguments are those of
    `Tracker.record`, and `params` adds to the Trainer's configuration.

    Wrong arguments raise an error here. After that, a failure is reported and the training goes
    on. `run_id` is the recorded run, and `gains_run_id` the retraining run with its gains.
    """

    def __init__(
        self,
        experiment: str = "training",
        *,
        groups: Any = None,
        prompts: Any = None,
        params: Any = None,
        name: str | None = None,
        tags: Mapping[str, str] | None = None,
        note: str | None = None,
        mlflow: str = "auto",
        db: str | PathLike[str] | None = None,
        **sampling: Any,
    ) -> None:
        check_keywords(sampling, [*Sampling.model_fields, "groups", "prompts", "params", "db"])
        if (groups is None) != (prompts is None) or (sampling and groups is None):
            raise InputError("to measure gains, TrackerCallback needs both `groups` and `prompts`")
        self._experiment, self._name = labels.check_experiment(experiment), name
        self._options = LaunchOptions(tags or {}, note, mlflow=mlflow)
        self._params = as_table({} if params is None else params, "the parameters", described=True)
        self._sampling, self._address = validate(Sampling, sampling), resolve_address(db)
        with undisturbed.same_random_numbers():
            how = self._address, self._sampling.reward_device
            self._groups = None if groups is None else Groups(groups, prompts, *how)
        self.run_id: str | None = None
        self.gains_run_id: str | None = None
        self._run: Recording | None = None
        self._measurer: Measurer | None = None
        self._before_training: list[Row] = []
        self._failures = Failures()
        self._skipped: set[str] = set()
        self._step, self._tried = 0, -1

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if not state.is_world_process_zero:
            return
        self._failures, self._tried = Failures(), -1
        self._reach(state)
        self._measurer = self.run_id = self.gains_run_id = None
        with undisturbed.same_random_numbers(args.device):
            earlier = dict(state.stateful_callbacks.get(STATE_KEY, {})) if self._step else {}
            saved: Row = {}
            state.stateful_callbacks[STATE_KEY] = saved
            with self._failures.reporting("record this training"):
                self._end_stopped_run(earlier.get("run_id"))
                own = configuration.fingerprint(args, given["train_dataloader"], self._params)
                saved |= {"training": own, "max_steps": state.max_steps}
                # A branch must not take the place of the training that it started from.
                if earlier and (
                    earlier["training"] != own or earlier["max_steps"] > state.max_steps
                ):
                    say("The checkpoint was trained with other arguments, so this is a new run.")
                    earlier |= {"run_id": None, "is_branch": True}
                saved["run_id"] = earlier.get("run_id")
                self._start_run(args, state, given, earlier.get("run_id"))
                saved["run_id"] = self.run_id
            with self._failures.reporting("measure the groups' gains"):
                if self._groups:
                    self._start_measuring(args, given, self._groups, earlier, saved)
        if self._measurer and not self._measurer.rounds:
            self._measure(args, state)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **given: Any) -> None:
        if not state.is_world_process_zero or not logs:
            return
        self._reach(state)
        with self._failures.reporting("record a log"):
            # Another callback may have taken values out of `logs`, as the printer does.
            last = state.log_history[-1] if state.log_history else {}
            entry = (last if last.get("step") == self._step else {}) | logs
            if self._run:
                self._log(self._step, entry)
            elif not self._step:
                self._before_training.append(entry)
            elif self.run_id:
                self._note(self.run_id, entry)

    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        every = self._sampling.every
        if not every and args.eval_strategy == "no":
            every = math.ceil(state.max_steps / _MEASUREMENTS)
        if every and state.global_step % every == 0:
            self._measure(args, state)

    def on_evaluate(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if not self._sampling.every:
            self._measure(args, state)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        # By `on_train_end`, the Trainer may have loaded the best checkpoint over the last weights.
        if control.should_training_stop:
            self._measure(args, state)

    def on_train_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        loaded_best = args.load_best_model_at_end and state.best_model_checkpoint
        if not loaded_best:
            self._measure(args, state)
        measurer, self._measurer = self._measurer, None
        if not (measurer or self._run):
            return
        with undisturbed.same_random_numbers(args.device):
            if measurer and measurer.rounds:
                self._store_gains(measurer)
                if loaded_best and state.best_global_step != state.global_step:
                    warn(
                        f"The Trainer has loaded the model of step {state.best_global_step}. The "
                        "final gains are those of the last step; `tracker compare gains --table "
                        "curves` has the others."
                    )
            with self._failures.reporting("store the run"):
                self._finish()

    def _reach(self, state: Any) -> int:
        self._step = self._failures.step = state.global_step
        return self._step

    def _end_stopped_run(self, resumed: str | None) -> None:
        """A Trainer does not tell its callbacks of an exception, so the last run may be open."""
        run, self._run = self._run, None
        if run and run.id != resumed:
            run.finish(error="its training stopped before the end")

    def _start_run(self, args: Any, state: Any, given: Row, resume: str | None) -> None:
        params = configuration.of_training(args, given["model"], given["train_dataloader"])
        if self._groups:
            keys = sampling_keys(self._sampling, self._groups, args)
            params |= self._groups.described | {"sampling": keys}
        script = Path(getattr(sys.modules["__main__"], "__file__", "")).absolute()
        self._run = Recording(
            self._address,
            self._experiment,
            masked(params) | self._params,
            self._run_name(args),
            self._options,
            script if script.is_file() else None,
            # Gains are logged again too, since their start changes if the samples are lost.
            earlier=Resume.checked(resume, -1 if self._groups else self._step),
            all_ranks=True,
        )
        self.run_id = self._run.id
        # The checkpoint has every earlier log, even if this history has never seen the training.
        entries = state.log_history if self._step else self._before_training
        by_step: dict[int, Row] = {}
        for entry in entries:
            by_step.setdefault(entry.get("step", 0), {}).update(split_entry(entry).points)
        for step, points in by_step.items():
            self._log(step, points)
        self._before_training = []

    def _run_name(self, args: Any) -> str:
        return self._name or args.run_name or Path(args.output_dir).resolve().name or "training"

    def _start_measuring(
        self, args: Any, given: Row, groups: Groups, earlier: Row, saved: Row
    ) -> None:
        model = undisturbed.language_model(given["model"], args)
        keys = sampling_keys(self._sampling, groups, args)
        own = digest(masked([keys, groups.described]))
        before = Path(earlier["folder"]) if earlier.get("sampling") == own else None
        stem = re.sub(r"[^\w.]+", "-", masked(self._run_name(args)))[:60]
        goes_on = before and not earlier.get("is_branch")
        name = before.name if before and goes_on else f"{stem}-{uuid.uuid4().hex[:6]}"
        path = Path(args.output_dir, PARENT, name).absolute()
        folder = SampleFolder(path, groups.prompts, groups.keys)
        saved |= {"sampling": own, "folder": str(path)}
        measurer = Measurer(model, given["processing_class"], groups, keys, folder, self._failures)
        if before:
            moved = path.with_name(before.name)
            measurer.rounds = folder.go_on_from(before if before.is_dir() else moved, self._step)
        folder.write_spec(self._experiment)
        if self._step and not measurer.rounds:
            warn(
                "There are no earlier samples with these groups, prompts and settings, so gains "
                f"are measured from step {self._step:,}."
            )
        if self._sampling.kl and not measurer.rounds:
            measurer.keep_start(self._step)
        if not keys["chat"] and self._sampling.chat is None and measurer.has_chat_template:
            say("The prompts are plain text, so they get no chat template. `chat=True` applies it.")
        if keys["chat"] and getattr(args, "chat_template_kwargs", None):
            warn("TrackerCallback samples without the training's `chat_template_kwargs`.")
        self._measurer = measurer
        for step in measurer.rounds:
            self._log(step, measurer.points(step))
        say(
            f"Measuring {count(len(groups.keys), 'group')} on {keys['replies']} replies to each of "
            f"{count(len(groups.prompts), 'prompt')}. The samples are kept in {path}."
        )

    def _measure(self, args: Any, state: Any) -> None:
        step = self._reach(state)
        if not (measurer := self._measurer) or step == self._tried or step in measurer.rounds:
            return
        self._tried = step
        with (
            undisturbed.same_random_numbers(args.device),
            self._failures.reporting("sample the model"),
        ):
            measurer.measure(state, args.seed)
            self._log(step, measurer.points(step))
            if (words := measurer.worst_off(step)) and step < state.max_steps:
                say(f"Step {step:,}: {words}.")

    def _log(self, step: int, entry: Row) -> None:
        points, totals, skipped = split_entry(entry)
        if self._run and points:
            self._run.log(points, step=step)
        if self._run and totals:
            self._run.result(totals)
        if new := sorted({*skipped} - self._skipped):
            self._skipped.update(new)
            warn(f"TrackerCallback records numbers only, and so leaves out {listing(new)}.")

    def _note(self, run_id: str, entry: Row) -> None:
        """A stored run never changes, so a later evaluation becomes a note on it."""
        values = ", ".join(f"{name} = {x:.6g}" for name, x in split_entry(entry).points.items())
        with undisturbed.same_random_numbers():
            text = f"Logged after the training: {values}"
            Tracker(self._address).note(run_id, text, mlflow=self._options.mlflow)
        say(f"Run {run_id[:8]} has ended, so this log is kept as a note on it.")

    def _store_gains(self, measurer: Measurer) -> None:
        # If the last step could not be sampled, an earlier one must not pass for the result.
        is_whole = self._step in measurer.rounds
        with self._failures.reporting("record the last gains"):
            points = measurer.points(self._step) if is_whole else {}
            final = {k: x for k, x in points.items() if k.startswith("gain.") or k == "worst_gain"}
            if self._run and final:
                self._run.result(final)
        spec, options = measurer.folder.spec, self._options
        with self._failures.reporting(
            f"store the gains (`tracker launch {spec}` stores them later)"
        ):
            if not is_whole:
                measurer.folder.write_spec(self._experiment, last_step=self._step)
            history = Tracker(self._address)
            launch = history.launch(spec, tags=options.tags, mlflow=options.mlflow)
            (stored,) = launch.runs.to_dict("records")
            if launch.failed:
                raise TrackerError(stored["error"])
            self.gains_run_id = str(stored["run_id"])
            say(f"{sentence(stored['finding'])} `tracker show {self.gains_run_id[:8]}` has more.")
            if self._run:
                self._run.check("gains_passed_their_audit", bool(stored["audit_ok"]))
                self._run.add_child(self.gains_run_id)

    def _finish(self) -> None:
        run, self._run = self._run, None
        if not run:
            return
        if failures := self._failures.summary():
            run.result(tracking_failures=failures)
            warn(f"During the training, TrackerCallback {failures}.")
        run.finish()
        self.run_id = run.id
