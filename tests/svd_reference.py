"""UniE2F's released procedure as a plain loop on unmodified diffusers modules, independent of EventFrames."""

import numpy as np
import torch
import torch.nn.functional as F
from diffusers import AutoencoderKLTemporalDecoder, EulerDiscreteScheduler, UNetSpatioTemporalConditionModel
from diffusers.pipelines.stable_video_diffusion.pipeline_stable_video_diffusion import _resize_with_antialiasing
from transformers import CLIPVisionModelWithProjection
from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

SCALING = 0.18215


def build_reference_stacks(events, edges_us, height, width):
    stacks = np.zeros((len(edges_us) - 1, 3, height, width), np.float32)
    for k, stack in enumerate(stacks):
        part = events.slice_by_time(edges_us[k], edges_us[k + 1])
        np.add.at(stack[1], (part.y, part.x), part.p == 1)
        np.subtract.at(stack[2], (part.y, part.x), part.p == 0)
        stack[0] = stack[1] + stack[2]
    return torch.from_numpy(stacks)


class Reference:
    def __init__(self, directory):
        def load(model_class, part, **options):
            return model_class.from_pretrained(directory / "svd" / part, **options).float().eval().requires_grad_(False)

        self.unet = load(UNetSpatioTemporalConditionModel, "unet", variant="fp16")
        self.clip = load(CLIPVisionModelWithProjection, "image_encoder", variant="fp16")
        self.vae, self.event_vae = (load(AutoencoderKLTemporalDecoder, "vae") for _ in range(2))
        self.unet.load_state_dict(torch.load(directory / "unet.pth", weights_only=True), strict=False)
        self.event_vae.load_state_dict(torch.load(directory / "vae_event.pth", weights_only=True))
        self.resnet = torch.load(directory / "resnet.pth", weights_only=True)

    def predict_residuals(self, x):
        def apply_conv(name, x):
            return F.conv2d(x, self.resnet[f"{name}.weight"], self.resnet[f"{name}.bias"], padding="same")

        x = apply_conv("initial_conv", x).relu()
        for block in ["initial_layer", *(f"intermediate_layers.{index}" for index in range(10))]:
            shortcut = apply_conv(f"{block}.shortcut", x) if block == "initial_layer" else x
            x = (apply_conv(f"{block}.conv2", apply_conv(f"{block}.conv1", x).relu()) + shortcut).relu()
        x = apply_conv("final_layer.conv2", apply_conv("final_layer.conv1", x).relu()).relu()
        return apply_conv("final_layer.conv3", x)

    @torch.no_grad()
    def __call__(self, stacks, size, first=None, last=None, seed=0, steps=30, guided_step_count=10):
        """Return frames (12, h, w, 3) in 0..1 at the stacks' size. Keyframes are (h, w, 3) in 0..1."""
        sensor, stacks = stacks.shape[2:], F.interpolate(stacks, size, mode="bicubic", align_corners=False)
        image = (_resize_with_antialiasing(stacks[:1], (224, 224)) + 1) / 2
        mean, std = (torch.tensor(values).view(3, 1, 1) for values in (OPENAI_CLIP_MEAN, OPENAI_CLIP_STD))
        token = self.clip((image - mean) / std).image_embeds.unsqueeze(1)
        stacks = stacks + 0.02 * torch.randn(stacks.shape, generator=torch.Generator().manual_seed(seed + 1))
        events = self.event_vae.encode(stacks).latent_dist.mode().unsqueeze(0)
        token, events = (torch.cat([torch.zeros_like(tensor), tensor]) for tensor in (token, events))
        residuals = self.predict_residuals(stacks)

        keys = {}
        for index, frame in ((0, first), (11, last)):
            if frame is not None:
                frame = F.interpolate(2 * frame.permute(2, 0, 1)[None] - 1, size, mode="bicubic", align_corners=False)
                keys[index] = self.vae.encode(frame).latent_dist.mode()[0] * SCALING

        scheduler = EulerDiscreteScheduler(
            beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", prediction_type="v_prediction",
            use_karras_sigmas=True, sigma_min=0.002, sigma_max=700.0, timestep_spacing="leading",
            timestep_type="continuous", steps_offset=1,
        )  # fmt: skip
        scheduler.set_timesteps(steps)
        x = (
            torch.randn(events.shape[1:], generator=torch.Generator().manual_seed(seed))[None]
            * scheduler.init_noise_sigma
        )
        strengths = [None] * (steps - guided_step_count) + torch.linspace(0.1, 0, guided_step_count).tolist()
        for step, timestep in enumerate(scheduler.timesteps):
            joined = torch.cat([scheduler.scale_model_input(torch.cat([x, x]), timestep), events], dim=2)
            unconditional, conditional = self.unet(
                joined, timestep, token, torch.tensor([[6, 127, 0.02]] * 2)
            ).sample.chunk(2)
            clean = scheduler.step(
                unconditional + 1.5 * (conditional - unconditional), timestep, x
            ).pred_original_sample[0]
            sigma, next_sigma = scheduler.sigmas[step : step + 2]
            if keys:
                alpha = 1 - torch.exp(-sigma)
                moved = sum(clean + (key - clean[index]) for index, key in keys.items()) / len(keys)
                clean = alpha * moved + (1 - alpha) * clean
            if strengths[step] is not None:
                with torch.enable_grad():
                    unscaled = (clean / SCALING).requires_grad_()
                    frames = self.vae.decode(unscaled, num_frames=12).sample
                    (frames[1:] - frames[:-1] - residuals[1:]).abs().sum().backward()
                clean = (unscaled - strengths[step] * unscaled.grad) * SCALING
            x = x - (x - clean) / sigma * (sigma - next_sigma)

        frames = torch.cat([self.vae.decode(part / SCALING, num_frames=4).sample for part in x[0].split(4)])
        frames = F.interpolate((frames + 1) / 2, sensor, mode="bicubic", antialias=True)
        return frames.clamp(0, 1).permute(0, 2, 3, 1)
