import errno
import os
import resource
import stat
from contextlib import contextmanager

import pytest

from amxsmall.files import replacing
from amxsmall.model import folder
from tests import tiny


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("kept", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_permissions_and_not_its_time(tmp_path, kept):
    (path := tmp_path / "rows").write_text("old")
    path.chmod(kept)
    os.utime(path, (0, 0))
    with replacing(path) as draft:
        draft.write_text("new")
    assert (path.read_text(), mode(path)) == ("new", kept) and path.stat().st_mtime > 0


@pytest.mark.parametrize("kept", [0o700, 0o2775, 0o555])
def test_a_replaced_model_keeps_its_permissions(tmp_path, kept):
    model, path = tiny.encoder(), tmp_path / "model"
    folder.save(model, path)
    (path / "notes.txt").write_text("mine")
    modes = dict(zip([*folder.FILES, "notes.txt", "."], [0o640, 0o400, 0o664, 0o600, kept], strict=True))
    for name, bits in modes.items():
        (path / name).chmod(bits)
    folder.save(model, path)
    assert {name: mode(path / name) for name in modes} == modes and os.listdir(tmp_path) == ["model"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_replaced_file_keeps_its_owner(tmp_path):
    (path := tmp_path / "rows").touch()
    os.chown(path, 1234, 5678)
    with replacing(path) as draft:
        draft.touch()
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


@contextmanager
def little_room():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_names_the_model_and_leaves_nothing(tmp_path):
    model = tiny.encoder()
    with pytest.raises(OSError) as raised, little_room():
        folder.save(model, tmp_path / "model")
    assert (raised.value.errno, raised.value.filename) == (errno.EFBIG, str(tmp_path / "model"))
    assert os.listdir(tmp_path) == []
