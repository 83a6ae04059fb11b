"""Data-parallel training in several processes, with torch's DistributedDataParallel.

Rank 0 alone evaluates, saves checkpoints, reports and decides when to stop. The other ranks run
steps until rank 0 terminates them.
"""

import os
import sys
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta

import torch
from torch import Tensor, distributed, nn

from workbench.training.fitting import ProcessRank
from workbench.training.learner import Inputs, Learner

# The other ranks block in a collective operation while rank 0 evaluates and saves.
COLLECTIVE_TIMEOUT = timedelta(hours=12)


class _LossModule(nn.Module):
    """Expose `Learner.loss` as the forward pass that DistributedDataParallel requires."""

    def __init__(self, learner: Learner) -> None:
        super().__init__()
        self.module = learner.module
        self._learner = learner

    def forward(self, inputs: Inputs) -> Tensor:
        return self._learner.loss(inputs)


class DistributedContext:
    """This process's membership of the process group, and its collective operations."""

    def __init__(self, process_rank: ProcessRank, learner: Learner, device: torch.device) -> None:
        self.rank = process_rank.rank
        self.world_size = process_rank.world_size
        self._device = device
        # All ranks run on this machine, so they bind only to the loopback interface.
        for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ[variable] = "lo0" if sys.platform == "darwin" else "lo"
        distributed.init_process_group(
            "nccl" if device.type == "cuda" else "gloo",
            store=distributed.FileStore(str(process_rank.store_path), process_rank.world_size),  # type: ignore[attr-defined]
            rank=process_rank.rank,
            world_size=process_rank.world_size,
            timeout=COLLECTIVE_TIMEOUT,
        )
        self.loss = nn.parallel.DistributedDataParallel(
            _LossModule(learner), broadcast_buffers=False, find_unused_parameters=True
        )

    def all_reduce_sum(self, *values: int) -> list[int]:
        """Sum each of `values` over all ranks."""
        summed = torch.tensor(values, device=self._device)
        distributed.all_reduce(summed)
        return list(summed.tolist())

    def all_reduce_mean(self, value: Tensor) -> Tensor:
        """Average `value` over all ranks."""
        distributed.all_reduce(value := value / self.world_size)
        return value

    def sync_gradients(self, last: bool) -> AbstractContextManager[None]:
        """Return a context for one batch. Only a step's `last` batch synchronises gradients."""
        return nullcontext() if last else self.loss.no_sync()
