"""Lets vLLM's CUDA wheel run on a CPU, as much like on a GPU as it can. It is never shipped.

Triton's interpreter runs the model runner's kernels. Those in C++ are written here in PyTorch.
"""

import gc

import torch


def write_cache(self, layer, key, value, kv_cache, slot_mapping):
    """`kv_cache` is (blocks, heads, block size, key and value)."""
    used = slot_mapping >= 0
    slots, size = slot_mapping[used], kv_cache.shape[2]
    kv_cache[slots // size, :, slots % size] = torch.cat([key, value], dim=-1)[: len(used)][used]


def attention(self, layer, query, key, value, kv_cache, attn_metadata, output, **_):
    output.zero_()
    if attn_metadata is None:
        return output
    edges, size = attn_metadata.query_start_loc.tolist(), kv_cache.shape[2]
    for request, length in enumerate(attn_metadata.seq_lens.tolist()):
        rows, seen = slice(edges[request], edges[request + 1]), torch.arange(length)
        cached = kv_cache[attn_metadata.block_table[request].long()[seen // size], :, seen % size]
        keys, values = cached.repeat_interleave(self.num_queries_per_kv, dim=1).chunk(2, dim=-1)
        distance = seen[length - len(query[rows]) :, None] - seen
        hidden = (distance < 0) | (distance >= (self.sliding_window if self.sliding_window > 0 else length))
        scores = torch.einsum("qhd,khd->hqk", query[rows], keys) * self.scale
        weights = scores.masked_fill(hidden, -torch.inf).softmax(-1)
        output[rows] = torch.einsum("hqk,khd->qhd", weights, values).view_as(output[rows])
    return output


def tensor_bytes(worker):
    """For `collective_rpc`: the size of all tensors that the worker's Python holds."""
    gc.unfreeze()
    gc.collect()
    tensors = [one for one in gc.get_objects() if type(one) is torch.Tensor and not one.is_meta]
    return sum({one.untyped_storage().data_ptr(): one.untyped_storage().nbytes() for one in tensors}.values())


def instances(worker, name):
    """For `collective_rpc`: how many objects of the class called `name` the worker holds."""
    return sum(type(one).__name__ == name for one in gc.get_objects())


def remove_hooks(worker):
    """For `collective_rpc`: as if a graph had been compiled without them."""
    for module in worker.get_model().modules():
        module._forward_hooks.clear()


def install():
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle
    from vllm import _cpu_ops
    from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass
    from vllm.model_executor.layers import utils as layer_utils
    from vllm.model_executor.layers.rotary_embedding.base import RotaryEmbedding
    from vllm.platforms.cpu import CpuPlatform
    from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend, CPUAttentionBackendImpl
    from vllm.v1.sample.ops import topk_topp_sampler
    from vllm.v1.worker.worker_base import WorkerBase

    CPUAttentionBackendImpl.do_kv_cache_update = write_cache
    CPUAttentionBackendImpl.forward = attention
    CPUAttentionBackend.get_supported_head_sizes = classmethod(lambda _: [])  # any
    RotaryEmbedding.forward_cpu = RotaryEmbedding.forward_native
    topk_topp_sampler.apply_top_k_top_p_cpu = topk_topp_sampler.apply_top_k_top_p_pytorch
    for method in (tensor_bytes, instances, remove_hooks):
        setattr(WorkerBase, method.__name__, method)

    def nothing(*args, **kwargs):
        return None

    torch.ops._C.init_cpu_memory_env = nothing
    _cpu_ops.cpu_attn_get_scheduler_metadata = nothing
    layer_utils.check_cpu_sgl_kernel = nothing
    FixFunctionalizationPass.__call__ = nothing  # It looks up the C++ kernels by name.

    masked_store = InterpreterBuilder.create_masked_store

    def store_by_truth(builder, pointers, values, mask, *rest):
        """The interpreter turns the mask of a grammar's kernel into integers, and then rejects it."""
        return masked_store(builder, pointers, values, TensorHandle(mask.data != 0, mask.dtype), *rest)

    InterpreterBuilder.create_masked_store = store_by_truth
    adapt_to_cpu = CpuPlatform.check_and_update_config

    def adapt_less(config):
        """Keep a GPU's piecewise compiler, its asynchronous scheduling, and its worker in the engine."""
        kept = [
            (config.compilation_config, "mode"),
            (config.scheduler_config, "async_scheduling"),
            (config.parallel_config, "distributed_executor_backend"),
        ]
        values = [getattr(*setting) for setting in kept]
        adapt_to_cpu(config)
        for setting, value in zip(kept, values, strict=True):
            setattr(*setting, value)
        config.compilation_config.compile_sizes = []

    CpuPlatform.check_and_update_config = staticmethod(adapt_less)
