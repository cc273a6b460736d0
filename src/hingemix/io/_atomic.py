"""Writes files so that a failure, even a full disk or Ctrl-C, leaves the earlier ones whole."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

# Text is written as UTF-8, with the stray bytes of a file's name escaped.
# An iterable is written piece by piece.
Content = str | bytes | Iterable[str | bytes]
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def write_file(path: str | os.PathLike, content: Content) -> None:
    """Replace ``path`` in one step, creating its folder if needed."""
    path = Path(path)
    if path.is_char_device() or path.is_fifo():
        # A terminal or a pipe holds no earlier output, and must not be replaced by a file.
        with path.open("wb") as stream:
            stream.writelines(_pieces(content))
        return
    path = path.resolve()
    write_files(path.parent, {path.name: content})


def write_files(folder: str | os.PathLike, files: Mapping[str, Content | None]) -> None:
    """Put all of ``files`` into ``folder``, or none of them. Its other files stay.

    A name whose content is None is removed: an earlier run's output that this run lacks.
    Nothing is replaced until every new file is on disk. If the process is killed while they are
    moved in, each is whole, but some may be old.
    """
    folder = Path(folder)
    check_folder(folder)
    for name in files:
        if (folder / name).is_dir():
            raise ValueError(f"Cannot write {folder / name}: it is a folder.")
    try:
        _replace_files(folder, files)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        place = folder / next(iter(files)) if len(files) == 1 else folder
        cause = f"{error.strerror}: cannot write {place}. Earlier output is as it was."
        raise OSError(error.errno, cause) from error


def _replace_files(folder: Path, files: Mapping[str, Content | None]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".hingemix-", dir=folder) as staging:
        new, old = Path(staging, "new"), Path(staging, "old")
        new.mkdir()
        old.mkdir()
        for name, content in files.items():
            if content is not None:
                _write_to_disk(new / name, content)
            if (folder / name).exists():
                _keep(folder / name, old / name)
                if content is not None:
                    shutil.copymode(folder / name, new / name)
        _install(list(files), new, folder, fallback=old)


def check_folder(folder: str | os.PathLike) -> None:
    """Refuse a folder that could not be written to. Call it before long work; it creates none."""
    folder = Path(folder)
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise ValueError(f"Cannot write into {folder}: {nearest} is a file, not a folder.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise ValueError(f"Cannot write into {folder}: no permission to change {nearest}.")


def _pieces(content: Content) -> Iterable[bytes]:
    for piece in [content] if isinstance(content, str | bytes) else content:
        yield piece.encode(errors="backslashreplace") if isinstance(piece, str) else piece


def _write_to_disk(path: Path, content: Content) -> None:
    with path.open("wb") as stream:
        stream.writelines(_pieces(content))
        stream.flush()
        os.fsync(stream.fileno())


def _keep(path: Path, backup: Path) -> None:
    try:
        backup.hardlink_to(path)
    except OSError:  # FAT and some network drives have no hard links.
        shutil.copy2(path, backup)


def _install(names: list[str], source: Path, folder: Path, fallback: Path | None = None) -> None:
    """Make ``folder`` agree with ``source`` on ``names``; failing that, with ``fallback``."""
    touched = []
    try:
        for name in names:
            touched.append(name)
            if (source / name).exists():
                (source / name).replace(folder / name)
            else:
                (folder / name).unlink(missing_ok=True)
    except BaseException:
        if fallback is not None:
            _install(touched, fallback, folder)
        raise
