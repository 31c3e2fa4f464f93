"""Object FIFOs, their ends, and the links that split and join them."""

import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

from iron_analyze.emulator.api.arrays import Typed, array_type, is_integer
from iron_analyze.emulator.api.device import AnyMemTile, Tile
from iron_analyze.emulator.api.statements import Acquire, Operand, Release
from iron_analyze.emulator.api.taps import integers
from iron_analyze.emulator.api.tracing import BodyTrace, active_body
from iron_analyze.emulator.api.transfers import start_transfer
from iron_analyze.emulator.api.values import LocalArray, Scoped
from iron_analyze.emulator.errors import DesignError, caller, refuse_options

StreamDims: TypeAlias = Sequence[Sequence[int]]

HOST = "the runtime"
_serial_numbers = itertools.count()


def _layout(dims: StreamDims | None) -> list[tuple[int, int]]:
    pairs = (integers(pair, "a layout's size and stride", 1) for pair in dims or ())
    return [(size, stride) for size, stride in pairs]


class ObjectFifo(Typed):
    def __init__(
        self,
        obj_type: object,
        *,
        depth: int | None = 2,
        name: str | None = None,
        dims_to_stream: StreamDims | None = None,
        dims_from_stream_per_cons: StreamDims | None = None,
        plio: bool = False,
        pad_dimensions: object = None,
        pad_value: int = 0,
        disable_synchronization: bool = False,
        repeat_count: int | None = None,
        delegate_tile: Tile | None = None,
        via_DMA: bool = False,
        init_values: object = None,
        consumer_obj_type: object = None,
        aie_stream: object = None,
    ) -> None:
        refuse_options(
            "ObjectFifo",
            plio=plio,
            pad_dimensions=pad_dimensions,
            disable_synchronization=disable_synchronization,
            delegate_tile=delegate_tile,
            init_values=init_values,
            consumer_obj_type=consumer_obj_type,
            aie_stream=aie_stream,
        )
        self.obj_type = obj_type
        self.type = array_type(obj_type)
        self.depth = depth
        self.name = name or f"of{next(_serial_numbers)}"
        self.dims_to_stream = dims_to_stream
        self.dims_from_stream_per_cons = dims_from_stream_per_cons
        self.repeat_count = repeat_count
        self.via_dma = via_DMA
        self.producer: ObjectFifoHandle | None = None
        self.consumers: list[ObjectFifoHandle] = []
        self.location = caller()

    def prod(
        self, depth: int | None = None, channel: int | None = None, tile: Tile | None = None
    ) -> "ObjectFifoHandle":
        if self.producer is None:
            self.producer = ObjectFifoHandle(self, True, depth, self.dims_to_stream, channel, tile)
        pinned = self.producer.tile
        moved = tile and (not pinned or (tile.col, tile.row) != (pinned.col, pinned.row))
        if moved or channel not in (None, self.producer.channel):
            raise DesignError(
                "fifo",
                f"the first prod() at {self.producer.location} fixed the tile and channel "
                f"of {self.producer}",
            )
        return self.producer

    def cons(
        self,
        depth: int | None = None,
        dims_from_stream: StreamDims | None = None,
        channel: int | None = None,
        tile: Tile | None = None,
    ) -> "ObjectFifoHandle":
        dims = dims_from_stream or self.dims_from_stream_per_cons
        self.consumers.append(ObjectFifoHandle(self, False, depth, dims, channel, tile))
        return self.consumers[-1]

    @property
    def handles(self) -> list["ObjectFifoHandle"]:
        return [self.producer, *self.consumers] if self.producer else self.consumers


class FifoObject(LocalArray, Scoped):
    def __init__(self, handle: "ObjectFifoHandle") -> None:
        super().__init__()
        self.type = handle.type
        self._handle = handle

    def operand(self, trace: BodyTrace) -> Operand:
        return Operand(self.read(trace), self._handle)


