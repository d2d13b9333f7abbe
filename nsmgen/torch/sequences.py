"""Packed sequences to padded ones and back, and padded ones from their ends to their starts."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence


def padded(packed: PackedSequence) -> tuple[Tensor, Tensor]:
    """(batch, T, width) and the lengths, in the order of the sequences before they were packed."""
    sequences, steps = _places(packed)
    shape = int(packed.batch_sizes[0]), len(packed.batch_sizes), *packed.data.shape[1:]
    return packed.data.new_zeros(shape).index_put(
        (sequences, steps), packed.data
    ), sequences.bincount()


def packed_like(packed: PackedSequence, y: Tensor) -> PackedSequence:
    return PackedSequence(y[_places(packed)], *packed[1:])


def _places(packed: PackedSequence) -> tuple[Tensor, Tensor]:
    """The sequence and the step of each row."""
    sizes, order = packed.batch_sizes.to(packed.data.device), packed.sorted_indices
    steps, ranks = (torch.arange(int(sizes[0]), device=sizes.device) < sizes[:, None]).nonzero().T
    return ranks if order is None else order[ranks], steps


def reversed_in_time(batch: Tensor, lengths: Tensor | None) -> Tensor:
    """Padding stays where it is."""
    if lengths is None:
        return batch.flip(1)
    steps = torch.arange(batch.shape[1], device=batch.device)
    ends = lengths.to(batch.device, torch.int64).clamp(max=batch.shape[1])[:, None]
    order = torch.where(steps < ends, ends - 1 - steps, steps)
    return batch.gather(1, order[..., None].expand_as(batch))
