"""The options that shape an analysis, which mean the same in every command."""

from pathlib import Path
from typing import Annotated

from typer import Option

Device = Annotated[
    str,
    Option(metavar="npu1|npu2", help="npu1 is Phoenix and Hawk Point; npu2 is Strix and Krackan."),
]
AttachedDevice = Annotated[
    str | None,
    Option("--device", metavar="npu1|npu2", help="Default: npu2, or the attached NPU on hardware."),
]
Hardware = Annotated[
    bool, Option("--hardware", help="Run on an NPU, through an installed mlir-aie.")
]
SeqLen = Annotated[
    int | None,
    Option(metavar="N", help="Tokens in the prompt. Default: 2048, or the context if shorter."),
]
Batch = Annotated[int, Option(metavar="N", help="Inputs per call.")]
ImageSize = Annotated[
    int | None, Option(metavar="PIXELS", help="Side of the image. Default: as the model states.")
]
AudioSeconds = Annotated[
    float | None, Option(metavar="S", help="Length of the sound. Default: as the model states.")
]
Registries = Annotated[
    list[str] | None,
    Option(
        "--registry",
        metavar="R",
        help="iron, iron-2026.03, bundled or a TOML file; repeatable. "
        "Default: iron and bundled, which files add to.",
    ),
]
Operators = Annotated[
    list[str] | None,
    Option(metavar="DIR", help="Add an operator folder, or a folder of them; repeatable."),
]
TrustRemoteCode = Annotated[
    bool,
    Option("--trust-remote-code", help="Run the model's own code if transformers lacks the type."),
]
NoCache = Annotated[bool, Option("--no-cache", help="Scan again, and keep nothing.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Html = Annotated[Path | None, Option(metavar="FILE", help="Also write one self-contained page.")]
Everything = Annotated[bool, Option("--all", help="Leave nothing out to save space.")]
