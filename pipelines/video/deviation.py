"""Keyframes as UniE2F uses them (section 4.3): the estimate is shifted by its deviation from them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..diffusion.guidance import Guide, Step
from ..events.recording import NO_FRAMES
from .chunks import Job, sample_passes
from .keyframes import Keyframes, resize_images
from .model import Chunk, VideoModel
from .modulation import KeyframeModulator


class DeviationGuide:
    """Eq. 9 to 12: shifts each frame by the estimate's deviation from the adjacent keyframes."""

    order = 0

    def __init__(
        self, model: VideoModel[Any], modulator: KeyframeModulator | None = None, keyframes: Keyframes | None = None
    ) -> None:
        """Without `keyframes`, only the previous chunk's overlap frame is used."""
        self._model, self._modulator, self._keyframes = model, modulator or KeyframeModulator(NO_FRAMES), keyframes
        self.changes_without_events = keyframes is not None

    def prepare(self, chunk: Chunk) -> None:
        times_us, keyframes, images = chunk.edges_us[1:], self._keyframes, dict[int, Tensor]()
        if keyframes:
            inside = np.flatnonzero(np.isin(keyframes.t_us, times_us)).tolist()
            images = {int(np.searchsorted(times_us, keyframes.t_us[key])): keyframes.load_image(key) for key in inside}
        # A long clip continues as a prediction from the previous chunk's frame.
        if chunk.overlap_frame and min(images, default=math.inf) > chunk.overlap_frame[0]:
            images[chunk.overlap_frame[0]] = chunk.overlap_frame[1][None].clamp(0, 1)
        self._frame_indices = sorted(images)
        self._latents = [self._model.encode(images[index].to(self._model.device)) for index in self._frame_indices]

    def correct(self, estimate: Tensor, sigma: float, step: Step) -> Tensor:
        if not self._frame_indices:
            return estimate
        deviations, frames = torch.cat(self._latents) - estimate[self._frame_indices], np.arange(len(estimate))
        latest = np.searchsorted(self._frame_indices, frames, "right") - 1
        shifts = deviations[np.maximum(latest, 0).tolist()]
        if self._modulator.predict:
            shifts[(latest < 0).tolist()] = 0
        elif len(self._frame_indices) > 1:
            between = np.flatnonzero((frames >= self._frame_indices[0]) & (frames <= self._frame_indices[-1]))
            pairs = np.minimum(latest[between], len(self._frame_indices) - 2)
            shifts[between.tolist()] = (deviations[pairs.tolist()] + deviations[(pairs + 1).tolist()]) / 2
        return estimate + self._modulator.compute_weight(sigma, step) * shifts


def sample_with_deviations(
    job: Job, modulator: KeyframeModulator, keyframes: Keyframes, guides: Sequence[Guide[Chunk]]
) -> Iterator[tuple[int, Tensor]]:
    keys_us, times_us = keyframes.t_us, add_keyframe_times(job.voxels.times_us, keyframes)
    passes = job.create_pass_planner(times_us, skip_gaps=False, keyframe_times_us=() if keyframes.causal else keys_us)
    timed_frames = sample_passes(job, passes, [DeviationGuide(job.model, modulator, keyframes), *guides])
    return ((t_us, resize_images(frame[None], keyframes.size)[0]) for t_us, frame in timed_frames)


def add_keyframe_times(times_us: NDArray[np.int64], keyframes: Keyframes) -> NDArray[np.int64]:
    """Return the distinct `times_us` together with the times of the keyframes that they depend on."""
    keys_us = keyframes.t_us
    latest = np.searchsorted(keys_us, times_us, "right") - 1
    nearest = np.concatenate([latest, latest if keyframes.causal else np.searchsorted(keys_us, times_us)])
    return np.union1d(times_us, keys_us[nearest[(nearest >= 0) & (nearest < len(keys_us))]])
