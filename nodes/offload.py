"""Running plain torch modules within the host's VRAM budget."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

_MIN_STREAMED_BYTES = 1 << 20
"""Smaller layers stay on the device, since networks read their first and last weights to find the device and dtype."""


@contextmanager
def load_within_budget(patcher: Any, working_bytes: int) -> Iterator[None]:
    """Make a `ModelPatcher`'s model compute on its load device.

    Under --lowvram or --novram, or if memory is short, the host leaves weights on the CPU and expects the layers to
    fetch them, as its own layer classes do.
    """
    import comfy.model_management

    comfy.model_management.load_models_gpu([patcher], memory_required=working_bytes)
    with stream_weights(patcher.model, patcher.load_device):
        yield


@contextmanager
def stream_weights(network: nn.Module, device: torch.device) -> Iterator[None]:
    """Copy each large layer to `device` for each of its calls, and all other tensors for the whole block."""
    with ExitStack() as cleanup:
        for module in network.modules():
            tensors = dict(module.named_parameters(recurse=False)) | dict(module.named_buffers(recurse=False))
            originals = {name: tensor for name, tensor in tensors.items() if tensor.device.type != device.type}
            if not originals:
                continue

            def upload(*_: object, module: nn.Module = module, originals: dict[str, Any] = originals) -> None:
                for name, tensor in originals.items():
                    copy = tensor.detach().to(device)
                    setattr(module, name, nn.Parameter(copy, False) if isinstance(tensor, nn.Parameter) else copy)

            def restore(*_: object, module: nn.Module = module, originals: dict[str, Any] = originals) -> None:
                for name, tensor in originals.items():
                    setattr(module, name, tensor)

            cleanup.callback(restore)
            if isinstance(module, nn.Linear | nn.Conv2d | nn.Conv3d) and module.weight.nbytes >= _MIN_STREAMED_BYTES:
                cleanup.enter_context(module.register_forward_pre_hook(upload))
                cleanup.enter_context(module.register_forward_hook(restore, always_call=True))
            else:
                upload()
        yield
