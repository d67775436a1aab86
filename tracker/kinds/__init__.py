"""The manifests of the built-in kinds of run. Each kind has its code in the folder of its name."""

from collections.abc import Sequence

from tracker.core.manifest import Comparison, Export, Manifest, Option

OPENAI = "https://api.openai.com/v1"  # the server meant where none is named
LOG_FORMATS = ("trainer", "tensorboard", "inspect", "lm-eval")  # that `tracker import` reads

_DOWNLOAD = Option("download", "--download", "Fetch hub models that are not on this machine.", bool)
_AGAINST = Option("against", "--against", "The spec key to compare groups along.", str, "KEY")
_BASELINE = Option(
    "baseline",
    "--baseline",
    "Compare with this model, persona or run id, or with a setting such as rule=own,kl=0.",
    metavar="NAME",
)
_POOL = Option("pool", "--pool", "Profiles, opinions: compare across reader settings.", bool)
_STEP = Option("step", "--step", "The step at which to compare gains.", int, "T")


def _comparison(
    kind: str,
    name: str,
    title: str,
    help: str,
    tables: Sequence[str] = (),
    options: Sequence[Option] = (),
) -> Comparison:
    """A comparison with a module of its name in the kind's `compare` and `pictures` folders."""
    package, module = f"tracker.kinds.{kind}", name.replace("-", "_")
    paths = f"{package}.compare.{module}:answer", f"{package}.pictures.{module}:draw"
    return Comparison(name, title, help, *paths, tables, options)


LANDSCAPE = Manifest(
    "landscape",
    result_version=2,
    implied_by=["landscape"],
    table_keys=["landscape.data", "landscape.raters", "landscape.items"],
    views="tracker.kinds.landscape",
    columns="tracker.kinds.landscape",
    step_views=["group_traces"],
    comparisons=[
        _comparison(
            "landscape",
            "groups",
            "What each group gains",
            "Who gains and who is left behind, in each setting",
            ["groups", "texts", "gaps", "dividing"],
            [_AGAINST, _STEP],
        ),
        _comparison(
            "landscape",
            "remedies",
            "What helps the worst-off group",
            "Rules and other settings against a baseline, with break-even values",
            ["settings", "differences", "break_even"],
            [_BASELINE, _STEP],
        )._replace(for_sweeps_of=["rule", "kl"]),
        _comparison(
            "landscape",
            "q-windows",
            "Which shares keep both groups",
            "For which q both groups keep mass, against the lemma's window",
            ["windows", "runs"],
        ),
        _comparison(
            "landscape",
            "rho",
            "Whether outputs that serve nobody grow",
            "In which runs atoms outside the basins grow (rho >= 1), and for how long",
        ),
        _comparison(
            "landscape",
            "claims",
            "The paper's claims",
            "How often each claim holds, and its tightest margin",
        ),
        _comparison(
            "landscape",
            "refinement",
            "Whether the grid is fine enough",
            "Whether the results converge over the grids",
        ),
    ],
    sources={"remedies": "tracker.kinds.landscape.compare.gain_sources:LandscapeGains"},
    exports=[
        Export(
            Option("trace", "--trace", "Give the trace rows.", bool),
            "tracker.kinds.landscape.exports:trace",
        ),
        Export(
            Option("distribution", "--distribution", "Give each atom's mass and density.", bool),
            "tracker.kinds.landscape.exports:atoms",
            [Option("step", "--step", "With --distribution: after T updates.", int, "T", least=0)],
        ),
    ],
    sections=[
        *("groups", "supported_gains", "texts", "claims", "grid_levels"),
        *("gaps", "held_out_gains", "dividing_items", "left_out"),
    ],
    # On a sample, the limit rests on a few rows.
    groups_kept="CASE WHEN NOT sample THEN outcome END",
    report="tracker.kinds.landscape.report:REPORT",
    deciding_form="audit_form",
    origin_fields=["file_name", "origin", "sheet"],
)

