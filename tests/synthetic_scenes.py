"""Small synthetic scenes and recordings with known reference results."""

from dataclasses import replace

import numpy as np
import torch
from PIL import Image

from eventframes.pipelines.core.pixel_formats import compute_luma, convert_to_float
from eventframes.pipelines.events.recording import Events, Recording
from eventframes.pipelines.events.sensor import PRESETS
from eventframes.pipelines.events.simulator import add_timestamps, materialize_recording, simulate
from eventframes.pipelines.events.voxels import voxelize
from eventframes.pipelines.metrics.ssim import compute_ssim
from eventframes.pipelines.video.sampling import sample_video


def create_texture(width=400, height=200, seed=0):
    """Blobs of several sizes, with edges."""
    rng = np.random.default_rng(seed)
    layers = [
        Image.fromarray(rng.random((height // cell_size, width // cell_size), np.float32)) for cell_size in (6, 14, 30)
    ]
    smooth = [np.asarray(layer.resize((width, height), Image.Resampling.BICUBIC)) for layer in layers]
    return np.clip(0.08 + sum(0.25 / (1 + np.exp(-25 * (layer - 0.5))) for layer in smooth), 0, 1).astype(np.float32)


def render_pan(offsets, width=96, height=64):
    """Crop the texture at each (x, y) of `offsets`."""
    texture = Image.fromarray(create_texture(max(400, width + 100), max(200, height + 60)))
    return [np.asarray(texture.resize((width, height), box=(x, y, x + width, y + height))) for x, y in offsets]


def render_steady_pan(frame_count=30, width=96, height=64):
    return render_pan([(5 + 1.7 * k, 30 + 20 * np.sin(k / 9)) for k in range(frame_count)], width, height)


def simulate_recording(images, preset="ideal", fps=100, seed=0, **settings):
    return materialize_recording(
        simulate(lambda: add_timestamps(images, fps), replace(PRESETS[preset], **settings), seed)
    )


def tint_image(image, color):
    """RGB with about the image's brightness."""
    return np.clip(image[..., None] * np.float32(color), 0, 1)


def render_red_disk(frame_count=13, speed=4.0, pan=0.0, scale=1):
    """A red disk crossing a green background, in color. With `scale`, the same view has that many times the pixels."""
    width, height = 128 * scale, 80 * scale
    background, (y, x) = Image.fromarray(create_texture()), (np.mgrid[:height, :width] + 0.5) / scale
    images = []
    for k in range(frame_count):
        view = np.asarray(background.resize((width, height), box=(20 + pan * k, 40, 148 + pan * k, 120)))
        u, v = x - 25 - speed * k, y - 40
        disk = tint_image((0.25 + 0.12 * np.sin(u / 2) * np.sin(v / 2.5)).astype(np.float32), (2.3, 0.45, 0.45))
        alpha = np.clip((15 - np.hypot(u, v)) * scale, 0, 1)[..., None]
        images.append((disk * alpha + tint_image(0.3 + 0.6 * view, (0.7, 1.2, 0.7)) * (1 - alpha)).astype(np.float32))
    return images


def simulate_color_pan(frame_count, width=24, height=20):
    """A pan in color."""
    return simulate_recording(
        [tint_image(image, (1.2, 0.9, 0.7)) for image in render_steady_pan(frame_count, width, height)]
    )


def select_keyframes(recording, indices):
    """Return `recording` with only the frames at `indices`."""
    return replace(recording, frames=recording.frames.select_frames(indices))


def compute_mse(a, b):
    return float(np.mean((np.asarray(a) - np.asarray(b)) ** 2))


def create_random_recording(count=5000, width=20, height=12, start_us=0, span_us=100_000, seed=0):
    rng = np.random.default_rng(seed)
    columns = [rng.integers(limit, size=count) for limit in (width, height, span_us, 2)]
    return Recording.create_from_events(
        Events.create(columns[0], columns[1], columns[2] + start_us, columns[3]), width, height
    )


def stack_event_rows(events):
    return np.stack([events.t_us, events.x, events.y, events.p], axis=1)


def sum_polarities(recording):
    events, total = recording.read(), np.zeros((recording.height, recording.width))
    np.add.at(total, (events.y, events.x), 2.0 * events.p - 1)
    return total


def reconstruct_gray_frames(model, recording, times_us=None, **settings):
    """Gray frames (n, h, w)."""
    return torch.stack(list(sample_video(model, voxelize(recording, times_us=times_us), color=False, **settings)))[
        ..., 0
    ].numpy()


def assert_matches_sample_luma(frames, sample):
    """`frames` are the sample's 30 default frames, every fifth of which falls on a reference frame."""
    assert len(frames) == 30
    result, reference = (
        torch.from_numpy(np.stack([compute_luma(each) for each in part]))
        for part in (frames[4::5], list(sample.frames)[1:])
    )
    assert (result - reference).square().mean() < 0.5 * reference.var()
    assert compute_ssim(result, reference) > 0.6


def assert_matches_sample_frames(frames, sample):
    """`frames` fall on the sample's reference frames after the first, and have their color."""
    result, reference = (convert_to_float(np.stack(part)) for part in (frames, list(sample.frames)[1:]))
    assert compute_mse(result, reference) < 0.2 * reference.var()
    assert compute_mse(result[..., 0] - result[..., 2], reference[..., 0] - reference[..., 2]) < 0.5 * np.var(
        reference[..., 0] - reference[..., 2]
    )
