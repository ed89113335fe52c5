"""Flow between consecutive snapshots, at half resolution. Matching against the keyframe adds the detail."""

from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

import torch

from ...motion.flow import FlowNetwork, Match
from ...nn.image_ops import downsample_mean
from .propagation import Snapshot

_BATCH_PIXELS, _BATCH_STEPS = 500_000, 6
"""Small images are matched in batches, since the coarse stages of the search are dominated by overhead."""


class FlowStep(NamedTuple):
    """A flow is None if there was no event between the snapshots."""

    snapshot: Snapshot
    backward: Match | None = None
    """From this snapshot to the previous one."""
    forward: Match | None = None
    """From the previous snapshot to this one."""


def estimate_flow_steps(
    snapshots: Iterator[Snapshot], network: FlowNetwork, is_bidirectional: bool
) -> Iterator[FlowStep]:
    batch = [next(snapshots)]
    yield FlowStep(batch[0])
    batch_size = min(max(_BATCH_PIXELS // batch[0].luma.numel(), 1), _BATCH_STEPS)
    while len(batch := [batch[-1], *islice(snapshots, batch_size)]) > 1:
        moved = [(later, earlier) for earlier, later in pairwise(batch) if later.counts is not earlier.counts]
        pairs = moved + [pair[::-1] for pair in moved if is_bidirectional]
        flows = dict(zip(pairs, _match_pairs(pairs, network), strict=True)) if pairs else {}
        for earlier, later in pairwise(batch):
            yield FlowStep(later, flows.get((later, earlier)), flows.get((earlier, later)))


@torch.no_grad()
def _match_pairs(pairs: list[tuple[Snapshot, Snapshot]], network: FlowNetwork) -> Iterator[Match]:
    inputs = [[downsample_mean(part) for part in (a.luma, b.luma, a.count_events_since(b))] for a, b in pairs]
    flow, logit = network(*(torch.cat(column) for column in zip(*inputs, strict=True)))
    return map(Match, flow.split(1), logit.split(1))
