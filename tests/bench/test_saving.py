import errno
from pathlib import Path

import pytest

from dnnl_ops.bench import BenchError, saving


def test_a_full_disk_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def write_half(path, data):
        path.write_text("ha")
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "results").write_text("old")
    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(BenchError, match="results: No space left"):
        saving.write(tmp_path / "results", b"half")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"results": "old"}


def test_keeps_a_link_and_the_files_permissions(tmp_path):
    (tmp_path / "results").touch(mode=0o600)
    (tmp_path / "latest").symlink_to("results")
    saving.write(tmp_path / "latest", b"new")
    assert (tmp_path / "latest").is_symlink()
    assert (tmp_path / "results").read_text() == "new"
    assert (tmp_path / "results").stat().st_mode & 0o777 == 0o600
