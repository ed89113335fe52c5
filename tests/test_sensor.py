import numpy as np
import pytest
from synthetic_scenes import render_steady_pan, simulate_recording, stack_event_rows, sum_polarities

from eventframes.pipelines.errors import InputError
from eventframes.pipelines.events.sensor import PRESETS, Sensor
from eventframes.pipelines.events.simulator import add_timestamps, simulate


def create_flat_images(*log_levels, size=40):
    """Return uniform images whose log radiance, including the ideal sensor's dark current, is `log_levels`."""
    return [np.full((size, size), np.exp(log) - 0.02, np.float32) for log in log_levels]


def test_ramp_fires_at_each_threshold_crossing():
    events = simulate_recording(create_flat_images(-2, -1.3, -2.05, size=1), fps=1000).read()
    crossings = [200 / 0.7, 400 / 0.7, 600 / 0.7, 1000 + 300 / 0.75, 1000 + 500 / 0.75, 1000 + 700 / 0.75]
    assert events.p.tolist() == [1, 1, 1, 0, 0, 0]
    assert events.t_us == pytest.approx(crossings, abs=1.01)


def test_polarity_sum_equals_log_radiance_change():
    images = render_steady_pan()
    change = np.log((images[-1] + 0.02) / (images[0] + 0.02))
    assert np.abs(0.2 * sum_polarities(simulate_recording(images)) - change).max() < 0.2001


def test_mismatch_spreads_the_thresholds():
    counts = sum_polarities(simulate_recording(create_flat_images(-3, 0), threshold=0.05, mismatch=0.1))
    assert np.log(counts).std() == pytest.approx(0.1, rel=0.15)


def test_imbalance_is_the_ratio_of_on_to_off():
    p = simulate_recording(create_flat_images(-3, 0, -3, size=2), threshold=0.05, imbalance=2).read().p
    assert p.sum() / (1 - p).sum() == pytest.approx(2, rel=0.05)


def test_refractory_period_spaces_events_across_frames_and_loses_change():
    events = simulate_recording(create_flat_images(-3, -2, -1, 0, size=1), fps=1000, refractory_us=450).read()
    assert np.diff(events.t_us) == pytest.approx([650] * 4, abs=1)


def test_limited_bandwidth_delays_events_more_in_the_dark():
    def measure_lag_us(start, **settings):
        return (
            simulate_recording(create_flat_images(start, *[start + 0.7] * 60, size=1), fps=1000, **settings)
            .read()
            .t_us[-1]
        )

    assert measure_lag_us(-0.7) < 1000 < measure_lag_us(-0.7, cutoff_hz=100) < measure_lag_us(-3, cutoff_hz=100) / 3


def test_leak_and_shot_noise_have_their_rates():
    leak = simulate_recording(create_flat_images(*[-1] * 11), fps=1, leak_hz=0.55).read()
    assert leak.p.all() and len(leak) == 5 * 40 * 40
    dark, bright = (simulate_recording(create_flat_images(log, log), fps=1, shot_hz=5).read() for log in (-3.9, 0))
    assert (len(dark), len(bright), dark.p.mean()) == pytest.approx((8000, 2000, 0.5), rel=0.08)


def test_hot_pixels_are_sparse_with_high_rate():
    events = simulate_recording(create_flat_images(-1, -1), fps=1, hot_share=0.02).read()
    assert 15 < len(set(zip(events.x, events.y, strict=True))) < 50 and len(events) > 1500


@pytest.mark.parametrize("hz", [100, 120])
def test_flicker_frequency_may_exceed_frame_rate(hz):
    events = simulate_recording(create_flat_images(*[-1] * 31, size=2), fps=30, flicker=0.4, flicker_hz=hz).read()
    assert np.abs(np.fft.rfft(np.bincount(events.t_us // 1000, 2.0 * events.p - 1, 1000))).argmax() == hz


@pytest.mark.parametrize("preset", PRESETS)
def test_seeded_events_are_independent_of_read_window(preset):
    lazy = simulate(lambda: add_timestamps(render_steady_pan(8), 100), PRESETS[preset], seed=3)
    all_events = lazy.read()
    assert len(all_events) > 1000 and (np.diff(all_events.t_us) >= 0).all()
    assert np.array_equal(
        stack_event_rows(lazy.read(25_000, 41_000)), stack_event_rows(all_events.slice_by_time(25_000, 41_000))
    )
    assert np.array_equal(lazy.frames.load(5), list(lazy.frames)[5])


def test_unie2f_preset_reproduces_dataset_events(data):
    from eventframes.pipelines.formats.recordings import open_recording

    real = open_recording(data / "clips/unie2f_bull.h5")
    simulated = simulate_recording(list(real.frames), "unie2f", fps=1000)
    assert len(simulated.read()) == pytest.approx(len(real.read()), rel=0.01)
    assert np.corrcoef(sum_polarities(simulated).ravel(), sum_polarities(real).ravel())[0, 1] > 0.99


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (create_flat_images(-1), "at least two"),
        (create_flat_images(-1) + create_flat_images(-1, size=3), "not 40×40"),
        (create_flat_images(-1, np.nan), "not finite"),
    ],
)
def test_invalid_videos_are_rejected(images, cause):
    with pytest.raises(InputError, match=cause):
        simulate_recording(images)


def test_out_of_range_settings_are_rejected():
    with pytest.raises(InputError, match="threshold must be from"):
        Sensor(threshold=0)
