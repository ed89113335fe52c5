"""Overfit a small model with Stable Diffusion's architecture and the pretrained VAE to one scene.

    python benchmarks/hdr_small_sd.py HDR_IMAGE_DIRECTORY OUTPUT_DIRECTORY

The frozen U-Net is random, so only the ControlNet learns. The script downloads stabilityai/sd-vae-ft-mse.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderKL

from eventframes.pipelines.diffusion.samplers import sample_dpmpp_2m
from eventframes.pipelines.hdr.stable_diffusion import StableFusion
from eventframes.pipelines.restore.transfer import decode_log, encode_mu_law
from eventframes.pipelines.training.config import TrainingConfig, save_contact_sheet
from eventframes.pipelines.training.data.hdr_scenes import load_hdr_textures
from eventframes.pipelines.training.loop import Schedule, train
from eventframes.pipelines.training.recipes.hdr_stable import StableRecipe

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from sd_samples import SMALL, write_sd

SIZE = 64


@torch.no_grad()
def sample_images(model, example):
    """Sample from noise, and return the decoded image without and with color correction."""
    condition, sigmas = model.prepare_condition(example[None, :-3]), model.compute_sigmas(model.default_steps)
    x = sigmas[0] * torch.randn(1, 4, SIZE // 8, SIZE // 8, generator=torch.Generator().manual_seed(0))
    latents = sample_dpmpp_2m(
        lambda x, sigma, _: model.denoise(x, x.new_full((1, 1, 1, 1), sigma), condition), x, sigmas
    )
    return [model.decode_uncorrected(latents), model.decode(latents, condition)]


def main(image_directory, directory):
    base = write_sd(directory / "sd", SMALL, "v_prediction", AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse"))
    recipe = StableRecipe(TrainingConfig(*load_hdr_textures(image_directory), None, [SIZE], 5, 4, base))
    with torch.no_grad():
        (example,) = recipe.generate_examples(recipe.config.training_data, SIZE, np.random.default_rng(3))
    recipe.generate_examples = lambda *_: [example]
    results = {
        "untrained": sample_images(recipe.model, example)[0],
        "the VAE alone": recipe.model.decode_uncorrected(example[None, -1, :4, ::8, ::8]),
    }
    weights = train(recipe, directory / "run", Schedule(800, 2e-3, 0.8, 800))
    trained = sample_images(StableFusion.load(base, weights, torch.device("cpu")), example)
    results |= dict(zip(("trained", "trained, color corrected"), trained, strict=True))
    results["reference"] = example[None, -3, :3]
    images = [encode_mu_law(decode_log(log_radiance)) for log_radiance in results.values()]
    for name, image in zip(results, images[:-1], strict=False):
        print(f"{name:26} mu-PSNR {-10 * (image - images[-1]).square().mean().log10():.1f} dB")
    save_contact_sheet(torch.cat(images)[None], directory / "scene.png")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
