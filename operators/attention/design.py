"""The dataflow of attention. tiling.py explains teams, jobs and blocks."""

from typing import Any

from aie import iron
from aie.iron import CompileTime, In, ObjectFifo, Out, Program, Runtime

from iron_analyze.operators.attention.cores import SOURCES, Cores
from iron_analyze.operators.attention.tiling import TILE_ROWS, Team, Tiling
from iron_analyze.operators.attention.transfers import teams, tensor_sizes, transfers
from iron_analyze.operators.common.plan import CORES_PER_COLUMN
from iron_analyze.operators.common.queues import TransferQueues
from iron_analyze.operators.common.wiring import array_type

# The queries and the keys of two jobs.
_QUEUED_TRANSFERS = 4


@iron.jit(source_files=SOURCES)
def attention(
    header: In, q: In, k: In, v: In, bias: In, out: Out, *, tiling: CompileTime[Tiling]
) -> Any:
    cores, sizes = Cores(tiling), tensor_sizes(tiling)
    workers: list[Any] = []
    partial_sums: list[Any] = []
    host_ends: dict[tuple[Team, str], Any] = {}
    for team in teams(tiling):
        keys, values, ends = _inputs(tiling, team)
        if finishes := team.split + 1 == tiling.splits:
            outputs, drained = _results(tiling, team)
            ends |= drained
        else:
            # A core shares this memory with its neighbour, so it takes no DMA channel.
            names = [f"{team.name}_sums{core}" for core in range(tiling.cores)]
            outputs = [ObjectFifo(cores.state_type, depth=1, name=name) for name in names]
        for core, output in enumerate(outputs):
            fifos = [keys.cons(), values.cons(tiling.depth), output.prod()]
            fifos += [partial_sums[core].cons()] if team.split else []
            workers.append(cores.worker(team, core, fifos, finishes))
        partial_sums = outputs
        host_ends |= {(team, channel): end for channel, end in ends.items()}

    def sequence(*arguments: Any) -> None:
        *tensors, ends = arguments
        _play(
            tiling, dict(zip(sizes, tensors, strict=True)), dict(zip(host_ends, ends, strict=True))
        )

    runtime = Runtime(sequence, [*map(array_type, sizes.values()), list(host_ends.values())])
    return Program(iron.get_current_device(), runtime, workers=workers).resolve_program()


def _inputs(tiling: Tiling, team: Team) -> tuple[Any, Any, dict[str, Any]]:
    """The two FIFOs that all the team's cores read, and the ends that the host fills."""
    keys = ObjectFifo(array_type(tiling.key_object), name=f"{team.name}_keys")
    values = ObjectFifo(array_type(tiling.value_object), name=f"{team.name}_values")
    if not tiling.problem.bias_heads:
        return keys, values, {"keys": keys.prod(), "values": values.prod()}
    size = tiling.block * tiling.value_slice
    parts = [array_type(size), array_type(tiling.value_object - size)]
    plain, bias = values.prod().join([0, size], obj_types=parts)
    return keys, values, {"keys": keys.prod(), "values": plain.prod(), "bias": bias.prod()}


def _results(tiling: Tiling, team: Team) -> tuple[list[Any], dict[str, Any]]:
    """A FIFO for each core, and for each column the end that the host drains."""
    count, size = min(tiling.cores, CORES_PER_COLUMN), TILE_ROWS * tiling.problem.value_dim
    offsets, parts = list(range(0, count * size, size)), [array_type(size)] * count
    outputs: list[Any] = []
    ends = {}
    for channel in (f"out{column}" for column in range(tiling.columns)):
        fifo = ObjectFifo(
            array_type(count * size), depth=tiling.depth, name=f"{team.name}_{channel}"
        )
        outputs += fifo.prod().join(offsets, obj_types=parts) if count > 1 else [fifo]
        ends[channel] = fifo.cons()
    return outputs, ends


def _play(tiling: Tiling, tensors: dict[str, Any], ends: dict[tuple[Team, str], Any]) -> None:
    pending = [(each, team) for team in teams(tiling) for each in transfers(tiling, team)]
    queues, sizes = TransferQueues(_QUEUED_TRANSFERS), tensor_sizes(tiling)
    for transfer, team in sorted(pending, key=lambda each: each[0].time):
        end, name = ends[team, transfer.channel], transfer.tensor
        queues.start(
            end, tensors[name], sizes[name], transfer.offset, transfer.loops, drains=name == "out"
        )
    queues.finish()
