"""A compiled kernel as cores and step tables see it."""

import ctypes
from typing import Any

import numpy as np

from iron_analyze.emulator.toolchain.bounds import Owner
from iron_analyze.emulator.toolchain.cycles import CALIBRATION, block_counters
from iron_analyze.emulator.toolchain.errors import KernelFault
from iron_analyze.emulator.toolchain.faults import Report, Site, explain
from iron_analyze.emulator.toolchain.signature import CParameter, Signature
from iron_analyze.emulator.toolchain.work import BlockWork


class Image:
    """A loaded library. A core keeps `state_words` for it, which `weights` turns into counters."""

    def __init__(self, path: str, description: dict[str, Any]) -> None:
        self.handle = ctypes.CDLL(path)
        self.state_words: int = description["state_words"]
        self.entries = {
            name: Entry(self, name, details) for name, details in description["kernels"].items()
        }
        self.first_counter = min(entry.counters.start for entry in self.entries.values())
        self.weights = np.array(
            [
                block_counters(block, CALIBRATION, index == 0)
                for entry in self.entries.values()
                for index, block in enumerate(entry.blocks)
            ]
        )


class Entry:
    """One function of an image."""

    def __init__(self, image: Image, name: str, details: dict[str, Any]) -> None:
        self.image, self.name = image, name
        self.address = ctypes.cast(image.handle[details["export"]], ctypes.c_void_p).value or 0
        place, parameters = details["signature"]
        self.signature = Signature(place, [CParameter(*parameter) for parameter in parameters])
        self.stack_bytes: int = details["stack_bytes"]
        self.blocks = [BlockWork(**block) for block in details["blocks"]]
        self.counters = range(details["first_counter"], details["first_counter"] + len(self.blocks))
        self._details = details

    def explain(self, report: Report) -> KernelFault:
        sites = [Site(*site) for site in self._details["sites"]]
        return explain(
            self.name, sites, [Owner(*owner) for owner in self._details["owners"]], report
        )
