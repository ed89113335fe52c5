"""Block flow and the static offset solver."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from synthetic_scenes import create_texture, render_pan, render_steady_pan

from eventframes.pipelines.motion.block_matching import build_pyramid, compute_block_flow, invert_block_flow
from eventframes.pipelines.nn.image_ops import shuffle_pixels
from eventframes.pipelines.video.network.offset_solver import CUE_GAIN, OffsetSolver


def compute_corrections(images):
    """Return (t, 3, h, w): the corrections from the previous frame, the next frame and the offset image."""
    cues = torch.from_numpy(next(OffsetSolver(list(images)).generate_cues(len(images))))
    return shuffle_pixels(cues.movedim(-1, 1)[:, :12]).numpy() / CUE_GAIN


@pytest.mark.parametrize("shift", [(0, 0), (0.4, -0.7), (5.5, 2.25), (-17, 9)])
def test_block_flow_finds_a_shift_and_its_inverse(shift):
    source, other = render_pan([(40, 30), (40 - shift[0], 30 - shift[1])], 203, 117)
    flow = compute_block_flow(build_pyramid(source), build_pyramid(other + np.float32(0.1)))
    assert flow.shape == (15, 26, 2)
    for actual, expected in ((flow, shift), (invert_block_flow(flow), np.negative(shift))):
        assert np.quantile(np.abs(actual[3:-3, 3:-3] - expected), 0.9) < 0.3


def test_block_flow_separates_an_object_from_the_background():
    background, foreground = create_texture(160, 96), create_texture(48, 48, seed=1)
    source, other = background.copy(), background.copy()
    source[24:72, 48:96], other[24:72, 54:102] = foreground, foreground
    flow = compute_block_flow(build_pyramid(source), build_pyramid(other))
    assert np.abs(flow[4:8, 7:11] - (6, 0)).max() < 0.5 and np.abs(flow[:, 16:]).max() < 0.1


def test_a_static_error_is_mostly_recovered():
    reference = np.stack(render_pan([(5 + 4.3 * k, 30 + 14 * np.sin(k / 2)) for k in range(12)], 160, 96))
    noise = torch.randn(1, 1, 48, 80, generator=torch.Generator().manual_seed(0))
    static_error = 0.03 * F.interpolate(noise, scale_factor=2, mode="bicubic")[0, 0].numpy()
    assert (
        np.mean((compute_corrections(reference + static_error)[0, 2] + static_error) ** 2) < 0.25 * static_error.var()
    )


def test_consistent_frames_are_not_corrected_and_the_ends_have_one_neighbor():
    corrections = compute_corrections(np.stack(render_steady_pan(5)))
    assert np.abs(corrections[1:-1, :, 8:-8, 8:-8]).mean() < 0.2 * np.abs(np.diff(render_steady_pan(5), axis=0)).mean()
    assert not corrections[0, 0].any() and not corrections[-1, 1].any()


@pytest.mark.parametrize("seed", range(20))
def test_any_size_of_noise_gives_finite_cues(seed):
    rng = np.random.default_rng(seed)
    frames, height, width = rng.integers(1, (4, 70, 70))
    corrections = compute_corrections(rng.random((frames, height, width), np.float32))
    assert corrections.shape == (frames, 3, height + height % 2, width + width % 2) and np.isfinite(corrections).all()
