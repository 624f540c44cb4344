"""The largest eigenpairs of a positive semi-definite operator, by filtered block iteration.

Each round multiplies a block of vectors by a Chebyshev polynomial of the operator that is small
below the wanted eigenvalues and grows fast across them, then extracts Ritz pairs. Pairs whose
residual is small enough are locked. A block, unlike a single Krylov vector, finds every copy of a
repeated eigenvalue.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..distributed.group import SINGLE_PROCESS, ProcessGroup
from .dense import chunk_size, dot_columns, dot_rows
from .precision import full_precision

Operator = Callable[[Tensor], Tensor]

_PANEL = 64  # columns filtered together, so that the recurrence stays in cache
_MAX_ROUNDS = 200
_MAX_DEGREE = 40
_MAX_GROWTH = {torch.float32: math.log(1e6), torch.float64: math.log(1e10)}
_FLOAT32_RANGE = 1e-3  # float32 cannot resolve eigenvalues this far below the largest
_MIN_GAP = 0.02  # keeps the filter's edge below a value that repeats past the end of the block


def block_width(k: int) -> int:
    """Spare vectors widen the gap that the filter works on."""
    return 16 * math.ceil((k + max(16, k // 5)) / 16)


@full_precision
def top_eigenpairs(
    operator: Operator,
    size: int,
    k: int,
    generator: torch.Generator,
    tolerance: float,
    group: ProcessGroup = SINGLE_PROCESS,
) -> tuple[Tensor, Tensor]:
    """The k largest eigenvalues, descending, and their vectors as (size, k) columns.

    Stops when every pair has `|A v - value v| <= tolerance * value`. The results are float64
    where float32 could not reach that. Each process holds its piece of every block:
    that is what the operator takes and returns, and what comes back of the vectors.
    """
    device = generator.device
    width = block_width(k)
    if size <= max(3 * width, 256):
        return _dense_eigenpairs(operator, size, k, device, group)

    block = torch.rand(group.count(size), width, generator=generator, device=device).sub_(0.5)
    largest = float(_largest_eigenvalue(operator, block[:, :4].abs(), group))
    locked, locked_values = block[:, :0].clone(), block.new_empty(0, device="cpu")
    if largest == 0:
        return block.new_zeros(k), torch.linalg.qr(block[:, :k]).Q
    _power_steps(operator, block, largest)

    first_excess = math.inf
    for round_number in range(_MAX_ROUNDS):
        values, block, residuals = _ritz_pairs(operator, block, locked, group)
        # The rest of the round is decided on the host, so that it waits for a GPU only here.
        values, residuals = torch.stack([values, residuals]).cpu()
        wanted = k - len(locked_values)
        last = float(values[wanted - 1])
        # Locked vectors meet the last one's bound too, or their error would hold it back.
        single = block.dtype == torch.float32
        rounding = 1e-5 * values if single else torch.full_like(values, 1e-13 * largest)
        excess = (residuals / rounding.clamp(min=tolerance * last))[:wanted]
        resolved = not single or last > _FLOAT32_RANGE * largest
        done = int((excess <= 1).cumprod(0).sum()) if resolved else 0
        stalled = done == 0 and 0.7 * first_excess < excess[0] and residuals[0] < 1e-5 * largest
        first_excess = float(excess[min(done, wanted - 1)])
        if single and round_number >= 2 and (stalled or not resolved):
            block = torch.cat([locked, block], dim=1).double()
            locked, locked_values = block[:, :0].clone(), block.new_empty(0, device="cpu")
            continue

        locked = torch.cat([locked, block[:, :done]], dim=1)
        locked_values = torch.cat([locked_values, values[:done]])
        if done == wanted:
            locked_values, order = locked_values.sort(descending=True, stable=True)
            return locked_values.to(device), locked.index_select(1, order.to(device))

        block = block[:, done:].contiguous()
        edge = max(min(float(values[-1]), last * (1 - _MIN_GAP)), 1e-14 * largest)
        # Early Ritz values lie well below the eigenvalues that they are heading for.
        reach = float(values[done] + residuals[done]) if len(locked_values) else largest
        rates = _growth_rate(values[done:wanted], edge)
        degrees = ((3 * excess[done:]).log() / rates).nan_to_num(posinf=_MAX_DEGREE)
        safe = _MAX_GROWTH[block.dtype] / float(_growth_rate(torch.tensor(reach), edge) + 1e-9)
        degrees = degrees.clamp(1, min(max(safe, 1), _MAX_DEGREE)).ceil()
        degrees = group.all_gather_object(degrees)[0]  # unlike machines may round apart
        growth = _growth_rate(locked_values, edge) * degrees.max()
        dominant = locked[:, growth > 1.2 * _MAX_GROWTH[block.dtype]]
        _filter(operator, block, edge, degrees.int().tolist(), dominant, group)
    raise ArithmeticError(f"the eigensolver did not reach a residual of {tolerance}")


def _dense_eigenpairs(
    operator: Operator, size: int, k: int, device: torch.device, group: ProcessGroup
) -> tuple[Tensor, Tensor]:
    """Solve the whole matrix, which with k near its size is no larger than a few blocks."""
    identity = group.piece(torch.eye(size, dtype=torch.float64, device=device))
    values, vectors = torch.linalg.eigh(group.all_gather(_by_panels(operator, identity), size))
    return group.broadcast(values.flip(0)[:k]), group.piece(
        group.broadcast(vectors[:, size - k :].flip(1))
    )


def _panels(block: Tensor) -> tuple[Tensor, ...]:
    """Split a block's columns. A narrow remainder would cost a whole pass, so joins the last."""
    step = chunk_size(_PANEL, block.device)
    return block.tensor_split(list(range(step, block.shape[1] - step // 2, step)), dim=1)


def _by_panels(operator: Operator, block: Tensor) -> Tensor:
    image = torch.empty_like(block)
    for source, target in zip(_panels(block), _panels(image), strict=True):
        target.copy_(operator(source))
    return image


def _largest_eigenvalue(operator: Operator, probes: Tensor, group: ProcessGroup) -> Tensor:
    def length(vectors: Tensor) -> Tensor:
        return group.all_reduce(vectors.norm().square()).sqrt()

    for _ in range(8):
        probes = operator(probes / length(probes).clamp(min=1e-30))
    return length(probes)


def _power_steps(operator: Operator, block: Tensor, largest: float) -> None:
    """Apply the operator a few times, so that the block shows where the wanted values end."""
    for panel in _panels(block):
        vectors = panel.contiguous()
        for _ in range(3):
            # The shift keeps the block's full rank when the operator's rank is lower.
            vectors = operator(vectors).div_(largest).add_(vectors, alpha=0.01)
        panel.copy_(vectors)


def _growth_rate(values: Tensor, edge: float) -> Tensor:
    """The logarithm of what one more degree multiplies an eigenvector by."""
    return (2 * values / edge - 1).clamp(min=1).acosh()


def _filter(
    operator: Operator,
    block: Tensor,
    edge: float,
    degrees: list[int],
    dominant: Tensor,
    group: ProcessGroup,
) -> None:
    """Damp the spectrum on [0, edge], in place. `dominant` vectors would swamp the rest."""
    start = 0
    for panel in _panels(block):
        degree = max(degrees[start : start + panel.shape[1]], default=max(degrees))
        start += panel.shape[1]
        previous = current = panel.contiguous()
        for step in range(degree):
            following = operator(current)
            if dominant.shape[1]:
                following.addmm_(dominant, group.all_reduce(dominant.T @ following), alpha=-1)
            if step == 0:
                following.mul_(2 / edge).sub_(current)
            else:  # 2 (2 A / edge - 1) current - previous
                following.mul_(4 / edge).sub_(current, alpha=2).sub_(previous)
            previous, current = current, following
        panel.copy_(current)


def _whitening(block: Tensor, group: ProcessGroup) -> tuple[Tensor, bool]:
    """The matrix that makes a block orthonormal, and whether rounding lets it do so at once."""
    gram = group.all_reduce(dot_columns(block, block).double())
    scale = gram.diagonal().rsqrt()
    gram *= scale[:, None] * scale
    identity = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    precision = torch.finfo(block.dtype).eps
    # Plain Cholesky breaks down on nearly dependent columns; a shift gets part of the way.
    for shift in (0, *(precision * 10**power for power in range(1, 8))):
        factor, failed = torch.linalg.cholesky_ex(gram + shift * identity, upper=True)
        inverse = torch.linalg.solve_triangular(factor, identity, upper=True)
        verdict = torch.stack([failed == 0, inverse.square().sum(0).max() < 50])
        factored, accurate = group.broadcast(verdict).tolist()
        if factored:
            break
    return group.broadcast(scale[:, None] * inverse), accurate and shift == 0


def _ritz_pairs(
    operator: Operator, block: Tensor, locked: Tensor, group: ProcessGroup
) -> tuple[Tensor, Tensor, Tensor]:
    """The best eigenvalues, vectors and residual norms in a block's span, away from `locked`."""
    for attempt in range(8):
        if locked.shape[1]:
            overlap = group.all_reduce(dot_columns(locked, block))
            block.addmm_(locked, overlap, alpha=-1)
        whitening, accurate = _whitening(block, group)
        if accurate and locked.shape[1] and attempt == 0:
            # What is left of a vector that lay mostly along `locked` still leans on it.
            accurate = bool(group.broadcast((overlap.double() @ whitening).norm(dim=0).max() < 30))
        if accurate:
            break
        block = dot_rows(block, whitening.T.to(block.dtype))
    image = _by_panels(operator, block)
    projected = whitening.T @ group.all_reduce(dot_columns(block, image).double()) @ whitening
    values, rotation = torch.linalg.eigh(projected)
    values = group.broadcast(values.flip(0).clamp(min=0).to(block.dtype))
    rotation = group.broadcast((whitening @ rotation.flip(1)).T.to(block.dtype))
    block = dot_rows(block, rotation)
    image = dot_rows(image, rotation)
    residuals = group.all_reduce(image.addcmul_(block, values, value=-1).square_().sum(0)).sqrt()
    return values, block, residuals
