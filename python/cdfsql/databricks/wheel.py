"""Packs the installed package as a wheel again, since pip keeps no copy of the file that it installed."""

import base64
import csv
import hashlib
import io
import zipfile
from importlib import metadata
from pathlib import Path

from cdfsql.errors import InterfaceError

_PACKAGE = Path(__file__).resolve().parents[1]
_HINT = "pass Linux wheels of cdfsql, as mode=Embedded(wheels=[...])"


def build_installed_wheel(directory: Path) -> Path:
    try:
        return pack_wheel(metadata.distribution("cdfsql"), _PACKAGE, directory)
    except metadata.PackageNotFoundError:
        raise InterfaceError("cdfsql was not installed from a wheel", _HINT) from None


def pack_wheel(distribution: metadata.Distribution, package: Path, directory: Path) -> Path:
    """The same files always give the same bytes."""
    description = distribution.read_text("WHEEL") or ""
    tags = [line.removeprefix("Tag:").strip() for line in description.splitlines() if line.startswith("Tag:")]
    if not any("linux" in tag for tag in tags):
        raise InterfaceError("Databricks runs Linux, which the installed cdfsql was not built for", _HINT)
    stem = f"cdfsql-{distribution.version}"
    # Libraries that the extension links to are bundled beside the package.
    paths = sorted(path for root in (package, package.with_suffix(".libs")) for path in root.rglob("*"))
    files = {
        path.relative_to(package.parent).as_posix(): path.read_bytes()
        for path in paths
        if path.is_file() and path.suffix != ".pyc"
    }
    for name in ("METADATA", "WHEEL"):
        files[f"{stem}.dist-info/{name}"] = (distribution.read_text(name) or "").encode()
    record = f"{stem}.dist-info/RECORD"
    files[record] = _format_record(files, record)
    wheel = directory / f"{stem}-{tags[0]}.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)
    return wheel


def _format_record(files: dict[str, bytes], record_name: str) -> bytes:
    record = io.StringIO()
    writer = csv.writer(record, lineterminator="\n")
    for name, content in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        writer.writerow([name, f"sha256={digest}", len(content)])
    writer.writerow([record_name, "", ""])
    return record.getvalue().encode()
