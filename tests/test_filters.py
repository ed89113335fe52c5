from dataclasses import replace

import numpy as np
import pytest
from synthetic_scenes import (
    create_random_recording,
    render_steady_pan,
    simulate_recording,
    stack_event_rows,
    sum_polarities,
)

from eventframes.pipelines.core.parsing import parse_crop
from eventframes.pipelines.errors import InputError
from eventframes.pipelines.events.filters import FLIPS, Filters, apply_filters, reframe_external_frames
from eventframes.pipelines.events.noise import find_correlated_events
from eventframes.pipelines.events.recording import Events, Frames, Recording, Triggers
from eventframes.pipelines.events.sensor_calibration import calibrate_sensor
from eventframes.pipelines.events.timing import get_trigger_times
from eventframes.pipelines.formats.recordings import open_recording

ALL_FILTERS = Filters(True, "100", 2.0, (3, 2, 15, 9), "both", 2)


def render_half_static(frame_count):
    return [np.hstack([image[:, :32], np.full((64, 64), 0.4, np.float32)]) for image in render_steady_pan(frame_count)]


def test_noise_filter_removes_noise_and_preserves_edges():
    noisy = simulate_recording(render_half_static(30), shot_hz=3)
    before, after = noisy.read(), apply_filters(noisy, Filters(noise_ms=3)).read()
    assert (after.x > 33).sum() < 0.15 * (before.x > 33).sum()
    assert (after.x < 32).sum() > 0.85 * (before.x < 32).sum()


def test_noise_filter_ignores_events_of_same_pixel():
    recording = Recording.create_from_events(Events.create([1, 1, 5, 6], [1, 1, 5, 6], [0, 1, 2, 3], [1] * 4), 7, 7)
    assert apply_filters(recording, Filters(noise_ms=1)).read().x.tolist() == [5, 6]


@pytest.mark.parametrize(("hz", "depth"), [(100, 0.4), (120, 0.4), (120, 0.15)])
def test_flicker_filter_removes_flicker_and_preserves_motion(hz, depth):
    flickering = simulate_recording(render_half_static(40), has_random_reference=True, flicker=depth, flicker_hz=hz)
    filtered = apply_filters(flickering, Filters(flicker="auto"))
    assert f"{hz} Hz" in filtered.notes[-1]
    assert (filtered.read().x >= 32).sum() < 0.02 * (flickering.read().x >= 32).sum()
    clean = sum_polarities(simulate_recording(render_half_static(40)))
    assert np.corrcoef(sum_polarities(filtered)[:, :32].ravel(), clean[:, :32].ravel())[0, 1] > 0.75


def test_flicker_filter_is_identity_without_flicker():
    recording = simulate_recording(render_steady_pan(40), fps=173)
    assert np.array_equal(
        stack_event_rows(apply_filters(recording, Filters(flicker="auto")).read()), stack_event_rows(recording.read())
    )


def test_real_lamp_flicker_is_removed(data):
    recording = open_recording(data / "formats/rosbag/test_events_1.bag")
    before, after = recording.read(), apply_filters(recording, Filters(flicker="auto")).read()
    lit_wall, moving = (
        [((e.x >= left) & (e.x < right) & (e.y >= top) & (e.y < bottom)).sum() for e in (before, after)]
        for left, right, top, bottom in ((0, 90, 330, 480), (300, 410, 0, 240))
    )
    assert lit_wall[1] < 0.25 * lit_wall[0] and moving[1] > 0.75 * moving[0]


def test_crop_flip_and_downscale_apply_to_events_and_frames():
    recording = simulate_recording(render_steady_pan(5))
    filtered = apply_filters(recording, Filters(crop=(10, 4, 40, 30), flip="horizontal", downscale=2))

    def transform_image(image):
        return image[4:34, 10:50][:, ::-1].reshape(15, 2, 20, 2).sum((1, 3))

    assert np.array_equal(sum_polarities(filtered), transform_image(sum_polarities(recording)))
    assert np.abs(filtered.frames.load(3) - transform_image(recording.frames.load(3) / 4)).max() <= 0.5


