"""Gives each core its own copy of the globals that a library writes.

A core's state for a library is one word that says whether it has run, these copies, and then
the counters.
"""

from iron_analyze.emulator.toolchain.ir import Module

_WORD = 8


class Statics:
    def __init__(self, module: Module) -> None:
        self._defined = [
            v for v in module.globals.values() if v.initial and not v.name.startswith("@llvm.")
        ]
        self._written = [variable for variable in self._defined if not variable.constant]
        self._offsets = [_WORD]
        for variable in self._written:
            self._offsets.append(self._offsets[-1] + variable.size)
        self.words = -(-self._offsets[-1] // _WORD)
        self.bytes = sum(variable.size for variable in self._defined)

    def definitions(self) -> list[str]:
        return [
            *(
                f"{v.name} = internal {'constant' if v.constant else 'global'} "
                f"{v.type} {v.initial}, align {v.alignment}"
                for v in self._defined
            ),
            *(
                f"@iron.initial.{i} = internal constant {v.type} {v.initial}"
                for i, v in enumerate(self._written)
            ),
        ]

    def restore(self, state: str) -> list[str]:
        lines = [f"%iron.has.run = load i1, ptr {state}"]
        for index, variable in enumerate(self._written):
            copy = f"%iron.static.{index}"
            lines += [
                f"{copy} = getelementptr i8, ptr {state}, i64 {self._offsets[index]}",
                f"{copy}.latest = select i1 %iron.has.run, ptr {copy}, ptr @iron.initial.{index}",
                _copy(variable.name, f"{copy}.latest", variable.size),
            ]
        return lines

    def save(self, state: str) -> list[str]:
        copies = (_copy(f"%iron.static.{i}", v.name, v.size) for i, v in enumerate(self._written))
        return [*copies, f"store i1 true, ptr {state}"]


def _copy(destination: str, source: str, size: int) -> str:
    operands = f"ptr {destination}, ptr {source}, i64 {size}, i1 false"
    return f"call void @llvm.memcpy.inline.p0.p0.i64({operands})"
