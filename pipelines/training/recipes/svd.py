"""The recipe for UniE2F's fine-tuning of SVD's U-Net (section 4.1), following the released code."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ...diffusion.edm import compute_loss_weight
from ...nn.devices import create_autocast
from ...nn.weights import save_tensors
from ...svd.files import TUNED_BLOCK_NAME, find_base_model
from ...svd.networks import decode_latents, denoise_latents, load_networks
from ..config import collate_examples, sample_replay_buffer, save_contact_sheet
from ..data.svd_clips import ClipSampler, SvdTrainingConfig

_RANK = 16
_BUFFER_CAPACITY = 2000


class EncodedClip(NamedTuple):
    latents: Tensor
    events: Tensor
    token: Tensor
    time_ids: Tensor


class LoraParametrization(nn.Module):
    """LoRA (Hu et al. 2021): a trainable low-rank product added to a frozen weight."""

    def __init__(self, out_features: int, in_features: int) -> None:
        super().__init__()
        self.up = nn.Parameter(torch.zeros(out_features, _RANK))
        self.down = nn.Parameter(torch.randn(_RANK, in_features) / in_features**0.5)

    def forward(self, weight: Tensor) -> Tensor:
        return weight + (self.up @ self.down).to(weight.dtype)


class Objective(nn.Module):
    def __init__(self, unet: Any) -> None:
        super().__init__()
        self.unet = unet

    def forward(self, batch: EncodedClip, sigma: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        noise_std = sigma[:, None, None, None, None]
        estimate = denoise_latents(self.unet, batch.latents + noise_std * noise, sigma, *batch[1:])
        return (compute_loss_weight(noise_std, 1.0) * (estimate - batch.latents).square()).mean(), estimate.detach()


class SvdRecipe:
    compact = False

    def __init__(self, config: SvdTrainingConfig) -> None:
        self.config, options = config, config.options
        self.networks = load_networks(find_base_model(options.base, options.download), options, torch.float32)
        unet = self.networks.unet
        self.saved_names = [name for name in unet.state_dict() if TUNED_BLOCK_NAME in name or config.tune == "all"]
        for name, module in list(unet.named_modules()):
            if config.tune != "lora":
                module.requires_grad_(config.tune == "all" or TUNED_BLOCK_NAME in name)
            elif TUNED_BLOCK_NAME in name and isinstance(module, nn.Linear):
                parametrize.register_parametrization(module, "weight", LoraParametrization(*module.weight.shape))
        self.objective: nn.Module = Objective(unet)

    @torch.no_grad()
    def _encode_clip(self, source: ClipSampler, device: torch.device, rng: np.random.Generator) -> list[EncodedClip]:
        networks = self.networks.to(device)
        stacks, frames = (part.to(device) for part in source(rng))
        noise = float(rng.lognormal(-3, 0.5))
        with create_autocast(device):
            latents = networks.frame_encoder(frames[1:], sample_posterior=True) * networks.scaling
            events = networks.event_encoder(stacks + noise * torch.randn_like(stacks))
        parts = latents, events, networks.embed_stack(stacks[:1])[0], torch.tensor([7, 127, noise])
        return [EncodedClip(*(part.float().cpu() for part in parts))]

    def generate_losses(self, objective: Callable[..., Any], device: torch.device, seed: list[int]) -> Iterator[Tensor]:
        rng, config = np.random.default_rng(seed), self.config
        if device.type != "cpu":
            self.networks.unet.enable_gradient_checkpointing()
        capacity = _BUFFER_CAPACITY if config.reuse > 1 else config.batch_size
        generate = partial(self._encode_clip, config.training_data, device, rng)
        for clips in sample_replay_buffer(generate, config.batch_size, config.reuse, capacity, rng, 8):
            latents, events, token, time_ids = collate_examples(clips, device)
            # Conditioning dropout for CFG: one random number drops the token, the events or both.
            draw = torch.rand(len(clips), device=device)
            token = token * (draw >= 0.2)[:, None, None]
            events = events * ((draw < 0.1) | (draw >= 0.3))[:, None, None, None, None]
            sigma = torch.exp(0.7 + 1.6 * torch.randn_like(draw))
            yield objective(EncodedClip(latents, events, token, time_ids), sigma, torch.randn_like(latents))[0]

    @torch.no_grad()
    def validate(self, objective: nn.Module, preview_path: Path) -> dict[str, float]:
        """Measure the denoising loss at σ = 50, where the U-Net must rely on the events."""
        device, rng = next(objective.parameters()).device, np.random.default_rng(0)
        losses, rows = [], []
        for _ in range(4):
            batch = EncodedClip(*collate_examples(self._encode_clip(self.config.validation_data, device, rng), device))
            noise = torch.from_numpy(rng.standard_normal(batch.latents.shape, np.float32)).to(device)
            loss, estimate = objective(batch, noise.new_tensor([50.0]), noise)
            middles = (clip[:, clip.shape[1] // 2] / self.networks.scaling for clip in (estimate, batch.latents))
            rows.append(torch.cat([decode_latents(self.networks.decoder, middle) for middle in middles]))
            losses.append(loss.item())
        save_contact_sheet((torch.stack(rows, dim=1) + 1) / 2, preview_path)
        return {"latent_mse": sum(losses) / len(losses)}

    def save(self, objective: nn.Module, path: Path) -> None:
        """Save with the parameter names of `unet.pth`, and with any LoRA weights merged."""
        assert isinstance(objective, Objective)
        save_tensors({name: attrgetter(name)(objective.unet) for name in self.saved_names}, path)
