"""The ways in which people write the address of a model on the Hub."""

import os
import re
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from iron_analyze.errors import IronAnalyzeError

_HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co")
_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,95}"
_REVISION = r"(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+)"
_ID = re.compile(rf"(?P<repo>{_NAME}(?:/{_NAME}|(?!/)))(?:@{_REVISION})?(?:/(?P<path>[^@]+))?")
_ID_WITH_LAST_REVISION = re.compile(rf"(?P<repo>{_NAME}/{_NAME})/(?P<path>[^@]+)@{_REVISION}")
_PAGE = re.compile(
    rf"(?P<repo>{_NAME}(?:/{_NAME})??)/(?:tree|blob|resolve|raw|blame|commits?)/{_REVISION}"
    r"(?:/(?P<path>.+))?"
)
_OTHER_TAB = re.compile(r"/(discussions|settings)(/.*)?$")
_FILE = re.compile(r".*\.(json|md|txt|py|jinja|model|safetensors|bin|pth?|gguf|onnx)")


@dataclass(frozen=True)
class HubAddress:
    """A folder of a repository at a revision, and the file in it that was named, if any."""

    repo: str
    revision: str = "main"
    subfolder: str = ""
    file: str = ""

    def __str__(self) -> str:
        revision = "" if self.revision == "main" else f"@{self.revision}"
        return f"{self.repo}{revision}/{self.subfolder}".rstrip("/")


def is_url(text: str) -> bool:
    """Whether `text` is a URL, with or without its scheme."""
    return "://" in text or text.partition("/")[0] in _HOSTS


def parse_id(text: str) -> HubAddress | None:
    """Read `owner/name[@revision][/subfolder]`; None if `text` has another form."""
    text = text.rstrip("/")
    return _address(_PAGE.fullmatch(text) or _ID.fullmatch(text)) or _address(
        _ID_WITH_LAST_REVISION.fullmatch(text)
    )


def parse_url(text: str) -> HubAddress:
    """Read the URL of a model's page or of one of its files."""
    hint = "pass a model's page on huggingface.co, its id (owner/name), or a downloaded config.json"
    try:
        url = urlsplit(text if "://" in text else f"https://{text}")
    except ValueError as error:
        raise IronAnalyzeError(f"{text} is not a valid URL", hint) from error
    if url.scheme == "hf":
        path = f"{url.netloc}{url.path}"
    elif url.netloc.lower() in (*_HOSTS, urlsplit(os.environ.get("HF_ENDPOINT", "")).netloc):
        path = _OTHER_TAB.sub("", url.path)
    else:
        raise IronAnalyzeError(f"{url.hostname or text} is not the Hugging Face Hub", hint)
    path = path.strip("/").removeprefix("models/")
    address = parse_id(path)
    if address is None or path.startswith(("datasets/", "spaces/", "collections/", "papers/")):
        raise IronAnalyzeError(f"{url.netloc}{url.path} is not the page of a model", hint)
    return address


def _address(match: re.Match[str] | None) -> HubAddress | None:
    if match is None:
        return None
    revision, path = unquote(match["revision"] or "main"), unquote(match["path"] or "")
    if ".." in f"{revision}/{path}".split("/") or "\\" in revision + path:
        return None
    subfolder, _, file = path.rpartition("/") if _FILE.fullmatch(path) else (path, "", "")
    return HubAddress(match["repo"], revision, subfolder.strip("/"), file)
