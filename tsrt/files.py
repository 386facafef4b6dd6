"""Writing files so that a failure leaves what was there before."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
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
def atomic_folder(path: str | PathLike[str]) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `path` if the block succeeds.

    A new folder appears whole. In one that exists, each file is replaced whole and others stay.
    """
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_dir():
        raise InputError(f"Cannot write the folder {path}: a file has that name.")
    with _scratch_beside(target / "draft" if target.exists() else target) as scratch:
        draft = scratch / "draft"
        draft.mkdir()
        yield draft
        for file in draft.rglob("*.safetensors"):  # their writer ignores the umask
            file.chmod(draft.stat().st_mode & 0o666)
        if target.exists():
            for file in draft.iterdir():
                file.replace(target / file.name)
        else:
            draft.rename(target)


@contextmanager
def _scratch_beside(target: Path) -> Iterator[Path]:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = TemporaryDirectory(prefix=".tsrt-", dir=target.parent)
    except OSError as error:
        raise InputError(f"Cannot write in {target.parent}: {error.strerror}.") from error
    with scratch as folder:
        yield Path(folder)