class ObjectFifoHandle(Typed):
    """One end of a FIFO. Its `endpoint` is a Worker, a Link or HOST."""

    def __init__(
        self,
        fifo: ObjectFifo,
        is_producer: bool,
        depth: int | None,
        dims: StreamDims | None,
        channel: int | None,
        tile: Tile | None,
    ) -> None:
        depth = fifo.depth if depth is None else depth
        if depth is None or not is_integer(depth) or depth < 1:
            raise DesignError("fifo", f"the depth of {fifo.name!r} is {depth}; it needs 1 or more")
        self.fifo = fifo
        self.name = fifo.name
        self.type = fifo.type
        self.obj_type = fifo.obj_type
        self.is_producer = is_producer
        self.depth = int(depth)
        self.layout = _layout(dims)
        self.channel = channel
        self.tile = tile
        self.endpoint: object = None
        self.location = caller()

    def __str__(self) -> str:
        return f"the {'producer' if self.is_producer else 'consumer'} end of {self.name!r}"

    def attach(self, endpoint: object) -> None:
        if self.endpoint not in (None, endpoint):
            raise DesignError(
                "fifo",
                f"{self} already belongs to {self.endpoint}; the limit is 1 owner",
                hint="a FIFO has one producer, and each consumer needs its own cons()",
            )
        self.endpoint = endpoint

    def acquire(self, num_elem: int) -> Any:
        trace = self._check_count("acquire", num_elem)
        objects = [FifoObject(self) for _ in range(num_elem)]
        trace.emit(Acquire(self, [each.register for each in objects]))
        return objects[0] if num_elem == 1 else objects

    def release(self, num_elem: int) -> None:
        self._check_count("release", num_elem).emit(Release(self, int(num_elem)))

    def _check_count(self, action: str, count: int) -> BodyTrace:
        trace = active_body(action)
        trace.require_argument(self, str(self))
        if not 1 <= count <= self.depth:
            raise DesignError(
                "fifo", f"{action}({count}) on {self.name!r}; its depth allows 1 to {self.depth}"
            )
        return trace

    def fill(self, source: object, *arguments: Any, **options: Any) -> None:
        self._require_side("fill", is_producer=True)
        start_transfer(self, source, *arguments, **options)

    def drain(self, dest: object, *arguments: Any, **options: Any) -> None:
        self._require_side("drain", is_producer=False)
        start_transfer(self, dest, *arguments, **options)

    def split(
        self,
        offsets: Sequence[int],
        tile: Tile | None = AnyMemTile,
        depths: Sequence[int] | None = None,
        obj_types: Sequence[object] | None = None,
        names: Sequence[str] | None = None,
        dims_to_stream: Sequence[StreamDims | None] | None = None,
        dims_from_stream: Sequence[StreamDims | None] | None = None,
        plio: bool = False,
        repeat_counts: Sequence[int | None] | None = None,
        pad_dimensions: object = None,
        pad_value: object = None,
    ) -> list[ObjectFifo]:
        self._require_side("split", is_producer=False)
        refuse_options("split", pad_dimensions=pad_dimensions)
        layouts = (dims_to_stream, dims_from_stream)
        return self._link(offsets, tile, depths, obj_types, names, *layouts, plio, repeat_counts)

    def join(self, offsets: Sequence[int], *arguments: Any, **options: Any) -> list[ObjectFifo]:
        """Takes the arguments of `split`, less those for padding."""
        self._require_side("join", is_producer=True)
        return self._link(offsets, *arguments, **options)

    def forward(
        self,
        tile: Tile | None = AnyMemTile,
        obj_type: object = None,
        depth: int | None = None,
        name: str | None = None,
        dims_to_stream: StreamDims | None = None,
        dims_from_stream: StreamDims | None = None,
        plio: bool = False,
        repeat_count: int | None = None,
        pad_dimensions: object = None,
        pad_value: int = 0,
    ) -> ObjectFifo:
        (fifo,) = self.split(
            [0],
            tile,
            [depth or self.depth],
            [obj_type or self.obj_type],
            [name or f"{self.name}_fwd"],
            [dims_to_stream],
            [dims_from_stream],
            plio,
            [repeat_count],
            pad_dimensions,
        )
        return fifo

    def _require_side(self, action: str, *, is_producer: bool) -> None:
        if self.is_producer != is_producer:
            needed = "prod()" if is_producer else "cons()"
            raise DesignError("fifo", f"{action} is called on {self}; it needs {needed}")

    def _link(
        self,
        offsets: Sequence[int],
        tile: Tile | None = AnyMemTile,
        depths: Sequence[int] | None = None,
        obj_types: Sequence[object] | None = None,
        names: Sequence[str] | None = None,
        dims_to_stream: Sequence[StreamDims | None] | None = None,
        dims_from_stream: Sequence[StreamDims | None] | None = None,
        plio: bool = False,
        repeat_counts: Sequence[int | None] | None = None,
    ) -> list[ObjectFifo]:
        def entry(values: Sequence[Any] | None, index: int, default: object = None) -> Any:
            if values is not None and len(values) != len(offsets):
                raise DesignError("link", f"{len(offsets)} offsets have a list of {len(values)}")
            return default if values is None else values[index]

        action = "join" if self.is_producer else "split"
        fifos = [
            ObjectFifo(
                entry(obj_types, index, self.obj_type),
                depth=entry(depths, index, self.depth),
                name=entry(names, index, f"{self.name}_{action}{index}"),
                dims_to_stream=entry(dims_to_stream, index),
                dims_from_stream_per_cons=entry(dims_from_stream, index),
                plio=plio,
                repeat_count=entry(repeat_counts, index),
            )
            for index in range(len(offsets))
        ]
        branches = [fifo.cons() if self.is_producer else fifo.prod() for fifo in fifos]
        Link(self, branches, integers(offsets, "the offsets", 0), tile or AnyMemTile)
        return fifos


class Link:
    """Buffers on a memory tile that the trunk moves whole, and each branch one segment of."""

    def __init__(
        self,
        trunk: ObjectFifoHandle,
        branches: list[ObjectFifoHandle],
        offsets: list[int],
        tile: Tile,
    ) -> None:
        self.trunk = trunk
        self.branches = branches
        self.handles = [trunk, *branches]
        self.tile = tile
        self.location = caller()
        # The larger object sizes the buffers, and of two alike the incoming one.
        self.owner = trunk
        if len(branches) == 1:
            self.owner = max(self.handles, key=lambda end: (end.type.size, not end.is_producer))
            offsets = [0]
        self.segments = [
            range(*bounds) for bounds in itertools.pairwise([*offsets, self.owner.type.size])
        ]
        if not all(self.segments):
            raise DesignError(
                "link", f"the offsets {offsets} must rise, and stay below {trunk.type.size}"
            )
        for handle in self.handles:
            handle.attach(self)

    def segments_of(self, end: ObjectFifoHandle) -> list[range]:
        """The elements of a buffer that this end moves, one descriptor for each range."""
        return self.segments if end is self.trunk else [self.segments[self.branches.index(end)]]

    def __str__(self) -> str:
        return f"the link at {self.location}"
