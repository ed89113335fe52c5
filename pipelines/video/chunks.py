"""Sampling a chunk at a time, for any model, and joining the chunks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from ..diffusion.edm import compute_karras_sigmas
from ..diffusion.guidance import Guide, apply_classifier_free_guidance, apply_guides
from ..diffusion.samplers import SAMPLERS, Denoiser
from ..events.voxels import Voxels
from .guidance import ResidualGuide
from .keyframes import resize_images
from .model import Chunk, Settings, VideoModel
from .schedule import OVERLAP, Pass, plan_chained_passes, plan_passes

Progress = Callable[[float, Tensor | None], None]
"""Receives the completed fraction and optionally the latest frame (h, w, 3). It may raise to cancel the job."""
TimedFrames = Iterator[tuple[int, Tensor]]
_PREVIEW_PERIOD = 16


@dataclass(frozen=True, eq=False)
class Job:
    model: VideoModel[Any]
    voxels: Voxels
    settings: Settings
    seed: int
    progress: Progress
    has_previews: bool = True
    color: bool = False
    """Whether to predict chroma for frames from events alone."""

    def create_pass_planner(
        self, times_us: NDArray[np.int64], skip_gaps: bool = True, keyframe_times_us: ArrayLike = ()
    ) -> Callable[[], Iterator[Pass]]:
        """Return a function that plans the passes over `times_us`. Chained passes end on `keyframe_times_us`."""
        if self.settings.chained:
            edges_us = replace(self.voxels, times_us=times_us).edges_us
            return partial(plan_chained_passes, edges_us, self.settings.chunk_frames, keyframe_times_us)
        return partial(plan_passes, times_us, self.voxels.activity, self.settings.chunk_frames, skip_gaps)


def sample_passes(
    job: Job,
    create_passes: Callable[[], Iterator[Pass]],
    guides: Sequence[Guide[Chunk]] = (),
    extend_chunk: Callable[[Chunk], Chunk] = lambda chunk: chunk,
) -> Iterator[tuple[int, Tensor]]:
    """Yield the time and the frame (3, h, w) of each requested window. `extend_chunk` adds keyframes."""
    pass_count = sum(1 for _ in create_passes())
    edge_states: list[Tensor | None] = []
    overlap_frames, overlap_image = list[Tensor](), torch.empty(0)
    for pass_index, model_pass in enumerate(create_passes()):

        def report_step(step: int, pass_index: int = pass_index) -> None:
            job.progress((pass_index + step / job.settings.steps) / pass_count, None)

        report_step(0)
        initial_state = None if model_pass.start_edge_index is None else edge_states[model_pass.start_edge_index]
        overlap = None if model_pass.overlap_index is None else (model_pass.overlap_index, overlap_image)
        chunk = extend_chunk(Chunk(job.voxels, model_pass.edges_us, initial_state, overlap, seed=job.seed))
        frames, states = sample_chunk(job, chunk, guides, report_step)
        del chunk
        edge_states = [initial_state, *states]
        output_frames, times_us = frames[model_pass.output_slice], model_pass.edges_us[1:][model_pass.output_slice]
        if overlap and not any(guide.changes_without_events for guide in guides) and _has_no_events(job, model_pass):
            output_frames = (overlap_frames[-1] if overlap_frames else overlap_image).expand_as(
                output_frames
            )  # No events.
        final_frames = output_frames[: len(output_frames) - OVERLAP * model_pass.has_overlap]
        # Chunks differ slightly in brightness, so their overlap is cross-faded.
        faded = [old.lerp(output_frames[k], (k + 1) / (OVERLAP + 1)) for k, old in enumerate(overlap_frames)]
        overlap_frames = list(output_frames[len(final_frames) :])
        overlap_image = overlap_frames[0] if overlap_frames else output_frames[-1]
        job.progress((pass_index + 1) / pass_count, convert_to_output(output_frames[-1]) if job.has_previews else None)
        joined = zip(times_us.tolist(), [*faded, *final_frames[len(faded) :]], model_pass.is_requested, strict=False)
        yield from ((t_us, frame) for t_us, frame, is_requested in joined if is_requested)


def report_frames(job: Job, generate_frames: Callable[[Job], TimedFrames]) -> TimedFrames:
    """Measure progress by the frames that `generate_frames` yields, one for each of the job's distinct times."""
    done_count, frame_count = 0, len(np.unique(job.voxels.times_us))
    inner_job = replace(
        job, progress=lambda done, frame: job.progress(done_count / frame_count, None), has_previews=False
    )
    for t_us, frame in generate_frames(inner_job):
        done_count += 1
        is_previewed = done_count % _PREVIEW_PERIOD == 1 or done_count == frame_count
        job.progress(done_count / frame_count, convert_to_output(frame) if is_previewed else None)
        yield t_us, frame


def _has_no_events(job: Job, model_pass: Pass) -> bool:
    return not any(
        job.voxels.recording.iterate_chunks(
            *model_pass.edges_us[[model_pass.output_slice.start, model_pass.output_slice.stop]]
        )
    )


def convert_to_output(frame: Tensor) -> Tensor:
    """Convert (3, h, w) to (h, w, 3) in 0..1, on the CPU."""
    return torch.from_numpy(np.stack(list(frame.cpu().numpy()), axis=-1)).clamp_(0, 1)


@torch.no_grad()
def sample_chunk(
    job: Job, chunk: Chunk, guides: Sequence[Guide[Chunk]], report_step: Callable[[int], None]
) -> tuple[Tensor, Sequence[Tensor | None]]:
    """Return the frames (t, 3, h, w) of one chunk, and the model's state at each.

    Every chunk starts from the same noise, so that texture is consistent across chunks.
    """
    model, settings = job.model, job.settings

    def create_denoiser(condition: object) -> Denoiser:
        def denoise(x: Tensor, sigma: float, step: int) -> Tensor:
            report_step(step)
            return model.denoise(x, sigma, condition)

        return denoise

    condition = model.prepare_condition(chunk)
    denoise = create_denoiser(condition)
    if settings.cfg != 1:
        denoise = apply_classifier_free_guidance(
            denoise, create_denoiser(model.drop_condition(condition)), settings.cfg, settings.cfg_sigmas
        )
    sigmas = compute_karras_sigmas(settings.steps, settings.sigma_min, settings.sigma_max).tolist()
    x = model.initialize_latents(condition, sigmas[0], torch.Generator().manual_seed(job.seed % 2**64))
    frames = model.decode_output(
        SAMPLERS[settings.solver](apply_guides(denoise, guides, chunk, settings.steps), x, sigmas)
    )
    for guide in guides:
        frames = guide.correct_output(frames) if isinstance(guide, ResidualGuide) else frames
    size = job.voxels.recording.height, job.voxels.recording.width
    return resize_images(frames, size), model.get_state(condition, frames)