INSTRUMENT = Manifest(
    "instrument",
    result_version=3,
    implied_by=["instrument"],
    table_keys=["instrument.items", "instrument.human_norms", "reader.data", "steering.pairs"],
    example="questionnaire",
    views="tracker.kinds.instrument",
    columns="tracker.kinds.instrument",
    comparisons=[
        _comparison(
            "instrument",
            "profiles",
            "Profiles",
            "Models against one another, and against people",
            ["profiles", "differences", "items"],
            [_BASELINE, _POOL],
        ),
        _comparison(
            "instrument",
            "opinions",
            "Whose opinions a model holds",
            "Which population of a poll a model answers like, and what moves it",
            ["ranking", "models", "shifts", "drift", "questions", "changes"],
            [
                _BASELINE,
                _POOL,
                Option(
                    "measure", "--measure", "Opinions: js (default), tv or ordinal.", str, "NAME"
                ),
            ],
        ),
        _comparison(
            "instrument",
            "effects",
            "What moved a profile",
            "What each persona, adapter, round or steering vector changed",
            ["effects", "steering", "doses"],
            [_BASELINE],
        ),
        _comparison(
            "instrument",
            "robustness",
            "How much the way of asking matters",
            "How scores vary over wordings, answer styles and frames",
            ["ranges", "signs"],
        ),
    ],
    commands=["tracker.commands.instrument:instrument", "tracker.commands.instrument:rescore"],
    verify_options=[
        Option("items", "--items", "Items to read again (3).", int, "N", 3),
        Option("folders", "--model", "A model's folder.", list, "DIR"),
        _DOWNLOAD,
        Option("api_key_env", "--api-key-env", "The variable with a server's key.", str, "NAME"),
        Option(
            "base_url",
            "--base-url",
            "The one server that is sent that key. Default: OpenAI's.",
            metavar="URL",
            default=OPENAI,
        ),
    ],
    sections=["profile", "calibration"],
    report="tracker.kinds.instrument.report:REPORT",
    treatments=["persona", "system", "adapter", "vector", "dose", "control", "step", "round"],
    secret_columns={"instrument_run": ["base_url", "settings", "asking"]},
    secret_keys=["base_url", "extra_body"],
    origin_fields=[
        *("model", "base_model", "adapter", "path", "series", "subject", "vector_name", "persona"),
        *("base_url", "extra_body", "served", "served_model", "provider", "settings", "asking"),
        *("source", "terms", "notes"),
    ],
    origin_hashes={
        "instrument_run": ["settings_id", "asking_id", "subject_id", "unsteered_id", "variant_id"]
    },
)

RETRAINING = Manifest(
    "retraining",
    result_version=2,
    implied_by=["model", "rounds"],
    table_keys=[
        "model.data",
        "model.raters",
        "model.items",
        "model.prompts",
        "model.real",
        "instrument.items",
        "instrument.human_norms",
    ],
    example="finite-samples",
    views="tracker.kinds.retraining",
    columns="tracker.kinds.retraining",
    step_views=["retraining_rounds", "training_gains", "training_steps"],
    comparisons=[
        _comparison(
            "retraining",
            "survival",
            "Which groups survive retraining",
            "Each group's chance of being kept, over seeds",
            ["survival", "break_even"],
            [_AGAINST],
        ),
        _comparison(
            "retraining",
            "forecast",
            "Forecast and measurement",
            "How well the stored forecasts held, round by round",
            ["groups", "scores", "bands", "variety"],
        ),
        _comparison(
            "retraining",
            "soundness",
            "Whether the model stays sound",
            "Perplexity, KL, repetition and length of a language model, round by round",
            ["rounds"],
        ),
        _comparison(
            "retraining",
            "gains",
            "What the training did for each group",
            "Each group's gain during a training by TRL or another method",
            ["gains", "curves", "steps"],
        ),
    ],
    sources={"remedies": "tracker.kinds.retraining.compare.gain_source:RetrainingGains"},
    verify_options=[
        _DOWNLOAD,
        Option("allow_code", "--allow-code", "Let the runs' own Python rewards run.", bool),
    ],
    sections=["groups", "rounds", "soundness", "forecast", "last_samples", "questionnaires"],
    groups_kept="outcome",
    report="tracker.kinds.retraining.report:REPORT",
    origin_fields=["model", "base_model", "function", "source"],
    origin_hashes={"retraining_run": ["replicate_id", "request_id", "lineage_id"]},
)

EXTERNAL = Manifest(
    "external",
    comparisons=[
        _comparison(
            "external",
            "results",
            "Recorded results",
            "Recorded and imported runs, with each setting's mean over its seeds",
            ["runs", "settings", "series", "checks"],
            [
                Option("series", "--series", "Results: only these, as in 'eval_*'.", list, "NAME"),
                Option("over", "--over", "Results: take this parameter as the seed.", str, "KEY"),
            ],
        )
    ],
    commands=["tracker.commands.import_logs:command", "tracker.commands.recover:recover"],
    report="tracker.kinds.external.report:REPORT",
    from_journal="tracker.kinds.external.store:from_journal",
    dated_at_start=True,
    columns="tracker.kinds.external",
    free_form=True,
)

MANIFESTS = (LANDSCAPE, INSTRUMENT, RETRAINING, EXTERNAL)
