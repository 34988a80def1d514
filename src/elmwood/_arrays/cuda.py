"""What a CUDA device needs beyond the tensor code that also runs on a processor."""

from collections import deque
from functools import cache
from typing import Any

# TensorFloat-32 keeps ten bits of a mantissa.
TF32_ROUNDING = 2.0**-10
# A block's numbers, at eight bytes each, may take this share of the free memory.
_BLOCK_SHARE = 1 / 16
_BLOCK_ROWS = (256, 2**15)
# Pinned memory is never paged out, so larger arrays are copied plainly.
_MAX_PINNED = 2**28
# The host may run this many uploads ahead of the device. A block takes up to three.
_AHEAD = 6
# The A100's, H100's and B200's tensor cores multiply float64 as fast as their others do float32.
_FAST_DOUBLE = ((8, 0), (9, 0), (10, 0))


def free_bytes(device: str) -> int:
    """With what PyTorch has set aside and does not use."""
    import torch

    with torch.cuda.device(device):
        cached = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        return int(torch.cuda.mem_get_info()[0] + cached)


def block_rows(device: str, width: int) -> int:
    rows = int(_BLOCK_SHARE * free_bytes(device)) // (8 * max(width, 1))
    rows = min(max(rows, _BLOCK_ROWS[0]), _BLOCK_ROWS[1])
    # A power of two seldom changes between runs, so neither does the order of the sums.
    return 1 << (rows.bit_length() - 1)


def uploaded(tensor: Any, device: str) -> Any:
    """A host tensor on the device, copied while the work queued before it is still running.

    That takes pinned memory, a copy that does not block, and a stream of its own.
    """
    import torch

    if tensor.nbytes > _MAX_PINNED:
        return tensor.to(device)
    work = torch.cuda.current_stream(device)
    copies, queued = _lane(work.device)
    queued.append(work.record_event())
    if len(queued) > _AHEAD:
        queued.popleft().synchronize()
    with torch.cuda.stream(copies):
        moved = tensor.pin_memory().to(work.device, non_blocking=True)
    work.wait_stream(copies)
    # The memory belongs to the stream that copied, and must outlast the other's use of it.
    moved.record_stream(work)
    return moved


def has_fast_double(device: str) -> bool:
    import torch

    return torch.cuda.get_device_capability(device) in _FAST_DOUBLE


def uses_tf32(tensor: Any) -> bool:
    """Whether the user has let products of this tensor run in TensorFloat-32."""
    import torch

    if not tensor.is_cuda or tensor.dtype not in (torch.float32, torch.complex64):
        return False
    settings = torch.backends.cuda.matmul
    # PyTorch 2.9 added the first setting, after whose use the second may not be read.
    precision = getattr(settings, "fp32_precision", None)
    return bool(settings.allow_tf32 if precision is None else precision == "tf32")


@cache
def _lane(device: Any) -> tuple[Any, deque[Any]]:
    import torch

    return torch.cuda.Stream(device), deque()
