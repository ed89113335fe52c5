"""The keyframe branch of the compact model.

Each keyframe yields several candidates for a frame. Warping preserves texture and color but fails at occlusions; event
integration works everywhere but is gray and noisy. A small U-Net blends the candidates and corrects the brightness.
Blending runs at half resolution, so planes are stored unshuffled, as (4, h/2, w/2).
"""

import torch
from torch import Tensor, nn

from ...motion.inpaint import inpaint_chroma
from ...motion.warp import compute_magnitude, compute_valid_mask, create_sampling_grid, sample_grid
from ...nn.image_ops import (
    apply_box_filter,
    compress_range,
    compute_log1p,
    convert_from_ycc,
    downsample_mean,
    shuffle_pixels,
    unshuffle_pixels,
    upsample_image,
)
from ...nn.layers import ResidualBlock, UNet, create_conv
from ..tracking.propagation import (
    KeyframeSource,
    PropagatedFrame,
    compute_response_sums,
    convert_from_log,
    convert_to_log,
    fit_slope,
)

_CANDIDATE_COUNT = 7
_STATIC_CANDIDATE = 2
"""The index of the candidate that is the unwarped keyframe."""
_CHROMA_COUNT = 3
_MAP_COUNT = 4


def create_fusion_inputs(propagated: PropagatedFrame) -> tuple[Tensor, Tensor]:
    """Return the planes (source, c, 4, h/2, w/2) and the maps (source, c, h/2, w/2)."""
    planes, maps = zip(*map(_create_source_inputs, propagated.sources), strict=True)
    packed = torch.cat([unshuffle_pixels(plane) for source in planes for plane in source], dim=1)
    return packed.view(len(planes), -1, 4, *packed.shape[2:]), torch.cat(maps)


def _create_source_inputs(source: KeyframeSource) -> tuple[list[Tensor], Tensor]:
    track, keyframe, snapshot = source.track, source.track.keyframe, source.track.snapshot
    signed, event_counts = snapshot.count_events_since(keyframe.snapshot).split(1, dim=1)
    event_log, key_event_log, is_inside = snapshot.log_luma, keyframe.snapshot.log_luma, compute_valid_mask(track.flow)
    grid = create_sampling_grid(upsample_image(track.flow, event_log.shape))
    warped, chroma = sample_grid(keyframe.luma, grid, "bicubic").clamp_(0, 1), sample_grid(keyframe.ycc[:, 1:], grid)
    warped_log = convert_to_log(warped)
    change = source.estimate_threshold(warped_log, signed, track.confidence * is_inside) * signed
    # The event branch's contrast is arbitrary, so its gain is fitted to the events.
    gain = (
        fit_slope(compute_response_sums(event_log - key_event_log, change), 1.0, 0.1)
        .clamp(min=1e-3)
        .reciprocal()
        .clamp(0.3, 2.5)
    )
    integrated = convert_from_log(keyframe.log_luma + change)
    exposure = apply_box_filter(downsample_mean(convert_to_log(integrated) - gain * event_log, 4))
    candidates = [
        warped, integrated, keyframe.luma,
        convert_from_log(keyframe.log_luma + gain * (event_log - key_event_log)),
        convert_from_log(warped_log + gain * (event_log - sample_grid(key_event_log, grid))),
        convert_from_log(gain * event_log + upsample_image(exposure, event_log.shape, 4)),
        snapshot.luma,
    ]  # fmt: skip
    events = compress_range(change.clamp(-4, 4)), 0.5 * compute_log1p(event_counts.clamp(max=200))
    maps = [
        track.visibility,
        track.confidence,
        is_inside,
        0.5 * compute_log1p(compute_magnitude(track.flow).clamp(max=300)),
    ]
    return [*candidates, chroma, keyframe.ycc[:, 1:], *events], torch.cat(maps, dim=1)


