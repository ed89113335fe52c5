import numpy as np
import pytest
import torch
from diffusers import DDPMScheduler
from hdr_samples import write_hdr_images
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from sd_samples import write_controlnet, write_sd
from synthetic_scenes import render_steady_pan, simulate_recording

from eventframes.pipelines.core.assets import ALIGN_WEIGHTS, DEBLUR_WEIGHTS, FUSION_WEIGHTS, SAMPLE_BRACKET
from eventframes.pipelines.formats.recordings import open_recording
from eventframes.pipelines.formats.writer import write_recording
from eventframes.pipelines.hdr.stable_diffusion import StableFusion
from eventframes.pipelines.media.hdr_images import read_radiance
from eventframes.pipelines.restore.transfer import decode_srgb

TRAINING_ARGUMENTS = "--size", 32, "--batch", 2, "--steps", 4, "--learning-rate", 0.3
SMALL_CROP = "--crop", "100,60,75,50"


@pytest.fixture(scope="module")
def hdr_images(tmp_path_factory):
    return write_hdr_images(tmp_path_factory.mktemp("hdr_images"))


def test_simulated_reference_image_matches_middle_frame(run_command, hdr_images, tmp_path):
    run_command("simulate", hdr_images, "--brackets", 2, "--bracket-size", "64x48", "--evs", "0,-6,6", "-o", tmp_path)
    recording, target = open_recording(tmp_path / "00001.h5"), read_radiance(tmp_path / "00001.truth.exr")
    assert (recording.frames.exposure_us / recording.frames.exposure_us[0]).tolist() == [1, 1 / 64, 64]
    middle = decode_srgb(torch.tensor(recording.frames.load(0) / 255))
    assert np.median(np.abs(middle.numpy() - target.clip(0, 1))) < 0.02 and len(recording.read()) > 1000


@pytest.mark.parametrize(
    ("network", "built_in", "option", "bias_name", "channels", "frozen_prefixes"),
    [
        ("deblur", DEBLUR_WEIGHTS, "--deblur-model", "head.bias", slice(12), ()),
        ("hdr-align", ALIGN_WEIGHTS, "--align-model", "head.bias", slice(4, 8), ()),
        ("hdr-align-real", ALIGN_WEIGHTS, "--align-model", "head.bias", slice(4, 8), ()),
        ("hdr-prior", FUSION_WEIGHTS, "--model", "prior.head.bias", slice(12), ("control.links",)),
        ("hdr-control", FUSION_WEIGHTS, "--model", "control.colour.bias", slice(12), ("prior.",)),
    ],
)
def test_recipe_reduces_injected_error_and_its_weights_are_used(
    run_command, hdr_images, tmp_path, network, built_in, option, bias_name, channels, frozen_prefixes
):
    initial_path, trained_path = tmp_path / "initial.safetensors", tmp_path / "run/weights.safetensors"
    initial = load_file(built_in)
    initial[bias_name][channels] += 1  # Brightens the network's output.
    with safe_open(built_in, "pt") as file:
        save_file(initial, initial_path, file.metadata())
    for name in ("training.h5", "validation.h5"):
        write_recording(simulate_recording(render_steady_pan(6), "davis"), tmp_path / name)
    data = tmp_path if network.endswith("real") else hdr_images
    run_command(
        "train", data, "-o", tmp_path / "run", "--network", network, "--init", initial_path, *TRAINING_ARGUMENTS
    )
    trained = load_file(trained_path)
    # In these steps AdamW can move a bias by 0.012, and weight decay alone moves it by about 0.001.
    assert (initial[bias_name] - trained[bias_name])[channels].mean() > 0.005
    assert all(torch.equal(trained[name], initial[name]) for name in initial if name.startswith(frozen_prefixes))
    for path in (initial_path, trained_path):
        run_command("hdr", SAMPLE_BRACKET, *SMALL_CROP, "-o", tmp_path / f"{path.stem}.exr", option, path)
    assert not np.array_equal(read_radiance(tmp_path / "initial.exr"), read_radiance(tmp_path / "weights.exr"))


@pytest.mark.parametrize("prediction_type", ["epsilon", "v_prediction"])
def test_stable_diffusion_estimate_matches_diffusers_scheduler(tmp_path, prediction_type):
    model = StableFusion(write_sd(tmp_path, prediction_type=prediction_type), None, torch.float32)
    scheduler, x = DDPMScheduler.from_pretrained(tmp_path / "scheduler"), torch.randn(1, 4, 4, 4)
    scheduler.register_to_config(clip_sample=False)
    alpha = scheduler.alphas_cumprod[600]
    with torch.no_grad():
        expected = scheduler.step(model.unet(x, 600, model.prompt).sample, 600, x).pred_original_sample
        condition = model.prepare_condition(torch.rand(1, 3, 5, 32, 32))
        actual = model.denoise(x / alpha.sqrt(), (1 / alpha - 1).sqrt().view(1, 1, 1, 1), condition)
    assert torch.allclose(actual, expected, atol=1e-3)


def test_a_controlnet_is_trained_on_stable_diffusion_and_used(run_command, run_failing_command, hdr_images, tmp_path):
    directory = write_sd(tmp_path / "sd")
    run_command(
        "train", hdr_images, "-o", tmp_path / "run", "--network", "hdr-sd", "--sd", directory, *TRAINING_ARGUMENTS
    )
    command = (
        "hdr",
        SAMPLE_BRACKET,
        *SMALL_CROP,
        "--sd",
        directory,
        "--steps",
        2,
        "-o",
        tmp_path / "out.exr",
        "--overwrite",
    )
    results = []
    for weights in (
        write_controlnet(directory, tmp_path / "untrained.safetensors"),
        tmp_path / "run/weights.safetensors",
    ):
        run_command(*command, "--model", weights)
        results.append(read_radiance(tmp_path / "out.exr"))
    # The color correction is initialized to zero, which weight decay does not change.
    assert load_file(weights)["colour.2.weight"].any()
    assert results[1].shape == (50, 75, 3) and np.isfinite(results).all() and not np.array_equal(*results)
    assert "none is published" in run_failing_command(*command)
    assert "is not Stable Diffusion" in run_failing_command(*command, "--model", weights, "--sd", tmp_path)
