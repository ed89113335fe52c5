"""The optimized image operations equal their PyTorch counterparts."""

import pytest
import torch
import torch.nn.functional as F

from eventframes.pipelines.hdr.merge import merge_frames
from eventframes.pipelines.nn import tiles
from eventframes.pipelines.nn.image_ops import apply_box_filter, downsample_mean, shuffle_pixels, unshuffle_pixels
from eventframes.pipelines.restore.deblur import build_deblur_inputs
from eventframes.pipelines.restore.event_response import EventResponse
from eventframes.pipelines.restore.transfer import decode_srgb, encode_srgb


def create_noise(*shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("size", [1, 2, 4, 8])
def test_pooling(size):
    x = create_noise(2, 3, 15, 23)
    assert torch.allclose(
        downsample_mean(x, size), F.avg_pool2d(F.pad(x, (0, -23 % size, 0, -15 % size), "replicate"), size)
    )
    assert torch.allclose(
        apply_box_filter(x, 2 * size + 1), F.avg_pool2d(F.pad(x, (size,) * 4, "replicate"), 2 * size + 1, 1)
    )


def test_pixel_shuffling():
    x = create_noise(2, 3, 6, 10)
    assert torch.equal(unshuffle_pixels(x), F.pixel_unshuffle(x, 2)) and torch.equal(
        shuffle_pixels(unshuffle_pixels(x)), x
    )


def test_srgb_is_the_standard_curve_and_its_inverse():
    values = torch.linspace(-0.1, 1.5, 999)
    radiance = torch.where(values > 0.04045, ((values + 0.055) / 1.055) ** 2.4, values / 12.92)
    assert torch.allclose(decode_srgb(values), radiance, atol=1e-6) and torch.allclose(
        encode_srgb(radiance), values, atol=1e-5
    )


def test_strip_processing_equals_full_image(monkeypatch):
    planes, counts = create_noise(1, 3, 5, 37, 20), create_noise(12, 2, 37, 20).round()
    planes[:, :, 4] = torch.tensor([-2.0, 0, 2])[:, None, None]

    def compute_results():
        return *merge_frames(planes), build_deblur_inputs(planes[:, 0, :3], 1.0, counts, EventResponse())

    expected = compute_results()
    monkeypatch.setattr(tiles, "_STRIP_VALUES", 1000)
    assert all(torch.allclose(a, b, atol=1e-5) for a, b in zip(expected, compute_results(), strict=True))
