from dataclasses import replace

import numpy as np
import pytest
import torch

from eventframes.pipelines.events.activity import Activity
from eventframes.pipelines.events.recording import Events, Recording
from eventframes.pipelines.events.voxels import voxelize
from eventframes.pipelines.video.compact import CompactModel
from eventframes.pipelines.video.sampling import sample_video
from eventframes.pipelines.video.schedule import plan_passes

SPAN_US = 1_000_000


class TimestampModel:
    """A model whose pixel value is the timestamp, which exposes any offset at chunk boundaries."""

    defaults = CompactModel.defaults

    def prepare_condition(self, chunk):
        if chunk.initial_state is not None:
            assert chunk.initial_state.item() == pytest.approx(chunk.edges_us[0] / SPAN_US, abs=1e-9)
        return torch.from_numpy(chunk.edges_us[1:] / SPAN_US).view(-1, 1, 1, 1)

    def initialize_latents(self, condition, sigma, generator):
        return condition

    def denoise(self, x, sigma, condition):
        return condition

    def get_state(self, condition, frames):
        return frames

    def decode_output(self, latents):
        return latents


@pytest.mark.parametrize("seed", range(60))
def test_each_time_gets_its_own_frame_from_chunks_of_bounded_size(seed):
    rng = np.random.default_rng(seed)
    ticks_us = np.unique([0, *(SPAN_US * rng.random(rng.choice([0, 3, 40, 900])) ** 3).astype(int), SPAN_US])
    activity = Activity(ticks_us, np.arange(len(ticks_us), dtype=float))
    times_us = np.sort(SPAN_US * rng.beta(*rng.choice([0.1, 1, 30], 2), rng.choice([1, 2, 21, 38, 400]))).astype(int)
    for part in plan_passes(times_us, activity, 20):
        assert (np.diff(part.edges_us) >= 0).all() and len(part.edges_us) <= 30
        assert np.diff(activity.get_ticks(part.edges_us)).max() < 6
    # Every window has an event, so that no frame is repeated.
    active_recording = Recording(
        "active", 1, 1, 0, SPAN_US, lambda t0_us, t1_us: iter([Events.create([0], [0], [t0_us], [1])])
    )
    voxels = replace(voxelize(active_recording), times_us=times_us, activity=activity)
    assert torch.stack(list(sample_video(TimestampModel(), voxels))).flatten().numpy() == pytest.approx(
        times_us / SPAN_US, abs=1e-9
    )


def test_isolated_frames_of_a_long_recording_need_few_passes():
    activity = Activity(np.arange(100_001) * 1000, np.arange(100_001.0))
    assert len(list(plan_passes(np.array([20_000_000, 90_000_000]), activity, 20))) <= 6
