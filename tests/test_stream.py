"""Streaming and causal rendering."""

import gc
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from synthetic_scenes import compute_mse, render_red_disk, render_steady_pan, select_keyframes, simulate_recording

from eventframes.pipelines.core.pixel_formats import convert_to_float
from eventframes.pipelines.errors import InputError
from eventframes.pipelines.events.recording import Events, Recording
from eventframes.pipelines.events.voxels import voxelize
from eventframes.pipelines.formats.writer import write_recording
from eventframes.pipelines.media.sequences import open_frames
from eventframes.pipelines.video.modulation import KeyframeModulator
from eventframes.pipelines.video.sampling import sample_video
from eventframes.pipelines.video.stream import VideoStream


@pytest.fixture(scope="module")
def recording():
    """13 color frames 10 ms apart, with hot pixels."""
    return simulate_recording(render_red_disk(pan=1.5), "davis", hot_share=0.01, hot_hz=500)


def run_stream(model, recording, boundaries_us, fps=200, keyframe_indices=(), **settings):
    """Return each frame with the boundary at which it was returned. A keyframe arrives with the permitted delay."""
    stream = VideoStream(recording.width, recording.height, fps, model=model, **settings)
    keyframes, results = list(keyframe_indices), []
    stream.advance_to(0)
    for start_us, end_us in pairwise([0, *boundaries_us]):
        while keyframes and recording.frames.t_us[keyframes[0]] + settings.get("keyframe_delay_us", 0) <= end_us:
            stream.push_keyframe(recording.frames.load(keyframes[0]), recording.frames.t_us[keyframes.pop(0)])
        frames = stream.push_events(recording.read(start_us, end_us)) + stream.advance_to(end_us)
        results += [(frame, end_us) for frame in frames]
    return results + [(frame, None) for frame in stream.close()]


@pytest.mark.parametrize(
    "settings", [{}, {"lookahead_us": 22_000}, {"lookahead_us": 45_000, "keyframe_delay_us": 7000}]
)
def test_frames_arrive_within_the_latency_and_do_not_depend_on_the_batching(model, recording, settings):
    single_batch, small_batches = (
        run_stream(model, recording, boundaries_us, keyframe_indices=[0, 4, 8], **settings)
        for boundaries_us in ([120_000], range(500, 120_001, 500))
    )
    assert [frame.t_us for frame, _ in small_batches] == list(range(5000, 120_001, 5000))
    assert all(torch.equal(a.image, b.image) for (a, _), (b, _) in zip(single_batch, small_batches, strict=True))
    delays_us = [(120_000 if end_us is None else end_us) - frame.t_us for frame, end_us in small_batches]
    assert max(delays_us) <= sum(settings.values())
    expected = convert_to_float(np.stack(list(recording.frames)))
    assert np.array_equal(small_batches[7][0].image, expected[4])
    assert (
        compute_mse(torch.stack([frame.image for frame, _ in small_batches[1::2]]), expected[1:]) < 0.1 * expected.var()
    )


def test_lookahead_to_the_next_keyframe_lowers_the_error(model, recording):
    expected = convert_to_float(np.stack(list(recording.frames)[1:]))
    causal, interpolated = (
        compute_mse(
            [frame.image for frame, _ in run_stream(model, recording, [120_000], 100, [0, 6, 12], **each)], expected
        )
        for each in ({}, {"lookahead_us": 60_000})
    )
    assert interpolated < 0.8 * causal


def test_a_stream_without_lookahead_equals_causal_sampling(model, recording):
    frames = [frame for frame, _ in run_stream(model, recording, range(7000, 120_001, 7000))]
    voxels = voxelize(replace(recording, start_us=0), times_us=[frame.t_us for frame in frames], causal=True)
    assert all(torch.equal(a.image, b) for a, b in zip(frames, sample_video(model, voxels), strict=True))


@pytest.mark.parametrize("lookahead_us", [0, 10**9])
def test_memory_does_not_grow_with_the_length_of_the_stream(model, lookahead_us):
    events = simulate_recording(render_steady_pan(21, 32, 32)).read()
    stream, counts = VideoStream(32, 32, 100, model=model, lookahead_us=lookahead_us), []
    for index in range(8):
        stream.push_events(replace(events, t_us=events.t_us + 200_001 * index))
        if index in (3, 7):
            gc.collect()
            counts.append(sum(type(each) is torch.Tensor for each in gc.get_objects()))
    assert counts[1] <= counts[0] + 10


