"""Networks of stacked cells: the supernet, whose edges mix all operations, and the network of one genotype."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from stoker import checks
from stoker.models.darts.genotype import CELL_KINDS, Genotype
from stoker.models.darts.operations import OPERATIONS, Halve, projection

# Given a cell's kind and channels: for each node, its (source, operation) pairs.
Wiring = Callable[[str, int], list[list[tuple[int, nn.Module]]]]


def _stride(kind: str, source: int) -> int:
    return 2 if kind == "reduce" and source < 2 else 1


class _Cell(nn.Module):
    def __init__(self, inputs: Sequence[nn.Module], nodes: list[list[tuple[int, nn.Module]]]) -> None:
        super().__init__()
        self.inputs = nn.ModuleList(inputs)
        self.sources = [[source for source, _ in edges] for edges in nodes]
        self.edges = nn.ModuleList(edge for edges in nodes for _, edge in edges)

    def forward(self, older: Tensor, newer: Tensor) -> Tensor:
        states, edges = [self.inputs[0](older), self.inputs[1](newer)], iter(self.edges)
        for sources in self.sources:
            states.append(sum(next(edges)(states[source]) for source in sources))
        return torch.cat(states[2:], 1)


class _CellStack(nn.Module):
    """Cells at one and two thirds of the depth halve the resolution and double the channels."""

    def __init__(self, num_classes: int, channels: int, layers: int, wiring: Wiring, *, affine: bool) -> None:
        super().__init__()
        channels, layers = checks.integer("channels", channels, 2, 1024), checks.integer("layers", layers, 3, 200)
        older = newer = 3 * channels
        self.stem = nn.Sequential(nn.Conv2d(3, newer, 3, padding=1, bias=False), nn.BatchNorm2d(newer))
        self.cells = nn.ModuleList()
        kind = "normal"
        for layer in range(layers):
            adapt_older = Halve if kind == "reduce" else projection
            kind = "reduce" if layer in (layers // 3, 2 * layers // 3) else "normal"
            channels *= 2 if kind == "reduce" else 1
            nodes = wiring(kind, channels)
            self.cells.append(_Cell([adapt_older(older, channels, affine), projection(newer, channels, affine)], nodes))
            older, newer = newer, len(nodes) * channels
        self.head = nn.Linear(newer, checks.integer("num_classes", num_classes, 1))

    def forward(self, images: Tensor) -> Tensor:
        if images.is_cpu:  # where depthwise convolutions are twice as fast so
            images = images.contiguous(memory_format=torch.channels_last)
        older = newer = self.stem(images)
        for cell in self.cells:
            older, newer = newer, cell(older, newer)
        return self.head(newer.mean((2, 3)))


def genotype_network(genotype: Genotype, num_classes: int, channels: int, layers: int) -> nn.Module:
    def wiring(kind: str, width: int) -> list[list[tuple[int, nn.Module]]]:
        return [
            [(source, OPERATIONS[name](width, _stride(kind, source), True)) for name, source in edges]
            for edges in genotype[kind]
        ]

    return _CellStack(num_classes, channels, layers, wiring, affine=True)


class _MixedEdge(nn.Module):
    """All operations, weighted by the softmax of `logits`. The last logit stands for no connection."""

    def __init__(self, logits: nn.Parameter, channels: int, stride: int) -> None:
        super().__init__()
        self.logits = logits
        self.operations = nn.ModuleList()
        # Norms that learn no scale keep every operation at one scale, so that the logits alone say which matters.
        for name, build in OPERATIONS.items():
            norm = [nn.BatchNorm2d(channels, affine=False)] if "pool" in name else []
            self.operations.append(nn.Sequential(build(channels, stride, False), *norm))

    def forward(self, features: Tensor) -> Tensor:
        first, *others = (
            weight * operation(features)
            for weight, operation in zip(self.logits.softmax(0)[:-1], self.operations, strict=True)
        )
        return sum(others, first)


class Supernet(_CellStack):
    """Every node reads all before it. Cells of one kind share each edge's logits."""

    def __init__(self, num_classes: int, channels: int, layers: int, nodes: int) -> None:
        logits = {
            kind: [
                [nn.Parameter(1e-3 * torch.randn(len(OPERATIONS) + 1)) for _ in range(node + 2)]
                for node in range(checks.integer("nodes", nodes, 1, 16))
            ]
            for kind in CELL_KINDS
        }

        def wiring(kind: str, width: int) -> list[list[tuple[int, nn.Module]]]:
            return [
                [(source, _MixedEdge(edge, width, _stride(kind, source))) for source, edge in enumerate(edges)]
                for edges in logits[kind]
            ]

        super().__init__(num_classes, channels, layers, wiring, affine=False)
        self._logits = logits

    def architecture_parameters(self) -> list[nn.Parameter]:
        return [value for name, value in self.named_parameters() if name.endswith(".logits")]

    def weight_parameters(self) -> list[nn.Parameter]:
        return [value for name, value in self.named_parameters() if not name.endswith(".logits")]

    def genotype(self) -> Genotype:
        """For each node, the two edges whose strongest operation is strongest, with that operation."""
        names = list(OPERATIONS)

        def strongest(edges: list[nn.Parameter]) -> list[tuple[str, int]]:
            strength, operation = torch.stack(list(edges)).detach().cpu().softmax(1)[:, :-1].max(1)
            return [(names[operation[source]], source) for source in sorted(strength.topk(2).indices.tolist())]

        return {kind: [strongest(edges) for edges in nodes] for kind, nodes in self._logits.items()}
