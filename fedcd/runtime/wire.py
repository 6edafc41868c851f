"""Tensors in Flower records. Arrays carry raw bytes, since the .npy header costs more than a small sum."""

from collections.abc import Mapping

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, MetricRecord, RecordDict
from torch import Tensor

from fedcd.methods.base import Reply, Tensors

ROWS = "#rows"
Arrays = dict[str, np.ndarray]


def to_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: tensor.numpy(force=True) for name, tensor in tensors.items()}


def to_tensors(arrays: Arrays) -> Tensors:
    """Copies, so that they are writable and aligned alike in every process."""
    return {name: torch.tensor(array) for name, array in arrays.items()}


def pack(arrays: Arrays) -> ArrayRecord:
    record = ArrayRecord()
    for name, array in arrays.items():
        record[name] = Array(array.dtype.str, array.shape, "raw", array.tobytes())
    return record


def unpack(record: ArrayRecord) -> Arrays:
    return {
        name: np.frombuffer(array.data, array.dtype).reshape(array.shape) for name, array in record.items()
    }


def payload_bytes(content: RecordDict) -> int:
    return sum(
        len(array.data)
        for record in content.values()
        if isinstance(record, ArrayRecord)
        for array in record.values()
    )


def without_empty_rows(sums: Tensors) -> Arrays:
    """Matrices lose their rows of zeros. A mask under `name#rows` says where the rest belong."""
    kept: Arrays = {}
    for name, tensor in sums.items():
        if tensor.is_sparse:
            tensor, filled = tensor.coalesce(), np.zeros(len(tensor), bool)
            filled[tensor.indices()[0].numpy()] = True
            kept[name + ROWS], array = filled, tensor.values().numpy()
        elif (array := tensor.numpy(force=True)).ndim == 2 and not (filled := np.asarray(array.any(1))).all():
            kept[name + ROWS], array = filled, array[filled]
        kept[name] = array
    return kept


def full_shapes(sums: Arrays) -> dict[str, tuple[int, ...]]:
    return {
        name: (len(sums[name + ROWS]), *array.shape[1:]) if name + ROWS in sums else array.shape
        for name, array in sums.items()
        if not name.endswith(ROWS)
    }


def reply_content(reply: Reply, samples: int) -> RecordDict:
    content = RecordDict()
    if reply.sums:
        content["sums"] = pack(without_empty_rows(reply.sums))
    if reply.weights:
        content["weights"] = pack(to_arrays(reply.weights))
        content["metrics"] = MetricRecord({"num-examples": samples})
    if reply.own:
        content["own"] = pack(to_arrays(reply.own))
    return content


def arrays_in(content: RecordDict, name: str) -> Arrays:
    record = content.get(name)
    return unpack(record) if isinstance(record, ArrayRecord) else {}
