"""Fetches a file with torchvision's downloader, and keeps it only if it is the right one."""

import socket
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from typing import NamedTuple

TIMEOUT = 5
"""Seconds of silence after which an address is given up."""


class Remote(NamedTuple):
    urls: Sequence[str]
    md5: str
    place: Path
    """Where it goes, within the data folder."""


class DownloadFailed(Exception):
    """Its text is a clause that says why."""


def download(remote: Remote, folder: Path) -> None:
    target, before = folder / remote.place, socket.getdefaulttimeout()
    if target.is_file():
        return
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            socket.setdefaulttimeout(TIMEOUT)  # torchvision takes none, and would wait for ever.
            _fetch(remote, Path(scratch, target.name)).replace(target)
    except OSError as error:
        raise DownloadFailed(f"it cannot be downloaded there ({error.strerror})") from None
    finally:
        socket.setdefaulttimeout(before)


def _fetch(remote: Remote, draft: Path) -> Path:
    from torchvision.datasets.utils import check_integrity, download_url

    wrong, failure = None, None
    for url in remote.urls:
        draft.unlink(missing_ok=True)
        try:
            with suppress(IncompleteRead):
                download_url(url, draft.parent, draft.name)
        except (OSError, HTTPException, RecursionError) as error:  # The last is a redirect loop.
            failure = f"its download failed ({getattr(error, 'reason', error)})"
            continue
        if check_integrity(draft, remote.md5):
            return draft
        wrong = f"the file from {url} does not match its checksum, so it was not kept"
    raise DownloadFailed(wrong or failure)
