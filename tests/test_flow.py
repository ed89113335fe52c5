"""The built-in flow network and warping."""

import numpy as np
import pytest
import torch
from synthetic_scenes import render_pan

from eventframes.pipelines.motion.flow import FlowNetwork
from eventframes.pipelines.motion.warp import compute_magnitude, compute_valid_mask, warp_at_flow_resolution, warp_image


def create_uniform_flow(x, y, size=(4, 5)):
    return torch.tensor([x, y]).view(1, 2, 1, 1).expand(1, 2, *size)


def test_warping_samples_at_flow_endpoints():
    image = torch.arange(63.0).view(1, 1, 7, 9)
    assert torch.allclose(
        warp_image(image, create_uniform_flow(2.0, -1.0))[..., 1:, :-2], image[..., :-1, 2:], atol=1e-4
    )
    assert compute_valid_mask(create_uniform_flow(4.0, 0.0))[0, 0, 0].tolist() == pytest.approx(
        [1, 1, 1, 0, 0], abs=1e-5
    )
    assert torch.allclose(
        warp_at_flow_resolution(image[..., :4, :5], create_uniform_flow(2.0, 0.0))[..., :-1],
        image[..., :4, 1:5],
        atol=1e-4,
    )


def measure_flow_error(source, target, x, y):
    network = FlowNetwork.load(device=torch.device("cpu"))
    match = network(*(torch.tensor(np.float32(each))[None, None] for each in (source, target)))
    expected = create_uniform_flow(x, y, match.flow.shape[2:])
    return (
        compute_magnitude(match.flow - expected)[compute_valid_mask(expected) > 0.99].median(),
        match.confidence,
        compute_valid_mask(expected),
    )


@pytest.mark.parametrize(("x", "y"), [(0.0, 0.0), (0.4, -0.7), (6.5, 3.0), (-24.0, 9.0)])
def test_translations_are_estimated_with_subpixel_accuracy(x, y):
    assert measure_flow_error(*render_pan([(60 + x, 30 + y), (60, 30)], 191, 131), x, y)[0] < 0.25


def test_out_of_bounds_pixels_have_low_confidence():
    _, confidence, valid = measure_flow_error(*render_pan([(80, 30), (60, 30)], 191, 131), 20.0, 0.0)
    assert confidence[valid < 0.01].mean() < 0.2 and confidence[valid > 0.99].mean() > 0.75


def test_a_clipped_frame_is_matched_to_a_dark_and_noisy_one():
    source, target = render_pan([(67, 27), (60, 30)], 191, 131)
    noise = np.random.default_rng(0).normal(0, 0.06, target.shape)
    assert measure_flow_error(np.minimum(1.7 * source, 1), np.clip(1.7 * target + noise, 0, 1), 7.0, -3.0)[0] < 0.4
