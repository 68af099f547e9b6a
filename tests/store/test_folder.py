import pytest

from gradharness.core.errors import InputError
from gradharness.store import folder


def test_an_earlier_run_is_replaced_unless_it_is_in_use_or_was_added_to(tmp_path, make_run):
    header = make_run([]).header
    with folder.open_run(tmp_path, header):
        (tmp_path / "results.csv").touch()
        with pytest.raises(InputError, match="in use"), folder.open_run(tmp_path, header):
            pass
    with folder.open_run(tmp_path, header):
        assert not (tmp_path / "results.csv").exists()
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match=r"notes\.txt"):
        folder.check_run_folder(tmp_path)
