"""`check` and `kernels`: the library functions behind the commands of those names."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from iron_analyze.emulator.devices import DEFAULT_NPU
from iron_analyze.errors import IronAnalyzeError
from iron_analyze.inputs.model_source import ModelSource
from iron_analyze.inputs.resolve import from_config, resolve
from iron_analyze.registry import Kernel, RegistryError, RegistrySource, load_kernels
from iron_analyze.registry.kinds import DEVICES, KINDS
from iron_analyze.registry.loading import left_out
from iron_analyze.report.report import Report, build_report
from iron_analyze.scan.result import ScanOptions
from iron_analyze.scan.scanning import scan

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

ModelLike: TypeAlias = "str | os.PathLike[str] | PreTrainedConfig"
Folder: TypeAlias = str | os.PathLike[str]
Registries: TypeAlias = RegistrySource | Iterable[RegistrySource] | None
Folders: TypeAlias = Folder | Iterable[Folder] | None


@dataclass(frozen=True)
class Analysis:
    """A report, and what it was made from."""

    report: Report
    source: ModelSource
    options: ScanOptions
    kernels: tuple[Kernel, ...] = field(repr=False)
    cache: bool
    #: The words that give the same options to another command.
    flags: tuple[str, ...]


def check(
    model: ModelLike,
    *,
    device: str = DEFAULT_NPU,
    seq_len: int | None = None,
    batch: int = 1,
    image_size: int | None = None,
    audio_seconds: float | None = None,
    registries: Registries = None,
    operators: Folders = None,
    trust_remote_code: bool = False,
    cache: bool = True,
) -> Report:
    """Finds which operations of a model have kernels. No weights are read.

    Args:
        model: A Hub id or URL, a folder, a config file, a model type such as "mixtral", or a
            transformers config object.
        device: "npu1" or "npu2".
        seq_len: Tokens in the prompt; by default 2048, or the model's context if that is shorter.
        batch: Inputs per call.
        image_size: The side of the image in pixels; by default what the model's files state.
        audio_seconds: The length of the sound; by default what the model's files state.
        registries: "iron", "iron-2026.03", "bundled", TOML files, or such documents as
            dictionaries. Your own are added to "iron" and "bundled" unless you name a built-in one.
        operators: Operator folders, or folders of them, whose kernels are added.
        trust_remote_code: Run the model's own code where transformers does not ship the type.
        cache: Reuse and keep scans under the user's cache folder.

    Raises:
        IronAnalyzeError: The model, a registry or an option cannot be used.
    """
    return analyse(
        model,
        device=device,
        seq_len=seq_len,
        batch=batch,
        image_size=image_size,
        audio_seconds=audio_seconds,
        registries=registries,
        operators=operators,
        trust_remote_code=trust_remote_code,
        cache=cache,
    ).report


def analyse(
    model: ModelLike,
    *,
    device: str = DEFAULT_NPU,
    registries: Registries = None,
    operators: Folders = None,
    cache: bool = True,
    **sizes: Any,
) -> Analysis:
    """Takes the arguments of `check`."""
    options = ScanOptions(**sizes)
    validate_device(device)
    registries, operators = as_list(registries), as_list(operators)
    available = kernels(registries=registries, operators=operators)
    source = source_of(model, refresh=not cache)
    flags = [
        *(["--device", device] if device != DEFAULT_NPU else []),
        *options.flags(),
        *(w for r in registries if not isinstance(r, Mapping) for w in ("--registry", str(r))),
        *(word for folder in operators for word in ("--operators", str(folder))),
    ]
    found = scan(source, options, cache)
    report = build_report(source, found, available, device, flags, left_out(operators, device))
    return Analysis(report, source, options, available, cache, tuple(flags))


def kernels(
    *, registries: Registries = None, operators: Folders = None, kind: str | None = None
) -> tuple[Kernel, ...]:
    """The entries of the registries that `check` would use, or only those of one `kind`."""
    if kind is not None and kind not in KINDS:
        raise IronAnalyzeError(
            f"{kind} is not a kind of operation", f"choose from {', '.join(KINDS)}"
        )
    try:
        found = load_kernels(as_list(registries), as_list(operators))
    except RegistryError as error:
        hint = "`iron-analyze kernels --all` shows valid entries; docs/registry.md gives the format"
        raise IronAnalyzeError(str(error), error.hint or hint) from error
    return tuple(kernel for kernel in found if kind in (None, kernel.kind))


def as_list(given: Any) -> list[Any]:
    """Lets one name, path or document stand for a list of them."""
    return [given] if isinstance(given, str | os.PathLike | Mapping) else list(given or ())


def validate_device(device: str) -> None:
    if device not in DEVICES:
        raise IronAnalyzeError(f"{device!r} is not a device", f"choose {' or '.join(DEVICES)}")


def source_of(model: ModelLike, refresh: bool = False) -> ModelSource:
    if isinstance(model, str | os.PathLike):
        return resolve(model, refresh=refresh)
    if not hasattr(model, "to_json_string"):
        raise IronAnalyzeError(
            f"a {type(model).__name__} is not a model's name, path or config",
            "for a loaded model, pass model.config",
        )
    config = json.loads(model.to_json_string(use_diff=False))
    return from_config(model.name_or_path or model.model_type, config)
