"""Baseline methods. A method returns one image per reference frame of an evaluation case."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..errors import InputError
from ..events.voxels import voxelize
from ..media.sequences import open_frames
from ..nn.image_ops import convert_to_luma
from ..video.chunks import convert_to_output
from ..video.keyframes import Keyframes, resize_images
from ..video.tracking.propagation import DEFAULT_THRESHOLD, LOG_OFFSET, convert_to_log
from .protocols import EvaluationCase

Method = Callable[[EvaluationCase], Iterable[NDArray[Any]]]


def integrate_events(case: EvaluationCase) -> Iterator[NDArray[Any]]:
    """Multiply each keyframe by exp(threshold × signed event count), and cross-fade between keyframes.

    The threshold is a least-squares fit between two keyframes, and a default after the last one.
    """
    keyframes, voxels = Keyframes(case.keyframes, case.events), voxelize(case.events, correct_sensor=False)

    def sum_polarities(t0_us: int, t1_us: int) -> torch.Tensor:
        return torch.from_numpy(np.diff(voxels.compute_counts(np.array([t0_us, t1_us]), bins=1))[..., 0])

    for index, start_us in enumerate(keyframes.t_us.tolist()):
        is_last = index + 1 == len(keyframes.t_us)
        end_us = case.events.end_us if is_last else int(keyframes.t_us[index + 1])
        first, second = keyframes.load_image(index), keyframes.load_image(index + (not is_last))
        interval_sum, threshold = sum_polarities(start_us, end_us), DEFAULT_THRESHOLD
        if not is_last:
            change = convert_to_log(convert_to_luma(second)) - convert_to_log(convert_to_luma(first))
            threshold = float((change * interval_sum).sum() / interval_sum.square().sum().clamp(min=1))
        running_sum, previous_us = torch.zeros_like(interval_sum), start_us
        for t_us in case.reference_frames.slice_by_time(start_us, end_us).t_us.tolist():
            running_sum, previous_us = running_sum + sum_polarities(previous_us, t_us), t_us
            forward, backward = (
                ((image + LOG_OFFSET) * (threshold * events).clamp(-20, 20).exp() - LOG_OFFSET).clamp(0, 1)
                for image, events in ((first, running_sum), (second, running_sum - interval_sum))
            )
            frame = forward if is_last else forward.lerp(backward, (t_us - start_us) / (end_us - start_us))
            yield convert_to_output(resize_images(frame, keyframes.size)[0]).numpy()


def create_stored_method(path: Path) -> Method:
    """Read precomputed results: a video or directory of the scored frames, optionally including the keyframes."""

    def load_frames(case: EvaluationCase) -> Iterable[NDArray[Any]]:
        frames, all_times_us = open_frames(path), np.union1d(case.keyframes.t_us, case.reference_frames.t_us)
        if len(frames) == len(all_times_us):
            return frames.select_frames(np.searchsorted(all_times_us, case.reference_frames.t_us))
        if len(frames) != len(case.reference_frames):
            raise InputError(
                f"{path}: has {len(frames)} frames, but {case.name} scores {len(case.reference_frames)}, "
                f"or {len(all_times_us)} including the keyframes"
            )
        return frames

    return load_frames
