"""Write `data/` with the code of release 0.1.0, which this script imports instead of the current code.

mkdir -p /tmp/release/eventframes && git archive 10f4c15 | tar -x -C /tmp/release/eventframes
PYTHONPATH=/tmp/release python tests/released/generate.py
"""

import contextlib
import io
import json
import os
import re
import runpy
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
from dataclasses import replace
from pathlib import Path

import cases
import numpy as np
import torch
from cases import DATA
from PIL import Image

import eventframes
from eventframes.pipelines.cli.main import main
from eventframes.pipelines.events.recording import Frames, Triggers
from eventframes.pipelines.events.sensor import PRESETS
from eventframes.pipelines.events.simulator import at_rate, held, simulate
from eventframes.pipelines.formats.native import write_recording
from eventframes.pipelines.formats.recordings import open_recording
from eventframes.pipelines.formats.video import write_video
from eventframes.pipelines.hdr.aligner import AlignNetwork
from eventframes.pipelines.hdr.compact import CompactFusion
from eventframes.pipelines.motion.flow import FlowNetwork
from eventframes.pipelines.restore.deblur import DeblurNetwork
from eventframes.pipelines.video.network import CompactNetwork
from eventframes.pipelines.video.residual import ResidualNetwork
from eventframes.pipelines.weights import save_weights

RELEASE = Path(eventframes.__file__).parent


def write_json(name, mapping):
    """One line for each entry."""
    entries = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in mapping.items())
    (DATA / f"{name}.json").write_text(f"{{\n{entries}\n}}\n", encoding="utf-8")


@contextlib.contextmanager
def enter_workspace(example=""):
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        cases.create_inputs(Path(directory), example)
        yield directory


def create_triggers(times_us, exposures_us):
    edges_us = np.stack([times_us - exposures_us / 2, times_us + exposures_us / 2], 1).ravel().astype(np.int64)
    return Triggers(edges_us, np.zeros(len(edges_us), np.uint8), np.tile(np.uint8([1, 0]), len(times_us)))


