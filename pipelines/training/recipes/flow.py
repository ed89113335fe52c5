"""The recipe for the flow network, trained on reconstructed frames and on clipped and noisy camera frames."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...motion.flow import KIND, FlowNetwork, Match
from ...motion.warp import (
    compute_magnitude,
    compute_valid_mask,
    create_sampling_grid,
    sample_grid,
    warp_at_flow_resolution,
    warp_image,
)
from ...nn.image_ops import downsample_mean
from ...video.compact import CompactModel
from ...video.sampling import sample_video
from ..config import TrainingConfig, collate_examples, save_contact_sheet
from ..data.rendering import Scene
from ..data.scenes import sample_log_uniform
from ..data.sequences import simulate_sequence
from ..data.sources import SourceMedia
from .base import NetworkObjective, NetworkRecipe

_EXAMPLE_FRAMES = 3
"""Consecutive frames in one example."""


class FlowSequence(NamedTuple):
    """The frames of a simulated sequence, each tensor as (t, c, h, w)."""

    scene: Scene
    target_frames: Tensor
    reconstructed: Tensor
    events: Tensor
    """Cumulative event counts, signed and unsigned."""
    layer_ids: Tensor
    """The visible layer at each pixel, at the flow's resolution."""

    def compute_motion(self, source: int, target: int) -> Tensor:
        """Return (3, h, w): the true flow, and whether its endpoint is visible."""
        size, layer_ids = self.scene.size, self.layer_ids[source, 0].long()
        matrices = np.stack([layer.compute_motion(source + 1, target + 1, size) for layer in self.scene.layers])
        x_term, y_term, offset = torch.from_numpy(matrices).float()[layer_ids].unbind(-1)
        centers = 2 * torch.arange(len(layer_ids)) + 0.5
        flow = (x_term * centers[:, None] + y_term * centers[:, None, None] + offset).permute(2, 0, 1)[None]
        hit = sample_grid(self.layer_ids[target, None] + 1.0, create_sampling_grid(flow / 2), "nearest", "zeros")
        return torch.cat([flow, hit == layer_ids + 1], dim=1)[0]


class FlowExample(NamedTuple):
    """Frames at increasing distance from a keyframe, forward or backward in time."""

    images: Tensor
    events: Tensor
    """Event counts from each frame to the next."""
    steps: Tensor
    """True motion from each frame to the previous one."""
    key: Tensor
    initial_flow: Tensor
    """Approximate flow from the first frame to the keyframe."""
    spans: Tensor
    """True motion from each frame but the first to the keyframe."""


class Objective(NetworkObjective[FlowNetwork]):
    def forward(self, batch: FlowExample, with_events: bool) -> tuple[Tensor, Match, Match]:
        source, target = batch.images[:, 1:].flatten(0, 1), batch.images[:, :-1].flatten(0, 1)
        events = batch.events.flatten(0, 1) if with_events else None
        stages = list(self.network.iterate_stages(source, target, events, None, coarse_to_fine=False))
        step = stages[-1][1]
        chain = [batch.initial_flow]
        for flow in step.flow.detach().unflatten(0, (len(batch.key), -1)).unbind(1):
            chain.append(flow + warp_at_flow_resolution(chain[-1], flow))
        keys = batch.key.repeat_interleave(len(chain) - 1, dim=0)
        span = self.network(source, keys, None, torch.stack(chain[1:], dim=1).flatten(0, 1))
        steps, spans = batch.steps.flatten(0, 1), batch.spans.flatten(0, 1)
        coarse_loss = sum(_compute_flow_loss(match, steps, scale) for scale, match in stages[:-1]) / len(stages)
        return coarse_loss + _compute_flow_loss(step, steps, 1) + _compute_flow_loss(span, spans, 1), step, span


def _compute_flow_loss(match: Match, target_motion: Tensor, scale: int) -> Tensor:
    flow, visible = downsample_mean(target_motion, scale).split(2, dim=1)
    error = ((match.flow - flow / scale).square().sum(1, keepdim=True) + 1e-4).sqrt()
    # Upweight moving objects: they cover few pixels, but their flow errors cause visible color trails.
    median_flow = flow[..., ::4, ::4].flatten(2).median(2).values[..., None, None]
    relative_motion = compute_magnitude(flow - median_flow).clamp(max=2)
    hit = visible * torch.sigmoid(4 * (1.2 - error.detach()))
    # The square root limits the influence of outliers, in favor of subpixel accuracy.
    flow_loss: Tensor = ((error + 0.3) ** 0.5 * (0.3 + 0.7 * visible) * (1 + relative_motion / 2)).mean()
    return flow_loss + 0.15 * F.binary_cross_entropy_with_logits(match.logit, hit)


