"""Interpolation and prediction with the built-in weights, on scenes that they were not trained on."""

import gc
from dataclasses import replace

import numpy as np
import pytest
import torch
from synthetic_scenes import (
    compute_mse,
    render_pan,
    render_red_disk,
    render_steady_pan,
    select_keyframes,
    simulate_recording,
    tint_image,
)

from eventframes.pipelines.core.pixel_formats import compute_luma, convert_to_float, convert_to_uint8
from eventframes.pipelines.errors import InputError
from eventframes.pipelines.evaluation.baselines import integrate_events
from eventframes.pipelines.evaluation.protocols import create_evaluation_case
from eventframes.pipelines.evaluation.report import evaluate_methods
from eventframes.pipelines.events.recording import Events, Frames, Recording
from eventframes.pipelines.events.voxels import voxelize
from eventframes.pipelines.formats.recordings import open_recording
from eventframes.pipelines.metrics.scorer import Scorer
from eventframes.pipelines.video.compact import CompactModel
from eventframes.pipelines.video.guidance import ResidualGuidance
from eventframes.pipelines.video.modulation import KeyframeModulator
from eventframes.pipelines.video.sampling import sample_video
from eventframes.pipelines.video.schedule import OVERLAP
from eventframes.pipelines.video.tracking.propagation import Snapshot


def sample_frames(model, recording, times_us, **settings):
    guides = [ResidualGuidance(), KeyframeModulator(recording.frames, **settings)]
    return sample_video(model, voxelize(recording, times_us=times_us), guides=guides)


def render_frames(*arguments, **settings):
    return np.stack(list(sample_frames(*arguments, **settings)))


def evaluate_protocol(model, path, protocol, **others):
    recording = open_recording(path)
    case = create_evaluation_case(recording, recording.frames, protocol)

    def render_case(case):
        return render_frames(
            model, replace(case.events, frames=case.keyframes), case.reference_frames.t_us, predict=case.predict
        )

    return evaluate_methods(case, {"model": render_case, **others}, Scorer(model.device)).scores


@pytest.fixture(scope="module")
def disk():
    images = render_red_disk(pan=1.5)
    return simulate_recording(images), np.stack(images)


@pytest.fixture(scope="module")
def long_pan():
    images = [tint_image(image, (1.3, 0.9, 0.7)) for image in render_steady_pan(100)]
    return simulate_recording(images), np.stack(images)


@pytest.mark.parametrize(
    ("protocol", "mse", "ssim"), [("vfi4", 0.00078, 0.915), ("vfi11", 0.00131, 0.888), ("predict", 0.00385, 0.828)]
)
def test_public_clips_reach_the_stated_quality(model, data, protocol, mse, ssim):
    clip_scores = [
        evaluate_protocol(model, data / f"clips/unie2f_{name}.h5", protocol)["model"] for name in ("bull", "horse")
    ]
    assert (
        np.mean([each["mse"] for each in clip_scores]) <= mse
        and np.mean([each["ssim"] for each in clip_scores]) >= ssim
    )


@pytest.mark.parametrize("protocol", ["vfi4", "vfi11", "predict"])
@pytest.mark.parametrize("name", ["real_davis240_board", "real_davis240_shake", "real_davis346_street"])
def test_real_recordings_beat_event_integration(model, data, name, protocol):
    actual, plain = evaluate_protocol(model, data / f"clips/{name}.h5", protocol, plain=integrate_events).values()
    assert actual["mse"] < plain["mse"] and actual["ssim"] > plain["ssim"]


@pytest.mark.parametrize("predict", [False, True])
def test_color_moves_with_its_object_and_leaves_no_ghost(model, disk, predict):
    recording, reference = disk
    frame = render_frames(model, select_keyframes(recording, [0, 12]), recording.frames.t_us, predict=predict)[8]
    redness, expected_redness = (each[..., 0] - each[..., 1] for each in (frame, reference[8]))
    assert redness[33:47, 50:64].mean() > 0.7 * expected_redness[33:47, 50:64].mean() > 0.2
    # The disk's position in the first keyframe, that position after the pan, and the disk's future position.
    assert max(redness[32:48, columns].mean() for columns in (slice(18, 32), slice(6, 20), slice(78, 87))) < 0


