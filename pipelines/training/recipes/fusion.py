"""The recipe for the compact model's keyframe branch, trained on the tracker's outputs for simulated sequences."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...errors import InputError
from ...metrics.ssim import compute_ssim
from ...motion.flow import FlowNetwork
from ...nn.image_ops import convert_to_luma
from ...nn.weights import save_weights
from ...video.chunks import Job
from ...video.compact import CompactModel
from ...video.keyframes import Keyframes
from ...video.network.fusion import FusionNetwork, create_fusion_inputs
from ...video.network.unet import KIND, CompactNetwork
from ...video.tracked_sampling import create_tracker
from ..config import TrainingConfig, sample_replay_buffer, save_contact_sheet
from ..data.keyframes import simulate_keyframe_sequence
from ..data.sources import SourceMedia
from .base import NetworkObjective, NetworkRecipe

_BUFFER_PIXELS = 14_000_000
"""Replay buffer capacity in pixels, per size and task."""
_REUSE_COUNT = 9


class Example(NamedTuple):
    planes: Tensor
    maps: Tensor
    weights: Tensor
    target: Tensor


class Objective(NetworkObjective[FusionNetwork]):
    def forward(self, batch: Example) -> tuple[Tensor, Tensor]:
        result = self.network(batch.planes, batch.maps, batch.weights)
        luma, target_luma = convert_to_luma(result), convert_to_luma(batch.target)
        with torch.autocast(result.device.type, enabled=False):
            error = result - batch.target
            # The per-image root weights a small moving object in a static scene like a camera pan.
            rms_error = (error.square().mean((1, 2, 3)) + 2e-5).sqrt().mean()
            return 2 * rms_error + error.abs().mean() + 0.3 * (1 - compute_ssim(luma, target_luma)), result.detach()


class FusionRecipe(NetworkRecipe):
    def __init__(self, config: TrainingConfig[SourceMedia]) -> None:
        if config.initial_weights is None or config.frames < 3 or any(size % 2 for size in config.sizes):
            raise InputError(
                "the keyframe branch needs an even --size, --frames of at least 3, and --init for the event branch"
            )
        self.network = config.create_network(KIND, CompactNetwork)
        self.objective = Objective(self.network.fusion)
        self.config, self.model, self.flow = config, CompactModel.load(config.initial_weights), FlowNetwork.load()

    def _generate_examples(
        self, source_media: SourceMedia, size: int, predict: bool, rng: np.random.Generator
    ) -> list[Example]:
        # Some predictions last until no content of their keyframe remains in view.
        stride = int(rng.choice([1, 2, 4], p=[0.65, 0.25, 0.1])) if predict and size == min(self.config.sizes) else 1
        sequence = simulate_keyframe_sequence(source_media, size, stride * self.config.frames, predict, rng)
        job = Job(self.model, sequence.voxels, self.model.defaults, 0, lambda fraction, frame: None)
        selected = slice(stride - 1, None, stride)
        targets = dict(zip(sequence.voxels.times_us[selected].tolist(), sequence.target[selected], strict=True))
        examples = []
        with torch.no_grad():
            keyframes = Keyframes(sequence.keyframes, sequence.voxels.recording, predict)
            for propagated in create_tracker(job, keyframes, self.flow):
                if (
                    propagated.snapshot.t_us in targets
                    and len(propagated.sources) == 2 - predict
                    and not propagated.keyframe
                ):
                    weights = torch.tensor([source.weight for source in propagated.sources])
                    parts = *create_fusion_inputs(propagated), weights, targets[propagated.snapshot.t_us]
                    examples.append(Example(*(part.to("cpu", torch.float16) for part in parts)))
        return examples

    def generate_losses(self, objective: Callable[..., Any], device: torch.device, seed: list[int]) -> Iterator[Tensor]:
        rng, config = np.random.default_rng(seed), self.config
        streams = [
            sample_replay_buffer(
                partial(self._generate_examples, config.training_data, size, predict, rng),
                config.get_batch_size(size), _REUSE_COUNT, _BUFFER_PIXELS // size**2, rng,
            )
            for size, predict in product(config.sizes, (False, True))
        ]  # fmt: skip
        for examples in map(next, cycle(streams)):
            yield objective(_collate_examples(examples, device, rng))[0]

    @torch.no_grad()
    def validate(self, objective: nn.Module, preview_path: Path) -> dict[str, float]:
        device, config, rng = next(objective.parameters()).device, self.config, np.random.default_rng(0)
        scores, rows = dict[str, float](), []
        for name, predict in (("interpolate", False), ("predict", True)):
            sequences = [
                self._generate_examples(config.validation_data, config.sizes[0], predict, rng)
                for _ in range(min(16, 4 * len(config.validation_data)))
            ]
            batch = _collate_examples([examples[len(examples) * 2 // 3] for examples in sequences if examples], device)
            result = objective(batch)[1].clamp(0, 1)
            scores[f"{name}_mse"] = F.mse_loss(result, batch.target).item()
            scores[f"{name}_ssim"] = compute_ssim(result, batch.target).item()
            rows += [result, batch.target]
        save_contact_sheet(torch.stack([row[: min(map(len, rows))] for row in rows]), preview_path)
        return scores

    def save(self, objective: nn.Module, path: Path) -> None:
        assert isinstance(objective, Objective)
        self.network.fusion = objective.network
        save_weights(self.network, KIND, self.network.config, path)


def _collate_examples(
    examples: Sequence[Example], device: torch.device, rng: np.random.Generator | None = None
) -> Example:
    """Collate `examples`, with random flips if `rng` is set."""
    planes, maps, weights, target = (torch.stack(column) for column in zip(*examples, strict=True))
    if rng is not None and rng.random() < 0.5:
        planes, maps, target = planes[:, :, :, [1, 0, 3, 2]].flip(-1), maps.flip(-1), target.flip(-1)
    if rng is not None and rng.random() < 0.5:
        planes, maps, target = planes[:, :, :, [2, 3, 0, 1]].flip(-2), maps.flip(-2), target.flip(-2)
    return Example(*(part.to(device, torch.float32) for part in (planes, maps, weights, target)))
