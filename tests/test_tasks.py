"""The public Python API."""

import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from synthetic_scenes import select_keyframes, simulate_color_pan, stack_event_rows

import eventframes
from eventframes import (
    FrameSchedule,
    FrameTiming,
    GuidanceOptions,
    HdrOptions,
    InputError,
    InputWarning,
    KeyframeOptions,
    MetricOptions,
    ModelOptions,
    OutputOptions,
    ReadOptions,
    SamplingOptions,
    SvdOptions,
    VideoOptions,
    open_recording,
)
from eventframes.pipelines.core.assets import COMPACT_WEIGHTS
from eventframes.pipelines.diffusion.samplers import SAMPLERS
from eventframes.pipelines.nn.devices import PRECISIONS
from eventframes.pipelines.tasks import options as task_options
from eventframes.pipelines.tasks.model_cache import get_cached_model
from eventframes.pipelines.tasks.video import resolve_guidance

X, Y, T, P = np.array([[0, 3, 1], [2, 0, 1], [1000, 2000, 5000], [1, 0, 1]])
SIZE = ReadOptions(size=(4, 3))


@pytest.fixture(scope="module")
def recording():
    return select_keyframes(simulate_color_pan(9, 48, 32), [4, 8])


def create_structured_array(**fields):
    return np.rec.fromarrays(list(fields.values()), names=list(fields)).view(np.ndarray)