def test_keyframes_at_any_times_are_reproduced_exactly(model, disk):
    recording, reference = disk
    keys = [1, 2, 7, 11]
    times_us = np.sort([*recording.frames.t_us, 70_000, 70_001, 33_333])
    frames = render_frames(model, select_keyframes(recording, keys), times_us)
    for key in keys:
        same = frames[times_us == recording.frames.t_us[key]]
        assert len(same) and (same == convert_to_float(recording.frames.load(key))).all()
    assert compute_mse(frames[np.searchsorted(times_us, recording.frames.t_us)], reference) < 0.1 * reference.var()


def test_prediction_never_sees_a_later_keyframe(model, disk):
    recording, times_us = select_keyframes(disk[0], [2, 8]), disk[0].frames.t_us[:8]
    images = [recording.frames.load(0), 255 - recording.frames.load(1)]
    corrupted = replace(recording, frames=Frames(recording.frames.t_us, images.__getitem__))
    original, other = (
        render_frames(model, each, times_us, predict=True, check=False) for each in (recording, corrupted)
    )
    assert np.array_equal(original, other)
    assert np.ptp(original[0], axis=-1).max() < 1e-6 < np.ptp(original[3], axis=-1).mean()


@pytest.mark.parametrize("threshold", [0.08, 0.2, 0.45])
@pytest.mark.parametrize("keys", [[0], [0, 12]])
def test_the_contrast_threshold_need_not_be_known(model, threshold, keys):
    images = render_steady_pan(13)
    recording = simulate_recording(images, threshold=threshold)
    assert compute_mse(
        render_frames(model, select_keyframes(recording, keys), recording.frames.t_us)[..., 0], images
    ) < 0.08 * np.var(images)


def test_a_factor_of_1000_is_smooth_and_agrees_with_a_factor_of_4(model):
    recording = select_keyframes(simulate_recording(render_steady_pan(5, 48, 32)), [0, 4])
    coarse, fine = (
        render_frames(model, recording, voxelize(recording, times_us=recording.frames.t_us, factor=factor).times_us)
        for factor in (4, 1000)
    )
    assert len(fine) == 1001 and compute_mse(fine[::250], coarse) < 0.02 * coarse.var()
    assert np.abs(np.diff(fine, axis=0)).mean((1, 2, 3)).max() < 0.1 * np.abs(np.diff(coarse, axis=0)).mean()


@pytest.mark.parametrize("keys", [[0], [0, 99], range(0, 100, 11)])
def test_chunks_join_without_a_jump(model, long_pan, keys):
    recording, reference = long_pan
    errors = render_frames(model, select_keyframes(recording, keys), recording.frames.t_us) - reference
    jumps = np.abs(np.diff(errors, axis=0)).mean((1, 2, 3))
    starts = 97 * np.arange(1, 6) // 6
    joins = np.add.outer(starts, np.arange(-1, OVERLAP)).ravel()
    assert jumps[joins].mean() < 1.1 * jumps[np.add.outer(joins, [-4, 4])].mean() and jumps.max() < 2.5 * np.median(
        jumps
    )
    assert np.mean(compute_luma(errors[60]) ** 2) < 0.5 * compute_luma(reference[60]).var()


@pytest.mark.parametrize("keys", [[0], [0, 99], range(0, 100, 3)])
def test_the_snapshot_count_does_not_grow_with_the_length(model, long_pan, keys, monkeypatch):
    monkeypatch.setattr("eventframes.pipelines.video.tracking.tracker._MAX_BACKWARD_STEPS", 12)
    recording = long_pan[0]
    snapshot_counts = [
        sum(type(each) is Snapshot for each in gc.get_objects())
        for index, _ in enumerate(sample_frames(model, select_keyframes(recording, keys), recording.frames.t_us))
        if index % 30 == 5
    ]
    assert 0 < max(snapshot_counts) <= 42


def test_a_prediction_is_constant_during_a_ten_second_pause(model):
    images = [tint_image(each, (1.3, 0.9, 0.7)) for each in render_pan([(5 + k, 30 + k / 2) for k in range(9)], 64, 48)]
    recording = replace(select_keyframes(simulate_recording(images), [0]), end_us=10_000_000)
    frames = render_frames(model, recording, np.arange(0, 10_000_000, 100_000), predict=True)
    assert np.abs(frames[-1] - frames[8]).max() < 1e-6
    assert compute_mse(frames[-1], images[-1]) < 0.1 * np.var(images)


def test_a_static_background_keeps_the_keyframes_own_pixels(model):
    images = render_red_disk()
    recording = simulate_recording(images, "davis")
    frames = render_frames(model, select_keyframes(recording, [0]), recording.frames.t_us, predict=True)
    assert np.abs(frames[:, :16] - convert_to_float(recording.frames.load(0))[:16]).mean() < 1 / 255


