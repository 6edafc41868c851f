"""The work behind each message: runs a method's client steps, and scores models against the hidden labels."""

import threading
from functools import lru_cache

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict

from fedcd.data.split import Role
from fedcd.encoders.hardware import choose_device
from fedcd.methods.base import Method, Reply, Tensors
from fedcd.methods.model import Model
from fedcd.methods.prefixes import under, within
from fedcd.predictor import Header, Predictor
from fedcd.runtime.partition import HELD, Partition
from fedcd.runtime.plan import Reading, Task
from fedcd.runtime.secure import SAMPLES, SUMS, WEIGHTS
from fedcd.runtime.wire import Arrays, arrays_in, pack, reply_content, to_arrays, to_tensors
from fedcd.scoring.stage import client_cells

from .faults import corrupt
from .holdings import site_partition, survey, write_assignments
from .policy import RefusalError, Site, site_of
from .protection import Protection
from .stages import local_view, scored_positions

_last_request = threading.local()


@lru_cache(maxsize=4)
def read_task(text: str) -> tuple[Task, Method]:
    task = Task.model_validate_json(text)
    return task, task.recipe.build()


def tensors_in(content: RecordDict, name: str, device: str) -> Tensors:
    return {key: tensor.to(device) for key, tensor in to_tensors(arrays_in(content, name)).items()}


def read_request(content: RecordDict, device: str) -> Tensors:
    """A worker's clients get the same record one after another, so it is decoded once.

    A tensor that the last request also held stays the same object, so no client has to compare it.
    """
    record: ArrayRecord = content["request"]  # type: ignore[assignment]
    last: tuple[ArrayRecord, Tensors] = getattr(_last_request, device, None) or (ArrayRecord(), {})
    before, tensors = last
    if record is not before:
        changed = ArrayRecord({name: array for name, array in record.items() if array != before.get(name)})
        fresh = tensors_in(RecordDict({"request": changed}), "request", device)
        tensors = {name: fresh[name] if name in fresh else tensors[name] for name in record}
        setattr(_last_request, device, (record, tensors))
    return dict(tensors)


def partition_of(context: Context, site: Site | None, task: Task) -> tuple[int, Partition]:
    if site:
        return site_partition(site, task)
    client = int(context.node_config["partition-id"])
    return client, HELD[client]


def run_step(message: Message, context: Context, cohort: int | None = None) -> tuple[Reply, int, Tensors]:
    """The reply that may leave, its weight in an average, and the request."""
    config, site = message.content["config"], site_of(context)
    task, method = read_task(str(config["task"]))
    step = method.step(str(config["step"]))
    protection = Protection(task, site, step, cohort) if site or task.privacy else None
    client, partition = partition_of(context, site, task)
    request = read_request(message.content, partition.device)
    local = local_view(partition, task, client, protection.min_group if protection else 1)
    memory = f"memory {task.stage.index} {type(method).__name__}"
    local.round, local.memory = int(config["round"]), tensors_in(context.state, memory, partition.device)  # type: ignore[arg-type]

    reply, samples = step(request, local), len(local.labels)

    if protection:
        seed = local.generator("noise", str(config["exchange"])).initial_seed()
        reply, samples = protection.apply(reply.dense(), request, samples, context, seed)
    if task.faulty and client in task.faulty.clients:
        reply = corrupt(reply.dense(), request, task.faulty)
    if local.memory or memory in context.state:
        for name in [name for name in context.state if name.startswith("memory ")]:
            del context.state[name]
        context.state[memory] = pack(to_arrays(local.memory))
    return reply, samples, request


def plain_reply(message: Message, context: Context) -> Message:
    reply, samples, _ = run_step(message, context)
    return Message(reply_content(reply, samples), reply_to=message)


def summands(message: Message, context: Context, cohort: int) -> tuple[Arrays, RecordDict]:
    """What secure aggregation will add up, with no row left out; and the groups that it cannot."""
    reply, samples, request = run_step(message, context, cohort)
    updates = {
        name: samples * (tensor.double() - request[name].to(tensor.device))
        for name, tensor in reply.weights.items()
    }
    weight = {SAMPLES: torch.tensor(samples if updates else 0)}
    arrays = to_arrays(under(SUMS, reply.dense().sums) | under(WEIGHTS, updates) | weight)
    return arrays, reply_content(Reply(own=reply.own), samples)


def describe_site(message: Message, context: Context) -> Message:
    config, site = message.content["config"], site_of(context)
    if not site:
        raise RefusalError("its node config needs `site` and `data`")
    found = survey(site, Reading.model_validate_json(str(config["reading"])), bool(config["names"]))
    return Message(RecordDict({"survey": ConfigRecord({"json": found.model_dump_json()})}), reply_to=message)


def assign_at_site(message: Message, context: Context, site: Site) -> Message:
    """The assignments stay on the site's disk, and the reply is empty."""
    config, device = message.content["config"], choose_device()
    task, method = read_task(str(config["task"]))
    request = read_request(message.content, device.type)
    model = Model(method, within("model", request), task.stage, device)
    predictor = Predictor(
        model, within("profile", request), Header.model_validate_json(str(config["header"]))
    )
    write_assignments(site, task, predictor, context.run_id)
    return Message(RecordDict(), reply_to=message)


def evaluate(message: Message, context: Context) -> Message:
    if site := site_of(context):
        return assign_at_site(message, context, site)
    task, method = read_task(str(message.content["config"]["task"]))
    _, partition = partition_of(context, None, task)
    positions = scored_positions(partition, task.data_stage)
    positions = positions[partition.role[positions] != Role.LABELLED]
    source, rows = partition.source, partition.rows[positions]
    model = Model(
        method, read_request(message.content, partition.device), task.stage, torch.device(partition.device)
    )
    found = model.assign(source, rows)
    categories = found.categories.cpu().numpy()
    domains = np.zeros_like(categories) if source.domains is None else source.domains.numpy()[rows]
    scores = {
        "cells": client_cells(partition.role[positions], domains, categories, partition.truth[positions])
    }
    if task.itemise:
        confidence = found.confidence.cpu().numpy()
        scores |= {
            "entries": partition.entries[positions],
            "categories": categories,
            "confidence": confidence,
        }
    return Message(
        RecordDict({"scores": pack(scores), "model": ConfigRecord({"count": found.total})}), reply_to=message
    )
