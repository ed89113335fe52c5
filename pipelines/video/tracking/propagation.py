"""Keyframes propagated to other times by flow and by event integration. Images are (1, c, h, w)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ...nn.image_ops import apply_box_filter, convert_to_ycc, downsample_mean

LOG_OFFSET = 0.08
"""Added before the logarithm, like a sensor's dark current."""
DEFAULT_THRESHOLD = 0.2
_CELL_SIZE = 2
RegressionSums = tuple[Tensor, Tensor]
"""The numerator and denominator of a least-squares slope. They stay on the device."""
EMPTY_SUMS = torch.zeros(()), torch.zeros(())


@dataclass(frozen=True, eq=False)
class Snapshot:
    t_us: int
    luma: Tensor
    """The reconstruction from events alone."""
    counts: Tensor
    """The cumulative OFF and ON counts."""
    polarity_ratio: float

    @cached_property
    def log_luma(self) -> Tensor:
        return convert_to_log(self.luma)

    @staticmethod
    def compute_signed_counts(counts: Tensor, polarity_ratio: float) -> Tensor:
        return torch.sub(counts[:, 1:] * polarity_ratio**-0.5, counts[:, :1], alpha=polarity_ratio**0.5)

    def count_events_since(self, other: "Snapshot") -> Tensor:
        """Return the signed count and the total count since `other`, which may be the later snapshot."""
        return summarize_counts(self.counts - other.counts, self.polarity_ratio)


@dataclass(frozen=True, eq=False)
class Keyframe:
    original: NDArray[Any]
    """At the camera's size and data type."""
    image: Tensor
    """At the event sensor's size."""
    snapshot: Snapshot

    @cached_property
    def luma(self) -> Tensor:
        return self.ycc[:, :1]

    @cached_property
    def ycc(self) -> Tensor:
        return convert_to_ycc(self.image)

    @cached_property
    def log_luma(self) -> Tensor:
        return convert_to_log(self.luma)


@dataclass(frozen=True, eq=False)
class Track:
    """The flow from a snapshot to a keyframe. The maps have half resolution."""

    keyframe: Keyframe
    snapshot: Snapshot
    flow: Tensor
    visibility: Tensor
    """The confidence that a pixel was visible and matched at every step."""
    confidence: Tensor
    """The confidence of the final match against the keyframe."""


@dataclass(frozen=True, eq=False)
class KeyframeSource:
    track: Track
    weight: float
    """The temporal interpolation weight."""
    response_sums: RegressionSums
    """From `compute_response_sums` on a pair of keyframes."""

    def estimate_threshold(self, warped_log: Tensor, signed: Tensor, confidence: Tensor) -> Tensor:
        """Estimate the contrast threshold from a pair of keyframes, with a prior from this keyframe alone.

        The prior is the larger of two estimates. One compares the keyframe with its warp, and is too low where tracking
        failed. The other assumes that motion preserves contrast, and is too low where the image is blurred.
        """
        log_luma = self.track.keyframe.log_luma
        warp_estimate = fit_slope(compute_response_sums(warped_log - log_luma, signed, confidence), DEFAULT_THRESHOLD)
        estimate = torch.maximum(
            warp_estimate, fit_slope(_compute_contrast_sums(log_luma, signed), warp_estimate, prior_weight=10)
        )
        # Both are 0 where the illumination changed without motion, so a conservative fallback applies there.
        fallback = (1 / (signed.square().mean().sqrt() + 1)).clamp(max=DEFAULT_THRESHOLD / 2)
        return fit_slope(self.response_sums, estimate + fallback * (-estimate / 0.005).exp())


@dataclass(frozen=True, eq=False)
class PropagatedFrame:
    """A frame's snapshot, with tracks to the previous keyframe, the next, both or neither."""

    snapshot: Snapshot
    sources: Sequence[KeyframeSource]

    @property
    def keyframe(self) -> Keyframe | None:
        """The keyframe at exactly this time, if any."""
        return next(
            (
                source.track.keyframe
                for source in self.sources
                if source.track.keyframe.snapshot.t_us == self.snapshot.t_us
            ),
            None,
        )


def summarize_counts(counts: Tensor, polarity_ratio: float) -> Tensor:
    """Convert OFF and ON counts (1, 2, h, w) to the signed count and the total count."""
    return torch.cat(
        [Snapshot.compute_signed_counts(counts, polarity_ratio), (counts[:, :1] + counts[:, 1:]).abs()], dim=1
    )


def convert_to_log(luma: Tensor) -> Tensor:
    return luma.clamp(0, 1).add_(LOG_OFFSET).log_()


def convert_from_log(log_luma: Tensor) -> Tensor:
    return log_luma.clamp(-4, 1).exp_().sub_(LOG_OFFSET).clamp_(0, 1)


def compute_response_sums(log_change: Tensor, predictor: Tensor, weight: Tensor | None = None) -> RegressionSums:
    """Return the sums whose ratio is the `log_change` per unit of `predictor`.

    Cells are weighted by their neighborhood, so that isolated noise events do not bias the ratio toward zero.
    """
    log_change, predictor = downsample_mean(log_change, _CELL_SIZE), downsample_mean(predictor, _CELL_SIZE)
    neighborhood = apply_box_filter(predictor) - predictor / 9
    neighborhood = neighborhood if weight is None else neighborhood * weight
    return (log_change * neighborhood).sum(), (predictor * neighborhood).sum()


def measure_response(first: Keyframe, second: Keyframe) -> RegressionSums:
    return compute_response_sums(
        second.log_luma - first.log_luma, second.snapshot.count_events_since(first.snapshot)[:, :1]
    )


def _compute_contrast_sums(log_luma: Tensor, signed: Tensor) -> RegressionSums:
    """Return the sums whose ratio is the threshold c at which |∇(log_luma + c·signed)|² equals |∇ log_luma|²."""
    gradients, events = (
        torch.cat([cells.diff(dim=axis).flatten() for axis in (2, 3)])
        for cells in (downsample_mean(log_luma, 2 * _CELL_SIZE), downsample_mean(signed, 2 * _CELL_SIZE))
    )
    return (gradients @ events).mul(-2), events @ events


def fit_slope(sums: RegressionSums, prior: Tensor | float, prior_weight: float = 2.0) -> Tensor:
    """Return the ratio of `sums`, regularized toward `prior` and clamped to be non-negative."""
    return ((sums[0] + prior_weight * prior) / (sums[1].clamp(min=0) + prior_weight)).clamp(min=0)
