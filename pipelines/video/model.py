"""The interface between the sampler and a video model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..diffusion.samplers import SAMPLERS
from ..errors import InputError
from ..events.voxels import Voxels
from .choices import MAX_CFG, MAX_STEPS
from .tracking.propagation import PropagatedFrame


@dataclass(frozen=True)
class Settings:
    steps: int
    solver: str
    cfg: float
    sigma_min: float
    sigma_max: float
    chunk_frames: int
    """The number of windows per chunk."""
    chained: bool = False
    """The paper's scheme: exactly the requested windows, each chunk starting from the previous one's last frame."""
    cfg_sigmas: tuple[float, float] = (0.0, math.inf)
    """The range of noise levels in which CFG is applied."""

    def __post_init__(self) -> None:
        if not 1 <= self.steps <= MAX_STEPS:
            raise InputError(f"steps must be from 1 to {MAX_STEPS}, not {self.steps}")
        if self.solver not in SAMPLERS:
            raise InputError(f"the solver must be {' or '.join(SAMPLERS)}, not {self.solver}")
        if not 0 <= self.cfg <= MAX_CFG:
            raise InputError(f"CFG must be from 0 to {MAX_CFG:g}, not {self.cfg:g}")


@dataclass(frozen=True)
class GuidanceScale:
    """The parameters of residual guidance at strength 1, which depend on the model's latent space."""

    step: float
    """The step size s of Eq. 7, for a loss on frames in 0..1."""
    latent_step: float
    """The step size for a loss on latents."""
    tolerance: float = 0.0
    iteration_count: int = 1
    """Gradient steps per sampler step."""
    after_decoding: bool = False
    """Guide only the decoded frames, for a decoder that is too expensive to backpropagate through."""
    default_strength: float = 0.0
    keyframe_strength: float = 1.0
    """The default strength with keyframes."""


@dataclass(frozen=True, eq=False)
class Chunk:
    """Consecutive windows that are sampled together."""

    voxels: Voxels
    edges_us: NDArray[np.int64]
    initial_state: Tensor | None = None
    """The model's state at the first edge, if a previous chunk covered it."""
    overlap_frame: tuple[int, Tensor] | None = None
    """The index and image (3, h, w) of the first frame that the previous chunk also rendered."""
    propagated: Sequence[PropagatedFrame] | None = None
    """The keyframes propagated to each frame."""
    seed: int = 0


class VideoModel[Condition](Protocol):
    """Frames are (t, 3, h, w) in 0..1. Each model defines the layout of its latents."""

    @property
    def defaults(self) -> Settings: ...

    @property
    def guidance(self) -> GuidanceScale: ...

    @property
    def supports_keyframes(self) -> bool:
        """Whether `prepare_condition` uses `Chunk.propagated`."""

    @property
    def device(self) -> torch.device: ...

    @property
    def precision(self) -> str:
        """The precision of the auxiliary networks."""

    @property
    def module(self) -> torch.nn.Module:
        """The weights, for a host to move between devices."""

    @property
    def decoder(self) -> torch.nn.Module:
        """The weights that `decode` passes a gradient through."""

    def estimate_working_bytes(self, width: int, height: int, has_guidance: bool) -> int:
        """Estimate the device memory that one chunk needs, excluding the weights."""

    def prepare_condition(self, chunk: Chunk) -> Condition:
        """Compute everything that is independent of the sampler step."""

    def drop_condition(self, condition: Condition) -> Condition:
        """Return the unconditional branch of classifier-free guidance."""

    def initialize_latents(self, condition: Condition, sigma: float, generator: torch.Generator) -> Tensor:
        """Return latents at noise level `sigma`. `generator` is on the CPU, so seeds are device-independent."""

    def denoise(self, x: Tensor, sigma: float, condition: Condition) -> Tensor:
        """Estimate the clean latents from `x`."""

    def get_state(self, condition: Condition, frames: Tensor) -> Sequence[Tensor | None]:
        """Return, for each frame, the `initial_state` of a chunk that starts at that frame."""

    def predict_residual(self, chunk: Chunk, frames: Tensor) -> Tensor:
        """Predict the differences between consecutive frames from the estimate `frames`."""

    def encode(self, frames: Tensor) -> Tensor: ...

    def decode(self, latents: Tensor) -> Tensor:
        """Decode differentiably, for guidance. The frame size may differ from the sensor's."""

    def decode_output(self, latents: Tensor) -> Tensor:
        """Decode the output frames."""
