"""The recipe for Stable Diffusion's ControlNet (Eq. 5) and its color correction."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import InputError
from ...hdr.stable_diffusion import KIND, StableFusion
from ...nn.devices import create_autocast
from ...nn.weights import save_weights
from ..config import TrainingConfig
from ..data.hdr_scenes import HdrTextures
from .base import NetworkObjective
from .hdr_base import HdrRecipe
from .hdr_fusion import AlignedBracketSampler


class Objective(NetworkObjective[StableFusion]):
    def __init__(self, network: StableFusion) -> None:
        super().__init__(network)
        network.steering.requires_grad_()

    def forward(self, batch: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        model, target, decoded, latents = self.network, batch[:, -3, :3], batch[:, -2, :3], batch[:, -1, :4, ::8, ::8]
        condition = model.prepare_condition(batch[:, :-3])
        timesteps = torch.randint(len(model.training_sigmas), (len(batch), 1, 1, 1))
        sigmas = torch.from_numpy(model.training_sigmas)[timesteps].to(batch)
        estimate = model.denoise(latents + sigmas * torch.randn_like(latents), sigmas, condition)
        # This weight converts the error of the denoised estimate to that of epsilon or v.
        weight = 1 / sigmas**2 + (model.prediction_type == "v_prediction")
        color_loss = F.l1_loss(model.steering.correct_color(decoded, condition), target)
        preview = decoded if self.training else model.decode(estimate, condition)
        return (weight * (estimate - latents).square()).mean() + color_loss, preview.detach(), target


class StableRecipe(HdrRecipe):
    compact, reuse_count, buffer_capacity = False, 4, 60

    def __init__(self, config: TrainingConfig[HdrTextures]) -> None:
        super().__init__(config)
        if config.base is None or any(size % 8 for size in config.sizes):
            raise InputError(
                "this recipe needs --sd, a diffusers directory of Stable Diffusion 2.1, and --size in multiples of 8"
            )
        self.model = StableFusion(config.base, config.initial_weights, torch.float32)
        self.objective, self.brackets = Objective(self.model), AlignedBracketSampler()

    def generate_examples(self, textures: HdrTextures, size: int, rng: np.random.Generator) -> list[Tensor]:
        """Append two entries: the decoded image of a perturbed latent, and the upsampled target latent."""
        (example,), device = self.brackets(textures, size, rng), self.model.prompt.device
        with create_autocast(device):
            latents = self.model.encode(example[-1:, :3].to(device)).float()
            decoded = self.model.decode_uncorrected(latents + rng.uniform(0, 0.3) * torch.randn_like(latents))
        extra_planes = (F.pad(x, (0, 0, 0, 0, 0, 5 - x.shape[1])) for x in (decoded, F.interpolate(latents, size)))
        return [torch.cat([example, *(tensor.to(example) for tensor in extra_planes)])]

    def augment_batch(self, batch: Tensor, axes: list[int], rng: np.random.Generator) -> Tensor:
        """Do not augment, since the VAE is not equivariant to flips."""
        return batch

    def save(self, objective: Any, path: Path) -> None:
        save_weights(objective.network.steering, KIND, objective.network.steering.config, path)
