"""Deciding which process of a distributed job records its run."""

import os
import sys

from tracker.core.registry import warn_once

# Schedulers number independent tasks too, such as one for each seed, and each of those must be
# recorded. So these count only in a job whose processes have agreed on a MASTER_ADDR.
_OF_A_SHARED_JOB = ("SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "NODE_RANK", "LOCAL_RANK")


def is_main() -> bool:
    """Whether this process has rank 0, or is no part of a distributed job."""
    if (rank := _number("RANK")) is not None:
        if rank and "WORLD_SIZE" not in os.environ:  # it may mean something else, such as LoRA's
            warn_once(
                f"RANK is {rank}, so this process leaves the recording to rank 0 and stores "
                "nothing. If it is no part of a distributed job, pass all_ranks=True to record."
            )
        return rank == 0
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank() == 0
    if "MASTER_ADDR" not in os.environ:
        return True
    if name := next(filter(_number, _OF_A_SHARED_JOB), None):
        warn_once(
            f"MASTER_ADDR is set and {name} is {_number(name)}, so this process leaves the "
            "recording to rank 0 and stores nothing. If it has a run of its own, pass "
            "all_ranks=True to record."
        )
    return name is None


def _number(variable: str) -> int | None:
    """A variable's value as a rank. Some launchers write -1 for a job of one process."""
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else None