def write_recordings():
    texture = Image.fromarray(np.random.default_rng(0).random((8, 12), np.float32))
    texture = texture.resize((96, 64), Image.Resampling.BICUBIC)
    offsets = [(10 + 0.25 * step + 2 * np.sin(step / 4), 20 + 3 * np.cos(step / 7)) for step in range(49)]
    size = cases.WIDTH, cases.HEIGHT
    views = [texture.resize(size, box=(x, y, x + size[0], y + size[1])) for x, y in offsets]
    images = [np.clip(0.2 + 0.7 * np.asarray(view), 0.05, 1)[..., None] * np.float32([1, 0.9, 0.7]) for view in views]
    recording = held(simulate(lambda: at_rate(images, 120), PRESETS["ideal"]))
    frames = replace(recording.frames.picked(np.arange(0, 49, 4)), exposure_us=np.full(13, float(cases.EXPOSURE_US)))
    frames = replace(frames, load=[np.uint8(255 * image) for image in images[::4]].__getitem__)
    triggers = create_triggers(frames.t_us + cases.EXPOSURE_US // 2 * (frames.t_us == 0), frames.exposure_us)
    write_recording(replace(recording, frames=frames, triggers=triggers), DATA / "run.h5")
    write_video(list(frames)[1:], DATA / "camera.mp4", 30)

    indices, exposures_us = [4, 8, 12], np.array([500.0, 2000.0, 8000.0])
    exposed = [images[index] ** 2.2 * each / 2000 for index, each in zip(indices, exposures_us, strict=True)]
    encoded = [np.uint8(255 * np.clip(image, 0, 1) ** (1 / 2.2)) for image in exposed]
    bracket = Frames(recording.frames.t_us[indices], encoded.__getitem__, exposures_us)
    triggers = create_triggers(bracket.t_us, exposures_us)
    write_recording(replace(recording.excerpt(0, 0.13), frames=bracket, triggers=triggers), DATA / "bracket.h5")


def write_weights():
    torch.manual_seed(0)
    networks = {
        "video": CompactNetwork((8, 8, 8, 8), (8,) * 6, (4, 4, 4, 4)),
        "flow": FlowNetwork(4),
        "residual": ResidualNetwork((4, 4)),
        "deblur": DeblurNetwork((16,)),
        "align": AlignNetwork((4, 4, 4, 4)),
        "fusion": CompactFusion((4, 4)),
    }
    for name, network in networks.items():
        # Layers that are initialized to zero would hide every layer before them.
        for parameter in network.parameters():
            parameter.data += 0.03 * torch.randn_like(parameter)
        save_weights(network, network.kind, network.config, DATA / f"{name}.safetensors")


def write_expected_images():
    images = {}
    for name, arguments in cases.WEIGHTS_COMMANDS.items():
        with enter_workspace():
            output = "output.exr" if name == "hdr" else "output"
            assert main([*arguments, "--precision", "float32", "--device", "cpu", "-o", output]) == 0
            images[name] = cases.read_images(Path(output))
    np.savez_compressed(DATA / "expected_images.npz", **images)


def write_documented_examples():
    text = "\n".join(path.read_text(encoding="utf-8") for path in sorted(RELEASE.glob("docs/*.md")))
    commands = {}
    for command in re.findall(r"^eventframes (.*)", re.sub(r"\\\n +", "", text), re.MULTILINE):
        # --lpips needs an optional package; flags.json holds the flag.
        arguments = shlex.split(command.replace(" --lpips", ""), comments=True)
        # These need a server, a Ray cluster, a data set or another project's weights, so they are only parsed.
        is_runnable = arguments[0] not in ("queue", "batch", "train") and not {"--svd", "--sd"} & set(arguments)
        with enter_workspace(command):
            assert not is_runnable or main(arguments) == 0, command
            commands[shlex.join(arguments)] = cases.describe_outputs(arguments) if is_runnable else None
    write_json("commands", commands)
    write_json("flags", cases.describe_parser(cases.get_parser(main)))

    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    examples = {}
    for name, code in {"formats": blocks[0], "video": blocks[1], "hdr": blocks[2]}.items():
        with enter_workspace(code), contextlib.redirect_stdout(io.StringIO()) as output:
            exec(code, {"open_recording": open_recording})
        examples[name] = {"code": code, "stdout": output.getvalue()}
    write_json("python_examples", examples)


def write_resumable_state():
    with enter_workspace() as directory:
        assert main([*cases.TRAIN_COMMAND, "--steps", "2"]) == 0
        shutil.copy("run/checkpoint.pt", DATA)
        manifests = {}
        for name, arguments in cases.BATCH_COMMANDS.items():
            assert main([*arguments, "-o", name]) == 0
            manifest = Path(name, "batch.json").read_text(encoding="utf-8")
            manifests[name] = json.loads(manifest.replace(directory, cases.INPUT_PLACEHOLDER))
    write_json("batch_manifests", manifests)


def write_node_descriptions():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    os.environ.setdefault("COMFYUI_DIR", str(Path(__file__).resolve().parents[2] / ".host/ComfyUI"))
    with tempfile.TemporaryDirectory() as directory:
        command = runpy.run_path(str(RELEASE / "scripts/host.py"))["command"](Path(directory), port, "--cpu")
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                while server.poll() is None:
                    with contextlib.suppress(OSError):
                        nodes = json.load(urllib.request.urlopen(f"http://127.0.0.1:{port}/object_info"))
                        break
                    time.sleep(1)
            finally:
                server.kill()
    nodes = {name: info for name, info in nodes.items() if "EventFrames" in info["python_module"]}
    write_json("nodes", {name: cases.describe_node(info) for name, info in nodes.items()})
    paths = sorted(RELEASE.glob("workflows/api/*.json"))
    write_json("workflows", {path.stem: json.loads(path.read_bytes()) for path in paths})


if __name__ == "__main__":
    DATA.mkdir(exist_ok=True)
    write_recordings()
    write_weights()
    write_expected_images()
    write_documented_examples()
    write_resumable_state()
    write_node_descriptions()
