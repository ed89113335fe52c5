"""Reconstruction under other thresholds, frame rates and noise: MSE / SSIM, and SSIM relative to the baseline.

Each RECORDING's first frame is panned past a simulated DAVIS346 at 120 pixels a second. The same times are scored.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from video import simulate_pan

from eventframes.pipelines.core.assets import SAMPLE
from eventframes.pipelines.core.pixel_formats import compute_luma
from eventframes.pipelines.events.sensor import PRESETS
from eventframes.pipelines.events.voxels import voxelize
from eventframes.pipelines.formats.recordings import open_recording
from eventframes.pipelines.metrics.ssim import compute_ssim
from eventframes.pipelines.video.compact import CompactModel
from eventframes.pipelines.video.sampling import sample_video

DAVIS, FPS, SCORED_EVERY = PRESETS["davis"], 120, 16
CASES = {
    "Baseline, 30 frames a second": (DAVIS, 4),
    "Half the threshold": (replace(DAVIS, threshold=DAVIS.threshold / 2), 4),
    "Double the threshold": (replace(DAVIS, threshold=2 * DAVIS.threshold), 4),
    "A quarter of the frame rate": (DAVIS, 16),
    "Four times the frame rate": (DAVIS, 1),
    "Heavy noise": (replace(DAVIS, shot_hz=10, leak_hz=1, hot_share=0.005, mismatch=0.2, jitter=0.16), 4),
}
"""The sensor, and the number of simulated frames per output frame."""


def compute_scores(model, image, sensor, stride):
    recording = simulate_pan(image, 346, 260, 6 * SCORED_EVERY, 1.0, sensor, FPS)
    frames = list(sample_video(model, voxelize(recording, times_us=recording.frames.t_us[stride::stride]), color=False))
    result = torch.stack(frames[SCORED_EVERY // stride - 1 :: SCORED_EVERY // stride])[..., 0]
    reference = torch.from_numpy(
        np.stack([compute_luma(frame) for frame in recording.frames][SCORED_EVERY::SCORED_EVERY])
    )
    return (result - reference).square().mean(), compute_ssim(result, reference)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", type=Path, nargs="*", default=[SAMPLE])
    parser.add_argument("--model", type=Path)
    options = parser.parse_args()
    model, baseline_ssim = CompactModel.load(options.model), None
    images = [Image.fromarray(compute_luma(open_recording(path).frames.load(0))) for path in options.recordings]
    for name, case in CASES.items():
        mse, similarity = np.mean([compute_scores(model, image, *case) for image in images], axis=0)
        baseline_ssim = baseline_ssim or similarity
        print(f"| {name} | {mse:.4f} / {similarity:.3f} | {similarity / baseline_ssim - 1:+.0%} |", flush=True)


if __name__ == "__main__":
    main()
