"""The places where a kernel can be stopped, and the words for what happened there."""

from collections.abc import Sequence
from typing import NamedTuple

from iron_analyze.emulator.toolchain.bounds import OWNER_SHIFT, READ_ONLY, WIDEST_ALIGNMENT, Owner
from iron_analyze.emulator.toolchain.errors import KernelFault

REWRITES = "rewrites"
"""The verb for the bytes around an unaligned store, which AIE2 reads and writes back."""


class Site(NamedTuple):
    """One check. For an access, `what` is its verb and `alignment` is not zero."""

    place: str
    what: str
    alignment: int = 0


class Report(NamedTuple):
    """What a stopped kernel leaves behind. `found` is an address, or a number for the message."""

    site: int
    found: int
    length: int
    start: int
    size: int
    tag: int


def explain(
    kernel: str, sites: Sequence[Site], owners: Sequence[Owner], report: Report
) -> KernelFault:
    site = sites[report.site]
    subject = f"{site.place}{kernel}"
    if not site.alignment:
        return KernelFault(f"{subject} {site.what.replace('{found}', str(report.found))}")
    owner = owners[report.tag >> OWNER_SHIFT]
    problem, hint = _access_problem(site, owner, report)
    action = f"{site.what} {report.length} bytes"
    if site.what == REWRITES:
        action = "rewrites a window that ends"
        hint = (
            "on npu1, store_unaligned_v rewrites up to 48 bytes past the vector, "
            "which can race with another buffer: use store_v here, or pad the buffer"
        )
    fault = KernelFault(f"{subject} {action} {problem}", hint)
    fault.argument = owner.argument
    return fault


def _access_problem(site: Site, owner: Owner, report: Report) -> tuple[str, str]:
    if report.tag == 0:
        return "through a pointer that belongs to no buffer", ""
    offset = report.found - report.start
    where = f"at byte {offset} of {owner.name}"
    if report.length < 0 or not 0 <= offset <= report.size - report.length:
        return f"{where}, which holds {report.size} bytes", "the access is out of bounds"
    if report.tag & READ_ONLY and site.what == "writes":
        return f"{where}, which is constant", ""
    misaligned = (
        f"{where}, which is misaligned: the access needs a multiple of {site.alignment} bytes"
    )
    if offset % site.alignment:
        return (
            misaligned,
            "the device would move the wrong data; use load_unaligned_v or store_unaligned_v",
        )
    if report.tag % WIDEST_ALIGNMENT:
        return misaligned, "declare the array alignas(aie::vector_decl_align)"
    return (
        misaligned,
        "the buffer itself is misaligned: keep every buffer and stack size a multiple of 64 bytes",
    )
