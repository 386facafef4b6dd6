"""Writing files so that a failure leaves what was there before."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from os.path import lexists
from pathlib import Path
from tempfile import TemporaryDirectory

from tsrt.errors import InputError


@contextmanager
def atomic_file(path: str | PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path of the same name, which replaces `path` if the block succeeds."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Give a file name.")
    if target.exists() and not target.is_file():  # a pipe or a device cannot be replaced
        yield target
        return
    with _scratch_beside(target.resolve()) as scratch:
        draft = scratch / target.name
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target.resolve())


@contextmanager
def atomic_folder(path: str | PathLike[str], stale: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `path` if the block succeeds.

    A new folder appears whole. In one that exists, each file is replaced whole, what matches a
    pattern in `stale` goes, and the rest stays.
    """
    target = as_folder(path).resolve()
    with _scratch_beside(target / "draft" if target.exists() else target) as scratch:
        draft = scratch / "draft"
        draft.mkdir()
        yield draft
        for file in draft.rglob("*.safetensors"):  # their writer ignores the umask
            file.chmod(draft.stat().st_mode & 0o666)
        if target.exists():
            _move_in(draft, target, {old for pattern in stale for old in target.glob(pattern)})
        else:
            draft.rename(target)


def as_folder(path: str | PathLike[str]) -> Path:
    """A folder to write, which need not exist yet."""
    folder = Path(path).expanduser()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"Cannot write the folder {path}: a file has that name.")
    return folder


def _move_in(draft: Path, target: Path, stale: set[Path]) -> None:
    moves = {target / entry.name: entry for entry in draft.iterdir()}
    blocked = {old for old, new in moves.items() if old.is_dir() or (new.is_dir() and lexists(old))}
    if kept := blocked - stale:
        raise InputError(f"Cannot write {min(kept)}: what is there would be lost. Move it.")
    aside = draft.with_name("old")  # removed with the scratch folder
    aside.mkdir()
    for old, new in moves.items():
        if old in blocked:
            old.rename(aside / old.name)
        new.replace(old)
    for old in stale.difference(moves):
        old.rename(aside / old.name)


@contextmanager
def _scratch_beside(target: Path) -> Iterator[Path]:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = TemporaryDirectory(prefix=".tsrt-", dir=target.parent)
    except OSError as error:
        raise InputError(f"Cannot write in {target.parent}: {error.strerror}.") from error
    with scratch as folder:
        yield Path(folder)
