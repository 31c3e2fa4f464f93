"""What can go wrong with a kernel, before and while it runs."""

from iron_analyze.emulator.errors import EmulatorError


class KernelCompileError(EmulatorError):
    """The kernel would not compile or link for the device, or differs from its declaration."""


class KernelFault(EmulatorError):
    """A step did something that the device would get wrong in silence, or hang on."""

    position: int | None = None
    """Where the step stands in the order that was run."""
    step: int | None = None
    argument: int | None = None
    """The index of the kernel argument concerned, if one is."""
