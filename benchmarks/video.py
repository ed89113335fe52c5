"""Each task's frame rate over FireNet's, from events in memory to frames, with the same threads.

FireNet runs in its faster precision, once for each output frame. A recording without frames gets five keyframes from
our own reconstruction. Without arguments, a texture is panned past a simulated sensor.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from eventframes.pipelines.core.assets import SAMPLE
from eventframes.pipelines.core.pixel_formats import compute_luma, convert_to_uint8
from eventframes.pipelines.errors import InputWarning
from eventframes.pipelines.events.recording import Frames, Recording
from eventframes.pipelines.events.sensor import PRESETS, Sensor
from eventframes.pipelines.events.simulator import add_timestamps, materialize_recording, simulate
from eventframes.pipelines.events.voxels import voxelize
from eventframes.pipelines.formats.recordings import open_recording
from eventframes.pipelines.nn.devices import select_fast_dtype
from eventframes.pipelines.video.compact import CompactModel
from eventframes.pipelines.video.guidance import ResidualGuidance
from eventframes.pipelines.video.modulation import KeyframeModulator
from eventframes.pipelines.video.sampling import sample_video

TASKS = {"reconstruct": 0, "interpolate4": 4, "interpolate16": 16, "predict": 4}
"""The output rate over the keyframes' rate. 0 is the default schedule."""
MAX_FRAMES, MAX_PIXELS = 160, 40_000_000
"""Limits of one timed job."""
PEER_FRAMES = 12
"""FireNet takes the same time for every frame."""


class Stage(nn.Module):
    """A convolutional GRU and a residual block."""

    def __init__(self) -> None:
        super().__init__()
        self.gates, self.candidate = nn.Conv2d(32, 32, 3, padding=1), nn.Conv2d(32, 16, 3, padding=1)
        self.block = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.ReLU(True), nn.Conv2d(16, 16, 3, padding=1))

    def forward(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        state = torch.zeros_like(x) if state is None else state
        update, reset = self.gates(torch.cat([x, state], 1)).sigmoid_().chunk(2, 1)
        state = state.lerp(self.candidate(torch.cat([x, state * reset], 1)).tanh_(), update)
        return self.block(state).add_(state).relu_(), state


class FireNet(nn.Module):
    """Scheerlinck et al. 2020, 38k parameters. Its speed does not depend on its weights, so they are random."""

    def __init__(self) -> None:
        super().__init__()
        self.head, self.tail = nn.Conv2d(5, 16, 3, padding=1), nn.Conv2d(16, 1, 1)
        self.stages = nn.ModuleList([Stage(), Stage()])

    def forward(self, x: Tensor, states: list[Tensor | None]) -> Tensor:
        x = self.head(x).relu_()
        for index, stage in enumerate(self.stages):
            x, states[index] = stage(x, states[index])
        return self.tail(x)


@torch.inference_mode()
def run_firenet(network: FireNet, recording: Recording, edges_us: np.ndarray) -> int:
    """Channels last and hard time bins, both of which are faster than what its authors run."""
    states, size = [None, None], (recording.height, recording.width, 5)
    for t0_us, t1_us in pairwise(edges_us):
        events = recording.read(t0_us, t1_us)
        index = (events.y.astype(np.int64) * size[1] + events.x) * 5 + (events.t_us - t0_us) * 5 // (t1_us - t0_us)
        signs = torch.from_numpy(2 * events.p.astype(np.float32) - 1)
        grid = torch.zeros(np.prod(size)).index_add_(0, torch.from_numpy(index), signs).view(1, *size)
        network(grid.permute(0, 3, 1, 2).to(network.head.weight.dtype), states).float()
    return len(edges_us) - 1


def select_times(recording: Recording, task: str) -> np.ndarray:
    schedule = {"times_us": recording.frames.t_us, "factor": TASKS[task]} if TASKS[task] else {}
    return voxelize(recording, **schedule).times_us[
        : min(MAX_FRAMES, MAX_PIXELS // (recording.width * recording.height))
    ]


def run_task(model: CompactModel, recording: Recording, task: str, times_us: np.ndarray) -> int:
    """With keyframes, guidance and the synchronization check are on, as in the commands."""
    guides = [KeyframeModulator(recording.frames, task == "predict"), ResidualGuidance()] if TASKS[task] else []
    return sum(1 for _ in sample_video(model, voxelize(recording, times_us=times_us), guides=guides))


def add_keyframes(model: CompactModel, recording: Recording) -> Recording:
    times_us = np.linspace(recording.start_us, recording.end_us - 1, 5).astype(np.int64)
    images = [convert_to_uint8(frame.numpy()) for frame in sample_video(model, voxelize(recording, times_us=times_us))]
    return replace(recording, frames=Frames(times_us, images.__getitem__))


def simulate_pan(
    image: Image.Image, width: int, height: int, frames: int, speed: float,
    sensor: Sensor = PRESETS["prophesee"], fps: float = 30,
) -> Recording:  # fmt: skip
    """Move the view around a circle by `speed` pixels per frame."""
    canvas = image.resize((width + 200, height + 200), Image.Resampling.BICUBIC)
    corners = [(100 + 90 * np.cos(k * speed / 90), 100 + 90 * np.sin(k * speed / 90)) for k in range(frames + 1)]
    views = [np.asarray(canvas.resize((width, height), box=(x, y, x + width, y + height))) for x, y in corners]
    return materialize_recording(simulate(lambda: add_timestamps(views, fps), sensor))


def measure_frame_rates(jobs: list[Callable[[], int]], runs: int) -> list[float]:
    best = [0.0] * len(jobs)
    for _ in range(runs):
        for index, job in enumerate(jobs):
            start = time.perf_counter()
            best[index] = max(best[index], job() / (time.perf_counter() - start))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", type=Path, nargs="*", metavar="RECORDING")
    parser.add_argument("--runs", type=int, default=2, help="alternating runs, of which the best counts")
    parser.add_argument("--task", nargs="+", choices=TASKS, default=list(TASKS))
    options, cpu = parser.parse_args(), torch.device("cpu")
    warnings.simplefilter("ignore", InputWarning)
    model = CompactModel.load(device=cpu)
    peers = [
        FireNet().to(dtype, memory_format=torch.channels_last) for dtype in {torch.float32, select_fast_dtype(cpu)}
    ]
    recordings = [materialize_recording(open_recording(path)) for path in options.recordings]
    if not recordings:
        image = Image.fromarray(compute_luma(open_recording(SAMPLE).frames.load(0)))
        recordings = [simulate_pan(image, *size, 12, 8.0) for size in ((346, 260), (1280, 720))]
    print(f"Frames per second on the CPU, {torch.get_num_threads()} threads, {model.precision}")
    for recording in recordings:
        recording = recording if len(recording.frames) > 1 else add_keyframes(model, recording)
        print(f"{recording.name}, {recording.width}×{recording.height}")
        for task in options.task:
            times_us = select_times(recording, task)
            jobs = [partial(run_firenet, peer, recording, np.unique(times_us)[:PEER_FRAMES]) for peer in peers]
            rate, *peer_rates = measure_frame_rates(
                [partial(run_task, model, recording, task, times_us), *jobs], options.runs
            )
            print(f"  {task:14}{rate:6.1f}  FireNet {max(peer_rates):5.1f}  {rate / max(peer_rates):.2f}×", flush=True)


if __name__ == "__main__":
    main()
