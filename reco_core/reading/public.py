"""The public basket sets of the DNNTSP paper, by name."""

import hashlib
import os
from pathlib import Path

from reco_core.errors import UserError, notices

URL = "https://raw.githubusercontent.com/yule-BUAA/DNNTSP/3876ad3ea37e211b824de1b8d8f5ad3ff312f014"
SETS = {
    "dc": ("DC", "sha256:b7666f0f96978448a64f746dca78a8ff19bfe897e9850cf2b2430da66e72f3c4"),
    "tms": ("TMS", "sha256:8d6dc5b29423d20d6df206691d12ce07b42f7a40d3729ff3c2f4c8e8639addb3"),
    "tafeng": ("TaFeng", "sha256:2509fa27735b575b67230b901788211ca860f7ad53f11d19c07aa578c7dd98fd"),
    "taobao": ("TaoBao", "git:3b963f1c3700135a07366d99917fa3361abf5f2d"),
}
"""Each set's title, and the SHA-256 or git blob id of its file."""


def locate(name: str) -> Path:
    """The set's file: in $RECO_DATA_DIR if it is there, else in the cache, downloaded once."""
    title, checksum = SETS[name]
    file = f"{title}.json"
    if (folder := os.environ.get("RECO_DATA_DIR")) and (Path(folder) / file).is_file():
        return Path(folder) / file

    import platformdirs
    import pooch

    url = f"{URL}/data/{title}/{file}"

    def download(url: str, target: str, registry: object) -> None:
        """Fails before pooch moves the file into the cache, so that only a good one gets there."""
        notices.info("Downloading %s from %s", title, url)
        pooch.HTTPDownloader(timeout=30)(url, target, registry)
        if not _matches(Path(target), checksum):
            raise OSError("its checksum is wrong")

    cached = platformdirs.user_cache_path("dpvp-gloie-jax") / "data" / file
    try:
        if cached.is_file() and not _matches(cached, checksum):
            cached.unlink()
        registry = pooch.Pooch(cached.parent, "", registry={file: None}, urls={file: url})
        pooch.get_logger().setLevel("WARNING")
        return Path(registry.fetch(file, downloader=download))
    except OSError as error:
        cause = "no connection" if "Connect" in type(error).__name__ else str(error)
        raise UserError(
            f"{name}: cannot download {url} ({cause}); "
            f"try again, or put {file} in a folder and set RECO_DATA_DIR to it"
        ) from None


def _matches(path: Path, checksum: str) -> bool:
    kind, digest = checksum.split(":")
    data = path.read_bytes()
    if kind == "git":
        return hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest() == digest
    return hashlib.sha256(data).hexdigest() == digest
