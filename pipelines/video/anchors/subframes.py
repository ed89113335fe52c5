"""Frames between anchors, derived without the video network: by warping the anchors and integrating the events."""

from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...motion.flow import FlowNetwork
from ...motion.warp import create_sampling_grid, sample_grid
from ...nn.devices import upload_tensor
from ...nn.image_ops import convert_to_luma, downsample_mean, upsample_image
from ..keyframes import resize_images
from ..tracking.propagation import DEFAULT_THRESHOLD, LOG_OFFSET, compute_response_sums, convert_to_log, fit_slope

_DEAD_BAND = 0.6
"""The warped image may differ from the integrated one by this many events before it is clamped."""
_PRIOR_EVENT_COUNT = 50


class Anchor(NamedTuple):
    t_us: int
    image: Tensor
    """(1, 3, h, w), at the output size."""


class AnchorPair:
    """Two consecutive anchors. Events are (1, 2, h, w) at the sensor's size: the signed count and the total count."""

    def __init__(self, first: Anchor, last: Anchor, events: Tensor, network: FlowNetwork) -> None:
        self._events, self._network = events, network
        # Gray frames are views with one stored channel, and take a third of the work.
        is_gray = not first.image.stride(1) and not last.image.stride(1)
        self._first, self._last = (
            Anchor(t_us, upload_tensor(image[:, :1] if is_gray else image, events.device))
            for t_us, image in (first, last)
        )

    @cached_property
    def _lumas(self) -> list[Tensor]:
        images = (anchor.image.clamp(0, 1) for anchor in (self._first, self._last))
        return [resize_images(x if x.shape[1] == 1 else convert_to_luma(x), self._events.shape[2:]) for x in images]

    @cached_property
    def _threshold(self) -> Tensor:
        first, last = map(convert_to_log, self._lumas)
        return fit_slope(compute_response_sums(last - first, self._events[:, :1]), DEFAULT_THRESHOLD)

    @cached_property
    def _grids(self) -> tuple[Tensor, Tensor]:
        """The identity grid, and the flow from the last anchor to the first in grid units."""
        # Half resolution is accurate enough, unless the anchors are larger than the sensor.
        factor = 1 if self._last.image.shape[2] > self._events.shape[2] else 2
        first, last, events = (downsample_mean(planes, factor) for planes in (*self._lumas, self._events))
        flow = upsample_image(factor * self._network(last, first, events).flow, self._events.shape, 2 * factor)
        flow = torch.cat([flow[:, :1] * (2 / flow.shape[3]), flow[:, 1:] * (2 / flow.shape[2])], 1)
        flow = self._resize_to_output(flow)
        return create_sampling_grid(torch.zeros_like(flow)), flow.movedim(1, -1)

    def interpolate_image(self, t_us: int, events: Tensor) -> Tensor:
        """Return the image at `t_us` from the `events` since the first anchor."""
        time_fraction = (t_us - self._first.t_us) / max(self._last.t_us - self._first.t_us, 1)
        # The event rate follows the speed, so the event count measures progress along the flow.
        total = self._events[:, 1].sum() + _PRIOR_EVENT_COUNT
        fraction = (events[:, 1].sum() + _PRIOR_EVENT_COUNT * time_fraction) / total
        image = self._warp_image(self._first.image, fraction).lerp_(
            self._warp_image(self._last.image, fraction - 1), fraction
        )
        forward = self._integrate_events(self._lumas[0], events[:, :1])
        backward = self._integrate_events(self._lumas[1], events[:, :1] - self._events[:, :1])
        return self._clamp_to_events(image, forward.lerp_(backward, fraction))

    def extrapolate_image(self, events: Tensor) -> Tensor:
        """Return the image after the `events` since the last anchor, with the motion continued."""
        fraction = (events[:, 1].sum() / (self._events[:, 1].sum() + _PRIOR_EVENT_COUNT)).clamp(max=1)
        image = self._warp_image(self._last.image, fraction)
        return self._clamp_to_events(image, self._integrate_events(self._lumas[1], events[:, :1]))

    def _warp_image(self, image: Tensor, fraction: Tensor) -> Tensor:
        identity, flow = self._grids
        return sample_grid(image, identity.addcmul(flow, fraction), "bicubic")

    def _integrate_events(self, luma: Tensor, signed: Tensor) -> Tensor:
        return (signed * self._threshold).clamp_(-3, 3).exp_().mul_(luma + LOG_OFFSET).sub_(LOG_OFFSET).clamp_(0, 1)

    def _clamp_to_events(self, image: Tensor, integrated: Tensor) -> Tensor:
        """Correct the luma where the warp is wrong, as at occlusions and under changing illumination."""
        luma = resize_images(image if image.shape[1] == 1 else convert_to_luma(image), integrated.shape[2:])
        tolerance, error = (
            (integrated + LOG_OFFSET).mul_((_DEAD_BAND * self._threshold).clamp(max=1)),
            integrated - luma,
        )
        return image.add_(self._resize_to_output(error - error.clamp(-tolerance, tolerance)))

    def _resize_to_output(self, planes: Tensor) -> Tensor:
        size = self._last.image.shape[2:]
        return planes if planes.shape[2:] == size else F.interpolate(planes, size, mode="bilinear")
