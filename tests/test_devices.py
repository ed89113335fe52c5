import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from sd_samples import write_controlnet, write_sd
from synthetic_scenes import render_red_disk, simulate_color_pan, simulate_recording

from eventframes.pipelines.core.assets import SAMPLE_BRACKET
from eventframes.pipelines.core.pixel_formats import convert_to_uint8
from eventframes.pipelines.formats.writer import write_recording
from eventframes.pipelines.media.hdr_images import read_radiance
from eventframes.pipelines.media.sequences import open_frames, write_sequence


def test_every_task_matches_the_cpu_on_a_device_as_strict_as_a_gpu(run_command, svd_files, tmp_path):
    disk, small, large, sd = (tmp_path / name for name in ("disk.h5", "small.h5", "large", "sd"))
    write_recording(simulate_recording(render_red_disk(7)), disk)
    write_recording(simulate_color_pan(15), small)
    write_sequence(map(convert_to_uint8, render_red_disk(7, scale=2)[::3]), 30_000 * np.arange(3), large)
    files = {"--svd": "svd", "--unet": "unet.pth", "--event-encoder": "vae_event.pth", "--resnet": "resnet.pth"}
    svd = [word for option, name in files.items() for word in (option, svd_files / name)]
    svd += "--svd-size", "32x32", "--precision", "float32", "--steps", 3
    bracket = SAMPLE_BRACKET, "--crop", "200,130,96,64"
    controlnet = write_controlnet(write_sd(sd), tmp_path / "control.safetensors")
    commands = {
        "events": ["reconstruct", disk, "--cfg", 1.2, "--guidance", 1, "--fps", 500],
        "tracked": ["interpolate", disk, "--frames", large, "--factor", 12],
        "deblurred": ["predict", disk, "--deblur", "--exposures", "2 ms"],
        "causal": ["predict", disk, "--causal"],
        "paper": ["interpolate", disk, "--mode", "paper", "--factor", 2, "--guidance-space", "latent"],
        "svd": ["reconstruct", small, "--fps", 100, "--preset", "paper", *svd],
        "svd fast": ["interpolate", small, "--factor", 1, *svd],
        "hdr.exr": ["hdr", *bracket, "--steps", 2],
        "images.exr": ["hdr", *bracket, "--no-events", "--plain-merge"],
        "sd.exr": ["hdr", *bracket, "--sd", sd, "--model", controlnet, "--steps", 2],
    }
    fake_device_commands = [[*map(str, words), "-o", str(tmp_path / "gpu" / name)] for name, words in commands.items()]
    fake_device_commands.append(["evaluate", str(disk), "--skip", "2", "--baseline"])
    subprocess.run(
        [sys.executable, Path(__file__).with_name("fake_device.py"), json.dumps(fake_device_commands)], check=True
    )
    for name, words in commands.items():
        run_command(*words, "-o", tmp_path / "cpu" / name, "--device", "cpu", "--precision", "float32")
        read = read_radiance if name.endswith(".exr") else lambda path: np.array(list(open_frames(path))) / 255
        actual, expected = (np.log(read(tmp_path / device / name) + 0.1) for device in ("gpu", "cpu"))
        assert np.abs(actual - expected).mean() < 0.02, name


def test_the_fake_device_rejects_what_a_gpu_would():
    code = """
from fake_device import DEVICE, FactoryMode, torch
import pytest
with FactoryMode():
    x = torch.ones(2, device=DEVICE)
    for operation in (lambda: x + torch.ones(2), x.double, x.numpy):
        pytest.raises((AssertionError, RuntimeError, TypeError), operation)
"""
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, check=True)
