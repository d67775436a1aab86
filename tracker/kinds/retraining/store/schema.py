"""The tables of retraining runs. The views' documentation says what each column means."""

import sqlalchemy as sa

from tracker.core.tables import optional, part_of_run, primary, required
from tracker.kinds.landscape.store.group_schema import group_result, rule_columns

# `request_id` is the identity that a launch asks for, before the samples are known. Runs with one
# `lineage_id` differ only in their rounds or their questionnaire, and so share their weights.
retraining_run = part_of_run(
    "retraining_run",
    *required(sa.Text, "model_type", "model", "data", "choice", "replicate_id", "request_id"),
    sa.Column("lineage_id", sa.Text, nullable=False, index=True),
    *required(sa.BigInteger, "seed"),
    *optional(sa.Integer, "samples", "picks"),
    *required(sa.Integer, "rounds", "n_groups"),
    *optional(sa.Integer, "k", "lora_rank", "horizon"),
    *required(sa.Double, "real_share"),
    *optional(sa.Double, "learning_rate", "uptake", "uptake_noise"),
    *optional(sa.Text, "outcome", "weights_id"),
    *rule_columns(),
    *optional(sa.Text, "method"),  # NULL for "sft", as in runs that were stored before the key
    *optional(sa.Double, "beta"),
)

retraining_trace = part_of_run(
    "retraining_trace",
    *primary(sa.Integer, "t", "position"),
    *optional(sa.Double, "mass", "mean_reward", "var_reward", "forecast_mass", "forecast_mean"),
    *optional(sa.Double, "one_step_mass", "one_step_mean"),
    as_array=True,
)

retraining_round = part_of_run(
    "retraining_round",
    *primary(sa.Integer, "t"),
    *optional(sa.Integer, "n_samples", "n_distinct"),
    *optional(sa.Double, "length_entropy", "share_broken", "loss"),
    as_array=True,
)

round_soundness = part_of_run(
    "round_soundness",
    *primary(sa.Integer, "t"),
    *optional(sa.Double, "log_perplexity", "log_perplexity_noise", "kl_from_start", "kl_noise"),
    *optional(sa.Double, "share_repeated", "share_repeated_ngrams", "mean_words"),
    as_array=True,
)

forecast_band = part_of_run(
    "forecast_band",
    *primary(sa.Integer, "made_at", "t", "position"),
    *optional(sa.Double, "mass_low", "mass_median", "mass_high"),
    *optional(sa.Double, "gain_low", "gain_median", "gain_high", "chance_worse_off"),
    *optional(sa.Double, "mass_ideal", "gain_ideal"),
    as_array=True,
)

# A file of real examples is kept here too, as round -1, so that forecasts need no reward again.
retraining_sample = part_of_run(
    "retraining_sample",
    *primary(sa.Integer, "t", "sample"),
    *required(sa.Text, "text"),
    *optional(sa.Text, "prompt"),
    *optional(sa.Boolean, "cut_off"),
    *optional(sa.Integer, "times_picked"),
    part="detail",
    long_rows=True,
)

sample_reward = part_of_run(
    "sample_reward",
    *primary(sa.Integer, "t", "sample", "position"),
    *optional(sa.Double, "reward"),
    part="detail",
    as_array=True,
)

sample_likelihood = part_of_run(
    "sample_likelihood",
    *primary(sa.Integer, "t", "sample"),
    *optional(sa.Double, "log_p", "log_p0", "log_perplexity"),
    part="detail",
    as_array=True,
)

# `position` is that of the group that judged the pair, or 0 if the rule's one reward did.
preference_pair = part_of_run(
    "preference_pair",
    *primary(sa.Integer, "t", "pair"),
    *required(sa.Integer, "position", "chosen_sample", "rejected_sample"),
    *optional(sa.Double, "margin"),
    part="detail",
    as_array=True,
)

# A language model's token ids as JSON, and the white space that was trimmed from before each text.
sample_tokens = part_of_run(
    "sample_tokens",
    *primary(sa.Integer, "t", "sample"),
    *required(sa.Text, "spacing", "ids"),
    part="detail",
    compared=False,
    long_rows=True,
)

# A run without a forecast measures a training by any method, at some of its steps.
training_step = part_of_run(
    "training_step",
    *primary(sa.Integer, "t"),
    *required(sa.Integer, "step"),
    *required(sa.Text, "design"),
    *optional(sa.Integer, "n_prompts", "worst_position"),
    *optional(sa.Double, "worst_gain", "worst_gain_low", "worst_gain_high"),
)

training_gain = part_of_run(
    "training_gain",
    *primary(sa.Integer, "t", "position"),
    *required(sa.Integer, "n_scored", "n_units"),
    *optional(sa.Double, "change", "change_low", "change_high", "gain", "gain_low", "gain_high"),
)

PARTS = (
    training_step,
    training_gain,
    retraining_run,
    group_result,
    retraining_trace,
    retraining_round,
    forecast_band,
    retraining_sample,
    sample_reward,
    sample_tokens,
    round_soundness,
    sample_likelihood,
    preference_pair,
)
