"""Check that SVD's training and sampling are consistent, with a small U-Net in the pretrained VAE's latent space.

    python benchmarks/svd_small.py DIRECTORY

The script simulates clips of a moving disk in UniE2F's layout, trains the U-Net and the ResNet with
`eventframes train`, and scores held-out clips. It downloads stabilityai/sd-vae-ft-mse, and resumes from DIRECTORY.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderKL
from PIL import Image

from eventframes.pipelines.cli.main import main as eventframes
from eventframes.pipelines.core.pixel_formats import convert_to_float
from eventframes.pipelines.events.voxels import voxelize
from eventframes.pipelines.svd.model import SvdModel
from eventframes.pipelines.svd.options import SvdOptions
from eventframes.pipelines.training.config import save_contact_sheet
from eventframes.pipelines.video.guidance import ResidualGuidance
from eventframes.pipelines.video.modulation import KeyframeModulator
from eventframes.pipelines.video.sampling import sample_video

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from svd_reference import build_reference_stacks
from svd_samples import BUILDERS, FULL_SIZE, SMALL
from synthetic_scenes import simulate_recording

SIZE, TRAINING_SEEDS, TEST_SEEDS = 32, range(10, 410), range(6, 10)


def simulate_disk_clip(seed):
    rng, (y, x) = np.random.default_rng(seed), np.mgrid[:SIZE, :SIZE]
    (start, end), radius = rng.uniform(5, SIZE - 5, (2, 2)), rng.uniform(6, 9)
    color, background = rng.uniform(0.7, 0.95, 3), rng.uniform(0.12, 0.18, 3)
    path = np.linspace(start, end, 13) + 4 * np.sin(np.arange(13)[:, None] * 0.6 + rng.uniform(0, 6.3, 2))
    alphas = (np.clip((radius - np.hypot(x - u, y - v)) / 2, 0, 1)[..., None] for u, v in path)
    return simulate_recording([np.float32(background + alpha * (color - background)) for alpha in alphas], "unie2f")


def load_pretrained_vae():
    """Build SVD's VAE from the weights of the image VAE that it derives from, with its temporal layers disabled."""
    image, video = AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse"), BUILDERS["vae"](FULL_SIZE)
    tensors, image_tensors = video.state_dict(), image.state_dict()
    for name, value in tensors.items():
        if (source := image_tensors.get(name.replace("spatial_res_block.", ""))) is not None:
            value.copy_(source)
        elif name.endswith("mix_factor"):
            value.fill_(-30)
    conv_in, post_quant = image_tensors["decoder.conv_in.weight"], image_tensors["post_quant_conv.weight"][..., 0, 0]
    tensors["decoder.conv_in.weight"].copy_(torch.einsum("oiyx,ij->ojyx", conv_in, post_quant))
    tensors["decoder.conv_in.bias"] += conv_in.sum((2, 3)) @ image_tensors["post_quant_conv.bias"]
    torch.nn.init.dirac_(tensors["decoder.time_conv_out.weight"])
    tensors["decoder.time_conv_out.bias"].zero_()
    return video


def prepare_files(directory):
    torch.manual_seed(0)
    sizes = SMALL | {"unet": SMALL["unet"] | {"block_out_channels": (96, 96)}}
    for clip_index, seed in enumerate(TRAINING_SEEDS):
        clip, clip_directory = simulate_disk_clip(seed), directory / "clips" / str(clip_index)
        for name in ("rgb", "event_corrected"):
            (clip_directory / name).mkdir(parents=True, exist_ok=True)
        for index, frame in enumerate(clip.frames):
            Image.fromarray(frame).save(clip_directory / "rgb" / f"{index}.png")
        for index, stack in enumerate(build_reference_stacks(clip.read(), clip.frames.t_us, SIZE, SIZE)):
            np.savez(clip_directory / "event_corrected" / f"{index}.npz", data=stack.numpy().astype(np.int8))
    for part in ("unet", "image_encoder"):
        BUILDERS[part](sizes).save_pretrained(directory / "svd" / part)
    load_pretrained_vae().save_pretrained(directory / "svd/vae")


def score_model(directory):
    files = directory / "unet/weights.safetensors", "base", directory / "resnet/weights.safetensors"
    paper = SvdModel.load(SvdOptions(directory / "svd", *files, "paper", f"{SIZE}x{SIZE}"))
    fast = replace(paper, options=replace(paper.options, preset="fast"))
    clips = [simulate_disk_clip(seed) for seed in TEST_SEEDS]
    target = torch.tensor(np.stack([[convert_to_float(frame) for frame in clip.frames][1:] for clip in clips]))
    rows = [target]
    for name, model, shift, has_guidance, keys in (
        ("paper, unguided", paper, 0, False, []),
        ("paper, unguided, another clip's events", paper, 1, False, []),
        ("paper", paper, 0, True, []),
        ("fast", fast, 0, True, []),
        ("paper, two keyframes", paper, 0, True, [1, 12]),
        ("fast, two keyframes", fast, 0, True, [1, 12]),
    ):
        results = []
        for seed, clip in enumerate(clips[shift:] + clips[:shift]):
            guides = [ResidualGuidance()] if has_guidance else []
            if keys:
                guides.append(KeyframeModulator(clip.frames.select_frames(keys), mode="paper"))
            voxels = voxelize(clip, times_us=clip.frames.t_us[1:], correct_sensor=False)
            results.append(torch.stack(list(sample_video(model, voxels, guides=guides, seed=seed))))
        rows.append(torch.stack(results))
        print(f"{name:40} MSE {(rows[-1] - target).square().mean():.5f}", flush=True)
    save_contact_sheet(torch.stack(rows)[:, :, 6].movedim(-1, 2), directory / "unseen.png")


def main(directory):
    if not (directory / "svd/vae").exists():
        prepare_files(directory)
    for run, settings in (
        ("unet", "--network svd --tune all --steps 1500 --batch 8 --reuse 40 --learning-rate 1e-3"),
        ("resnet", "--network svd-resnet --steps 250 --batch 2 --learning-rate 3e-4"),
    ):
        paths = directory / "clips", "-o", directory / run, "--svd", directory / "svd"
        if eventframes(["train", *map(str, paths), "--svd-size", f"{SIZE}x{SIZE}", *settings.split()]):
            sys.exit(1)
    score_model(directory)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
