"""The network that predicts the difference between consecutive frames."""

from collections.abc import Iterator
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..core.assets import RESIDUAL_WEIGHTS
from ..nn.devices import upload_tensor
from ..nn.image_ops import (
    apply_box_filter,
    compress_range,
    compute_log1p,
    concat_channels,
    convert_to_luma,
    shuffle_pixels,
    unshuffle_pixels,
)
from ..nn.layers import ResidualBlock, UNet, create_conv
from ..nn.weights import PretrainedModule
from .keyframes import resize_images
from .model import Chunk
from .tracking.propagation import (
    DEFAULT_THRESHOLD,
    Snapshot,
    compute_response_sums,
    convert_from_log,
    convert_to_log,
    fit_slope,
)

KIND = "residual"
_CHANNELS = 8


def generate_residual_inputs(chunk: Chunk, frames: Tensor) -> Iterator[Tensor]:
    """Yield (1, c, h, w) for each frame but the first of the estimate (t, 3, h, w). Channel 0 is its difference.

    Events measure a brightness ratio, so converting them to a difference requires the estimate and a threshold.
    """
    counts = torch.from_numpy(chunk.voxels.compute_counts(chunk.edges_us[1:], bins=1)).movedim(-1, 2)
    counts = upload_tensor(counts, frames.device).to(frames.dtype)
    signed = [Snapshot.compute_signed_counts(window, chunk.voxels.calibration.polarity_ratio) for window in counts]
    lumas = [convert_to_luma(frame[None]).clamp_(0, 1) for frame in frames]
    steps = list(zip(pairwise(lumas), pairwise(map(convert_to_log, lumas)), signed, counts[:, 0], strict=True))
    products, packed = zip(
        *(compute_response_sums(last - first, events) for _, (first, last), events, _ in steps), strict=True
    )
    threshold = fit_slope((torch.stack(products).sum(), torch.stack(packed).sum()), DEFAULT_THRESHOLD)
    for (before, after), (first, last), events, (off, on) in steps:
        forward, backward = convert_from_log(first + threshold * events), convert_from_log(last - threshold * events)
        parts = [after - before, forward - after, before - backward, before - 0.45, after - 0.45]
        event_counts, scale = (
            compute_log1p((off + on).clamp_(max=50))[None, None],
            (4 * threshold.clamp(max=1)).expand_as(before),
        )
        yield torch.cat(
            [*(part.mul_(4) for part in parts), compress_range(events.clamp(-20, 20)), event_counts, scale], dim=1
        )


class ResidualNetwork(PretrainedModule):
    kind, default_weights_path = KIND, RESIDUAL_WEIGHTS

    def __init__(self, widths: tuple[int, ...] = (32, 48)) -> None:
        super().__init__()
        self.config = {"widths": list(widths)}
        fine = widths[0]
        self.stem = create_conv(4 * _CHANNELS, fine)
        self.body = nn.Sequential(nn.ReLU(), UNet(widths), ResidualBlock(fine))
        self.head = create_conv(fine, 4, zero_init=True)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the correction (n, 1, h, w) to the estimate's luma difference. It is zero far from any event."""
        packed = unshuffle_pixels(inputs)
        is_active = apply_box_filter(packed[:, -8:-4].sum(1, keepdim=True)) > 0
        out = self.head(self.body(self.stem(concat_channels([packed], self.stem.weight)))).float()
        return shuffle_pixels(0.1 * out * is_active)[..., : inputs.shape[2], : inputs.shape[3]]

    def predict(self, chunk: Chunk, frames: Tensor) -> Tensor:
        """Return frame k − frame k−1 for k > 0. Events have no color, so the chroma difference is the estimate's."""
        recording = chunk.voxels.recording
        inputs = generate_residual_inputs(chunk, resize_images(frames, (recording.height, recording.width)))
        changes = frames.diff(dim=0)
        for change, correction in zip(changes, map(self, inputs), strict=True):
            if correction.shape[2:] != change.shape[1:]:
                correction = F.interpolate(correction, change.shape[1:], mode="bilinear", antialias=True)
            change += correction[0]
        return changes
