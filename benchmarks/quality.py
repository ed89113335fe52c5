"""The ablation table: MSE / SSIM on the paper's protocols, as the mean over recordings, and the time that they took."""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from eventframes.pipelines.evaluation.baselines import integrate_events
from eventframes.pipelines.evaluation.protocols import PROTOCOLS, create_evaluation_case
from eventframes.pipelines.evaluation.report import evaluate_methods
from eventframes.pipelines.events.recording import Events, Recording
from eventframes.pipelines.events.voxels import voxelize
from eventframes.pipelines.formats.recordings import open_recording
from eventframes.pipelines.metrics.scorer import Scorer
from eventframes.pipelines.video.compact import CompactModel
from eventframes.pipelines.video.guidance import ResidualGuidance
from eventframes.pipelines.video.modulation import KeyframeModulator
from eventframes.pipelines.video.sampling import sample_video

ROWS = {
    "Tracked keyframes, guidance": {},
    "No guidance": {"has_guidance": False},
    "No tracking (`--mode paper`)": {"mode": "paper"},
    "No tracking, no guidance": {"mode": "paper", "has_guidance": False},
    "No events": {"events": False},
}


def create_method(model, seconds, has_guidance=True, mode="tracked", events=True):
    def render_case(case):
        recording, start = case.events, time.perf_counter()
        if not events:
            single_event = Recording.create_from_events(
                Events.create([0], [0], [recording.start_us], [1]), recording.width, recording.height
            )
            recording = replace(recording, source=single_event.source)
        guides = [ResidualGuidance(float(has_guidance))]
        guides += [KeyframeModulator(case.keyframes, case.predict, mode, check=events)] if case.keyframes else []
        frames = list(sample_video(model, voxelize(recording, times_us=case.reference_frames.t_us), guides=guides))
        seconds.append(time.perf_counter() - start)
        return [frame.numpy() for frame in frames]

    return render_case


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, nargs="+")
    parser.add_argument("--model", type=Path)
    options = parser.parse_args()
    model, seconds = CompactModel.load(options.model), {name: [] for name in ROWS}
    recordings, scorer = [open_recording(path) for path in options.recordings], Scorer(model.device)
    ablations = {name: create_method(model, seconds[name], **settings) for name, settings in ROWS.items()}
    create_method(model, [])(create_evaluation_case(recordings[0], recordings[0].frames, "vfi4"))
    cells = {name: [] for name in (*ROWS, "Event integration")}
    for protocol in PROTOCOLS[:4]:
        methods = ablations | ({"Event integration": integrate_events} if protocol != "reconstruct" else {})
        scores = [
            evaluate_methods(create_evaluation_case(each, each.frames, protocol), methods, scorer).scores
            for each in recordings
        ]
        for name, row in cells.items():
            mse, ssim = (np.mean([each.get(name, {}).get(key, np.nan) for each in scores]) for key in ("mse", "ssim"))
            row.append(f"{mse:.5f} / {ssim:.3f}" if name in methods else "")
    print("| |", " | ".join(PROTOCOLS[:4]), "| Time |")
    for name, row in cells.items():
        relative_time = f"{sum(seconds[name]) / sum(next(iter(seconds.values()))):.2f}" if name in seconds else ""
        print("|", " | ".join([name, *row, relative_time]), "|")


if __name__ == "__main__":
    main()
