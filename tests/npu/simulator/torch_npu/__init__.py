"""A stand-in for torch_npu: two `npu` devices whose tensors keep their values on the CPU.

It proves Stoker's wiring, and nothing about Ascend's kernels, HCCL or speed. Registration is permanent, so only
subprocesses import it. Each process appends what it did to the file named by NPU_TRACE.
"""

import os
import sys
from contextlib import nullcontext
from functools import cache
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _create_work_from_future
from torch.utils._pytree import tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

aten = torch.ops.aten
state = SimpleNamespace(device=0)
events = []


@cache
def trace(event):
    with open(os.environ.get("NPU_TRACE", os.devnull), "a") as file:  # noqa: PTH123
        print(event, file=file)


def _indexed(device):
    device = torch.device(device)
    return torch.device("npu", state.device if device.index is None else device.index)


class NPUTensor(torch.Tensor):
    @staticmethod
    def __new__(cls, host, device):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=_indexed(device)
        )
        tensor.host = host
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __repr__(self):
        return f"{self.device}: {self.host}"

    def __reduce_ex__(self, protocol):
        return self.host.detach().__reduce_ex__(protocol)

    def record_stream(self, stream):
        pass

    def tolist(self):
        return self.host.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), options=None):
        options, wrappers, devices = dict(options or {}), {}, set()

        def unwrap(tensor):
            if isinstance(tensor, NPUTensor):
                wrappers[id(tensor.host)] = tensor
                devices.add(tensor.device)
                return tensor.host
            if tensor.ndim:
                devices.add(tensor.device)
            return tensor

        arguments, options = tree_map_only(torch.Tensor, unwrap, (arguments, options))
        if len(devices) > 1 and operation is not aten.copy_.default:
            raise RuntimeError(f"{operation} mixes devices: {devices}")
        device = next(iter(wrappers.values())).device
        if operation is aten.convolution.default:
            trace(f"convolution on {device}")
        if options.get("device"):
            device, options["device"] = options["device"], torch.device("cpu")
        if operation in (aten.to.device, aten.to.other):  # these arrive whole in inference mode
            raise NotImplementedError(operation)
        result = operation(*arguments, **options)
        if device.type == "cpu" or (operation is aten.copy_.default and id(result) not in wrappers):
            return result
        in_place = operation._schema.is_mutable

        def wrap(host):
            if in_place and id(host) in wrappers:
                return wrappers[id(host)]
            with torch.inference_mode(host.is_inference()):
                return NPUTensor(host, device)

        return tree_map_only(torch.Tensor, wrap, result)


class GradScaler(torch.amp.GradScaler):
    def __init__(self):
        trace("scaler")
        super().__init__("npu")


class Stream:
    """Does nothing but log the order of calls in `events`, which the copies to the device join."""

    def __init__(self, device=None):
        pass

    def record_event(self):
        events.append("copy started")

    def wait_event(self, event):
        events.append("copy awaited")


def _pin_memory(tensor):
    pinned = tensor.clone()
    pinned.pinned = True
    return pinned


def _to(tensor, *arguments, original=torch.Tensor.to, **options):
    moved = original(tensor, *arguments, **options)
    if tensor.is_cpu and not moved.is_cpu and tensor.ndim == 4 and tensor.shape[2] == 32:
        events.append(f"{tensor.dtype} from {'pinned' if hasattr(tensor, 'pinned') else 'pageable'} memory")
    return moved


torch.Tensor.pin_memory, torch.Tensor.to = _pin_memory, _to  # torch's own pinning needs a C++ backend


def _set_device(device):
    state.device = device if isinstance(device, int) else _indexed(device).index


_setup_privateuseone_for_python_backend(
    "npu",
    SimpleNamespace(
        is_available=lambda: torch.npu.device_count() > 0,
        is_initialized=lambda: True,
        device_count=lambda: int(os.environ.get("NPU_COUNT", 2)),
        current_device=lambda: state.device,
        set_device=_set_device,
        manual_seed=lambda seed: trace("seeded"),
        manual_seed_all=lambda seed: None,
        _is_in_bad_fork=lambda: False,
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
        is_bf16_supported=lambda: "NPU_LACKS_BF16" not in os.environ,
        Stream=Stream,
        current_stream=Stream,
        stream=lambda stream: nullcontext(),
        empty_cache=lambda: None,
        memory_stats=lambda device: {"allocated_bytes.all.current": 0},
        amp=SimpleNamespace(GradScaler=GradScaler),
    ),
)
torch.autograd.set_multithreading_enabled(False)  # the backward thread of a second device hits an assertion


def _empty(size, dtype=None, device=None, memory_format=None, **_):
    return NPUTensor(torch.empty(size, dtype=dtype, memory_format=memory_format), device)


def _empty_strided(size, stride, dtype=None, device=None, **_):
    return NPUTensor(torch.empty_strided(size, stride, dtype=dtype), device)


def _host(tensor):
    return getattr(tensor, "host", tensor)


def _copy_from(source, target, non_blocking=False):
    _host(target).copy_(_host(source))
    return target


def _arange(start, end, step=1, *, dtype=None, device=None, **_):
    return NPUTensor(torch.arange(start, end, step, dtype=dtype), device)


_kernels = torch.library.Library("aten", "IMPL")
_kernels.impl("empty.memory_format", _empty, "PrivateUse1")
_kernels.impl("empty_strided", _empty_strided, "PrivateUse1")
_kernels.impl("_copy_from", _copy_from, "PrivateUse1")
_kernels.impl("arange.start_step", _arange, "PrivateUse1")
_autocast = torch.library.Library("_", "IMPL")
_autocast.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")


class HCCL(dist.ProcessGroup):
    """Hands the host values to gloo."""

    def __init__(self, store, rank, size, timeout):
        super().__init__(rank, size)
        self.gloo = dist.ProcessGroupGloo(store, rank, size, timeout)
        trace(f"hccl rank {rank}")

    def getBackendName(self):
        return "hccl"

    def _delegate(self, name, *tensors, opts):
        getattr(self.gloo, name)(*tree_map_only(torch.Tensor, _host, tensors), *[opts] * (opts is not None)).wait()
        future = torch.futures.Future()
        future.set_result(tensors[0] if tensors else [])
        return _create_work_from_future(future)

    def allreduce(self, tensors, opts=None):
        return self._delegate("allreduce", tensors, opts=opts)

    def broadcast(self, tensors, opts=None):
        return self._delegate("broadcast", tensors, opts=opts)

    def allgather(self, outputs, inputs, opts=None):
        return self._delegate("allgather", outputs, inputs, opts=opts)

    def barrier(self, opts=None):
        return self._delegate("barrier", opts=None)


dist.Backend.register_backend("hccl", HCCL, devices=["npu"])
sys.modules["torch_npu.npu"] = torch.npu
sys.modules["torch_npu.npu.utils"] = SimpleNamespace(get_cann_version=lambda: os.environ.get("NPU_CANN", "9.0.0"))
