"""Output files are written as a compiler writes them."""

import os

import pytest

from ptile.files import write_whole
from tests.support.common import refused


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_links_and_the_mode_are_kept(link, tmp_path):
    (target := tmp_path / "target").write_text("old and longer")
    target.chmod(0o640)
    link(target, tmp_path / "link")
    write_whole(tmp_path / "link", b"new")
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o640)
    assert (tmp_path / "link").samefile(target) and len(os.listdir(tmp_path)) == 2


def test_a_pipe_is_written_into(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_whole(pipe, b"text")
        assert reader.read() == b"text"


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "file").write_text("old")
    monkeypatch.setattr(os, "replace", lambda *_: os.rmdir(path))
    with refused("operand", "cannot be written"):
        write_whole(path, b"new")
    assert path.read_text() == "old" and os.listdir(tmp_path) == ["file"]
