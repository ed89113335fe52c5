"""Tracking each pixel of an event reconstruction to the previous and the next keyframe.

Flow is chained from step to step and refined against the keyframe at each step, so that errors do not accumulate.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...events.voxels import Voxels
from ...motion.flow import FlowNetwork, Match, upsample_match
from ...motion.warp import warp_at_flow_resolution
from ...nn.devices import upload_tensor
from ...nn.image_ops import convert_to_luma, downsample_mean
from ...restore.event_response import count_events_between
from ..keyframes import Keyframes
from .propagation import (
    EMPTY_SUMS,
    Keyframe,
    KeyframeSource,
    PropagatedFrame,
    RegressionSums,
    Snapshot,
    Track,
    compute_response_sums,
    convert_to_log,
)
from .segments import Segment, plan_segments
from .steps import FlowStep, estimate_flow_steps

_MAX_BACKWARD_STEPS, _FADE_STEPS = 40, 10
"""The next keyframe is tracked backward for this many buffered steps, and fades over the last _FADE_STEPS."""

FrameGenerator = Callable[[NDArray[np.int64]], Iterator[Tensor]]
"""Yields the gray frames (3, h, w) reconstructed from events alone at the requested times."""


class Tracker:
    """Propagates the keyframes to each of `times_us`, which include the voxels' times."""

    def __init__(
        self, keyframes: Keyframes, voxels: Voxels, generate_frames: FrameGenerator, flow: FlowNetwork
    ) -> None:
        self._keyframes, self._voxels, self._generate_frames, self._flow = keyframes, voxels, generate_frames, flow
        self._device = flow.head.weight.device
        self._segments = list(plan_segments(keyframes, np.unique(voxels.times_us), voxels.activity))
        self.times_us: NDArray[np.int64] = np.unique(np.concatenate([segment.steps_us for segment in self._segments]))

    def __iter__(self) -> Iterator[PropagatedFrame]:
        steps, latest, last_us = (
            estimate_flow_steps(self._generate_snapshots(), self._flow, not self._keyframes.causal),
            None,
            None,
        )

        def advance_to(t_us: int) -> FlowStep:
            """`t_us` must not decrease between calls."""
            nonlocal latest
            while latest is None or latest.snapshot.t_us < t_us:
                latest = next(steps)
            return latest

        for segment in self._segments:
            for propagated in self._track_segment(segment, advance_to):
                if propagated.snapshot.t_us != last_us:
                    last_us = propagated.snapshot.t_us
                    yield propagated

    def _generate_snapshots(self) -> Iterator[Snapshot]:
        total = torch.zeros(1, 2, *self._keyframes.sensor_size, device=self._device)
        edges_us, luma = pairwise([int(self.times_us[0]), *self.times_us.tolist()]), None
        for (t0_us, t_us), frame in zip(edges_us, self._generate_frames(self.times_us), strict=True):
            counts = count_events_between(self._voxels, t0_us, t_us, self._keyframes.sensor_size)
            # Without events the luma is reused, so that everything derived from it is exactly constant.
            if luma is None or counts.any():
                total, luma = total + upload_tensor(counts, self._device), frame[None, :1].to(total).clamp(0, 1)
            yield Snapshot(t_us, luma, total, self._voxels.calibration.polarity_ratio)

    def _track_segment(self, segment: Segment, get_step: Callable[[int], FlowStep]) -> Iterator[PropagatedFrame]:
        steps_us, response_sums = segment.steps_us.tolist(), self._measure_response(segment)
        buffer_start = len(steps_us) if segment.next_index is None else max(len(steps_us) - 1 - _MAX_BACKWARD_STEPS, 0)
        previous_track = (
            None
            if segment.previous_index is None
            else self._start_track(segment.previous_index, get_step(steps_us[0]).snapshot)
        )
        buffered, next_tracks = list[FlowStep](), list[Track]()
        for index, t_us in enumerate(steps_us):
            if index == buffer_start and segment.next_index is not None:
                buffered = list(map(get_step, steps_us[index:]))
                next_tracks = [self._start_track(segment.next_index, buffered[-1].snapshot)]
                next_tracks += (
                    advance_track(self._flow, next_tracks[-1], a.snapshot, b.forward)
                    for b, a in pairwise(reversed(buffered))
                )
            next_track = next_tracks.pop() if next_tracks else None
            snapshot, backward, _ = buffered.pop(0) if next_track else get_step(t_us)
            # The previous keyframe is not needed at the next one's time.
            if index and previous_track and (next_tracks or not next_track):
                previous_track = advance_track(self._flow, previous_track, snapshot, backward)
            next_weight = 0.0
            if next_track:
                next_weight = (t_us - steps_us[0]) / (steps_us[-1] - steps_us[0]) if previous_track else 1.0
                if buffer_start:
                    next_weight *= (
                        float(np.interp(t_us, [steps_us[buffer_start], steps_us[buffer_start + _FADE_STEPS]], [0, 1]))
                        ** 2
                    )
            tracks = (previous_track, 1 - next_weight), (next_track, next_weight)
            yield PropagatedFrame(
                snapshot, [KeyframeSource(track, weight, response_sums) for track, weight in tracks if track and weight]
            )

    def _start_track(self, index: int, snapshot: Snapshot) -> Track:
        image = upload_tensor(self._keyframes.load_image(index), self._device)
        return start_track(Keyframe(self._keyframes.load_original(index), image, snapshot))

    def _measure_response(self, segment: Segment) -> RegressionSums:
        """Regress log luma on events between the two nearest permitted keyframes."""
        count = len(self._keyframes.t_us)
        last = segment.next_index if segment.next_index is not None else segment.previous_index
        if last is None or count < 2 or (last == 0 and self._keyframes.causal):
            return EMPTY_SUMS
        last = max(last, 1)
        start_us, end_us = self._keyframes.t_us[last - 1 : last + 1].tolist()
        counts = count_events_between(self._voxels, start_us, end_us, self._keyframes.sensor_size)
        first, second = (
            convert_to_log(convert_to_luma(self._keyframes.load_image(index))) for index in (last - 1, last)
        )
        return compute_response_sums(
            second - first, Snapshot.compute_signed_counts(counts, self._voxels.calibration.polarity_ratio)
        )


def start_track(keyframe: Keyframe) -> Track:
    ones = torch.ones_like(downsample_mean(keyframe.snapshot.luma))
    return Track(keyframe, keyframe.snapshot, torch.zeros_like(ones).repeat(1, 2, 1, 1), ones, ones)


@torch.no_grad()
def advance_track(network: FlowNetwork, track: Track, snapshot: Snapshot, step: Match | None) -> Track:
    """Return the track of `snapshot`, whose flow to the snapshot of `track` is `step`."""
    if step is None:
        return Track(track.keyframe, snapshot, track.flow, track.visibility, track.confidence)
    step = upsample_match(step, track.flow.shape)
    warped = warp_at_flow_resolution(torch.cat([track.flow, track.visibility], dim=1), step.flow)
    match = network(snapshot.luma, track.keyframe.luma, initial_flow=step.flow + warped[:, :2])
    return Track(track.keyframe, snapshot, match.flow, warped[:, 2:] * step.confidence, match.confidence)
