"""The two operations under every centroid method: find the nearest centre, and add up by group."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag
from torch.utils.weak import WeakIdKeyDictionary

BLOCK_ENTRIES = 1 << 22
HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()
_by_columns = WeakIdKeyDictionary()


def blocks(points: Tensor, columns: int) -> tuple[Tensor, ...]:
    """Cut `points` so that a block's table against `columns` others stays small."""
    return points.split(max(256, BLOCK_ENTRIES // max(columns, 1)))


def products(rows: Tensor, others: Tensor, offset: Tensor | None = None) -> Tensor:
    """`rows @ others.T + offset`, without gradients.

    Large float32 products go to oneDNN, which on AMD processors is twice as fast as the default.
    For a few `rows`, it is faster still if `others` comes from `by_columns`.
    """
    large = rows.numel() * len(others) > 1 << 22
    if large and rows.is_cpu and rows.dtype == torch.float32 and HAS_ONEDNN:
        others = others if others.T.is_contiguous() else others.contiguous()
        return torch.ops.mkldnn._linear_pointwise(rows, others, offset, "none", [], "")
    return torch.nn.functional.linear(rows, others, offset)


def by_columns(matrix: Tensor) -> Tensor:
    """A copy stored column by column, made once for all clients that share `matrix`. It must not change."""
    if matrix not in _by_columns:
        _by_columns[matrix] = matrix.T.clone(memory_format=torch.contiguous_format).T
    return _by_columns[matrix]


def best_columns(table: Tensor) -> Tensor:
    """`table.argmax(1)`, which NumPy does ten times as fast."""
    return torch.from_numpy(table.numpy(force=True).argmax(1)) if table.is_cpu else table.argmax(1)


def true_cells(mask: Tensor) -> tuple[Tensor, Tensor]:
    """The rows and columns of `mask.nonzero()`, which NumPy also does faster."""
    cells = torch.from_numpy(np.flatnonzero(mask.numpy())) if mask.is_cpu else mask.flatten().nonzero()[:, 0]
    return cells // mask.shape[1], cells % mask.shape[1]


def nearest(points: Tensor, centres: Tensor, shared: bool = False) -> Tensor:
    """The index of each point's nearest centre, by Euclidean distance. `shared` centres are a request's."""
    offset = -0.5 * torch.linalg.vector_norm(centres, dim=1).square()
    centres = by_columns(centres) if shared else centres
    found = [best_columns(products(block, centres, offset)) for block in blocks(points, len(centres))]
    return torch.cat(found)


def group_sums(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """Add the rows of `values` by group, in an order that repeats from run to run."""
    totals = values.new_zeros(count, *values.shape[1:])
    if values.is_cuda:  # index_add_ uses atomic adds there
        return totals.index_put_((groups,), values, accumulate=True)
    return totals.index_add_(0, groups, values)


def sent_sums(
    values: Tensor, groups: Tensor, count: int, rows: Tensor, weights: Tensor | None = None
) -> Tensor:
    """For a reply: add `weights` times `values[rows]` by group, without a copy of a row for each use.

    A small client fills few of many groups, and then the result is a sparse tensor.
    """
    sizes, sparse = torch.bincount(groups, minlength=count), values.is_cpu and count > 4 * len(values)
    filled = sizes.nonzero()[:, 0] if sparse else slice(None)
    order, starts = groups.argsort(stable=True), (sizes.cumsum(0) - sizes)[filled]
    weights = None if weights is None else weights[order]
    sums = embedding_bag(rows[order], values, starts, mode="sum", per_sample_weights=weights)
    if isinstance(filled, slice):
        return sums
    shape = count, values.shape[1]
    return torch.sparse_coo_tensor(filled[None], sums, shape, is_coalesced=True, check_invariants=False)


def added(first: Tensor, second: Tensor) -> Tensor:
    """PyTorch adds a sparse tensor to a dense one, but not the other way round."""
    return second + first if first.is_sparse else first + second


def group_counts(groups: Tensor, count: int) -> Tensor:
    return torch.bincount(groups, minlength=count).float()


def group_means(sums: Tensor, counts: Tensor) -> Tensor:
    """Means from sums; an empty group gets zeros."""
    return sums / counts.clamp_min(1e-12).unsqueeze(1)
