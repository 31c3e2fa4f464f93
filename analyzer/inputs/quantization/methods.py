"""One reader per quantisation method, each giving rules that assign schemes to modules."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from iron_analyze.inputs.quantization.names import Module, NameList, Role
from iron_analyze.inputs.quantization.scheme import Scheme
from iron_analyze.inputs.quantization.settings import Settings

#: The first rule whose test holds gives a module's scheme; None leaves it unquantised.
Rule = tuple[Callable[[Module], bool], Scheme | None]

_SKIP_LISTS = ("modules_to_not_convert", "ignored_layers", "llm_int8_skip_modules")
_MXFP4 = Scheme("mxfp4", "mxfp4", 4, group_size=32, scale_bits=8)


@dataclass(frozen=True)
class Quantization:
    """Which modules of a checkpoint are quantised, and how."""

    method: str
    rules: tuple[Rule, ...]

    @property
    def schemes(self) -> tuple[Scheme, ...]:
        """The distinct schemes, the most general first."""
        return tuple(dict.fromkeys(scheme for _, scheme in reversed(self.rules) if scheme))

    @property
    def understood(self) -> bool:
        """Whether the storage of every quantised weight is known."""
        return all(scheme.understood for scheme in self.schemes)

    def describe(self) -> str:
        """A phrase such as "awq: int4 in groups of 128 with zero points"."""
        if not self.understood:
            return f"{self.method}: this method or its settings are not understood"
        phrases = dict.fromkeys(scheme.describe() for scheme in self.schemes)
        text = "; ".join(phrases) or "weights are not quantised"
        return text if text.startswith(f"{self.method} ") else f"{self.method}: {text}"

    def scheme_for(self, module_path: str, role: Role, shape: tuple[int, ...]) -> Scheme | None:
        """The scheme of one module's weight, or None if it is left unquantised.

        Lists may name single layers, so `module_path` should hold real indices; `*` is read as 0.
        """
        module = Module(module_path, role, shape[-1])
        return next((scheme for applies, scheme in self.rules if applies(module)), None)


def read_quantization(config: Mapping[str, Any]) -> Quantization | None:
    """The quantisation that a config declares, or None if it declares none."""
    top = Settings("", config)
    owners = [top] + [top.section(key) for key in config if _is_text_config(key, config[key])]
    for owner in owners:
        for key in ("quantization", "quantization_config", "compression_config"):
            if not owner.get(key):
                continue
            if key == "quantization" and not isinstance(owner.get(key), Mapping):
                # Some custom models name a method of their own here.
                return _unknown_method(owner.word(key))
            settings = owner.section(key)
            method = _method_of(settings, key)
            rules: list[Rule] = [(NameList(settings.names(*_SKIP_LISTS)).matches, None)]
            if owner is not top:
                rules.append((lambda module: module.in_other_tower, None))
            if method not in _READERS:
                return Quantization(method, (*rules, *_not_understood(method, settings)))
            return Quantization(method, (*rules, *_READERS[method](settings, top)))
    if top.get("quantization_bit"):
        return _unknown_method(f"custom {top.bits('quantization_bit', 16)}-bit")
    return None


def _is_text_config(key: str, value: Any) -> bool:
    return key in ("text_config", "llm_config", "language_config") and isinstance(value, Mapping)


def _method_of(settings: Settings, key: str) -> str:
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        return "bitsandbytes"
    if method := settings.word("quant_method"):
        return method
    is_mlx = key != "compression_config" and {"bits", "group_size"} <= settings.values.keys()
    return "mlx" if is_mlx else "unnamed method"


def _unknown_method(method: str) -> Quantization:
    return Quantization(method, tuple(_not_understood(method, Settings("", {}))))


def _is_projection(module: Module) -> bool:
    return module.role in ("linear", "experts")


def _is_decoder_projection(module: Module) -> bool:
    """Methods that calibrate on text go through the language model's blocks and nothing else."""
    return _is_projection(module) and module.in_block and not module.in_other_tower


def _not_understood(method: str, settings: Settings) -> list[Rule]:
    stated = settings.get("bits")
    bits = stated if type(stated) is int and 1 <= stated <= 32 else 16
    return [(_is_projection, Scheme(method, "unknown", bits, understood=False))]


