"""The settings for conditioning the sampler on keyframes."""

import math
from dataclasses import dataclass
from pathlib import Path

from ..diffusion.guidance import Step
from ..errors import InputError
from ..events.recording import Frames
from ..events.voxels import Voxels
from .choices import KEYFRAME_MODES, KEYFRAME_SCHEDULES
from .keyframes import Keyframes


@dataclass(frozen=True, eq=False)
class KeyframeModulator:
    frames: Frames
    predict: bool = False
    """Use only the latest keyframe at or before each time, and never the next."""
    mode: str = KEYFRAME_MODES[0]
    schedule: str = KEYFRAME_SCHEDULES[0]
    flow: Path | None = None
    """Weights that replace the built-in flow network's."""
    check: bool = True
    """Reject keyframes that are not synchronized with the events."""

    def __post_init__(self) -> None:
        for value, choices in ((self.mode, KEYFRAME_MODES), (self.schedule, KEYFRAME_SCHEDULES)):
            if value not in choices:
                raise InputError(f"keyframes take {' or '.join(choices)}, not {value}")

    def select_keyframes(self, voxels: Voxels) -> Keyframes:
        return Keyframes(self.frames, voxels.recording, self.predict)

    def compute_weight(self, sigma: float, step: Step) -> float:
        """Return the weight of Eq. 10 and 12 (Table 10). With one step, a linear schedule has weight 1."""
        linear = {"linear-falling": 1 - step.fraction, "linear-rising": step.fraction if step.total > 1 else 1.0}
        return (linear | {"falling": -math.expm1(-sigma), "rising": math.exp(-sigma), "constant": 0.5})[self.schedule]
