"""From a GPU to its NUMA node, on sysfs fixtures."""

import os
from functools import partial
from unittest import mock

import pytest
import torch
from support.data import write_all

from shardfeed import _devices, _topology

GPU = "0001:3b:00.0"


@pytest.fixture
def sysfs(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 5, 6, 12, 14, 20})

    def write(node, cpus):
        files = {f"bus/pci/devices/{GPU}/numa_node": node, "devices/system/node/node1/cpulist": cpus}
        return write_all(tmp_path, {name: f"{text}\n" for name, text in files.items() if text is not None})

    return write


@pytest.mark.parametrize(("cpus", "usable"), [("4-7,12-13,20", [5, 6, 12, 20]), ("32-63", []), ("", [])])
def test_the_nodes_cpus_are_cut_to_the_cpuset(sysfs, cpus, usable):
    assert _topology.placement(GPU, sysfs(1, cpus)) == (1, usable)


@pytest.mark.parametrize(("node", "cpus"), [(-1, "0-3"), (None, "0-3"), (1, None), ("?", "0-3"), (1, "a-b")])
def test_unknown_topology_is_no_error(sysfs, node, cpus):
    assert _topology.placement(GPU, sysfs(node, cpus)) is None


def test_plain_cuda_is_the_current_device_and_is_found_by_its_pci_address(sysfs, monkeypatch):
    gpus = {torch.device("cuda", 3): mock.Mock(pci_domain_id=1, pci_bus_id=0x3B, pci_device_id=0)}
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    monkeypatch.setattr(torch.cuda, "Stream", mock.Mock())
    monkeypatch.setattr(torch.cuda, "get_device_properties", gpus.__getitem__)
    monkeypatch.setattr(_topology, "placement", partial(_topology.placement, sysfs=sysfs(1, "4-7")))
    assert _devices.open_device(torch.device("cuda")).placement == (1, [5, 6])
