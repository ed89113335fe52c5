import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from svd_reference import build_reference_stacks
from synthetic_scenes import create_texture, simulate_color_pan

from eventframes.pipelines.core.pixel_formats import convert_to_float, convert_to_uint8
from eventframes.pipelines.svd.model import SvdModel
from eventframes.pipelines.svd.options import SvdOptions
from eventframes.pipelines.training.data.svd_clips import create_clip_samplers


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Two identical clips in UniE2F's dataset layout: one for training and one for validation."""
    clip, directory = simulate_color_pan(13), tmp_path_factory.mktemp("dataset") / "train" / "clip"
    for name in ("rgb", "event_corrected"):
        (directory / name).mkdir(parents=True)
    for index, frame in enumerate(clip.frames):
        Image.fromarray(frame).save(directory / "rgb" / f"{index:06}.png")
    for index, stack in enumerate(build_reference_stacks(clip.read(), clip.frames.t_us, clip.height, clip.width)):
        np.savez(directory / "event_corrected" / f"{index:06}.npz", data=stack.numpy().astype(np.int8))
    shutil.copytree(directory, directory.with_name("copy"))
    return directory.parents[1]


def get_svd_arguments(svd_files):
    return "--svd", svd_files / "svd", "--svd-size", "32x32", "--frames", 3


def test_unie2f_layout_yields_stored_stacks_and_frames(dataset):
    clip = simulate_color_pan(13)
    stacks, frames = create_clip_samplers(dataset, (clip.height, clip.width), 12)[0](np.random.default_rng(0))
    assert torch.equal(stacks, build_reference_stacks(clip.read(), clip.frames.t_us, clip.height, clip.width))
    assert np.allclose((frames[5].movedim(0, -1) + 1) / 2, convert_to_float(clip.frames.load(5)), atol=1e-6)


@pytest.mark.parametrize("tune", ["temporal", "lora"])
def test_fine_tuning_writes_the_released_names_and_loads(run_command, svd_files, dataset, tmp_path, tune):
    options = "--network", "svd", "--tune", tune, "--unet", svd_files / "unet.pth", "--learning-rate", 0.3
    options += "--event-encoder", "base"
    run_command("train", dataset, "-o", tmp_path, *get_svd_arguments(svd_files), *options, "--steps", 3)
    trained, released = (
        load_file(tmp_path / "weights.safetensors"),
        torch.load(svd_files / "unet.pth", weights_only=True),
    )
    changed = [name for name in released if (trained[name] - released[name]).abs().max() > 1e-3]
    assert set(trained) == set(released) and changed
    assert all(released[name].ndim == 2 for name in changed) == (tune == "lora")
    model = SvdModel.load(SvdOptions(svd_files / "svd", tmp_path / "weights.safetensors", "base"), torch.device("cpu"))
    assert torch.equal(model.module.unet.get_parameter(changed[0]), trained[changed[0]].float())


@pytest.mark.parametrize(("network", "role"), [("svd-resnet", "resnet"), ("svd-encoder", "event_encoder")])
def test_resnet_and_encoder_train_on_images_and_load(run_command, svd_files, tmp_path, network, role):
    (tmp_path / "images").mkdir()
    for name in ("training.png", "validation.png"):
        Image.fromarray(convert_to_uint8(create_texture())).save(tmp_path / "images" / name)
    options = "--network", network, "--learning-rate", 2e-3, "--batch", 2, "--decay", 0
    for steps in (1, 20):
        run_command(
            "train", tmp_path / "images", "-o", tmp_path, *get_svd_arguments(svd_files), *options, "--steps", steps
        )
    start_workers, end = map(json.loads, (tmp_path / "log.jsonl").read_text().splitlines())
    assert end["error"] < start_workers["error"]
    svd_options = SvdOptions(
        svd_files / "svd", svd_files / "unet.pth", **{"event_encoder": "base", role: tmp_path / "weights.safetensors"}
    )
    loaded = getattr(SvdModel.load(svd_options, torch.device("cpu")).module, role).state_dict()
    assert all(
        torch.equal(loaded[name], value.float()) for name, value in load_file(getattr(svd_options, role)).items()
    )


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's name for the loopback interface")
def test_two_processes_train_and_resume_after_being_killed(svd_files, dataset, tmp_path):
    def start_workers(steps):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            environment = {
                "MASTER_ADDR": "127.0.0.1",
                "MASTER_PORT": str(probe.getsockname()[1]),
                "GLOO_SOCKET_IFNAME": "lo",
            }
        environment |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
        options = (
            dataset,
            "-o",
            tmp_path,
            *get_svd_arguments(svd_files),
            "--network",
            "svd",
            "--save-every",
            2,
            "--steps",
            steps,
        )
        command = [sys.executable, "-m", "eventframes", "train", *map(str, options)]
        return [
            subprocess.Popen(command, env=os.environ | environment | {"RANK": rank, "LOCAL_RANK": rank})
            for rank in "01"
        ]

    first, deadline = start_workers(100_000), time.monotonic() + 240
    try:
        while not (tmp_path / "log.jsonl").exists():
            assert time.monotonic() < deadline and all(process.poll() is None for process in first)
            time.sleep(0.1)
    finally:
        for process in first:
            process.send_signal(signal.SIGKILL)
            process.wait()
    saved_step = torch.load(tmp_path / "checkpoint.pt", weights_only=True)["step"]
    assert [process.wait(240) for process in start_workers(saved_step + 4)] == [0, 0]
    state = torch.load(tmp_path / "checkpoint.pt", weights_only=True)
    assert {int(parameter_state["step"]) for parameter_state in state["adam"]["state"].values()} == {saved_step + 4}
    steps = [json.loads(line)["step"] for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    assert steps == sorted(set(steps)) and steps[-2:] == [saved_step + 2, saved_step + 4]
