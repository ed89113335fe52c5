"""The recipe for the residual network, trained on the built-in model's own estimates in all three tasks."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...nn.image_ops import convert_to_luma
from ...video.compact import CompactModel
from ...video.model import Chunk
from ...video.modulation import KeyframeModulator
from ...video.residual import KIND, ResidualNetwork, generate_residual_inputs
from ...video.sampling import sample_video
from ..config import TrainingConfig, save_contact_sheet
from ..data.keyframes import simulate_keyframe_sequence
from ..data.sources import SourceMedia
from .base import NetworkObjective, NetworkRecipe


class Objective(NetworkObjective[ResidualNetwork]):
    def forward(self, examples: Tensor) -> tuple[Tensor, Tensor]:
        """The last channel is the target, the error of the estimated frame difference; the others are the inputs."""
        result = self.network(examples[:, :-1])
        return ((result - examples[:, -1:]).square().mean((1, 2, 3)) + 2e-5).sqrt().mean(), result.detach()


class ResidualRecipe(NetworkRecipe):
    def __init__(self, config: TrainingConfig[SourceMedia]) -> None:
        self.objective = Objective(config.create_network(KIND, ResidualNetwork))
        self.config, self.model = config, CompactModel.load()

    def _generate_examples(self, source_media: SourceMedia, size: int, rng: np.random.Generator) -> list[Tensor]:
        task = rng.choice(["reconstruct", "interpolate", "predict"], p=[0.15, 0.4, 0.45])
        sequence = simulate_keyframe_sequence(source_media, size, max(self.config.frames, 3), task == "predict", rng)
        guides = (
            [] if task == "reconstruct" else [KeyframeModulator(sequence.keyframes, task == "predict", check=False)]
        )
        with torch.no_grad():
            frames = torch.stack(list(sample_video(self.model, sequence.voxels, guides=guides))).movedim(-1, 1)
            inputs = torch.cat(list(generate_residual_inputs(Chunk(sequence.voxels, sequence.voxels.edges_us), frames)))
            return list(torch.cat([inputs, convert_to_luma(sequence.target - frames).diff(dim=0)], dim=1).half())

    def generate_losses(self, objective: Callable[..., Any], device: torch.device, seed: list[int]) -> Iterator[Tensor]:
        rng = np.random.default_rng(seed)
        for examples in self.config.generate_batches(self._generate_examples, 20, 3000, rng):
            axes = [axis for axis in (2, 3) if rng.random() < 0.5]
            yield objective(_collate_examples(examples, device).flip(axes))[0]

    @torch.no_grad()
    def validate(self, objective: nn.Module, preview_path: Path) -> dict[str, float]:
        rng, data, size = np.random.default_rng(0), self.config.validation_data, self.config.sizes[0]
        sequences = [self._generate_examples(data, size, rng) for _ in range(min(16, 4 * len(data)))]
        device = next(objective.parameters()).device
        batch = _collate_examples([examples[len(examples) // 2] for examples in sequences], device)
        result, target = objective(batch)[1], batch[:, -1:]
        save_contact_sheet(0.5 + 4 * torch.stack([result, target]), preview_path)
        return {"share_of_error_left": ((result - target).square().mean() / target.square().mean()).item()}


def _collate_examples(examples: Sequence[Tensor], device: torch.device) -> Tensor:
    return torch.stack(list(examples)).to(device, torch.float32)