class FusionNetwork(nn.Module):
    """Symmetric in the previous and the next keyframe, so one set of weights interpolates and predicts."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 96, 128)) -> None:
        super().__init__()
        fine = widths[0]
        self.stem = create_conv(4 * (_CANDIDATE_COUNT + 4) + 6 + _MAP_COUNT + 2, fine, 1)
        self.side = create_conv(fine, fine)
        self.u_net = UNet(widths)
        self.join = ResidualBlock(fine)
        self.head = create_conv(fine, _CANDIDATE_COUNT + _CHROMA_COUNT + 4 + 2, 1, zero_init=True)

    def forward(self, planes: Tensor, maps: Tensor, source_weights: Tensor) -> Tensor:
        """Return RGB (n, 3, h, w) at an even size, from batches of `create_fusion_inputs` and source weights."""
        source_weight = source_weights.T[..., None, None, None]
        presence = (4 * source_weight).clamp(max=1)
        x = self.side(self._apply_stem(planes.transpose(0, 1), maps.transpose(0, 1), source_weight, presence).relu_())
        source_features = x.split(len(planes))
        pooled = source_features[0].relu()
        if len(source_features) > 1:
            pooled = pooled.lerp(source_features[1].relu(), (presence[1] / presence.sum(0)).to(x))
        context = self.u_net(pooled)
        out = torch.stack([self.head(self.join(source + context)) for source in source_features], dim=1)
        source_weight = source_weight.transpose(0, 1)
        with torch.autocast(planes.device.type, enabled=False):
            out = out.to(torch.float32, memory_format=torch.contiguous_format)
            return _blend_candidates(planes, maps, source_weight, out)

    def _apply_stem(self, planes: Tensor, maps: Tensor, source_weight: Tensor, presence: Tensor) -> Tensor:
        """All arguments have the layout (source, n, ...)."""
        candidates, warped = planes[:, :, :_CANDIDATE_COUNT], planes[:, :, :1]
        chromas = planes[:, :, _CANDIDATE_COUNT : _CANDIDATE_COUNT + 4].mean(3)
        # The difference from the other keyframe's candidates is the best indicator of a wrong candidate.
        other_presence = presence.flip(0) * (len(source_weight) > 1)
        differences = (planes[:, :, :2].flip(0) - planes[:, :, :2]).flatten(2, 3)
        parts = [
            (4 * warped - 1.8).flatten(2, 3),
            8 * (candidates[:, :, 1:] - warped).flatten(2, 3),
            8 * other_presence * differences,
            2 * planes[:, :, -2:].flatten(2, 3),
            8 * chromas,
            8 * other_presence * (chromas.flip(0) - chromas)[:, :, :2],
            2 * maps - 1,
            torch.cat([2 * source_weight - 1, other_presence], dim=2).expand(-1, -1, -1, *maps.shape[-2:]),
        ]
        weight = self.stem.weight.flatten(1).T
        inputs = torch.cat([part.flatten(0, 1).flatten(2).to(weight.dtype) for part in parts], dim=1)
        # A product with the transpose gives channels-last features without the slow copy that a convolution makes.
        x = torch.baddbmm(self.stem.bias, inputs.mT, weight.expand(len(inputs), -1, -1))  # type: ignore[arg-type]
        return torch.unflatten(x.mT, 2, maps.shape[-2:])


def _blend_candidates(planes: Tensor, maps: Tensor, source_weight: Tensor, out: Tensor) -> Tensor:
    luma_logits, chroma_logits, luma_correction, tint = out.split([_CANDIDATE_COUNT, _CHROMA_COUNT, 4, 2], dim=2)
    weights = _compute_blend_weights(2 * luma_logits + source_weight.log())
    # The unwarped keyframe gets no correction, so that a static background is reproduced exactly.
    moving_weight = weights.sum(2, keepdim=True) - weights[:, :, _STATIC_CANDIDATE : _STATIC_CANDIDATE + 1]
    luma = (weights[:, :, :, None] * planes[:, :, :_CANDIDATE_COUNT]).sum((1, 2)) + 0.1 * (
        moving_weight * luma_correction
    ).sum(1)
    weights = _compute_blend_weights(2 * chroma_logits + source_weight.log())
    chromas = planes[:, :, _CANDIDATE_COUNT : _CANDIDATE_COUNT + 4].unflatten(2, (2, 2))
    known, confidence = (
        torch.cat([planes[:, :, :1, 0, ::2, ::2], chromas[:, :, 0, :, 0, ::2, ::2]], 2),
        maps[:, :, :3, ::2, ::2].prod(2, keepdim=True),
    )
    inpainted = inpaint_chroma(known, confidence * source_weight, luma.detach().mean(1, keepdim=True))
    filled = (
        weights[:, :, 2:] * (inpainted[:, None] + 0.03 * tint * inpainted.abs().sum(1).gt(1e-4)[:, None, None])
    ).sum(1)
    chroma = (weights[:, :, :2, None, None] * chromas).sum((1, 2)) + filled[:, :, None]
    return convert_from_ycc(shuffle_pixels(torch.cat([luma, chroma.flatten(1, 2)], dim=1)))


def _compute_blend_weights(logits: Tensor) -> Tensor:
    """Apply softmax over sources and candidates. The clamp avoids denormal numbers, which are very slow."""
    flat = logits.flatten(1, 2)
    return (flat - flat.amax(1, keepdim=True).detach()).clamp(min=-25).softmax(1).view_as(logits)
