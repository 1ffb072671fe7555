"""Finds the NUMA node of a PCI device."""

import os
from pathlib import Path

Placement = tuple[int, list[int]]


def placement(pci_address: str, sysfs: Path = Path("/sys")) -> Placement | None:
    """The device's node, and the CPUs there that this process may use. None if the machine does not say."""
    try:
        node = int((sysfs / "bus/pci/devices" / pci_address / "numa_node").read_text())
        if node < 0:
            return None
        ranges = (sysfs / f"devices/system/node/node{node}/cpulist").read_text().strip()
        bounds = [[int(cpu) for cpu in part.split("-")] for part in ranges.split(",") if part]
    except (OSError, ValueError):
        return None
    return node, [cpu for cpu in sorted(os.sched_getaffinity(0)) if any(b[0] <= cpu <= b[-1] for b in bounds)]
