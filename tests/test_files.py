import pytest

from tsrt import InputError
from tsrt.files import atomic_file, atomic_folder


def fail_midway(writing, name=""):
    with writing as draft:
        (draft / name).write_text("half")
        raise KeyboardInterrupt


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    for writing, name in [
        (atomic_file(path), ""),
        (atomic_folder(tmp_path), "out.csv"),
        (atomic_folder(tmp_path / "new"), "out.csv"),
    ]:
        with pytest.raises(KeyboardInterrupt):
            fail_midway(writing, name)
    assert [(p, p.read_text()) for p in tmp_path.iterdir()] == [(path, "old")]


def test_a_link_and_a_private_mode_are_kept(tmp_path):
    real, link = tmp_path / "real.csv", tmp_path / "link.csv"
    real.touch(0o600)
    link.symlink_to(real)
    with atomic_file(link) as draft:
        draft.write_text("new")
    assert link.is_symlink()
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("new", 0o600)


def test_weights_are_as_readable_as_other_files(tmp_path):
    with atomic_folder(tmp_path / "model") as draft:
        (draft / "config.json").touch()
        (draft / "model.safetensors").touch(0o600)
    assert len({file.stat().st_mode for file in (tmp_path / "model").iterdir()}) == 1


def test_impossible_paths_are_refused(tmp_path):
    (tmp_path / "file").touch()
    for writing in (
        atomic_file(tmp_path),
        atomic_file(tmp_path / "file/x"),
        atomic_folder(tmp_path / "file"),
    ):
        with pytest.raises(InputError, match="Cannot write"), writing:
            pass


def contents(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


def write(folder, names, text, stale=()):
    with atomic_folder(folder, stale) as draft:
        for name in names:
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_text(text)


@pytest.mark.parametrize(("old", "new"), [("m/x", "m/x"), ("m/x", "m"), ("m", "m/x")])
def test_a_clash_with_a_folder_is_refused_before_any_move(tmp_path, old, new):
    write(tmp_path, [*"abcxyz", old], "old")
    with pytest.raises(InputError, match="would be lost"):
        write(tmp_path, [*"abcxy", new], "new", stale=["z"])
    assert contents(tmp_path) == dict.fromkeys([*"abcxyz", old], "old")


def test_stale_files_and_folders_go(tmp_path):
    write(tmp_path, ["w1", "w2", "sub/a", "notes"], "old")
    write(tmp_path, ["w1", "sub/b"], "new", stale=["w*", "sub"])
    assert contents(tmp_path) == {"w1": "new", "sub/b": "new", "notes": "old"}
