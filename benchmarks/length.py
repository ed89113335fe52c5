"""Peak memory and time of `eventframes interpolate` to a video, for recordings of 1 and 10 minutes (Linux)."""

import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from eventframes.pipelines.core.assets import SAMPLE
from eventframes.pipelines.events.sensor import PRESETS
from eventframes.pipelines.events.simulator import add_timestamps, simulate
from eventframes.pipelines.formats.recordings import open_recording
from eventframes.pipelines.formats.writer import write_recording

WIDTH, HEIGHT, FPS, FACTOR = 96, 64, 5, 5


def write_pan_recording(path: Path, minutes: int) -> None:
    canvas = Image.fromarray(open_recording(SAMPLE).frames.load(0))

    def generate_views():
        for k in range(60 * minutes * FPS + 1):
            x, y = 110 + 60 * np.cos(k / 70), 64 + 40 * np.sin(k / 45)
            yield np.asarray(canvas.resize((WIDTH, HEIGHT), box=(x, y, x + WIDTH, y + HEIGHT)))

    recording = simulate(lambda: add_timestamps(generate_views(), FPS), PRESETS["prophesee"])
    write_recording(
        replace(recording, frames=recording.frames.select_frames(range(0, len(recording.frames), FACTOR))), path
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        for minutes in (1, 10):
            write_pan_recording(path := Path(directory) / f"{minutes}.h5", minutes)
            command = [
                sys.executable,
                "-m",
                "eventframes",
                "interpolate",
                path,
                "--factor",
                str(FACTOR),
                "-o",
                f"{path}.mp4",
            ]
            start = time.perf_counter()
            _, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.executable, command), 0)
            if status:
                sys.exit(1)
            print(f"{minutes:2} min: {usage.ru_maxrss / 1000:.0f} MB, {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
