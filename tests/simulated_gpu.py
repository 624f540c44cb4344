"""A stand-in for `cuda:0` that computes on the CPU and enforces CUDA's rules about devices.

It marks the storages that are "on the device". It says nothing of kernels, backward passes, memory,
NCCL or child processes.
"""

import contextlib
import importlib
import sys
import threading
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

CUDA = torch.device("cuda", 0)
MEMORY = 16 << 30
_PROPERTIES = {"device": CUDA, "is_cuda": True, "is_cpu": False, "get_device": 0}
_UNCHECKED = {"__set__", "device", "_parse_to", "_has_compatible_shallow_copy_type", "set_"}
_MOVES = {"to", "cpu", "cuda", "type_as", "tensor", "as_tensor", "asarray", "new_tensor"}
_PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "addmm", "addmm_", "baddbmm", "einsum", "linear"}
# The host needs a value, the size of a result, or a solver's error code.
_WAITS = {
    *("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__format__"),
    *("equal", "allclose", "__contains__", "nonzero", "argwhere", "masked_select", "bincount"),
    *("unique", "unique_consecutive", "linalg_eigh", "linalg_eigvalsh", "linalg_svd"),
    *("linalg_cholesky", "linalg_inv", "linalg_solve"),
}
_HostGenerator = torch.Generator
# The storages on the device. Garbage collection can wipe an attribute of a live storage, and a weak
# reference keeps a dead one's address from being used again.
_marked = {}


class SimulatedGpu(TorchFunctionMode):
    """`waits` and `copies` count waits for the device and copies to it, by calling function."""

    def __init__(self):
        super().__init__()
        self.waits, self.copies = Counter(), Counter()

    def reset(self):
        self.waits.clear()
        self.copies.clear()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(func, "__name__", "")
        if name in _UNCHECKED:
            return func(*args, **kwargs)
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")
        if name in _PROPERTIES and _on_device(args[0]):
            return _PROPERTIES[name]
        if name in _MOVES:
            return self._move(func, name, args, kwargs)

        inputs = _tensors(args[0] if name == "__deepcopy__" else (args, kwargs))
        there = any(map(_on_device, inputs))
        if name in ("copy_", "__getitem__", "__setitem__", "index_put_"):
            self._check_transfer(name, *args[:3])
            there = _on_device(args[0])
        elif kwargs.get("device") is not None:
            there = _is_cuda(kwargs["device"])
            kwargs["device"] = "cpu" if there else kwargs["device"]
        elif there:
            self._check_call(name, args, kwargs, inputs)
        generator = kwargs.get("generator")
        if generator is not None and (generator.device == CUDA) != there:
            raise RuntimeError(f"{name} got a generator of the wrong device, {generator.device}")
        if there and name in _PRODUCTS and _tf32_allowed():
            added = 1 if "add" in name else 0  # the term that a product is added to stays whole
            args = (*args[:added], *tree_map_only(Tensor, _as_tf32, args[added:]))

        result = func(*args, **kwargs)
        if there:
            hosted = [_storage(tensor)._cdata for tensor in inputs if not _on_device(tensor)]
            for storage in map(_storage, _tensors(result)):
                _mark(storage, storage._cdata not in hosted)
        return result

    def _check_call(self, name, args, kwargs, inputs):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        written = _tensors(args[0] if name[-1] == "_" != name[-2] else kwargs.get("out"))
        operands = written + [tensor for tensor in inputs if tensor.dim()]  # scalars may mix
        if not all(map(_on_device, operands)) and name not in ("expand_as", "view_as"):
            raise RuntimeError(f"{name} got tensors on two devices, cuda:0 and cpu")
        repeats = kwargs.get("repeats", args[:2][-1] if args else None)
        unsized = name == "repeat_interleave" and kwargs.get("output_size") is None
        if (
            name in _WAITS
            or (unsized and torch.is_tensor(repeats))
            or (name == "where" and len(args) + len(kwargs) == 1)
        ):
            _count(self.waits)

    def _check_transfer(self, name, target, index, value=None):
        """Indexing and `copy_` are the calls that may cross devices."""
        if name == "copy_":
            index, value = (), index
        several = isinstance(index, tuple) or name == "index_put_"
        parts, there = index if several else (index,), _on_device(target)
        arrays = [part for part in parts if isinstance(part, list) or getattr(part, "ndim", 0)]
        if not there and any(map(_on_device, arrays)):
            raise RuntimeError("indices should be on the cpu, or on the indexed tensor's device")
        # A mask that is filled with one number needs no list of its places.
        fills = name == "__setitem__" and len(parts) == 1 and not torch.is_tensor(value)
        for part in filter(_on_device, parts):
            if not part.dim() or (part.dtype == torch.bool and not fills):
                _count(self.waits)
        if there and not all(map(_on_device, arrays)):
            _count(self.copies)
        if torch.is_tensor(value) and _on_device(value) != there:
            if arrays and value.dim():
                raise RuntimeError("index_put_ got tensors on two devices, cuda:0 and cpu")
            _count(self.copies if there else self.waits)

    def _move(self, func, name, args, kwargs):
        source = args[1] if name == "new_tensor" else args[0] if args else kwargs["data"]
        there = {"cpu": False, "cuda": True}.get(name, _on_device(args[0] if args else source))
        if name in ("cpu", "cuda"):
            func, args, kwargs = Tensor.to, (source, "cpu"), {}
        elif name in ("to", "type_as") and len(args) > 1 and not isinstance(args[1], torch.dtype):
            other = args[1]
            if torch.is_tensor(other):
                there = _on_device(other)
            elif other is not None and (there := _is_cuda(other)):
                args = (source, "cpu", *args[2:])
        elif kwargs.get("device") is not None and (there := _is_cuda(kwargs["device"])):
            kwargs["device"] = "cpu"
        result = func(*args, **kwargs)
        if there != _on_device(source):
            _count(self.copies if there else self.waits)
            result = result.clone()
        _mark(_storage(result), there)
        return result


