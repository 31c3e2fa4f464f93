"""Compares the modelled time of ResNet-50's convolutions with that of composing them.

    python -m benchmarks.operators.resnet

amd/IRON has no convolution. It copies patches, multiplies them and adds the bias, a launch each.
That way is not run here but bounded from below: each launch moves its operands once at the DRAM
rate, pads nothing and starts no transfers, and the product keeps every core's multiplier busy.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.operators.measuring import measure
from iron_analyze.emulator.devices import NPUS
from iron_analyze.emulator.session import emulate
from iron_analyze.emulator.timing import RATES

DEVICE = "npu2"
#: Per core and cycle, of the 4x8x8 aie::mmul that upstream's bfloat16 product uses.
UPSTREAM_MACS = 32


class Layer(NamedTuple):
    inputs: int
    outputs: int
    side: int
    kernel: int = 1
    stride: int = 1


def layers() -> Iterator[Layer]:
    yield Layer(3, 64, 224, 7, 2)
    channels, side = 64, 56
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            if block == 0:
                yield Layer(channels, 4 * width, side, 1, stride)
            yield Layer(channels, width, side)
            yield Layer(width, width, side, 3, stride)
            channels, side = 4 * width, side // stride
            yield Layer(width, channels, side)


def composed_seconds(layer: Layer) -> float:
    rates = RATES[DEVICE]
    positions, depth = (layer.side // layer.stride) ** 2, layer.inputs * layer.kernel**2
    patches, weights = positions * depth, depth * layer.outputs
    results = positions * layer.outputs

    def launch(elements: int, macs: int = 0) -> float:
        peak = NPUS[DEVICE].cores * UPSTREAM_MACS * rates.clock_hz
        return rates.launch_s + max(2 * elements / rates.dram_bytes_per_s, macs / peak)

    copy = launch(2 * patches) if layer.kernel > 1 or layer.stride > 1 else 0
    return copy + launch(patches + weights + results, positions * weights) + launch(2 * results)


def main() -> None:
    ours = composed = 0.0
    with emulate(DEVICE):
        from benchmarks.operators.matrix_cases import convolve

        for layer, count in Counter(layers()).items():
            inputs, outputs, side, kernel, stride = layer
            shapes = (1, inputs, side, side), (outputs, inputs, kernel, kernel)
            work = convolve(*shapes, stride=stride, padding=kernel // 2)
            ours += count * measure(work, DEVICE).seconds
            composed += count * composed_seconds(layer)
    print(f"{len(list(layers()))} convolutions, modelled on {DEVICE}, launches included")
    print(f"conv2d:   {ours * 1e3:.2f} ms")
    print(f"composed: {composed * 1e3:.2f} ms or more, {composed / ours:.2f} times as long")


if __name__ == "__main__":
    main()
