"""Dense products, and how much of them to do at a time."""

import psutil
import torch
from torch import Tensor
from torch.nn.functional import conv2d

_CONVOLUTION_PAYS_FROM = 5e7  # multiplications; below this its set-up costs more than it saves
_GPU_CHUNK_FACTOR = 64


def dot_rows(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T`."""
    (n_left, depth), n_right = left.shape, right.shape[0]
    large = n_left * n_right * depth > _CONVOLUTION_PAYS_FROM and min(n_left, n_right) >= 16
    if not (large and left.is_cpu and left.dtype == torch.float32):
        return left @ right.T
    # As a 1x1 convolution the product goes to oneDNN, which on AMD is twice as fast as MKL.
    pixels = left.contiguous().view(1, n_left, 1, depth).permute(0, 3, 1, 2)
    product = conv2d(pixels, right.contiguous().view(n_right, depth, 1, 1))
    return product.permute(0, 2, 3, 1).reshape(n_left, n_right)


def chunk_size(on_cpu: int, device: torch.device) -> int:
    """A CPU wants chunks that stay in its cache, and a GPU wants few kernel launches."""
    return on_cpu if device.type == "cpu" else on_cpu * _GPU_CHUNK_FACTOR


def require_memory(n_bytes: float, device: torch.device, job: str, remedy: str) -> None:
    """Refuse a job at once, before it swaps or is killed."""
    if device.type == "cuda":
        reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + reusable
    else:
        free = psutil.virtual_memory().available
    if n_bytes > free:
        raise MemoryError(
            f"{job} needs about {n_bytes / 2**30:.1f} GB, and {device} has "
            f"{free / 2**30:.1f} GB free: {remedy}"
        )
