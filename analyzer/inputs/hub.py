"""A model's small files on the Hub, fetched through huggingface_hub and kept in its cache."""

import os
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from iron_analyze import store
from iron_analyze.errors import IronAnalyzeError
from iron_analyze.inputs.hub_address import HubAddress
from iron_analyze.inputs.limits import MAX_CONFIG_BYTES, refuse_oversized

#: Importing huggingface_hub and asking it takes longer than all the rest of a repeated check.
LISTING_LIFETIME_SECONDS = 300


@dataclass(frozen=True)
class _Listing:
    """The files of one commit with their sizes, and where huggingface_hub keeps that commit."""

    sizes: dict[str, int]
    snapshot: str
    time: float


class HubFiles:
    """A folder of a Hub repository. One request lists it; only files that exist are asked for."""

    def __init__(self, address: HubAddress, *, refresh: bool = False) -> None:
        self._address = address
        self._prefix = f"{address.subfolder}/" if address.subfolder else ""
        #: Why the Hub cannot be asked, in which case only its cache is read.
        self._outage: Exception | None = None
        recalled = None if refresh else self._recall_listing()
        self._listing = recalled or self._request_listing()
        self._listing_is_new = recalled is None
        entry_points = [address.file or "config.json", "config.json", "adapter_config.json"]
        if self._outage and not any(map(self.find, entry_points)):
            raise _explain(address, self._outage) from self._outage

    def find(self, name: str) -> Path | None:
        remote_name = self._prefix + name
        if self._listing:
            if remote_name not in self._listing.sizes:
                return None
            size = self._listing.sizes[remote_name]
            refuse_oversized(f"{self._address}/{name}", size, MAX_CONFIG_BYTES)
            cached = Path(self._listing.snapshot, remote_name)
            if cached.is_file():
                return cached
        return self._download(remote_name)

    def fetch(self, name: str) -> Path | None:
        """A file of any size. Only `run` fetches these."""
        absent = self._listing and self._prefix + name not in self._listing.sizes
        return None if absent else self._download(self._prefix + name)

    def remember_listing(self) -> None:
        """Let the next few minutes' calls do without the Hub. A failed call is not remembered."""
        if self._listing and self._listing_is_new:
            store.save(self._listing_file(), asdict(self._listing))

    def names(self) -> Sequence[str]:
        listed = self._listing.sizes if self._listing else ()
        names = [
            name.removeprefix(self._prefix) for name in listed if name.startswith(self._prefix)
        ]
        return sorted(name for name in names if name.count("/") <= 1)

    def _download(self, remote_name: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download

        try:
            return Path(
                hf_hub_download(
                    self._address.repo,
                    remote_name,
                    revision=self._address.revision,
                    local_files_only=self._outage is not None,
                )
            )
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:  # The HTTP client's own errors pass through huggingface_hub.
            wrapped = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else None
            is_bare_404 = type(wrapped) is errors.HfHubHTTPError and (
                wrapped.response.status_code == 404
            )
            if self._outage or is_bare_404:
                return None
            raise _explain(self._address, wrapped or error) from error

    def _request_listing(self) -> _Listing | None:
        from huggingface_hub import HfApi, constants, errors
        from huggingface_hub.file_download import repo_folder_name

        try:
            info = HfApi().model_info(
                self._address.repo,
                revision=self._address.revision,
                files_metadata=True,
                timeout=constants.HF_HUB_ETAG_TIMEOUT,
            )
        except Exception as error:
            # After a refusal the files are still asked for: some mirrors serve nothing else.
            refused = isinstance(error, errors.HfHubHTTPError) and (
                error.response.status_code in (400, 401, 403, 404, 405)
            )
            self._outage = None if refused else error
            return None
        if not (info.siblings and info.sha):
            return None
        repository = repo_folder_name(repo_id=self._address.repo, repo_type="model")
        return _Listing(
            sizes={file.rfilename: file.size or 0 for file in info.siblings},
            snapshot=str(Path(constants.HF_HUB_CACHE, repository, "snapshots", info.sha).resolve()),
            time=time.time(),
        )

    def _recall_listing(self) -> _Listing | None:
        kept = store.load(self._listing_file())
        fresh = kept and 0 <= time.time() - kept["time"] < LISTING_LIFETIME_SECONDS
        return _Listing(**kept) if fresh else None

    def _listing_file(self) -> Path:
        settings = sorted(item for item in os.environ.items() if item[0].startswith("HF_"))
        return store.entry("hub", [self._address.repo, self._address.revision, settings])


def _explain(address: HubAddress, error: BaseException) -> IronAnalyzeError:
    from huggingface_hub import errors

    repo = address.repo
    local = "or pass a folder that holds its config.json"
    match error:
        case errors.GatedRepoError():
            message = f"{repo} is gated, and you have no access to it"
            hint = f"accept its terms at https://huggingface.co/{repo}, then run `hf auth login`"
        case errors.RepositoryNotFoundError():
            message = f"{repo} was not found on the Hub"
            hint = "check the spelling; for a private model, run `hf auth login`"
        case errors.RevisionNotFoundError():
            message = f"{repo} has no revision {address.revision}"
            hint = "name one of its branches, tags or commits after the @"
        case errors.HFValidationError():
            message, hint = f"{repo} is not a valid Hub id", "write it as owner/name"
        case errors.OfflineModeIsEnabled():
            message = f"{address} is not in the Hugging Face cache, and offline mode is on"
            hint = f"unset HF_HUB_OFFLINE, {local}"
        case errors.HfHubHTTPError() if error.response.status_code in (401, 403):
            message = f"the Hub refused access to {repo} (HTTP {error.response.status_code})"
            hint = f"check the spelling and your token (`hf auth whoami`), {local}"
        case errors.HfHubHTTPError():
            message = f"the Hub could not serve {repo} (HTTP {error.response.status_code})"
            hint = f"try again later, {local}"
        case OSError(filename=str(path)):
            message = f"cannot write {path} in the Hugging Face cache: {error.strerror}"
            hint = "set HF_HOME to a folder that you can write to"
        case _:
            message = f"cannot reach the Hub to read {address} ({type(error).__name__})"
            hint = f"check your network connection and proxy, {local}"
    return IronAnalyzeError(message, hint)
