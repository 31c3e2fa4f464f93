"""How a model's weights are stored: their bytes, and the work of unpacking quantised ones."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

from torch import nn
from transformers import PreTrainedModel

from iron_analyze.inputs.quantization import Role, Scheme, read_quantization
from iron_analyze.registry import Operation, Tensor
from iron_analyze.scan.recognise.group import Group, Matrix

_LISTED_MODULES = 6


def wildcard(path: str) -> str:
    """A module path with `*` for each position in a stack."""
    return re.sub(r"(?<![^.])\d+(?![^.])", "*", path)


class Storage:
    def __init__(self, model: PreTrainedModel, config: Mapping[str, Any]) -> None:
        self.model = model
        self.quantization = read_quantization(config)
        head = model.get_output_embeddings()
        self._head_paths = {path for path, module in model.named_modules() if module is head}
        stated = [config, config.get("text_config") or {}]
        dtypes = (part.get(key) for part in stated for key in ("dtype", "torch_dtype"))
        self.dtype = str(next(filter(None, dtypes), "bfloat16"))

    def unpacking(self, group: Group, path: str) -> Iterator[Operation]:
        """A `dequantize` for each packed matrix that the call of `group` at `path` reads."""
        for matrix in group.matrices:
            owner = matrix.weight.name.rpartition(".")[0]
            traced_at = group.call.path if group.call else ""
            # A tied weight is named after its other user.
            inside = f"{owner}.".startswith(f"{traced_at}.")
            owner = path + owner[len(traced_at) :] if inside else path
            if (scheme := self._scheme(owner, matrix.role, matrix.shape)) is not None:
                yield _dequantize(scheme, matrix)

    def summarise(self, groups: Iterable[Group]) -> tuple[int, list[str]]:
        """The bytes of all parameters as stored, and notes on them."""
        uses = {wildcard(m.weight.name): m for group in groups for m in group.matrices[::-1]}
        total, plain = 0, []
        for name, weight in self.model.named_parameters():
            owner = name.rpartition(".")[0]
            scheme = None
            if self.quantization is not None and (use := self._use(name, weight, uses)):
                role, shape = use
                if (scheme := self._scheme(owner, role, shape)) is None:
                    plain.append(wildcard(owner))
            if scheme is not None:
                total += scheme.stored_bytes(shape) * (weight.numel() // (shape[0] * shape[1]))
            else:
                total += weight.numel() * (4 if self.dtype == "float32" else 2)
        return total, [f"Left unquantised: {_listing(plain)}."] if plain else []

    def _use(
        self, name: str, weight: nn.Parameter, uses: Mapping[str, Matrix]
    ) -> tuple[str, tuple[int, int]] | None:
        module = self.model.get_submodule(name.rpartition(".")[0])
        if isinstance(module, nn.Embedding):
            return "embedding", (weight.shape[0], weight.shape[1])
        matrix = uses.get(wildcard(name))
        if isinstance(module, nn.Linear) and weight.dim() == 2:
            return matrix.role if matrix else "linear", (weight.shape[0], weight.shape[1])
        return (matrix.role, matrix.shape) if matrix else None

    def _scheme(self, owner: str, role: str, shape: tuple[int, int]) -> Scheme | None:
        if self.quantization is None:
            return None
        role = "output" if owner in self._head_paths else role
        return self.quantization.scheme_for(owner, cast(Role, role), shape)


def _dequantize(scheme: Scheme, matrix: Matrix) -> Operation:
    shape = (matrix.read, *matrix.shape) if matrix.read > 1 else matrix.shape
    if matrix.role == "embedding":
        shape = (matrix.read, matrix.shape[1])
    size = shape[0] * shape[1] * (shape[2] if len(shape) > 2 else 1)
    attributes = {
        "method": scheme.method,
        "format": scheme.format,
        "bits": scheme.bits,
        "group_size": scheme.group_size,
        "block": scheme.block and list(scheme.block),
        "zero_point": scheme.zero_point,
        "out_features": matrix.shape[0],
        "in_features": matrix.shape[1],
    }
    return Operation(
        "dequantize",
        attributes,
        (Tensor(shape, scheme.format),),
        (Tensor(shape, "bfloat16"),),
        flops=size * (1 + scheme.zero_point),
        bytes=scheme.stored_bytes(shape) + 2 * size,
        placement="npu" if scheme.understood else "unknown",
        remark="" if scheme.understood else f"the format of {scheme.method} weights is not known",
    )


def _listing(paths: list[str]) -> str:
    distinct = list(dict.fromkeys(paths))
    if len(distinct) > _LISTED_MODULES:
        distinct = list(dict.fromkeys(_outer(path, distinct) for path in distinct))
    return ", ".join(distinct)


def _outer(path: str, paths: list[str]) -> str:
    """Shortens the many layers of one tower to the tower."""
    tower = ".".join(path.split(".")[:2])
    crowded = sum(other.startswith(f"{tower}.") for other in paths) > _LISTED_MODULES - 2
    return tower if crowded and "language_model" not in tower and "layers" not in tower else path
