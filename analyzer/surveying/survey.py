"""`survey`: the library function behind the command of that name."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass

from iron_analyze import store
from iron_analyze.checking import (
    Folders,
    ModelLike,
    Registries,
    as_list,
    kernels,
    source_of,
    validate_device,
)
from iron_analyze.errors import IronAnalyzeError
from iron_analyze.inputs.model_source import ModelSource
from iron_analyze.inputs.shipped import model_class_name, model_types, transformers_version
from iron_analyze.registry import Kernel
from iron_analyze.scan.cache_key import scan_key
from iron_analyze.scan.result import ScanOptions
from iron_analyze.surveying.entry import Entry
from iron_analyze.surveying.job import Job
from iron_analyze.surveying.pool import Pool, WorkerLostError
from iron_analyze.surveying.ranking import Survey, rank

#: Each worker holds its own torch and transformers, at up to 1 GB.
_DEFAULT_MOST_JOBS = 4
_MODEL_TABLES = ("MODEL_MAPPING_NAMES", "MODEL_FOR_CAUSAL_LM_MAPPING_NAMES")


def survey(
    models: Iterable[ModelLike] | None = None,
    *,
    device: str = "npu2",
    seq_len: int | None = None,
    batch: int = 1,
    image_size: int | None = None,
    audio_seconds: float | None = None,
    registries: Registries = None,
    operators: Folders = None,
    trust_remote_code: bool = False,
    cache: bool = True,
    jobs: int | None = None,
    timeout: float = 120,
    progress: Callable[[int, int], None] | None = None,
) -> Survey:
    """Checks many models in worker processes, and ranks the kernels that they lack.

    A model that cannot be checked has the cause in its entry; it does not stop the others.
    The arguments that `check` also has mean the same here.

    Args:
        models: By default, every model type of the installed transformers.
        jobs: Worker processes; by default one per core, and at most four.
        timeout: Seconds after which one model is given up.
        progress: Called with the number of models done and the number in all.

    Raises:
        IronAnalyzeError: A registry or an option cannot be used.
    """
    options = ScanOptions(seq_len, batch, image_size, audio_seconds, trust_remote_code)
    validate_device(device)
    if jobs is not None and jobs < 1:
        raise IronAnalyzeError(f"jobs cannot be {jobs}", "give --jobs 1 or more")
    if not 0 < timeout <= 86_400:
        raise IronAnalyzeError(
            f"timeout cannot be {timeout:g}", "give --timeout seconds above 0 and up to 86,400"
        )
    available = kernels(registries=registries, operators=operators)
    wanted = _every_type() if models is None else as_list(models)
    registry_key = store.digest(repr(available))
    surveyor = _Surveyor(options, available, registry_key, device, cache, Pool(timeout))
    threads = ThreadPoolExecutor(jobs or min(_cores(), _DEFAULT_MOST_JOBS))
    try:
        futures = [threads.submit(surveyor.entry, model) for model in wanted]
        for done, _ in enumerate(as_completed(futures), 1):
            if progress is not None:
                progress(done, len(futures))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        surveyor.pool.close()
    return rank([future.result() for future in futures], device, transformers_version())


def _cores() -> int:
    """Those that this process may use, which in a container are fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _every_type() -> list[ModelSource]:
    return [
        ModelSource(name, {"model_type": name})
        for name in sorted(model_types())
        if any(model_class_name(name, table) for table in _MODEL_TABLES)
    ]


@dataclass(frozen=True)
class _Surveyor:
    options: ScanOptions
    kernels: Sequence[Kernel]
    registry_key: str
    device: str
    use_cache: bool
    pool: Pool

    def entry(self, model: "ModelLike | ModelSource") -> Entry:
        try:
            source = (
                model if isinstance(model, ModelSource) else source_of(model, not self.use_cache)
            )
        except IronAnalyzeError as error:
            return Entry(str(model), str(model), error=error.message)
        key = [source.name, scan_key(source, self.options), self.registry_key, self.device]
        kept = store.entry("surveys", key)
        if self.use_cache and (fields := store.load(kept)) is not None:
            return Entry(**fields)
        job = Job(source, self.options, self.kernels, self.device, self.use_cache)
        try:
            # Custom code may leave changes behind that would affect the next model.
            runs_custom_code = self.options.trust_remote_code and bool(source.custom_code)
            entry: Entry = self.pool.run(job, retire=runs_custom_code)
        except WorkerLostError as error:
            # Not kept: a busy machine, or an interruption, may be the only cause.
            return job.failed(str(error))
        if self.use_cache:
            store.save(kept, vars(entry))
        return entry
