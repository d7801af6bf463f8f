"""The record of what a simulated device was asked to do. Both simulators' `count()` give one."""

from typing import NamedTuple


class Event(NamedTuple):
    kind: str  # launch, upload, download, copy, peer_copy, memset, wait, allocation or fault
    bytes: int
    detail: str  # a kernel's name, the kind of memory ("device", "pinned" or "pageable"), or what was waited for


class Log(list):
    """The events of a `with count()` block, in the order of the host's calls."""

    def of(self, kind, detail=None):
        return [event for event in self if event.kind == kind and detail in (None, event.detail)]

    def number(self, kind, detail=None):
        return len(self.of(kind, detail))

    def bytes(self, kind, detail=None):
        return sum(event.bytes for event in self.of(kind, detail))
