"""The advice after a failed write fits its cause."""

import errno
import os

import pytest

from netcli.errors import NetcliError, temporary_file_errors


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        (errno.EACCES, "Get permission to write in the folder, or "),
        (errno.EPERM, "Get permission to write in the folder, or "),
        (errno.ENOSPC, "Free some space, or "),
        (errno.EDQUOT, "Free some space, or "),
        (errno.EROFS, ""),
        (errno.EIO, ""),
    ],
)
def test_only_a_full_disk_is_a_reason_to_free_space(cli, monkeypatch, code, advice):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("os.fsync", fail)
    said = cli.error("init specs/xor.yaml")
    assert said.lower().endswith(f"it is unchanged. {advice.lower()}choose another place.\n")
    with pytest.raises(NetcliError) as raised, temporary_file_errors("the data"):
        fail()
    assert f". {advice.lower()}set tmpdir" in str(raised.value).lower()
