"""A few small perceptrons that learn to find hidden edges in shortlists."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

_WIDTHS = (48, 16, 1)
_MEMBERS = 3  # equally good fits disagree about the top of a list; their mean is steadier
_SHARE_A_STEP, _MIN_LISTS, _MAX_LISTS = 0.004, 24, 64
_EDGES_A_STEP, _MIN_STEPS, _MAX_STEPS = 25, 100, 1500
_LEARNING_RATE = 0.01
_FEW_EDGES = 8000  # up to here the weight decay is 1; with more to learn from, it falls


class Reranker(nn.Module):
    """Its weights are buffers: it is fitted once, and no trainer should move them."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, n_features: int, generator: torch.Generator) -> None:
        super().__init__()
        self.generator, device = generator, generator.device
        self.register_buffer("mean", torch.zeros(n_features, device=device))
        self.register_buffer("deviation", torch.ones(n_features, device=device))
        for layer, (inputs, outputs) in enumerate(pairwise((n_features, *_WIDTHS))):
            weight = (
                torch.rand(_MEMBERS, inputs, outputs, generator=generator, device=device) * 2 - 1
            )
            self.register_buffer(f"weight{layer}", weight / math.sqrt(inputs))
            self.register_buffer(f"bias{layer}", torch.zeros(_MEMBERS, 1, outputs, device=device))

    @property
    def layers(self) -> list[tuple[Tensor, Tensor]]:
        return [
            (self.get_buffer(f"weight{n}"), self.get_buffer(f"bias{n}"))
            for n in range(len(_WIDTHS))
        ]

    def forward(self, features: Tensor, real: Tensor) -> Tensor:
        """(lists, length) probabilities from (lists, length, features)."""
        inputs = self._standardised(features)
        votes = [self._member(number, inputs, real) for number in range(_MEMBERS)]
        return torch.stack(votes).mean(0).softmax(1)

    def _standardised(self, features: Tensor) -> Tensor:
        return (features - self.mean).div_(self.deviation).flatten(0, 1)

    def _member(self, number: int, hidden: Tensor, real: Tensor) -> Tensor:
        """One perceptron's log-probabilities."""
        for depth, (weight, bias) in enumerate(self.layers):
            hidden = torch.addmm(bias[number], silu(hidden) if depth else hidden, weight[number])
        return hidden.view(real.shape).masked_fill(~real, -1e4).log_softmax(1)

    @torch.enable_grad()
    def fit(
        self, features: Tensor, real: Tensor, targets: Tensor, n_edges: int, guarded: slice
    ) -> None:
        """Cross-entropy between each list's softmax and its weights on hidden edges.

        The number of different hidden edges in the lists sets how closely they are fitted.
        Only the first perceptron sees the `guarded` features.
        """
        stride = math.ceil(len(features) / 2000)
        deviation, self.mean = torch.std_mean(features[::stride][real[::stride]].float(), dim=0)
        self.deviation = deviation.clamp(min=1e-2)
        targets = targets / targets.sum(1).mean()

        first_layer = self.layers[0][0]
        first_layer[1:, guarded] = 0
        weights = [tensor.requires_grad_() for layer in self.layers for tensor in layer]
        decay = min(1.0, _FEW_EDGES / n_edges) ** 1.5
        optimizer = torch.optim.AdamW(weights, weight_decay=decay, fused=True)
        n_steps = min(max(n_edges // _EDGES_A_STEP, _MIN_STEPS), _MAX_STEPS)
        n_lists = min(max(int(_SHARE_A_STEP * len(features)), _MIN_LISTS), _MAX_LISTS)
        batches = torch.randint(
            len(features),
            (n_steps, _MEMBERS, n_lists),
            generator=self.generator,
            device=real.device,
        )
        for step, own_batches in enumerate(batches):
            progress = (step + 0.5) / n_steps  # a short warm-up, then a straight line to zero
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * min(10 * progress, 1 - progress)
            optimizer.zero_grad()
            for number, batch in enumerate(own_batches):
                inputs = self._standardised(features.index_select(0, batch))
                fitted = self._member(number, inputs, real[batch])
                (-(fitted * targets[batch]).sum(1).mean()).backward()
            optimizer.step()
            first_layer.data[1:, guarded] = 0
        for weight in weights:
            weight.requires_grad_(False).grad = None
