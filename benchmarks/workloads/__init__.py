"""The workloads, by group."""

from collections.abc import Collection

from . import basic, contraction, fields, fused, sweep
from .workload import Workload

GROUPS = {
    "basic": basic.WORKLOADS,
    "fused": fused.WORKLOADS,
    "contraction": contraction.WORKLOADS,
    "fields": fields.WORKLOADS,
    "sweep": sweep.WORKLOADS,
}
WORKLOADS = {work.name: work for group in GROUPS.values() for work in group}
CHOICES = [*GROUPS, *WORKLOADS]


def select(names: Collection[str]) -> dict[str, list[Workload]]:
    """The workloads that are named, or whose group is, by group."""
    chosen = {
        group: [work for work in members if group in names or work.name in names]
        for group, members in GROUPS.items()
    }
    return {group: members for group, members in chosen.items() if members}
