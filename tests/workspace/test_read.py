import os

from icecli.workspace.read import read_file


def test_a_kept_file_is_not_served_after_an_edit_of_the_same_size_and_time(tmp_path):
    path = tmp_path / "port.py"
    path.write_text("PORT = 1\n")
    checksum, status = read_file(tmp_path, "port.py").checksum, path.stat()
    assert read_file(tmp_path, "port.py", checksum, keep=True) is read_file(tmp_path, "port.py", checksum, keep=True)
    path.write_text("PORT = 2\n")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    edited = read_file(tmp_path, "port.py", checksum, keep=True)
    assert edited.lines == ["PORT = 2"] and edited.checksum != checksum