@pytest.mark.parametrize("seed", range(4))
def test_filtered_window_equals_slice_of_full_read(seed):
    filtered = apply_filters(create_random_recording(20_000, start_us=-400_000, span_us=10**6, seed=seed), ALL_FILTERS)
    t0_us, t1_us = np.sort(np.random.default_rng(seed).integers(-400_000, 600_000, 2))
    assert len(filtered.read()) > 500
    assert np.array_equal(
        stack_event_rows(filtered.read(t0_us, t1_us)), stack_event_rows(filtered.read().slice_by_time(t0_us, t1_us))
    )


@pytest.mark.parametrize("chunk_size", [7, 400, 10**6])
def test_noise_filter_in_blocks_equals_one_pass(chunk_size, monkeypatch):
    monkeypatch.setattr("eventframes.pipelines.events.recording.CHUNK_EVENTS", chunk_size)
    parts = (
        create_random_recording(1500, start_us=start_us, span_us=170_000).read() for start_us in (-90_000, 649_000)
    )
    events = Events.join(parts)
    actual = apply_filters(Recording.create_from_events(events, 20, 12), Filters(noise_ms=2)).read()
    assert 500 < len(actual) < 2500 and np.array_equal(
        stack_event_rows(actual), stack_event_rows(events[find_correlated_events(events, 20, 12, 2000)])
    )


@pytest.mark.parametrize("filters", [Filters(noise_ms=0.02), Filters(flicker="auto"), Filters(True, "100", 3)])
def test_idle_time_adds_no_reads_and_changes_no_result(filters):
    burst = simulate_recording(render_half_static(12), has_random_reference=True, flicker=0.4, flicker_hz=100).read()

    def filter_with_gap(gap_us):
        first = Events.create([0], [0], [-gap_us], [1])
        recording, reads = Recording.create_from_events(Events.join([first, burst]), 96, 64), []

        def read_source(t0_us, t1_us):
            reads.append(t0_us)
            assert len(reads) < 100
            return recording.source(t0_us, t1_us)

        return stack_event_rows(
            apply_filters(replace(recording, source=read_source), filters).read().slice_by_time(0, 10**6)
        )

    expected = filter_with_gap(10**6)
    assert 0 < len(expected) < len(burst) and np.array_equal(filter_with_gap(365 * 86_400 * 10**6), expected)


def create_pixel_recording(t_us, polarity):
    """Events at (3, 2) of an otherwise silent sensor."""
    return Recording.create_from_events(
        Events.create(np.full(len(t_us), 3), np.full(len(t_us), 2), t_us, polarity), 8, 6
    )


@pytest.mark.parametrize(
    ("edge_count", "on_count", "off_count", "is_periodic"),
    [(200, 1, 1, True), (40, 5, 1, True), (40, 6, 4, False), (2, 12, 12, False)],
)
def test_blinking_led_is_not_a_hot_pixel(edge_count, on_count, off_count, is_periodic):
    rng = np.random.default_rng(0)
    gaps_us = np.resize([7000, 3000], edge_count) if is_periodic else rng.integers(2000, 30_000, edge_count)
    edges_us, counts = (
        gaps_us.cumsum() + rng.integers(100, size=edge_count),
        np.resize([on_count, off_count], edge_count),
    )
    t_us = np.concatenate([edge_us + 50 * np.arange(count) for edge_us, count in zip(edges_us, counts, strict=True)])
    recording = create_pixel_recording(t_us, np.resize([1, 0], edge_count).repeat(counts))
    assert len(apply_filters(recording, Filters(hot_pixels=True)).read()) == len(t_us)


@pytest.mark.parametrize("kind", ["periodic leak", "random polarity", "mostly ON", "alternating"])
def test_noisy_pixel_is_hot(kind):
    rng = np.random.default_rng(0)
    t_us = 1000 * np.arange(300) if kind == "periodic leak" else np.sort(rng.integers(10**6, size=300))
    on_fraction = {"periodic leak": 1, "random polarity": 0.5, "mostly ON": 0.8}.get(kind)
    polarity = np.arange(300) % 2 if on_fraction is None else (rng.random(300) < on_fraction).astype(int)
    assert np.argwhere(calibrate_sensor(create_pixel_recording(t_us, polarity)).hot_mask).tolist() == [[2, 3]]