def test_import_is_lazy_and_options_need_no_torch():
    code = """
import sys, eventframes
assert not [name for name in sys.modules if name.startswith(("numpy", "eventframes."))]
eventframes.VideoOptions(), eventframes.HdrOptions(), eventframes.open_recording, eventframes.reconstruct_video
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_export_resolves():
    assert [getattr(eventframes, name).__name__ for name in eventframes.__all__] == eventframes.__all__
    assert not hasattr(eventframes, "NODE_CLASS_MAPPINGS")


def test_choices_match_their_implementations():
    assert set(task_options.SOLVERS) == set(SAMPLERS) and set(task_options.PRECISIONS) == {"auto", *PRECISIONS}


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        (create_structured_array(x=X, y=Y, t=T, p=P.astype(bool)), {}),  # tonic
        (create_structured_array(x=X.astype("u2"), y=Y.astype("u2"), p=P.astype("i2"), t=T), {}),  # Metavision
        (create_structured_array(timestamp=T, x=X, y=Y, polarity=2 * P - 1), {}),
        ({"t_ms": T // 1000, "x": X, "y": Y, "p": P}, {}),
        ((X, Y, T, P), {}),
        ([X.tolist(), Y.tolist(), T / 1e6, P], {"time_unit": "s"}),
        ((X, Y, 1000 * T + 999, 1 - P), {"time_unit": "ns", "invert_polarity": True}),
        (np.stack([T, X, Y, P], axis=1), {"columns": "t,x,y,p"}),
    ],
)
def test_arrays_open_as_a_recording(source, settings):
    recording = open_recording(source, replace(SIZE, **settings))
    assert np.array_equal(stack_event_rows(recording.read()), np.stack([T, X, Y, P], axis=1))
    assert (recording.width, recording.height, recording.notes) == (4, 3, ())


def test_arrays_are_copied_sorted_and_sized_with_warnings():
    x, y, t, p = X.astype(np.uint16), Y.astype(np.uint16), T.copy(), P.astype(np.uint8)
    recording = open_recording((x, y, t, p), SIZE)
    x[:] = 9999
    assert np.array_equal(recording.read().x, X)
    with pytest.warns(InputWarning) as caught:
        recording = open_recording((X[::-1], Y[::-1], T[::-1], P[::-1]))
    assert np.array_equal(recording.read().x, X) and (recording.width, recording.height) == (4, 3)
    assert "4×3" in str(caught[0].message) and "sorted" in str(caught[1].message)


@pytest.mark.parametrize(
    ("source", "settings", "cause"),
    [
        (create_structured_array(x=X, t=T, p=P), {}, "3 columns named x, t, p"),
        (np.stack([T, X, Y, P], axis=1), {}, "set ReadOptions.columns"),
        (T, {}, "one row per event"),
        (None, {}, "not NoneType"),
        ((X, Y, T / 1e6, P), {}, "time_unit"),
        ((X, Y, T * np.nan, P), {"time_unit": "s"}, "out of range"),
        ((X, Y, T * 10**12, P), {"time_unit": "s"}, "out of range"),
        ({"t_ms": T, "x": X, "y": Y, "p": P}, {"time_unit": "us"}, "conflicts"),
        ((X, Y[:2], T, P), {}, "differ in length"),
        ((X - 1, Y, T, P), {}, "x must be from 0"),
        ((X + 1, Y, T, P), {}, "4×3"),
        (([], [], [], []), {}, "no events"),
        ((X, Y, T, P), {"stream": "left"}, "stream='left'"),
    ],
)
def test_invalid_arrays_are_rejected(source, settings, cause):
    with pytest.raises(InputError, match=cause):
        open_recording(source, replace(SIZE, **settings))


@pytest.mark.parametrize(
    ("options_type", "values", "cause"),
    [
        (SamplingOptions, {"cfg": 0}, "cfg must be from 0.01 to 20, not 0"),
        (SamplingOptions, {"steps": 1.5}, "steps must be an integer"),
        (SamplingOptions, {"seed": None}, "seed must be an integer"),
        (SamplingOptions, {"solver": "heun"}, "euler, dpmpp_2m"),
        (FrameSchedule, {"fps": float("nan")}, "fps must be from"),
        (FrameSchedule, {"fps": 30, "times_us": [1]}, "fps and times_us cannot be combined"),
        (FrameTiming, {"fps": 30, "trigger_edge": "rising"}, "cannot be combined"),
        (ModelOptions, {"weights": "a.safetensors", "svd": SvdOptions()}, "not for SVD"),
        (VideoOptions, {"schedule": 30}, "must be a FrameSchedule"),
        (VideoOptions, {"color": "off"}, "True or False"),
        (VideoOptions, {"causal": True, "keyframes": KeyframeOptions(deblur=True)}, "later events"),
        (HdrOptions, {"sampling": SamplingOptions(cfg=2)}, "not to HDR"),
    ],
)
def test_invalid_options_are_rejected(options_type, values, cause):
    with pytest.raises(InputError, match=cause):
        options_type(**values)


def test_options_are_picklable_values():
    options = VideoOptions(schedule=FrameSchedule(times_us=np.arange(3)), model=ModelOptions(weights="a.safetensors"))
    assert {pickle.loads(pickle.dumps(options))} == {options} and options.model.weights.suffix == ".safetensors"


def test_video_is_validated_eagerly_and_computed_lazily(recording):
    with pytest.raises(InputError, match="steps=2"):
        eventframes.reconstruct_video(recording, VideoOptions(sampling=SamplingOptions(steps=2)))
    with pytest.raises(InputError, match="not to reconstruct_video"):
        eventframes.reconstruct_video(recording, VideoOptions(keyframes=KeyframeOptions(stride=2)))
    fractions = []
    video = eventframes.reconstruct_video(
        recording, VideoOptions(schedule=FrameSchedule(fps=50)), on_progress=fractions.append
    )
    assert not fractions and video.size == (48, 32)
    assert np.shape(first := list(video)) == (4, 32, 48, 3) and fractions[-1] == pytest.approx(1)
    assert np.array_equal(first, list(video))


def test_warnings_precede_the_job_and_stay_on_the_result(recording):
    outside = replace(recording.frames.select_frames([0, 1, 1]), t_us=np.array([40_000, 80_000, 120_000]))
    with pytest.warns(InputWarning, match="1 of 3 frames"):
        video = eventframes.interpolate_video(recording, keyframes=outside)
    assert len(video) == 5 and any("1 of 3 frames" in message for message in video.warnings)


def test_guidance_strength_follows_the_model(model):
    scale = replace(model.guidance, default_strength=0.25, keyframe_strength=0.5)
    stub = type("Model", (), {"guidance": scale})
    cases = [({}, False), ({}, True), ({"causal": True}, True), ({"guidance": GuidanceOptions(strength=2)}, True)]
    strengths = [
        resolve_guidance(stub, VideoOptions(**values), has_keyframes).strength for values, has_keyframes in cases
    ]
    assert strengths == [0.25, 0.5, 0, 2]


def test_save_replaces_no_input_or_foreign_file(recording, tmp_path):
    eventframes.interpolate_video(recording, VideoOptions(schedule=FrameSchedule(factor=1))).save(tmp_path / "a.mp4")
    video = eventframes.predict_video(recording, keyframes=tmp_path / "a.mp4")
    (tmp_path / "text.mp4").write_text("text")
    for name, cause in (("a.mp4", "is the input too"), ("text.mp4", "is not an MP4")):
        with pytest.raises(InputError, match=cause):
            video.save(tmp_path / name)
    eventframes.save_recording(recording, tmp_path / "a.h5")
    with pytest.raises(InputError, match="existing recording"):
        eventframes.save_recording(recording, tmp_path / "a.h5")
    eventframes.save_recording(recording.excerpt(0.05), tmp_path / "a.h5", OutputOptions(overwrite=True))
    assert len(open_recording(tmp_path / "a.h5").frames) == 1


def test_metrics_pair_by_time_or_by_index():
    images = np.float32([np.full((16, 16), level) for level in (0.1, 0.2, 0.5)])
    result = eventframes.Frames(np.array([10, 20, 30]), images.__getitem__)
    reference = eventframes.Frames(np.array([21, 30, 99]), lambda index: images[0])
    assert eventframes.compute_metrics(result, reference).mse == pytest.approx((0.1**2 + 0.4**2) / 2)
    metrics = eventframes.compute_metrics(result, reference, MetricOptions(excluded_times_us=(30,)))
    assert (metrics.frame_count, metrics.excluded_count, metrics.mse) == (1, 1, pytest.approx(0.01))
    assert eventframes.compute_metrics(images, images[::-1]).mse == pytest.approx(2 * 0.4**2 / 3)
    with pytest.raises(InputError, match="3 results for 2 reference frames"):
        eventframes.compute_metrics(result, images[:2])


def test_cached_model_is_reloaded_when_its_file_changes(tmp_path):
    options = ModelOptions(weights=shutil.copy(COMPACT_WEIGHTS, tmp_path / "weights.safetensors"))

    def load_size(options):
        return [options.weights.stat().st_size]

    assert get_cached_model(load_size, options) is get_cached_model(load_size, replace(options))
    options.weights.write_bytes(b"x")
    assert get_cached_model(load_size, options) == [1]
