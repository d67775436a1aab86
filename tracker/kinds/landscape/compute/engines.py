"""The choice between the two engines. Each needs Numba, so it is imported on first use."""

from functools import cached_property
from typing import TYPE_CHECKING

from tracker.kinds.landscape.compute.result import Engine
from tracker.kinds.landscape.spec.resolved import ResolvedLandscape

if TYPE_CHECKING:
    from tracker.kinds.landscape.compute.general_engine import GeneralEngine
    from tracker.kinds.landscape.compute.paper_engine import PaperEngine


class Engines:
    """One engine of each sort, with the landscapes that they have cached."""

    @cached_property
    def paper(self) -> "PaperEngine":
        from tracker.kinds.landscape.compute.paper_engine import PaperEngine

        return PaperEngine()

    @cached_property
    def general(self) -> "GeneralEngine":
        from tracker.kinds.landscape.compute.general_engine import GeneralEngine

        return GeneralEngine()

    def for_spec(self, spec: ResolvedLandscape) -> Engine:
        return self.paper if spec.in_paper_setting else self.general
