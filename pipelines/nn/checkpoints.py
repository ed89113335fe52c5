"""Validated loading of third-party checkpoints and diffusers components."""

import pickle
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from ..errors import InputError

_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
"""The first pickled value of a checkpoint in torch's legacy format."""


def load_component(network_class: Any, directory: Path, dtype: torch.dtype) -> Any:
    """Load a frozen diffusers or transformers network. Missing weights, which they only warn about, are an error."""
    variant = "fp16" if all(".fp16" in file.name for file in directory.glob("*.safetensors")) else None
    try:
        network, loading_info = network_class.from_pretrained(
            directory, variant=variant, use_safetensors=True, local_files_only=True, output_loading_info=True,
            torch_dtype=dtype,
        )  # fmt: skip
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"{directory}: cannot be loaded as {network_class.__name__} ({str(error).strip()[:200]})"
        ) from error
    if loading_info["missing_keys"]:
        raise InputError(f"{directory}: lacks {_summarize_names(loading_info['missing_keys'])}")
    return network.eval().requires_grad_(False)


def reject_legacy_checkpoint(path: Path) -> None:
    """Raise InputError if `path` has torch's legacy (non-zip) format, which only unrestricted unpickling can read."""
    with path.open("rb") as file:
        header = file.read(32)
    if header.startswith(pickle.PROTO) and _LEGACY_MAGIC in header:
        raise InputError(
            f"{path}: has torch's legacy (non-zip) checkpoint format, which cannot be loaded without running code "
            "from the file. If you trust its source, convert it and use new.pth: "
            'python -c "import sys, torch; '
            "torch.save(torch.load(sys.argv[1], 'cpu', weights_only=False), sys.argv[2])\" "
            f'"{path}" new.pth'
        )


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Read a state dict from a safetensors file, or from a torch file with `weights_only`."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    reject_legacy_checkpoint(path)
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        tensors = torch.load(path, "cpu", weights_only=True, mmap=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, OSError, KeyError, IndexError) as error:
        raise InputError(f"{path}: is truncated, or contains objects other than tensors") from error
    if not isinstance(tensors, dict) or not all(isinstance(value, Tensor) for value in tensors.values()):
        raise InputError(f"{path}: is not a plain state dict of names and tensors")
    return tensors


def load_checkpoint(
    network: nn.Module, path: Path, role: str, is_required: Callable[[str], bool] = lambda name: True
) -> bool:
    """Copy a checkpoint into `network`, rejecting unknown keys. Return whether any weight changed."""
    tensors, state = read_tensors(path), network.state_dict()
    mismatches = {
        "has the unknown": [name for name in tensors if name not in state],
        "lacks": [name for name in state if is_required(name) and name not in tensors],
        "has the wrong shape for": [
            name for name in tensors if name in state and tensors[name].shape != state[name].shape
        ],
    }
    for mismatch, names in mismatches.items():
        if names:
            raise InputError(f"{path}: is not {role}: it {mismatch} {_summarize_names(names)}")
    has_changed = False
    for name, value in tensors.items():
        value = value.to(state[name].dtype)
        if not value.isfinite().all():
            raise InputError(f"{path}: {name} is not finite in {state[name].dtype}")
        has_changed = has_changed or not torch.equal(value.half(), state[name].half())
        state[name].copy_(value)
    return has_changed


def _summarize_names(names: Iterable[object]) -> str:
    first, *others = sorted(map(str, names))
    return first + (f" and {len(others):,} more" if others else "")
