"""A CUDA device for machines without one, for all but gradients: `install()` it in a new process.

Its tensors keep their values on the host, but are held to CUDA's rules: they don't mix with the
host's, and a graph records only kernels, which a replay runs again on the same memory. It counts
what the host launches, and how often it waits. It knows nothing of what real kernels support.
"""

import threading
from collections import Counter
from contextlib import contextmanager, nullcontext

import pytest
import torch
import torch.distributed.checkpoint as dcp
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

aten, COUNTS = torch.ops.aten, Counter()
# The host needs a value from these, if only for the size of the result.
WAITING = {aten._local_scalar_dense, aten.nonzero, aten._unique2, aten.unique_consecutive}
WAITING |= {aten.masked_select, aten.equal}
INDEXING = {aten.index, aten.index_put, aten.index_put_}
MIXING = {aten.copy_, aten._ctc_loss}  # CTC takes its lengths from the host
recording = threading.local()


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        made = cls._make_wrapper_subclass(
            cls, held.shape, dtype=held.dtype, device="cuda:0", **layout
        )
        made.held = held
        return made

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return launch(op, args, kwargs or {})

    def tolist(self):
        return self.cpu().tolist()


class Device(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return launch(op, args, kwargs or {})


def on_host(values):
    """The host's tensors among these, but for scalars, which a kernel takes as arguments."""
    tensors = (each for each in tree_leaves(values) if isinstance(each, torch.Tensor))
    return [each for each in tensors if not isinstance(each, OnDevice) and each.dim()]


def launch(op, args, kwargs):
    target = args[1] if op is aten.to.device else kwargs.get("device")
    arrives = target is not None and target.type == "cuda"
    is_there = any(isinstance(each, OnDevice) for each in tree_leaves((args, kwargs)))
    if not (arrives or is_there):
        return op(*args, **kwargs)
    if op._overloadpacket in (aten._use_cudnn_ctc_loss, aten._use_miopen_ctc_loss):
        return False
    if op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
        with Device():
            return op.decompose(*args, **kwargs)

    kind, leaves = op._overloadpacket, target is not None and not arrives
    indices = args[1] if kind in INDEXING and isinstance(args[0], OnDevice) else []
    strangers = on_host((args, kwargs))
    if is_there and kind not in MIXING and len(strangers) > len(on_host(indices)):
        raise RuntimeError(f"{op} got tensors of two devices")
    if any(isinstance(each, torch.Generator) for each in tree_leaves((args, kwargs))):
        raise RuntimeError(f"{op} got the host's generator")
    waits = kind in WAITING or op is aten.repeat_interleave.Tensor
    waits |= any(index is not None and index.dtype == torch.bool for index in indices)
    waits |= leaves if kind is aten._to_copy else kind is aten.copy_ and bool(on_host(args[0]))

    plain, options = tree_map_only(OnDevice, lambda each: each.held, (args, kwargs))
    options |= {"device": torch.device("cpu")} if arrives else {}
    result = op(*plain, **options)
    if (graph := getattr(recording, "graph", None)) is None:
        COUNTS.update(launches=not op.is_view, waits=waits)
    elif waits or strangers:
        raise RuntimeError(f"{op} needs the host, so a graph can't record it")
    elif not op.is_view:
        graph.kernels.append((op, plain, options, result))
    if leaves or kind is aten.copy_:
        return result if leaves else args[0]
    result = tree_map_only(torch.Tensor, OnDevice, result)
    is_in_place = op._schema.is_mutable and op._schema.returns
    return return_and_correct_aliasing(op, args, kwargs, result) if is_in_place else result


class Graph:
    def __init__(self):
        self.kernels = []

    def pool(self):
        return None

    def replay(self):
        COUNTS.update(launches=1, replays=1)
        for op, args, options, recorded in self.kernels:
            for old, new in zip(*map(tree_leaves, (recorded, op(*args, **options))), strict=True):
                if isinstance(old, torch.Tensor) and old is not new:
                    old.copy_(new)


@contextmanager
def record(graph, *_):
    recording.graph = graph
    try:
        yield
    finally:
        recording.graph = None


def attention(q, k, v, attn_mask=None, dropout_p=0, is_causal=False, scale=None, enable_gqa=False):
    """torch's plain formula, as its choice among the others would ask the driver."""
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0, -torch.inf).to(q)
    return aten._scaled_dot_product_attention_math(
        q, k, v, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )[0]


def backward(loss):
    """Zero gradients for all that the loss depends on, as autograd's engine asks the driver."""
    nodes, seen = [loss.grad_fn], set()
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            seen.add(node)
            nodes += [earlier for earlier, _ in node.next_functions]
            if hasattr(node, "variable"):
                node.variable.grad = torch.zeros_like(node.variable)


def install():
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)  # each thread's `torch.tensor` then comes by us
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    torch.inference_mode = torch.no_grad  # which a wrapper's views can't be made under
    F.scaled_dot_product_attention, torch.Tensor.backward = attention, backward
    answers = {"is_available": True, "device_count": 1, "current_device": 0, "_lazy_init": None}
    answers |= {"is_bf16_supported": True, "get_device_capability": (9, 0), "Stream": None}
    answers |= {"get_arch_list": ["sm_90"], "synchronize": None, "device": nullcontext()}
    answers |= {"set_device": None, "max_memory_allocated": 0}
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.cuda.is_current_stream_capturing = lambda: bool(getattr(recording, "graph", None))
    torch.cuda.CUDAGraph, torch.cuda.graph = Graph, record

    def save(tensors, save=dcp.save, **options):  # which would copy on a stream of its own
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.cuda, "is_available", lambda: False)
            return save(tree_map_only(OnDevice, lambda each: each.held, tensors), **options)

    dcp.save = save

    def run_on_device(thread, run=threading.Thread.run):
        torch._C._set_only_lift_cpu_tensors(True)
        with Device():
            run(thread)

    threading.Thread.run = run_on_device
    Device().__enter__()
