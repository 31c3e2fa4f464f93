"""Scans a model: from the cache if it is there, by tracing if that works, or else from source."""

from iron_analyze import store
from iron_analyze.collecting import seldom_collecting
from iron_analyze.errors import IronAnalyzeError
from iron_analyze.inputs.model_source import ModelSource
from iron_analyze.scan.cache_key import scan_key
from iron_analyze.scan.result import DEFAULT_SEQ_LEN, Scan, ScanOptions


def scan(source: ModelSource, options: ScanOptions, use_cache: bool = True) -> Scan:
    if not use_cache:
        return _fresh(source, options)
    if (found := cached_scan(source, options)) is None:
        found = _fresh(source, options)
        store.save(store.entry("scans", scan_key(source, options)), found.to_dict())
    return found


def cached_scan(source: ModelSource, options: ScanOptions) -> Scan | None:
    data = store.load(store.entry("scans", scan_key(source, options)))
    return None if data is None else Scan.from_dict(data)


@seldom_collecting()
def _fresh(source: ModelSource, options: ScanOptions) -> Scan:
    if source.custom_code and not options.trust_remote_code:
        advice = "For an exact verdict, read its code and then pass --trust-remote-code."
        return _from_source(source, options, "its custom code was not run", advice)
    from iron_analyze.scan.trace.failure import TraceError
    from iron_analyze.scan.traced import scan_by_tracing

    try:
        return scan_by_tracing(source, options)
    except TraceError as error:
        if source.custom_code:
            advice = "For an exact verdict, use a transformers that this code runs on, or a port."
        elif len(source.config) == 1:
            advice = "For an exact verdict, try the config of a published model of this type."
        else:
            advice = "For an exact verdict, mend that cause and check again."
        return _from_source(source, options, str(error), advice)


def _from_source(source: ModelSource, options: ScanOptions, failure: str, advice: str) -> Scan:
    from iron_analyze.source import scan_source

    try:
        found = scan_source(source)
    except IronAnalyzeError as error:
        message = f"{source.name}: not traced ({failure}), and {error.message}"
        raise IronAnalyzeError(message, error.hint or advice) from error
    return Scan(
        method="source",
        model_type=str(source.config.get("model_type", "")),
        architecture=found.architecture,
        seq_len=options.seq_len or DEFAULT_SEQ_LEN,
        batch=options.batch,
        operations=found.operations,
        notes=(*found.notes, advice),
        failure=failure,
    )
