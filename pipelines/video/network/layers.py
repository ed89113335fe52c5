"""The compact network's layers.

They pass a batch of clips as a list of groups of consecutive frames, each (b, t, h, w, c). A large clip in one tensor
would need new memory pages at every layer, which takes longer than the arithmetic. For the same reason, layers work in
place when gradients are disabled.
"""

from collections.abc import Iterator
from itertools import chain, pairwise

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from ...nn.layers import initialize_conv

Groups = list[Tensor]
NEGATIVE_SLOPE = 0.1
"""With plain ReLU, the modulation can deactivate a whole block permanently during training."""


class Conv(nn.Conv2d):
    """A convolution of each frame of (b, t, h, w, c)."""

    def __init__(
        self,
        input_channels: int,
        output_channels: int,
        kernel_size: int = 3,
        stride: int = 1,
        *,
        zero_init: bool = False,
    ) -> None:
        super().__init__(input_channels, output_channels, kernel_size, stride, (kernel_size - 1) // 2)
        initialize_conv(self, zero_init)

    def forward(self, input: Tensor) -> Tensor:
        frames = super().forward(rearrange(input, "b t h w c -> (b t) c h w"))
        return rearrange(frames, "(b t) c h w -> b t h w c", b=len(input))


def compute_clip_mean(groups: Groups, frame_weights: Tensor) -> Tensor:
    """Return the temporal mean (b, 1, h, w, c), weighted by `frame_weights` (b, t)."""
    weights = (frame_weights / frame_weights.sum(1, keepdim=True)).to(groups[0].dtype)
    if torch.is_grad_enabled():
        clip = torch.cat(groups, dim=1) if groups[1:] else groups[0]
        return torch.unflatten(weights[:, None] @ clip.flatten(2), 2, clip.shape[2:])
    total, scratch = (torch.zeros_like(groups[0][:, 0], dtype=torch.float32) for _ in range(2))
    frames = (frame for group in groups for frame in group.unbind(1))
    for frame, weight in zip(frames, weights.float().unbind(1), strict=True):
        total.addcmul_(frame if frame.dtype == total.dtype else scratch.copy_(frame), weight[:, None, None, None])
    return total[:, None].to(groups[0].dtype)


def _get_output_buffer(x: Tensor) -> Tensor | None:
    """Return `x` for use as `out=`, or None if gradients are enabled."""
    return None if torch.is_grad_enabled() else x


def apply_relu(groups: Groups) -> Iterator[Tensor]:
    """Apply ReLU without modifying the inputs. The results use one buffer, so each is valid until the next."""
    scratch = torch.empty_like(groups[0])
    return (torch.clamp(x, min=0, out=_get_output_buffer(scratch[:, : x.shape[1]])) for x in groups)


def add_upsampled(fine: Tensor, coarse: Tensor) -> Tensor:
    """Add `coarse`, upsampled 2× by nearest neighbor, to `fine`."""
    if torch.is_grad_enabled():
        doubled = F.interpolate(coarse.flatten(0, 1).movedim(-1, 1), scale_factor=2).movedim(1, -1)
        return fine + doubled[:, : fine.shape[2], : fine.shape[3]].view(fine.shape)
    wide = torch.cat([coarse, coarse], dim=-1).view(*coarse.shape[:3], -1, coarse.shape[-1])
    for lines in (fine[:, :, ::2], fine[:, :, 1::2]):
        lines += wide[:, :, : lines.shape[2], : lines.shape[3]]
    return fine


def pad_to_even_size(x: Tensor) -> Tensor:
    """Repeat the last row and column where the size is odd."""
    for axis in (2, 3):
        if x.shape[axis] % 2:
            x = torch.cat([x, x.narrow(axis, -1, 1)], dim=axis)
    return x


def _create_conv_pair(width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        Conv(width, width), nn.LeakyReLU(NEGATIVE_SLOPE, inplace=True), Conv(width, outputs, zero_init=True)
    )


class ClipBlock(nn.Module):
    """A residual block modulated by the clip's temporal mean. The modulation is computed once per clip."""

    def __init__(self, width: int, hidden: int, *, fine: bool = False) -> None:
        super().__init__()
        self.first = Conv(width, hidden)
        self.second = Conv(hidden, width, 1 if fine else 3, zero_init=True)
        self.steer = _create_conv_pair(width, 2 * hidden)
        self._shifted_count = 0 if fine else hidden // 8

    def forward(self, groups: Groups, frame_weights: Tensor) -> Groups:
        gain, bias = self.steer(compute_clip_mean(groups, frame_weights)).chunk(2, dim=-1)
        gain, bias = 1 + gain.tanh(), bias.contiguous()

        def apply_first_layer(x: Tensor) -> Tensor:
            h = self.first(x)
            return F.leaky_relu_(torch.addcmul(bias, h, gain, out=_get_output_buffer(h)), NEGATIVE_SLOPE)

        hidden = (
            self._shift_channels(map(apply_first_layer, groups))
            if self._shifted_count
            else map(apply_first_layer, groups)
        )
        return [self._add_residual(x, next(hidden)) for x in groups]

    def _add_residual(self, x: Tensor, h: Tensor) -> Tensor:
        if self.second.kernel_size != (1, 1) or torch.is_grad_enabled():
            return torch.add(x, self.second(h), out=_get_output_buffer(x))
        # The finest level is the largest, and a 1×1 convolution can process it in strips.
        for strip, part in zip(x.chunk(4, dim=2), h.chunk(4, dim=2), strict=True):
            strip += self.second(part)
        return x

    def _shift_channels(self, hidden: Iterator[Tensor]) -> Iterator[Tensor]:
        """Temporal shift: replace some channels with those of the previous and the next frame."""
        n, previous = self._shifted_count, None
        for h, next_group in pairwise(chain(hidden, [None])):
            assert h is not None
            first = h[:, :1] if previous is None else previous[:, -1:]
            last = h[:, -1:] if next_group is None else next_group[:, :1]
            before = torch.cat([first[..., :n], h[:, :-1, ..., :n]], dim=1)
            after = torch.cat([h[:, 1:, ..., n : 2 * n], last[..., n : 2 * n]], dim=1)
            yield torch.cat([before, after, h[..., 2 * n :]], dim=-1)
            previous = h


class AxialPropagation(nn.Module):
    """Propagates the clip's mean features along rows and columns, up to the next edge.

    Events measure brightness only at moving edges, and the receptive field of the convolutions is too small for large
    uniform areas. Each position averages its row or column, weighted by confidence and by the barriers in between.
    """

    HEADS = 4

    def __init__(self, width: int) -> None:
        super().__init__()
        self.values, self.weights = Conv(width, 64, 1), Conv(width, 3 * self.HEADS, zero_init=True)
        self.merge = nn.Sequential(Conv(3 * 64, width, 1), nn.ReLU(), Conv(width, width, 1, zero_init=True))
        self.local = _create_conv_pair(width, width)

    def forward(self, groups: Groups, frame_weights: Tensor) -> Groups:
        mean = compute_clip_mean(groups, frame_weights)
        projected = self.values(mean)
        values = rearrange(projected, "b 1 h w (n c) -> b n h w c", n=self.HEADS)
        confidence, across, down = rearrange(self.weights(mean).float(), "b 1 h w (k n) -> k b n h w", k=3)
        barrier_bias = torch.linspace(-3.5, -0.5, self.HEADS, device=mean.device)[:, None, None]
        rows, confidence = _propagate_along_rows(values, confidence, F.softplus(across + barrier_bias))
        columns, _ = _propagate_along_rows(
            *(tensor.transpose(2, 3) for tensor in (rows, confidence, F.softplus(down + barrier_bias)))
        )
        parts = [
            projected,
            rearrange(rows, "b n h w c -> b 1 h w (n c)"),
            rearrange(columns, "b n w h c -> b 1 h w (n c)"),
        ]
        learned = self.merge(torch.cat(parts, dim=-1))
        learned = learned + self.local(mean + learned)
        return [torch.add(x, learned, out=_get_output_buffer(x)) for x in groups]


def _propagate_along_rows(values: Tensor, confidence: Tensor, barriers: Tensor) -> tuple[Tensor, Tensor]:
    if len(values[0]) > 1 and not torch.is_grad_enabled():
        # One head at a time keeps the temporaries small.
        heads = [
            _propagate_along_rows(*parts)
            for parts in zip(*(x.split(1, dim=1) for x in (values, confidence, barriers)), strict=True)
        ]
        return torch.cat([head[0] for head in heads], dim=1), torch.cat([head[1] for head in heads], dim=1)
    distance = barriers.cumsum(-1) - barriers / 2
    logits = confidence[..., None, :] - (distance[..., None] - distance[..., None, :]).abs()
    # Far below this, weights become denormal numbers, which are very slow.
    weights = (logits - logits.amax(-1, keepdim=True).detach()).clamp(min=-20).softmax(-1)
    return weights.to(values.dtype) @ values, (weights * confidence[..., None, :]).sum(-1)