def test_a_stream_copies_its_input(model, recording):
    stream, events = VideoStream(recording.width, recording.height, 10, model=model), recording.read()
    stream.push_events(events[: len(events) // 2])
    expected = VideoStream(recording.width, recording.height, 10, model=model).push_events(events)
    events.p[: len(events) // 2] = 0
    assert torch.equal(stream.push_events(events[len(events) // 2 :])[0].image, expected[0].image)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda stream: stream.push_events(Events.create([1], [1], [5], [1])), "earlier than the previous input"),
        (lambda stream: stream.push_events(Events.create([8], [1], [30_000], [1])), "inside the 8×4 sensor"),
        (lambda stream: stream.push_events(Events.create([1, 1], [1, 1], [40_000, 30_000], [1, 1])), "sorted by time"),
        (lambda stream: stream.advance_to(10**12), "over 1,000 frames"),
        (lambda stream: stream.push_keyframe(np.zeros((4, 8), np.uint8), 15_000), "increase keyframe_delay_us"),
        (lambda stream: stream.push_keyframe(np.zeros((8, 4), np.uint8), 30_000), "aspect ratio"),
        (lambda stream: (stream.close(), stream.advance_to(30_000)), "closed"),
        (lambda stream: VideoStream(8, 4, 0), "fps=0"),
    ],
)
def test_invalid_stream_input_is_rejected(model, call, cause):
    stream = VideoStream(8, 4, 100, model=model)
    assert len(stream.push_events(Events.create([1, 2], [1, 1], [0, 20_000], [1, 0]))) == 2
    with pytest.raises(InputError, match=cause):
        call(stream)


def corrupt_events_after(recording, t_us):
    """Invert the later events, and add a pixel that becomes hot only then."""
    early, late = recording.read(None, t_us), recording.read(t_us)
    hot = Events.create(*np.broadcast_arrays(40, 40, np.arange(t_us, recording.end_us, 5), 1))
    events = Events.join([early, replace(late, p=1 - late.p), hot])
    return Recording.create_from_events(events, recording.width, recording.height, frames=recording.frames)


@pytest.mark.parametrize("has_keyframe", [False, True])
@pytest.mark.parametrize("period_us", [700, 20_000])
def test_a_causal_frame_depends_on_no_later_event(model, recording, has_keyframe, period_us):
    times_us = np.arange(period_us, 100_001, period_us)
    guides = [KeyframeModulator(recording.frames.select_frames([0]), predict=True, check=False)] * has_keyframe
    count = len(times_us) * 3 // 5
    original, corrupted = (
        torch.stack(list(sample_video(model, voxelize(each, times_us=times_us, causal=True), guides=guides)))
        for each in (recording, corrupt_events_after(recording, times_us[count - 1]))
    )
    assert torch.equal(original[:count], corrupted[:count]) and not torch.equal(original[count], corrupted[count])


def test_the_causal_flag_reaches_the_sampler_and_rejects_look_ahead(
    run_command, run_failing_command, recording, tmp_path
):
    for name, each in (("a", recording), ("b", corrupt_events_after(recording, 60_000))):
        write_recording(select_keyframes(each, [0, 12]), tmp_path / f"{name}.h5")
        for flags in ([], ["--causal"]):
            run_command(
                "reconstruct", tmp_path / f"{name}.h5", "--fps", 50, "-o", tmp_path / f"{name}{len(flags)}", *flags
            )
    frames = {name: open_frames(tmp_path / name).load(1) for name in ("a0", "b0", "a1", "b1")}
    assert np.array_equal(frames["a1"], frames["b1"]) and not np.array_equal(frames["a0"], frames["b0"])
    arguments = tmp_path / "a.h5", "--causal", "-o", tmp_path / "out"
    assert "causal cannot be combined with interpolation" in run_failing_command("interpolate", *arguments)
    assert "--noise-ms" in run_failing_command("predict", *arguments, "--noise-ms", 1)
    assert "residual guidance" in run_failing_command("predict", *arguments, "--guidance", 1)
