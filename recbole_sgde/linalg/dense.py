"""Dense products, and how much of them to do at a time."""

import torch
from torch import Tensor
from torch.nn.functional import conv2d
from torch.nn.grad import conv2d_weight

_CONVOLUTION_PAYS_FROM = 5e6  # multiplications; below this its set-up costs more than it saves
_GPU_CHUNK_FACTOR = 64


def dot_rows(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T`."""
    (n_left, depth), n_right = left.shape, right.shape[0]
    if not _suits_convolution(left, n_left, n_right, depth):
        return left @ right.T
    product = conv2d(_as_pixels(left), right.contiguous().view(n_right, depth, 1, 1))
    return product.permute(0, 2, 3, 1).reshape(n_left, n_right)


def dot_columns(left: Tensor, right: Tensor) -> Tensor:
    """`left.T @ right`."""
    (depth, n_left), n_right = left.shape, right.shape[1]
    if n_right > 8 * n_left or not _suits_convolution(left, n_left, n_right, depth):
        return left.T @ right
    shape = (n_left, n_right, 1, 1)
    return conv2d_weight(_as_pixels(right), shape, _as_pixels(left)).reshape(n_left, n_right)


def least_squares(inputs: Tensor, outputs: Tensor) -> Tensor:
    """The matrix that takes (n, d) inputs closest to (n, any) outputs, with a slight ridge."""
    gram = dot_columns(inputs, inputs).double()
    gram.diagonal().add_(1e-5 * gram.diagonal().mean() + 1e-30)
    return torch.linalg.solve(gram, dot_columns(inputs, outputs).double()).float()


def _suits_convolution(operand: Tensor, n_left: int, n_right: int, depth: int) -> bool:
    """Return whether a product is quicker as a 1x1 convolution."""
    # That goes to oneDNN, which on AMD is twice as fast as MKL.
    large = n_left * n_right * depth > _CONVOLUTION_PAYS_FROM and min(n_left, n_right) >= 16
    return large and operand.is_cpu and operand.dtype == torch.float32


def _as_pixels(rows: Tensor) -> Tensor:
    return rows.contiguous().view(1, len(rows), 1, -1).permute(0, 3, 1, 2)


def chunk_size(on_cpu: int, device: torch.device) -> int:
    """Return a chunk's size: one that stays in a CPU's cache, or spares a GPU kernel launches."""
    return on_cpu if device.type == "cpu" else on_cpu * _GPU_CHUNK_FACTOR