class FlowRecipe(NetworkRecipe):
    def __init__(self, config: TrainingConfig[SourceMedia]) -> None:
        self.objective = Objective(config.create_network(KIND, FlowNetwork))
        self.config, self.model = config, CompactModel.load()

    def _simulate_sequences(self, source_media: SourceMedia, size: int, rng: np.random.Generator) -> list[FlowSequence]:
        frame_count = max(self.config.frames, _EXAMPLE_FRAMES)
        simulation = simulate_sequence(source_media, size, frame_count, rng, playback_probability=0)
        scene, voxels, times = simulation.scene, simulation.voxels, range(1, len(simulation.voxels) + 1)
        off, on = torch.from_numpy(voxels.compute_counts(voxels.edges_us, 1)[:, 0]).cumsum(0).unbind(-1)
        reconstructed = torch.stack([frame[None, ..., 0] for frame in sample_video(self.model, voxels)])
        target_frames = torch.from_numpy(np.stack([scene.render(time)[None] for time in times]))
        layer_ids = torch.from_numpy(np.stack([scene.render_layer_ids(time)[None, ::2, ::2] for time in times]))
        events = torch.stack([on - off, on + off], 1)
        return [FlowSequence(scene, target_frames.half(), reconstructed.half(), events.half(), layer_ids)]

    def generate_losses(self, objective: Callable[..., Any], device: torch.device, seed: list[int]) -> Iterator[Tensor]:
        rng = np.random.default_rng(seed)
        for sequences in self.config.generate_batches(self._simulate_sequences, 14, 200, rng):
            yield objective(_sample_batch(sequences, rng, device), rng.random() < 0.85)[0]

    @torch.no_grad()
    def validate(self, objective: nn.Module, preview_path: Path) -> dict[str, float]:
        rng, data, size = np.random.default_rng(0), self.config.validation_data, self.config.sizes[0]
        sequences = [self._simulate_sequences(data, size, rng)[0] for _ in range(min(24, 8 * len(data)))]
        batch = _sample_batch(sequences, rng, next(objective.parameters()).device)
        _, step, span = objective(batch, True)
        scores: dict[str, float] = {}
        for name, match, target_motion in (("step", step, batch.steps), ("keyframe", span, batch.spans)):
            flow, visible = target_motion.flatten(0, 1).split(2, dim=1)
            errors = compute_magnitude(match.flow - flow)[visible > 0]
            scores |= {f"{name}_mean_px": errors.mean().item(), f"{name}_median_px": errors.median().item()}
        last = slice(_EXAMPLE_FRAMES - 2, None, _EXAMPLE_FRAMES - 1)
        flows = [F.interpolate(flow, batch.key.shape[2:]) for flow in (step.flow[last], batch.steps[:, -1, :2])]
        flow_images = (0.5 + flow[:, :1].asinh() / 6 for flow in flows)
        rows = [batch.images[:, -1], warp_image(batch.key, span.flow[last]), *flow_images]
        save_contact_sheet(torch.stack(rows)[:, :12], preview_path)
        return scores


def _sample_batch(sequences: Sequence[FlowSequence], rng: np.random.Generator, device: torch.device) -> FlowExample:
    return FlowExample(*collate_examples((_sample_example(sequence, rng) for sequence in sequences), device))


def _sample_example(sequence: FlowSequence, rng: np.random.Generator) -> FlowExample:
    count, use_camera_frames = len(sequence.target_frames), rng.random() < 0.22
    max_stride = (count - 1) // (_EXAMPLE_FRAMES - 1)
    stride = min(int(rng.choice([1, 2, 3, 4] if use_camera_frames else [1, 1, 1, 2])), max_stride)
    first = int(rng.integers(count - stride * (_EXAMPLE_FRAMES - 1)))
    order = np.arange(count)[:: rng.choice([-1, 1])]
    frames, key = order[first::stride][:_EXAMPLE_FRAMES].tolist(), int(order[rng.integers(first + 1)])
    images, keyframe = sequence.reconstructed[frames].float(), sequence.target_frames[key].float()
    if use_camera_frames:
        exposed = _simulate_exposures(sequence.target_frames[[key, *frames]].float(), rng)
        keyframe, images = exposed[0], exposed[1:]
    elif rng.random() < 0.5:
        keyframe = keyframe ** sample_log_uniform(rng, 0.7, 2) + rng.uniform(0, 0.015) * torch.randn_like(keyframe)
    events = sequence.events[frames].float().diff(dim=0)
    events[:, 1].abs_()
    initial_flow = sequence.compute_motion(frames[0], key)[None, :2]
    if key != frames[0]:
        drift = F.interpolate(torch.randn(1, 2, *rng.integers(2, 14, 2)), initial_flow.shape[2:], mode="bicubic")
        drift = drift * sample_log_uniform(rng, 0.05, 0.8) * (compute_magnitude(initial_flow) / 3).clamp(max=1)
        initial_flow = initial_flow + drift * compute_valid_mask(initial_flow)
    steps = torch.stack([sequence.compute_motion(source, target) for target, source in pairwise(frames)])
    spans = torch.stack([sequence.compute_motion(source, key) for source in frames[1:]])
    return FlowExample(images, events, steps, keyframe, initial_flow[0], spans)


def _simulate_exposures(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Degrade `images` (n, 1, h, w) like exposure-matched bracket frames: clipped, or dark and noisy."""
    radiance = images**2.2 * 2 ** rng.uniform(-4, 4)
    electrons = torch.from_numpy(2 ** rng.uniform(5, 14, (len(images), 1, 1, 1))).float()
    noise = (radiance * electrons + rng.uniform(0, 3)).sqrt() / electrons
    return (radiance + noise * torch.randn_like(radiance)).clamp(0, 1) ** (1 / 2.2)
