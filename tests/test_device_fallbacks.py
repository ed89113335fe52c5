"""Code paths for devices that lack a kernel or the memory for all weights."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from eventframes.nodes.offload import stream_weights
from eventframes.pipelines.motion import warp


@pytest.fixture
def restricted_grid_sample(monkeypatch):
    """On the meta device, `grid_sample` has the limits of older MPS kernels. Returns the original function."""
    grid_sample = F.grid_sample

    def sample_or_raise(images, grid, mode="bilinear", padding_mode="zeros", align_corners=None):
        if images.is_meta and (mode, padding_mode) != ("bilinear", "zeros"):
            raise RuntimeError("MPS: Unsupported Border padding mode")
        return grid_sample(images, grid, mode, padding_mode, align_corners)

    monkeypatch.setattr(F, "grid_sample", sample_or_raise)
    yield grid_sample
    warp._supports_sampling.cache_clear()


@pytest.mark.parametrize(("mode", "padding"), [("bilinear", "border"), ("bicubic", "border"), ("bicubic", "zeros")])
def test_portable_sampling_equals_grid_sample(restricted_grid_sample, mode, padding):
    generator = torch.Generator().manual_seed(0)
    images, grid = torch.rand(2, 3, 5, 9, generator=generator), torch.randn(2, 20, 20, 2, generator=generator)
    expected = restricted_grid_sample(images, grid, mode, padding, False)
    assert torch.allclose(warp._sample_portably(images, grid, mode, padding), expected, atol=1e-6)
    assert warp._supports_sampling(images.device, mode, padding)
    assert not warp._supports_sampling(torch.device("meta"), mode, padding)


def test_streamed_network_computes_on_the_device_with_one_large_layer_at_a_time():
    network = nn.Sequential(nn.Linear(4, 600), nn.BatchNorm1d(600), nn.Linear(600, 600), nn.Linear(600, 600)).eval()
    originals, resident = network.state_dict(keep_vars=True), []
    with stream_weights(network, torch.device("meta")):
        for layer in network:
            layer.register_forward_pre_hook(lambda *_: resident.append([int(each.weight.is_meta) for each in network]))
        assert network(torch.ones(2, 4, device="meta")).is_meta
    assert resident == [[1, 1, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0], [1, 1, 0, 1]]
    assert all(tensor is originals[name] for name, tensor in network.state_dict(keep_vars=True).items())
    assert network(torch.ones(2, 4)).device.type == "cpu"
