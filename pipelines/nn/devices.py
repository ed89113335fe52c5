"""Selection of the device and precision, and memory queries."""

import psutil
import torch

from ..errors import InputError

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def find_device(name: str | None = None) -> torch.device:
    """Return the device `name`, by default the first available of CUDA, MPS and CPU."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"device {name} cannot be used: {str(error).splitlines()[0]}") from error


def select_fast_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` supports it natively, else float32. Emulated bfloat16 is many times slower."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        has_bfloat16 = device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return torch.bfloat16 if has_bfloat16 else torch.float32


def create_autocast(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=select_fast_dtype(device) == torch.bfloat16)


def get_free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return int(psutil.virtual_memory().available)
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def check_memory(required_bytes: int, device: torch.device, job: str, advice: str) -> None:
    """Raise InputError if `required_bytes` exceeds the total memory of `device`."""
    total_bytes = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else psutil.virtual_memory().total
    if required_bytes > total_bytes:
        raise InputError(
            f"{job} needs {required_bytes / 2**30:.1f} GB, and {device} has {total_bytes / 2**30:.1f} GB. {advice}"
        )


def upload_tensor(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy to `device` without synchronizing a CUDA stream. Only CUDA stages the source before it returns."""
    return tensor.to(device, non_blocking=device.type == "cuda")