class _GeneratorType(type(_HostGenerator)):
    def __instancecheck__(cls, instance):
        return isinstance(instance, _HostGenerator)


class Generator(_HostGenerator, metaclass=_GeneratorType):
    """`torch.Generator` while the simulation lasts."""

    device = CUDA

    def __new__(cls, device="cpu"):
        return super().__new__(cls) if _is_cuda(device) else _HostGenerator(device)

    def __reduce__(self):
        return Generator, ("cuda",), super().__reduce__()[2]


@contextlib.contextmanager
def simulated_gpu():
    """Make torch see one GPU, in this thread and in those that it starts. Yields the counts."""
    mode, start_thread = SimulatedGpu(), threading.Thread.start
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": "simulated",
        "get_device_properties": SimpleNamespace(total_memory=MEMORY),
        "mem_get_info": (MEMORY, MEMORY),
        "is_current_stream_capturing": False,
        **dict.fromkeys(("set_device", "synchronize", "empty_cache", "_lazy_init")),
        **dict.fromkeys(("memory_allocated", "max_memory_allocated"), 0),
        **dict.fromkeys(("memory_reserved", "max_memory_reserved"), 0),
    }

    def start_in_mode(thread):
        def run_in_mode(run=thread.run):
            with mode:
                run()

        thread.run = run_in_mode
        start_thread(thread)

    # Optimizers import this late, and it would keep the stand-ins.
    importlib.import_module("torch._dynamo")
    with pytest.MonkeyPatch.context() as patch, mode:
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer)
        patch.setattr(torch, "Generator", Generator)
        patch.setattr(threading.Thread, "start", start_in_mode)
        registry = [(0, _saved_location, _restore), *torch.serialization._package_registry]
        patch.setattr(torch.serialization, "_package_registry", registry)
        try:
            yield mode
        finally:
            _marked.clear()


def _saved_location(storage):
    return str(CUDA) if storage._cdata in _marked else None


def _restore(storage, location):
    if location.startswith("cuda") and torch.cuda.is_available() and _is_cuda(location):
        _mark(storage, True)
        return storage
    return None


def _is_cuda(device):
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type == "cuda" and device.index:
        raise RuntimeError(f"invalid device ordinal: {device}")
    return device.type == "cuda"


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _storage(tensor):
    if tensor.layout != torch.strided:
        tensor = tensor._values() if tensor.is_sparse else tensor.values()
    return tensor.untyped_storage()


def _mark(storage, on_device):
    if not on_device:
        _marked.pop(storage._cdata, None)
    elif storage._cdata not in _marked:
        _marked[storage._cdata] = StorageWeakRef(storage)


def _on_device(value):
    return isinstance(value, Tensor) and _storage(value)._cdata in _marked


def _count(counter):
    """Under the name of the nearest caller outside torch and this file."""
    frame = sys._getframe()
    while frame.f_globals.get("__name__", "").partition(".")[0] in ("torch", __name__):
        frame = frame.f_back
    counter[f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}"] += 1


def _tf32_allowed():
    matmul = torch.backends.cuda.matmul
    if hasattr(matmul, "fp32_precision"):  # from torch 2.9
        return matmul.fp32_precision == "tf32"
    return matmul.allow_tf32


def _as_tf32(operand):
    """Rounded to TensorFloat-32's ten bits of mantissa. Gradients pass unchanged."""
    if operand.dtype != torch.float32 or operand.layout != torch.strided:
        return operand
    rounded = (operand.detach().view(torch.int32) + 0x1000 & ~0x1FFF).view(torch.float32)
    return operand + (rounded - operand.detach())