@pytest.mark.parametrize("flip", FLIPS)
@pytest.mark.parametrize(
    ("crop", "downscale"), [(None, 1), ((1, 2, 15, 8), 1), ((2, 3, 14, 9), 2), ((1, 1, 18, 11), 3)]
)
def test_events_keep_their_bayer_color(crop, flip, downscale):
    y, x = np.mgrid[:12, :20].reshape(2, -1)
    recording = Recording.create_from_events(Events.create(x, y, np.arange(240), np.ones(240, int)), 20, 12)
    filtered = apply_filters(
        replace(recording, bayer_pattern="GRBG"), Filters(crop=crop, flip=flip, downscale=downscale)
    )
    events = filtered.read()
    expected = np.array(list("GRBG"))[y % 2 * 2 + x % 2][events.t_us]
    assert np.array_equal(np.array(list(filtered.bayer_pattern))[events.y % 2 * 2 + events.x % 2], expected)
    assert len(events) == (crop[2] * crop[3] if crop else 240)
    assert (events.x.max() + 1, events.y.max() + 1) == (filtered.width, filtered.height)


@pytest.mark.parametrize(
    ("frame_size", "filters", "transform"),
    [
        ((40, 24), Filters(crop=(2, 1, 10, 6), flip="vertical"), lambda image: image[2:14, 4:24][::-1]),
        ((10, 6), Filters(crop=(2, 1, 10, 6), flip="horizontal"), lambda image: image[:, ::-1]),
        ((24, 24), Filters(crop=(2, 0, 12, 12)), lambda image: image),
        ((20, 12), Filters(downscale=2), lambda image: image.reshape(6, 2, 10, 2).mean((1, 3))),
        ((10, 6), Filters(downscale=2), lambda image: image),
    ],
)
def test_external_frames_get_the_events_geometry(frame_size, filters, transform):
    image = np.random.default_rng(0).random(frame_size[::-1], np.float32)
    frame_count = Frames(np.array([0]), lambda index: image)
    actual = reframe_external_frames(frame_count, filters, apply_filters(create_random_recording(), filters)).load(0)
    assert actual == pytest.approx(transform(image))


def test_filters_accept_empty_recording():
    empty = replace(create_random_recording(), source=lambda t0_us, t1_us: iter(()))
    assert len(apply_filters(empty, replace(ALL_FILTERS, flicker="auto")).read()) == 0


@pytest.mark.parametrize("text", ["1,2,30,40", " 1, 2, 30, 40 ", "(1 2 30 40)", "1;2;30X40", "[1\t2\t30×40]\r\n"])
def test_parse_crop_accepts_common_separators(text):
    assert parse_crop(text) == (1, 2, 30, 40)


@pytest.mark.parametrize(("text", "cause"), [("1,2,3", "is not x, y"), ("1.5,2,3,4", "whole"), ("10,0,11,5", "20×12")])
def test_invalid_crop_is_rejected(text, cause):
    with pytest.raises(InputError, match=cause):
        apply_filters(create_random_recording(), Filters(crop=parse_crop(text)))


def test_trigger_times_from_edges_and_pulses():
    triggers = Triggers(
        np.array([5, 10, 12, 30, 50, 90, 95]), np.uint8([0, 0, 3, 0, 0, 0, 0]), np.uint8([0, 1, 1, 0, 1, 0, 1])
    )
    recording = replace(create_random_recording(), triggers=triggers)
    assert get_trigger_times(recording, "falling", 0)[0].tolist() == [5, 30, 90]
    assert [part.tolist() for part in get_trigger_times(recording, "high pulse", 0)] == [[20, 70], [20, 40]]
    with pytest.raises(InputError, match="channels: 0, 3"):
        get_trigger_times(recording, "rising")
