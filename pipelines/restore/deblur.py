"""The HDR paper's pre-reconstruction: deblurring and denoising a frame with the events of its exposure."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.assets import DEBLUR_WEIGHTS
from ..events.voxels import Voxels
from ..nn.image_ops import compress_range, concat_channels, convert_to_luma, shuffle_pixels, unshuffle_pixels
from ..nn.layers import ResidualBlock, UNet, create_conv
from ..nn.tiles import apply_tiled, process_in_strips
from ..nn.weights import PretrainedModule
from .event_response import EventResponse, count_events_between
from .transfer import decode_srgb, encode_srgb

KIND = "deblur"
_BIN_COUNT = 12
_INPUT_CHANNELS = 9


@process_in_strips
def build_deblur_inputs(radiance: Tensor, gain: float, counts: Tensor | None, event_response: EventResponse) -> Tensor:
    """Build the network input (1, 9, h, w) from a linear frame (1, 3, h, w) and its exposure's binned event counts."""
    values = encode_srgb(radiance)
    if counts is None:
        return F.pad(values, (0, 0, 0, 0, 0, _INPUT_CHANNELS - 3))
    log_changes = event_response.compute_log_change(counts.to(radiance))
    # Integrate the log changes from mid-exposure to the center of each bin.
    bin_indices = torch.arange(_BIN_COUNT, device=radiance.device)
    integration_matrix = (bin_indices[:, None] - bin_indices).sign() / 2 + 0.5 - (bin_indices < _BIN_COUNT // 2).float()
    log_ratio = (integration_matrix @ log_changes.flatten(1)).view_as(log_changes)
    # Pan et al. 2019: a blurred frame is the sharp one times the mean of exp(change since mid-exposure).
    blur_ratio, dark = log_ratio.clamp_(-5, 5).exp_().mean(0, keepdim=True), event_response.dark * gain
    luma = convert_to_luma(radiance)
    deblur_delta = encode_srgb(((luma + dark) / blur_ratio - dark).clamp(0, 1.5)) - encode_srgb(luma)
    quarter_changes = log_changes.unflatten(0, (4, -1)).sum(1).transpose(0, 1)
    event_planes = compress_range(blur_ratio.log()), compress_range(quarter_changes.clamp(-8, 8))
    return torch.cat([values, deblur_delta, *event_planes], dim=1)


class DeblurNetwork(PretrainedModule):
    kind, default_weights_path = KIND, DEBLUR_WEIGHTS

    def __init__(self, widths: tuple[int, ...] = (32, 48, 64)) -> None:
        super().__init__()
        self.config = {"widths": list(widths)}
        self.stem, self.u_net = create_conv(4 * _INPUT_CHANNELS, widths[0]), UNet(widths)
        self.join, self.head = ResidualBlock(widths[0]), create_conv(widths[0], 4 * 4, zero_init=True)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the restored sRGB values (n, 3, h, w)."""
        values = inputs[:, :3]
        # Block means and detail are separate channels, since bfloat16 would round away noise in bright regions.
        blocks = unshuffle_pixels(inputs).unflatten(1, (-1, 4))
        mean = blocks[:, :3].mean(2, keepdim=True)
        parts = [4 * mean - 2, 12 * (blocks[:, :3, 1:] - mean), 4 * blocks[:, 3:4], 2 * blocks[:, 4:]]
        x = self.stem(concat_channels([part.flatten(1, 2) for part in parts], self.stem.weight))
        out = shuffle_pixels(self.head(self.join(self.u_net(x))))
        out = out[..., : inputs.shape[2], : inputs.shape[3]]
        return values + out[:, 3:] * inputs[:, 3:4] + 0.03 * out[:, :3]


@dataclass(frozen=True, eq=False)
class Deblurrer:
    network: DeblurNetwork
    voxels: Voxels | None = None
    """Without events, frames are only denoised."""
    event_response: EventResponse = EventResponse()  # noqa: RUF009 - it is frozen

    def build_inputs(self, radiance: Tensor, gain: float, t_us: int, exposure_us: float) -> Tensor:
        counts = None
        if self.voxels and exposure_us:
            span_us = t_us - exposure_us / 2, t_us + exposure_us / 2
            counts = count_events_between(self.voxels, *span_us, radiance.shape[2:], _BIN_COUNT)
        return build_deblur_inputs(radiance.to(self.network.head.weight.device), gain, counts, self.event_response)

    @torch.no_grad()
    def __call__(self, radiance: Tensor, gain: float, t_us: int, exposure_us: float) -> Tensor:
        """Return the sharp linear frame (1, 3, h, w) at mid-exposure."""
        inputs = self.build_inputs(radiance, gain, t_us, exposure_us)
        # Clipped pixels without blur must stay at 1; a slightly lower value would be merged as a valid measurement.
        clipped = (inputs[:, :3] > 0.997) & (inputs[:, 3:4].abs() < 0.01)
        result = apply_tiled(self.network, inputs).clamp(0, 1).masked_fill_(clipped, 1)
        is_gray = torch.equal(radiance[:, 0], radiance[:, 1]) and torch.equal(radiance[:, 0], radiance[:, 2])
        return decode_srgb(convert_to_luma(result).expand_as(result) if is_gray else result).to(radiance)
