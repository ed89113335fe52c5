import numpy as np
import pytest
from synthetic_scenes import create_random_recording, render_steady_pan, simulate_recording

from eventframes.pipelines.errors import InputError
from eventframes.pipelines.events import recording as recordings
from eventframes.pipelines.events.counts import count_events
from eventframes.pipelines.events.recording import Events, Recording
from eventframes.pipelines.events.voxels import voxelize

EPOCH_US = 1_700_000_000_000_000


@pytest.mark.parametrize("seed", range(8))
def test_counts_match_reference_loop(seed, monkeypatch):
    monkeypatch.setattr(recordings, "CHUNK_EVENTS", 97)
    recording = create_random_recording(800, start_us=EPOCH_US, span_us=60, seed=seed)
    edges_us = np.sort(np.random.default_rng(seed).integers(-3, 64, 9)) + EPOCH_US
    bins, events = 1 + seed % 4, recording.read()
    expected = np.zeros((8, bins, 12, 20, 2))
    for x, y, t, p in zip(events.x, events.y, events.t_us, events.p, strict=True):
        for k in np.flatnonzero((edges_us[:-1] <= t) & (t < edges_us[1:])):
            expected[k, (t - edges_us[k]) * bins // (edges_us[k + 1] - edges_us[k]), y, x, p] += 1
    assert np.array_equal(count_events(recording.iterate_chunks(), edges_us, 20, 12, bins), expected)


def test_burst_at_one_pixel_does_not_overflow():
    events = Events.create(*np.zeros((4, 300_000)))
    assert count_events([events], np.array([0, 1]), 1, 1).sum() == 300_000


@pytest.mark.parametrize(("span_us", "frame_count"), [(1, 12), (9_000, 12), (2_000_000, 60), (3_600_000_000, 108_000)])
def test_auto_schedule_is_real_time_with_minimum_of_twelve_frames(span_us, frame_count):
    recording = create_random_recording(2000, start_us=EPOCH_US, span_us=span_us)
    voxels = voxelize(recording)
    assert len(voxels) == pytest.approx(frame_count, rel=0.01) and f"{len(voxels):,} frames (auto)" in voxels.describe()
    assert voxels.edges_us[[0, -1]].tolist() == [recording.start_us, recording.end_us]


def test_auto_schedule_uses_slow_motion_for_high_activity():
    assert 20 < len(voxelize(simulate_recording(render_steady_pan(150), fps=10_000))) <= 300


def test_windows_by_rate_cover_the_recording():
    voxels = voxelize(simulate_recording(render_steady_pan(11)), fps=25)
    assert voxels.edges_us.tolist() == [0, 40_000, 80_000, 120_000]
    assert voxelize(voxels.recording, fps=50).times_us[-1] == 100_000


def test_events_per_frame_is_exact_across_chunks(monkeypatch):
    monkeypatch.setattr(recordings, "CHUNK_EVENTS", 77)
    voxels = voxelize(create_random_recording(1050, span_us=10**9), events_per_frame=200)
    assert voxels.compute_counts(voxels.edges_us).sum((1, 2, 3, 4)).tolist() == [200] * 5 + [50]


def test_frame_times_may_be_nonuniform_repeated_or_one_window_outside():
    times_us = [-500, 10, 10, 40_000, 104_000]
    assert voxelize(create_random_recording(), times_us=times_us).times_us.tolist() == times_us


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ({"times_us": [5, 10**9]}, "outside the recording"),
        ({"times_us": [50, 40]}, "40 follows 50"),
        ({"times_us": []}, "at least one"),
        ({"fps": 0}, "above 0"),
        ({"fps": float("nan")}, "above 0"),
        ({"fps": 1e6}, "over 10,000,000 frames"),
        ({"events_per_frame": 0}, "at least one event"),
        ({"fps": 1, "events_per_frame": 1}, "only one"),
    ],
)
def test_invalid_schedules_are_rejected(choice, cause):
    with pytest.raises(InputError, match=cause):
        voxelize(create_random_recording(span_us=10**8), **choice)


def test_corner_and_adjacent_hot_pixels_are_removed_by_default():
    scene = simulate_recording(render_steady_pan()).read()
    coordinates = np.array([(95, 63), (40, 20), (41, 20)]).repeat(500, axis=0)
    hot = Events.create(*coordinates.T, np.tile(np.arange(500) * 500, 3), np.ones(1500))
    recording = Recording.create_from_events(Events.join([scene, hot]), 96, 64)
    voxels, raw = voxelize(recording), voxelize(recording, correct_sensor=False)
    assert np.argwhere(voxels.calibration.hot_mask).tolist() == [[20, 40], [20, 41], [63, 95]]
    assert not voxels.compute_counts(voxels.edges_us)[:, :, 63, 95].any()
    assert raw.compute_counts(raw.edges_us).sum() == len(scene) + 1500


@pytest.mark.parametrize("imbalance", [0.6, 1, 2])
def test_polarity_ratio_is_estimated(imbalance):
    assert voxelize(
        simulate_recording(render_steady_pan(60), imbalance=imbalance)
    ).calibration.polarity_ratio == pytest.approx(imbalance, rel=0.08)


def test_fade_does_not_bias_polarity_ratio():
    fade = [render_steady_pan(1)[0] * gain for gain in np.linspace(0.1, 1, 10, dtype=np.float32)]
    assert voxelize(simulate_recording(fade)).calibration.polarity_ratio == pytest.approx(1, abs=0.02)


def test_excerpt_preserves_timestamps_and_reports_its_range():
    excerpt = create_random_recording(start_us=EPOCH_US).excerpt(0.02, 0.03)
    assert excerpt.duration_us == 30_000 and excerpt.read().t_us[0] >= EPOCH_US + 20_000
    assert "0.02 to 0.05 s" in excerpt.notes[-1]
