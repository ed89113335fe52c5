"""The compact network's last stage, which makes its frames consistent along the motion."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .device_solver import compute_cues
from .layers import NEGATIVE_SLOPE, Conv
from .offset_solver import CUE_CHANNELS, OffsetSolver

HINT_CHANNELS = 16
"""The number of U-Net output channels that this stage receives."""
_WIDTH = 16


class TemporalConsistency(nn.Module):
    """Gates the corrections from neighboring frames, which are wrong where the flow is wrong."""

    def __init__(self) -> None:
        super().__init__()
        self.stem, self.hints = Conv(CUE_CHANNELS, _WIDTH), Conv(HINT_CHANNELS, _WIDTH, 1, zero_init=True)
        self.gates, self.head = Conv(_WIDTH, CUE_CHANNELS, 1, zero_init=True), Conv(CUE_CHANNELS, 4, zero_init=True)
        if not self.head.weight.is_meta:
            # Initialize to the mean of the three frames.
            self.head.weight.data[:, :12, 1, 1] = torch.cat([weight * torch.eye(4) for weight in (0.3, 0.3, 1)], dim=1)

    def forward(self, cues: Tensor, hints: Tensor) -> Tensor:
        """Return the correction for each pixel of a 2×2 block, scaled like the cues."""
        hidden = F.leaky_relu_(self.stem(cues).add_(self.hints(hints)), NEGATIVE_SLOPE)
        out: Tensor = self.head(self.gates(hidden).add_(1).mul_(cues))
        return out


def generate_cues(drafts: list[Tensor]) -> Iterator[Tensor]:
    """Yield the cues for each group of frames (b, t, h, w), without gradients."""
    if drafts[0].device.type != "cpu":
        with torch.no_grad(), torch.autocast("cuda", enabled=False):
            all_cues = torch.stack([compute_cues(clip) for clip in torch.cat(drafts, 1)])
        yield from all_cues.split([draft.shape[1] for draft in drafts], 1)
        return
    groups = [draft.detach().numpy() for draft in drafts]
    clips = [OffsetSolver([frame for group in groups for frame in group[clip]]) for clip in range(len(groups[0]))]
    for cues in zip(*(clip.generate_cues(groups[0].shape[1]) for clip in clips), strict=True):
        yield torch.from_numpy(np.stack(cues) if cues[1:] else cues[0][None])
