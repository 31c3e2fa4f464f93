"""A design that has passed the device's rules, ready to be launched on tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iron_analyze.emulator.api.arrays import ArrayType
from iron_analyze.emulator.api.device import attached_npu
from iron_analyze.emulator.api.kernels import Source
from iron_analyze.emulator.api.program import Design
from iron_analyze.emulator.api.tensors import Tensor
from iron_analyze.emulator.errors import DesignError
from iron_analyze.emulator.launches import recordings
from iron_analyze.emulator.linking import link_kernels
from iron_analyze.emulator.metering import Meter
from iron_analyze.emulator.rules.memory import MemoryMap
from iron_analyze.emulator.rules.outputs import POISON, OutputCheck, TensorRole
from iron_analyze.emulator.rules.patterns import check_dma_end
from iron_analyze.emulator.rules.placement import Placement
from iron_analyze.emulator.rules.sequence import check_sequence
from iron_analyze.emulator.rules.tiles import check_tiles
from iron_analyze.emulator.simulation.machine import Machine
from iron_analyze.emulator.toolchain import aligned_bytes


class Executable:
    def __init__(
        self, name: str, design: Design, objects: Mapping[str, Source], roles: Sequence[TensorRole]
    ) -> None:
        if design.device.npu != attached_npu():
            raise DesignError(
                "device",
                f"the design is built for {design.device.npu.name}; "
                f"the emulated machine has {attached_npu().name}",
                hint="build for iron.get_current_device(), or emulate the other device",
            )
        placement = Placement(design)
        memory = MemoryMap(design, placement)
        check_tiles(design, placement, memory)
        for end in design.handles:
            if placement.uses_dma(end.fifo):
                check_dma_end(end, placement.of(end).limits)
        check_sequence(design, placement)
        self._name = name
        self._runtime = design.runtime
        self._outputs = OutputCheck(design, roles)
        self._tiles = _fresh_tiles(design, memory)
        kernels, static_bytes = link_kernels(design, objects)
        for worker, nbytes in static_bytes.items():
            memory.add_statics(placement.of(worker), nbytes, worker.location)
        self._machine = Machine(design, placement, memory, kernels)
        self._meter = Meter(name, design, memory, self._machine)
        self._replay: NDArray[np.int32] | None = None

    def launch(self, tensors: Sequence[object]) -> None:
        arrays = self._arrays(tensors)
        schedule = self._machine.schedule
        counts_before = self._meter.read_kernels() if recordings else None
        schedule.memories = [self._tiles, *arrays]
        try:
            self._run()
        finally:
            schedule.memories = ()
        self._outputs.refuse_poison(arrays)
        if counts_before is not None:
            launch = self._meter.describe(self._meter.read_kernels() - counts_before)
            for recording in recordings:
                recording.append(launch)

    def _run(self) -> None:
        if self._replay is None:
            self._machine.play_sequence()
            if (order := self._machine.take_repeatable_order()) is None:
                self._machine.schedule.flush()
                return
            self._replay = np.array(order, np.int32)
        self._machine.schedule.run(self._replay)

    def _arrays(self, tensors: Sequence[object]) -> list[NDArray[Any]]:
        declared = self._runtime.tensors
        if len(tensors) != len(declared):
            raise DesignError(
                "host-buffers",
                f"{self._name} is given {len(tensors)} tensors; "
                f"its sequence at {self._runtime.location} takes {len(declared)}",
            )
        arrays = []
        for tensor, parameter in zip(tensors, declared, strict=True):
            role = f"tensor {parameter.position + 1} of {self._name}"
            if not isinstance(tensor, Tensor):
                problem = f"{role} is of type {type(tensor).__name__}"
                raise DesignError("tensor", problem, hint="make it with iron.tensor or iron.zeros")
            if (tensor.data.size, tensor.data.dtype) != (parameter.type.size, parameter.type.dtype):
                raise DesignError(
                    "tensor",
                    f"{role} is {ArrayType(tensor.shape, tensor.data.dtype)}; "
                    f"the design at {self._runtime.location} is built for {parameter.type}",
                )
            arrays.append(tensor.data)
        return arrays


def _fresh_tiles(design: Design, memory: MemoryMap) -> NDArray[np.uint8]:
    tiles = aligned_bytes(memory.total_bytes)
    tiles.view(np.uint32).fill(POISON)
    for buffer in design.buffers:
        if buffer.initial_value is not None:
            (start,) = memory.pools[buffer].offsets
            value = buffer.initial_value.ravel().view(np.uint8)
            tiles[start : start + value.size] = value
    return tiles
