"""Protocols that split a recording's frames into input keyframes and reference frames."""

from dataclasses import dataclass, replace

import numpy as np

from ..errors import InputError
from ..events.recording import NO_FRAMES, Frames, Recording

_PAPER_PROTOCOLS = {"reconstruct": ([], 12), "vfi4": ([1, 5, 9], 9), "vfi11": ([1, 12], 12), "predict": ([1], 12)}
"""UniE2F's Appendix E: keyframe indices and the last frame index. Frame 0 only marks the first window's start."""
PROTOCOLS = (*_PAPER_PROTOCOLS, "skip")


@dataclass(frozen=True, eq=False)
class EvaluationCase:
    name: str
    events: Recording
    """The recording without its frames."""
    keyframes: Frames
    reference_frames: Frames
    predict: bool


def create_evaluation_case(recording: Recording, frames: Frames, protocol: str, skip: int = 3) -> EvaluationCase:
    """Split `frames`. The paper's protocols use the first 13; "skip" withholds `skip` frames after each keyframe."""
    if protocol == "skip":
        if skip < 1:
            raise InputError(f"skip={skip} must be at least 1")
        keyframe_indices = list(range(0, max(len(frames), skip + 2), skip + 1))
        name, first, last, min_frame_count = f"skip-{skip}", 0, keyframe_indices[-1], skip + 2
    else:
        name, first, min_frame_count, (keyframe_indices, last) = protocol, 1, 13, _PAPER_PROTOCOLS[protocol]
    if len(frames) < min_frame_count:
        raise InputError(f"{recording.name}: {name} needs {min_frame_count} frames, and there are {len(frames)}")
    start_us, end_us = frames.t_us[[0, max(last, min_frame_count - 1)]].tolist()
    events = replace(recording, start_us=max(start_us, recording.start_us), end_us=min(end_us + 1, recording.end_us))
    keyframes = frames.select_frames(keyframe_indices)
    reference_frames = frames.select_frames(np.setdiff1d(np.arange(first, last + 1), keyframe_indices))
    return EvaluationCase(name, replace(events, frames=NO_FRAMES), keyframes, reference_frames, name == "predict")
