"""Recipes for SVD's residual ResNet and event encoder, which both take one event stack."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...nn.checkpoints import load_checkpoint
from ...nn.weights import save_tensors
from ...svd.files import find_base_model
from ...svd.model import EVENT_NOISE
from ...svd.networks import ResNet, load_networks
from ..config import collate_examples, sample_replay_buffer, save_contact_sheet
from ..data.svd_clips import ClipSampler, SvdTrainingConfig


class Objective(nn.Module):
    def __init__(self, network: nn.Module, distance: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.network, self.distance = network.requires_grad_(), distance

    def forward(self, stacks: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        result = self.network(stacks + EVENT_NOISE * torch.randn_like(stacks)).float()
        return self.distance(result, targets), result.detach()


class _StackRecipe:
    compact = False

    def __init__(self, config: SvdTrainingConfig, objective: Objective, target: Callable[[Tensor], Tensor]) -> None:
        """`target` maps a clip's frames to the training target of each stack."""
        self.objective: nn.Module = objective
        self.config, self._target = config, target

    @torch.no_grad()
    def _sample_pairs(
        self, source: ClipSampler, device: torch.device, rng: np.random.Generator
    ) -> list[tuple[Tensor, Tensor]]:
        stacks, frames = source(rng)
        return list(zip(stacks, self._target(frames.to(device)).cpu(), strict=True))

    def generate_losses(self, objective: Callable[..., Any], device: torch.device, seed: list[int]) -> Iterator[Tensor]:
        rng, config = np.random.default_rng(seed), self.config
        generate = partial(self._sample_pairs, config.training_data, device, rng)
        for pairs in sample_replay_buffer(generate, config.batch_size, config.reuse, 400, rng):
            yield objective(*collate_examples(pairs, device))[0]

    @torch.no_grad()
    def validate(self, objective: nn.Module, preview_path: Path) -> dict[str, float]:
        device, rng = next(objective.parameters()).device, np.random.default_rng(0)
        pairs = [self._sample_pairs(self.config.validation_data, device, rng)[-1] for _ in range(4)]
        stacks, targets = collate_examples(pairs, device)
        loss, result = objective(stacks, targets)
        save_contact_sheet(0.5 + torch.stack([result, targets])[:, :, :3] / (6 * targets.std() + 1e-6), preview_path)
        return {"error": loss.item()}

    def save(self, objective: nn.Module, path: Path) -> None:
        assert isinstance(objective, Objective)
        save_tensors(objective.network.state_dict(), path)


class ResNetRecipe(_StackRecipe):
    """Appendix C: L1 loss against the difference of consecutive frames."""

    def __init__(self, config: SvdTrainingConfig) -> None:
        network = ResNet()
        if config.options.resnet:
            load_checkpoint(network, config.options.resnet, "UniE2F's residual ResNet")
        super().__init__(config, Objective(network, F.l1_loss), lambda frames: frames.diff(dim=0))


class EncoderRecipe(_StackRecipe):
    """Trains a stack's latent to match its frame's, as SVD's conditioning expects. UniE2F publishes no recipe."""

    def __init__(self, config: SvdTrainingConfig) -> None:
        options = config.options
        networks = load_networks(find_base_model(options.base, options.download), options, torch.float32)
        frozen, objective = networks.frame_encoder, Objective(copy.deepcopy(networks.event_encoder), F.mse_loss)
        super().__init__(config, objective, lambda frames: frozen.to(frames.device)(frames[1:]))
