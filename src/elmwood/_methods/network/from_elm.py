"""A fitted ELM as a network with the same outputs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from elmwood._arrays.backend import HOST, Array
from elmwood._basis.dense import Projection
from elmwood._basis.layer import Layer, Machine
from elmwood._methods.network.activations import ACTIVATIONS
from elmwood._methods.network.features import NetworkInputs
from elmwood._methods.network.layers import Network, random_network, require_room
from elmwood._methods.network.machine import NetworkMachine


def network_from(
    machine: Machine, x: Array, sizes: Sequence[int], activation: str, rng: np.random.Generator
) -> NetworkMachine:
    """The ELM's most numerous trainable type becomes the hidden layer, and other nodes stay fixed.

    If it has none, new layers of these `sizes` are drawn for the encoded rows `x`. Their
    output weights start at zero.
    """
    layer, beta = machine.layer, machine.beta.T
    kinds = [_trainable_kind(group) for group in layer.groups]
    by_node = np.repeat(kinds, np.diff(layer.edges))
    counts = Counter(filter(None, by_node.tolist()))
    kind = max(counts, key=counts.__getitem__, default=None)
    trained = tuple(group for group, own in zip(layer.groups, kinds, strict=True) if own == kind)
    fixed = tuple(group for group, own in zip(layer.groups, kinds, strict=True) if own != kind)
    x = HOST.put(NetworkInputs(layer.transform))(x)
    if kind is None:
        network = random_network(x, sizes, len(beta), activation, rng)
        network.layers[-1][...] = 0
    else:
        require_room(counts[kind] * x.shape[1] + beta.size)
        first = np.vstack(Layer(trained).parameters(x.shape[1] - 1)).T
        last = np.column_stack([beta[:, by_node == kind], np.zeros(len(beta))])
        network = Network((first, last), beta, kind)
    network.layers[-1][:, -1] = machine.intercept
    inputs = NetworkInputs(layer.transform, Layer(fixed) if fixed else None)
    return NetworkMachine(inputs, replace(network, direct=beta[:, by_node != kind]))


def _trainable_kind(group: object) -> str:
    """The name of the group's activation, or "" if the network has no gradient for it."""
    if type(group) is Projection and isinstance(group.node, str) and group.node in ACTIVATIONS:
        return group.node
    return ""
