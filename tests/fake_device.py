"""A device that computes on the CPU but enforces the restrictions of a GPU.

Its tensors cannot be mixed with CPU tensors or converted to arrays, and like MPS it has no float64. A backend cannot be
unregistered, so it runs in a subprocess: `python fake_device.py JSON` runs a list of commands on it.
"""

import json
import sys

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from eventframes.pipelines.cli.main import main

_setup_privateuseone_for_python_backend("fake")
torch.fake.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
DEVICE, aten = torch.device("fake", 0), torch.ops.aten
CROSS_DEVICE_OPERATIONS = {aten.copy_, aten._to_copy, aten.index, aten.index_put_, aten.index_put}


class FakeDeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, cpu_tensor):
        assert cpu_tensor.dtype != torch.float64, "MPS has no float64"
        layout = {
            "strides": cpu_tensor.stride(),
            "storage_offset": cpu_tensor.storage_offset(),
            "dtype": cpu_tensor.dtype,
        }
        tensor = torch.Tensor._make_wrapper_subclass(cls, cpu_tensor.shape, device=DEVICE, **layout)
        tensor.cpu_tensor = cpu_tensor
        return tensor

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return dispatch_operation(operation, args, kwargs or {})


def dispatch_operation(operation, args, kwargs):
    tensors = [item for item in tree_leaves((args, kwargs)) if isinstance(item, torch.Tensor)]
    is_on_device, target = any(isinstance(item, FakeDeviceTensor) for item in tensors), kwargs.get("device")
    if not is_on_device and (target is None or target.type != DEVICE.type):
        return operation(*args, **kwargs)
    mixed = is_on_device and any(item.ndim and not isinstance(item, FakeDeviceTensor) for item in tensors)
    assert not mixed or operation.overloadpacket in CROSS_DEVICE_OPERATIONS, (
        f"{operation} received tensors on two devices"
    )
    if operation.overloadpacket is aten.index:
        assert isinstance(args[0], FakeDeviceTensor), "a tensor on the CPU was indexed from the device"
    cpu_args, cpu_kwargs = tree_map_only(FakeDeviceTensor, lambda item: item.cpu_tensor, (args, kwargs))
    result = operation(*cpu_args, **cpu_kwargs | ({"device": torch.device("cpu")} if target else {}))
    if (target and target.type == "cpu") or (
        operation is aten.copy_.default and not isinstance(args[0], FakeDeviceTensor)
    ):
        return result
    return return_and_correct_aliasing(operation, args, kwargs, tree_map_only(torch.Tensor, FakeDeviceTensor, result))


class FactoryMode(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return dispatch_operation(operation, args, kwargs or {})


class ListInputMode(torch.overrides.TorchFunctionMode):
    """Handles functions that create tensors from lists, which bypass the dispatch modes."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.new_tensor:
            return torch.tensor(args[1], dtype=args[0].dtype).to(args[0].device)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            indices = tuple(
                torch.tensor(item, dtype=torch.long) if isinstance(item, list) else item for item in indices
            )
            return function(args[0], indices, *args[2:])
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device"):
            return function(*args, **kwargs | {"device": None}).to(kwargs["device"])
        return function(*args, **kwargs)


if __name__ == "__main__":
    with FactoryMode(), ListInputMode():
        sys.exit(any(main([*command, "--device", str(DEVICE)]) for command in json.loads(sys.argv[1])))
