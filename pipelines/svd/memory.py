"""Memory estimates for the full-size architecture, from the counts of `benchmarks/svd_cost.py`."""

import torch

from ..nn.devices import check_memory
from .options import CHUNK_FRAMES, SvdOptions

# Bytes per pixel of each frame of a 12-frame clip in float16.
_SAMPLING_BYTES, _CHECKPOINTED_BYTES, _ACTIVATION_BYTES = 1_650, 4_000, 22_000
_FLOAT16_WEIGHT_BYTES, _FLOAT32_WEIGHT_BYTES = 4.45e9, 0.6e9


def estimate_working_bytes(options: SvdOptions, width: int, height: int, has_guidance: bool, dtype: torch.dtype) -> int:
    """Return the minimum memory required in addition to the weights."""
    rows, columns = options.compute_working_size(height, width)
    uses_gradients = has_guidance and options.preset == "paper"
    bytes_per_pixel = _CHECKPOINTED_BYTES * dtype.itemsize // 2 if uses_gradients else _SAMPLING_BYTES
    return bytes_per_pixel * CHUNK_FRAMES * rows * columns


def estimate_activation_bytes(pixel_count: int, dtype: torch.dtype) -> int:
    """Return the memory that guidance needs without activation checkpointing."""
    return _ACTIVATION_BYTES * dtype.itemsize // 2 * pixel_count


def check_model_memory(
    options: SvdOptions, width: int, height: int, has_guidance: bool, dtype: torch.dtype, device: torch.device
) -> None:
    """Raise InputError, before any weights are loaded, if the job exceeds the device's total memory."""
    rows, columns = options.compute_working_size(height, width)
    weight_bytes = int(_FLOAT16_WEIGHT_BYTES * dtype.itemsize / 2 + _FLOAT32_WEIGHT_BYTES)
    advice = "Use a smaller size" + (", or the fast preset" if has_guidance and options.preset == "paper" else "")
    required_bytes = weight_bytes + estimate_working_bytes(options, width, height, has_guidance, dtype)
    check_memory(required_bytes, device, f"SVD at {columns}×{rows}", advice)