def _awq(settings: Settings, config: Settings) -> list[Rule]:
    bits = settings.bits("w_bit" if settings.get("w_bit") else "bits", 4)
    group = settings.group_size("q_group_size" if settings.get("w_bit") else "group_size", 128)
    zero_point = bool(settings.get("zero_point", True))
    scheme = Scheme("awq", f"int{bits}", bits, group, zero_point=zero_point, zero_bits=bits)
    padding = {64: 16, 32: 32}.get(group or 0, 8)
    layouts = {
        "gemm": scheme,
        "gemv": replace(scheme, scales_multiple=padding),
        "gemv_fast": replace(scheme, scales_multiple=padding, zero_bits=16),
        "marlin": replace(scheme, zero_point=False, zero_bits=0),
    }
    layout = settings.word("version") or settings.word("format", "gemm")
    return [(_is_decoder_projection, layouts.get(layout, replace(scheme, understood=False)))]


def _gptq(settings: Settings, config: Settings) -> list[Rule]:
    def scheme_of(chosen: Settings) -> Scheme:
        bits = chosen.bits("bits", 4)
        layout = chosen.word("checkpoint_format") or chosen.word("format", "gptq")
        return Scheme(
            "gptq",
            f"int{bits}",
            bits,
            chosen.group_size("group_size", 128),
            zero_point=not chosen.get("sym", True),
            understood=layout in ("gptq", "gptq_v2") and not chosen.get("is_marlin_format"),
            zero_bits=bits,
            group_index=True,
        )

    listed = settings.names("modules_in_block_to_quantize")
    in_list = NameList(listed).matches

    def is_left_out(module: Module) -> bool:
        if module.role == "output":
            return not settings.get("lm_head")
        return not _is_decoder_projection(module) or bool(listed and not in_list(module))

    rules: list[Rule] = [(is_left_out, None)]
    overrides = settings.section("dynamic")
    for pattern in overrides.values:
        matches = NameList([f"re:{pattern.removeprefix('-:').removeprefix('+:')}"]).matches
        excluded = pattern.startswith("-:")
        rules.append(
            (matches, None if excluded else scheme_of(overrides.section(pattern).over(settings)))
        )
    return [*rules, (lambda _: True, scheme_of(settings))]


def _fp8(settings: Settings, config: Settings) -> list[Rule]:
    block = settings.block("weight_block_size")
    scheme = Scheme(
        "fp8",
        f"fp8_{settings.word('fmt', 'e4m3')}",
        8,
        block=block,
        per_tensor=block is None,
        scale_bits=8 if block and settings.word("scale_fmt") == "ue8m0" else 32,
        fixed_bytes=4 if settings.word("activation_scheme") == "static" else 0,
    )
    tables = NameList(settings.names("modules_to_convert")).matches
    rules: list[Rule] = []
    if "fp4" in (settings.word("expert_dtype"), config.word("expert_dtype")):
        rules.append((lambda module: module.role == "experts", replace(_MXFP4, method="fp8")))
    if settings.get("modules_to_convert"):
        per_tensor = Scheme("fp8", scheme.format, 8, per_tensor=True, scale_bits=32)
        rules.append((lambda module: module.role == "embedding" and tables(module), per_tensor))
    return [*rules, (_is_projection, scheme)]


def _fbgemm_fp8(settings: Settings, config: Settings) -> list[Rule]:
    return [(_is_projection, Scheme("fbgemm_fp8", "fp8_e4m3", 8, scale_bits=32))]


def _mxfp4(settings: Settings, config: Settings) -> list[Rule]:
    return [(lambda module: module.role == "experts", _MXFP4)]


def _bitsandbytes(settings: Settings, config: Settings) -> list[Rule]:
    if settings.get("load_in_4bit") or settings.get("_load_in_4bit"):
        code_book = settings.word("bnb_4bit_quant_type", "fp4")
        scheme = Scheme("bitsandbytes", code_book, 4, 64, scale_bits=32, fixed_bytes=16 * 4)
        if settings.get("bnb_4bit_use_double_quant"):
            scheme = replace(scheme, scale_bits=8, scale_group_size=256, fixed_bytes=(16 + 256) * 4)
    else:
        scheme = Scheme("bitsandbytes", "int8", 8, scale_bits=32)
    # Only nn.Linear is converted, and from transformers 5 on, experts are not made of those.
    roles = {"linear"}
    if config.word("transformers_version").startswith("4."):
        roles.add("experts")
    if settings.get("llm_int8_skip_modules") is not None and not config.get("tie_word_embeddings"):
        # A list of the user's replaces the default one, which held the output layer.
        roles.add("output")
    return [(lambda module: module.role in roles, scheme)]


