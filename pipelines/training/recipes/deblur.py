"""The recipe for the pre-reconstruction network."""

import numpy as np
import torch
from torch import Tensor

from ...hdr.imaging import prepare_events
from ...nn.image_ops import convert_to_luma, convert_to_tensor
from ...restore.deblur import KIND, DeblurNetwork, Deblurrer
from ...restore.transfer import encode_srgb
from ..config import TrainingConfig
from ..data.hdr_scenes import HdrTextures, simulate_bracket
from .base import NetworkObjective
from .hdr_base import HdrRecipe, open_simulated_bracket


class Objective(NetworkObjective[DeblurNetwork]):
    def forward(self, batch: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The paper's per-image Charbonnier loss. Values above 1 are not penalized where the target is clipped."""
        result, target = self.network(batch[:, 3:]), batch[:, :3]
        result = torch.where(target > 0.999, result.clamp(max=1), result)
        return ((result - target).square().mean((1, 2, 3)) + 1e-6).sqrt().mean(), result.detach(), target


class DeblurRecipe(HdrRecipe):
    reuse_count, buffer_capacity = 14, 1200

    def __init__(self, config: TrainingConfig[HdrTextures]) -> None:
        super().__init__(config)
        self.network = config.create_network(KIND, DeblurNetwork)
        self.objective = Objective(self.network)

    def generate_examples(self, textures: HdrTextures, size: int, rng: np.random.Generator) -> list[Tensor]:
        # Half of the examples resemble video keyframes: blurred, well exposed and sometimes grayscale.
        is_video = rng.random() < 0.5
        simulation = simulate_bracket(textures, size, size, rng, [-0.1, 0, 0.1, 0.2] if is_video else None)
        bracket, examples = open_simulated_bracket(simulation), []
        voxels, event_response = prepare_events(bracket, simulation.recording if rng.random() < 0.92 else None)
        deblurrer, is_gray = Deblurrer(self.network, voxels, event_response), is_video and rng.random() < 0.4

        def convert_color(rgb: Tensor) -> Tensor:
            return convert_to_luma(rgb).expand_as(rgb) if is_gray else rgb

        for index, (t_us, exposure_us) in enumerate(zip(bracket.times_us, bracket.exposures_us, strict=True)):
            radiance = convert_color(bracket.radiance[index, None])
            inputs = deblurrer.build_inputs(radiance, bracket.gains[index], t_us, exposure_us)
            # Without events the network only denoises, so the target keeps its motion blur.
            target = convert_to_tensor(simulation.render_radiance(t_us, 0 if voxels else exposure_us))
            target = encode_srgb(convert_color((target * simulation.gains[index]).clamp(max=1)))
            examples.append(torch.cat([target.to(inputs), inputs], dim=1)[0])
        return examples
