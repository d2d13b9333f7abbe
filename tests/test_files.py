import os
import stat
from pathlib import Path

import pytest

from nsmgen.support.files import write_atomically


def test_text_is_utf8_with_its_own_line_ends_in_a_new_folder(tmp_path):
    write_atomically(tmp_path / "a" / "b" / "c.txt", "α\n")
    assert (tmp_path / "a" / "b" / "c.txt").read_bytes() == b"\xce\xb1\n"


def test_a_link_stays_a_link_and_the_file_keeps_its_mode(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(0o640)
    link.symlink_to(real)
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert (real.read_text(), stat.S_IMODE(real.stat().st_mode)) == ("new", 0o640)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_atomically(pipe, "through")
        assert reader.read() == "through"
    assert pipe.is_fifo()


def test_a_full_disk_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def half_written(path, content):
        path.write_text(content[:1].decode())
        raise OSError(28, "No space left on device", str(path))

    target = tmp_path / "model.npz"
    target.write_text("old")
    monkeypatch.setattr(Path, "write_bytes", half_written)
    with pytest.raises(OSError, match="No space left on device.*model.npz"):
        write_atomically(target, "new")
    assert list(tmp_path.iterdir()) == [target]
    assert target.read_text() == "old"