def _mlx(settings: Settings, config: Settings) -> list[Rule]:
    def scheme_of(chosen: Settings) -> Scheme:
        bits, group = chosen.bits("bits", 4), chosen.group_size("group_size", 64)
        mode = chosen.word("mode", "affine")
        if mode == "affine":
            width = _float_bits(config)
            return Scheme(
                "mlx", f"int{bits}", bits, group, zero_point=True, scale_bits=width, zero_bits=width
            )
        known = mode in ("mxfp4", "mxfp8", "nvfp4")
        return Scheme("mlx", mode, bits, group, scale_bits=8, understood=known)

    default = scheme_of(settings)
    paths_by_scheme: dict[Scheme | None, list[str]] = {}
    for path, value in settings.values.items():
        if isinstance(value, Mapping):
            paths_by_scheme.setdefault(scheme_of(settings.section(path)), []).append(path)
        elif isinstance(value, bool):
            paths_by_scheme.setdefault(default if value else None, []).append(path)

    def is_converted(module: Module) -> bool:
        return not module.in_other_tower and module.in_features % (default.group_size or 1) == 0

    overrides: list[Rule] = [
        (NameList(paths, anywhere=False).matches, scheme)
        for scheme, paths in paths_by_scheme.items()
    ]
    return [*overrides, (is_converted, default)]


def _compressed_tensors(settings: Settings, config: Settings) -> list[Rule]:
    groups = settings.section("config_groups")
    sparse = settings.section("sparsity_config").word("format", "dense") != "dense"
    if sparse or settings.get("transform_config"):
        return _not_understood("compressed-tensors", settings)
    by_name: list[Rule] = []
    by_class: list[Rule] = []
    for group_name in groups.values:
        group = groups.section(group_name)
        scheme = _compressed_scheme(group, settings, config) if group.get("weights") else None
        targets = group.names("targets")
        classes = [target for target in targets if target.isidentifier() and target[0].isupper()]
        by_name.append((NameList(targets, anywhere=False).matches, scheme))
        roles = {role for name in classes for role in _roles_of_class(name)}
        by_class.append((_has_role(roles), scheme))
    ignored = NameList(settings.names("ignore"), anywhere=False)
    return [(ignored.matches, None), *by_name, *by_class]


def _roles_of_class(name: str) -> tuple[Role, ...]:
    if name == "Linear":
        return ("linear", "experts", "output")
    return ("embedding",) if name.endswith("Embedding") else ()


def _has_role(roles: set[Role]) -> Callable[[Module], bool]:
    return lambda module: module.role in roles


def _compressed_scheme(group: Settings, settings: Settings, config: Settings) -> Scheme:
    weights = group.section("weights")
    bits, is_float = weights.bits("num_bits", 8), weights.word("type", "int") == "float"
    group_size = weights.group_size("group_size", -1)
    strategy = weights.word("strategy", "group" if group_size else "tensor")
    layout = group.word("format") or settings.word("format")
    zero_point = not weights.get("symmetric", True)
    activations = group.section("input_activations")
    static_input = bool(activations.values) and activations.get("dynamic", False) is False
    width = _float_bits(config)
    scheme = Scheme(
        "compressed-tensors",
        "fp8_e4m3" if is_float else f"int{bits}",
        bits,
        group_size if strategy in ("group", "tensor_group") else None,
        weights.block("block_structure") if strategy == "block" else None,
        zero_point,
        per_tensor=strategy == "tensor",
        scale_bits=width,
        zero_bits=8 * zero_point,
        group_index=weights.word("actorder") in ("group", "dynamic", "true"),
        fixed_bytes=width // 8 * static_input,
    )
    match layout:
        case "int-quantized" | "float-quantized" | "naive-quantized":
            return replace(scheme, container_bits=8)
        case "pack-quantized":
            # The unpacked shape is stored too, as two int64.
            return replace(scheme, zero_bits=bits * zero_point, fixed_bytes=scheme.fixed_bytes + 16)
        case "nvfp4-pack-quantized":
            global_scales = 2 if activations.values else 1
            return replace(scheme, format="nvfp4", scale_bits=8, fixed_bytes=4 * global_scales)
        case "mxfp4-pack-quantized" | "mxfp8-quantized":
            return replace(scheme, format=layout.partition("-")[0], scale_bits=8)
    return replace(scheme, understood=False)


def _float_bits(config: Settings) -> int:
    """Scales are kept in the model's own type."""
    return 32 if (config.word("dtype") or config.word("torch_dtype")).endswith("float32") else 16


_READERS: dict[str, Callable[[Settings, Settings], list[Rule]]] = {
    "awq": _awq,
    "bitsandbytes": _bitsandbytes,
    "compressed-tensors": _compressed_tensors,
    "fbgemm_fp8": _fbgemm_fp8,
    "fp8": _fp8,
    "gptq": _gptq,
    "mlx": _mlx,
    "mxfp4": _mxfp4,
}
