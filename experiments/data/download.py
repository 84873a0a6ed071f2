"""Downloads through tensorflow-datasets, with its cache and checksums but without TensorFlow."""

import threading
import urllib.request
from dataclasses import dataclass
from pathlib import Path

_PATIENCE_SECONDS = 10


@dataclass(frozen=True)
class Source:
    url: str
    size: int
    sha256: str


def _answers(url: str) -> bool:
    """tensorflow-datasets has no timeout, and neither has a name lookup; hence the thread."""
    answered = threading.Event()

    def ask() -> None:
        try:
            urllib.request.urlopen(url, timeout=_PATIENCE_SECONDS).close()
        except OSError:
            return
        answered.set()

    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(_PATIENCE_SECONDS)
    return answered.is_set()


def download(source: Source, directory: Path) -> Path:
    """The file, from `directory` if an earlier run fetched it."""
    name = source.url.rsplit("/", 1)[-1]
    path = directory / name
    if path.exists():
        return path
    advice = f"Fetch {source.url} some other way, and pass it with --data PATH."
    if not _answers(source.url):
        raise ValueError(f"Cannot reach the data set's server. {advice}")
    import tensorflow_datasets as tfds  # Slow to import.

    info = tfds.download.checksums.UrlInfo(tfds.core.utils.Size(source.size), source.sha256, name)
    manager = tfds.download.DownloadManager(
        download_dir=directory / "tfds", url_infos={source.url: info}
    )
    try:
        return Path(manager.download(source.url)).replace(path)
    except (
        OSError,
        tfds.download.DownloadError,
        tfds.download.download_manager.NonMatchingChecksumError,
    ) as error:
        raise ValueError(f"The download failed ({type(error).__name__}). {advice}") from error
