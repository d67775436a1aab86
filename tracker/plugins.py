"""All that a plug-in needs to import: the classes that it derives from, and what they exchange.

A package offers a landscape type, a reader, a learner, a reward, a curation rule or a kind of run
through an entry point of the group `tracker.landscape_types`, `tracker.readers`,
`tracker.learners`, `tracker.rewards`, `tracker.rules` or `tracker.kinds`. A kind declares its
comparisons, commands and options in its `manifest`.
"""

from tracker.analysis.answer import Answer, AnswerTable, ComparisonRequest
from tracker.analysis.report_part import Overview, ReportPart
from tracker.core.checker import Check, Checker
from tracker.core.headlines import Headlines
from tracker.core.inputs import InputStore
from tracker.core.jobs import Computed, Context, Job, make_job, verdict_rows
from tracker.core.kind import Kind
from tracker.core.manifest import Comparison, Export, Manifest, Option
from tracker.core.resolved import ResolvedSpec
from tracker.core.resolver import Resolver
from tracker.core.summary import Section, Summary, value_rows
from tracker.core.tolerance import Tolerance
from tracker.engine.groups.reward_rule import RewardRule
from tracker.engine.groups.rule import Rule
from tracker.engine.instruments.readings import Reading
from tracker.engine.landscapes.params import Atoms
from tracker.engine.retraining.learner import Batch, Learner
from tracker.engine.verdict import Verdict
from tracker.kinds.instrument.readers.base import ModelReader
from tracker.kinds.landscape.spec.types import LandscapeType
from tracker.kinds.retraining.learners.base import LearnerType
from tracker.kinds.retraining.rewards.base import RewardType
from tracker.specs.validation import Real, RunSpec, Text, Whole, validate

__all__ = [
    "Answer",
    "AnswerTable",
    "Atoms",
    "Batch",
    "Check",
    "Checker",
    "Comparison",
    "ComparisonRequest",
    "Computed",
    "Context",
    "Export",
    "Headlines",
    "InputStore",
    "Job",
    "Kind",
    "LandscapeType",
    "Learner",
    "LearnerType",
    "Manifest",
    "ModelReader",
    "Option",
    "Overview",
    "Reading",
    "Real",
    "ReportPart",
    "ResolvedSpec",
    "Resolver",
    "RewardRule",
    "RewardType",
    "Rule",
    "RunSpec",
    "Section",
    "Summary",
    "Text",
    "Tolerance",
    "Verdict",
    "Whole",
    "make_job",
    "validate",
    "value_rows",
    "verdict_rows",
]