def test_a_burst_of_100_million_events_a_second_overflows_no_count(model):
    rng, count = np.random.default_rng(0), 400_000
    x, y = rng.integers(20, 100, (2, count))
    x[::4], y[::4] = 50, 50
    frames = Frames(np.array([0]), np.full((1, 128, 128), 40, np.uint8).__getitem__)
    recording = Recording.create_from_events(
        Events.create(x, y, np.arange(count) // 100, np.ones(count)), 128, 128, frames=frames
    )
    counts = voxelize(recording, correct_sensor=False).compute_counts(np.array([0, 4000]), bins=1)
    assert counts.sum(dtype=np.float64) == count and counts.max() > 2**16
    (frame,) = render_frames(model, recording, [3999], predict=True)
    assert frame[30:90, 30:90].mean() > 0.3 and np.abs(frame[116:, 116:] - 40 / 255).mean() < 0.03


def test_larger_keyframes_give_their_own_size_and_their_detail(model):
    rng = np.random.default_rng(0)
    grain = np.kron(rng.normal(0, 0.04, (80 * 3, 300, 1)), np.ones((1, 2, 1))).astype(np.float32)
    large = [np.clip(each + grain[:, 6 * k : 6 * k + 384], 0, 1) for k, each in enumerate(render_red_disk(5, -2, 2, 3))]
    recording = simulate_recording([each.reshape(80, 3, 128, 3, 3).mean((1, 3)) for each in large])
    sharp = replace(recording, frames=Frames(recording.frames.t_us, lambda k: convert_to_uint8(large[k])))
    frames, small = (
        render_frames(model, select_keyframes(each, [0, 4]), recording.frames.t_us) for each in (sharp, recording)
    )
    assert np.array_equal(frames[4], convert_to_float(convert_to_uint8(large[4])))
    upsampled = torch.nn.functional.interpolate(torch.tensor(small).movedim(-1, 1), scale_factor=3, mode="bicubic")
    assert compute_mse(frames[2], large[2]) < 0.7 * compute_mse(upsampled[2].movedim(0, -1), large[2])


@pytest.mark.parametrize(("width", "height"), [(1, 1), (5, 3), (67, 35)])
@pytest.mark.parametrize(("mode", "max_error"), [("tracked", 0.4), ("paper", 0.8)])
def test_any_size(model, width, height, mode, max_error):
    images = np.stack(render_pan([(5 + k, 30 + k / 2) for k in range(24)], width, height))
    # The rising brightness gives even a single pixel a signal to reproduce.
    images *= np.linspace(0.6, 1, 24, dtype=np.float32)[:, None, None]
    recording = simulate_recording(list(images), threshold=0.1)
    keyframes = Frames(recording.frames.t_us, (65_535 * images).astype(np.uint16).__getitem__).select_frames([0, 23])
    frames = render_frames(model, replace(recording, frames=keyframes), recording.frames.t_us[1:-1], mode=mode)
    assert frames.shape == (22, height, width, 3)
    assert compute_mse(frames, images[1:-1, ..., None]) < max_error * images[1:-1].var()


def test_tracking_helps_a_model_that_cannot_condition_on_keyframes(model, disk):
    class Unconditioned(CompactModel):
        supports_keyframes = False
        defaults = replace(model.defaults, sigma_max=20.0)

        def prepare_condition(self, chunk):
            return super().prepare_condition(replace(chunk, propagated=None))

    recording, reference = disk
    alone = np.stack(list(sample_video(model, voxelize(recording, times_us=recording.frames.t_us))))
    tracked, paper = (
        render_frames(
            Unconditioned(model.module), select_keyframes(recording, [0, 12]), recording.frames.t_us, mode=mode
        )
        for mode in ("tracked", "paper")
    )
    assert compute_mse(tracked, reference) < 0.5 * compute_mse(paper, reference) and compute_mse(
        paper, reference
    ) < compute_mse(alone, reference)


def test_two_sets_of_keyframes_and_keyframes_of_two_sizes_are_rejected(model, disk):
    recording = disk[0]
    with pytest.raises(InputError, match="two sets of keyframes"):
        next(sample_video(model, voxelize(recording), guides=[KeyframeModulator(recording.frames)] * 2))
    images = [recording.frames.load(0), recording.frames.load(12)[::2, ::2]]
    with pytest.raises(InputError, match="is not 128×80 like the first"):
        render_frames(model, replace(recording, frames=Frames(np.array([0, 120_000]), images.__getitem__)), [50_000])
