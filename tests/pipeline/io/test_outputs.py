"""Tests which files an output directory replaces, deletes and backs up."""

import json

from hypothesis import given
from hypothesis import strategies as st

from merc.io.outputs import OutputDirectory
from tests.support.commands import read_directory_files, write_files

NAMES = st.sets(st.sampled_from(["a.csv", "a-kept-1.csv", "b", "tables/a.csv", "tables/c.md"]))


def write_output(directory, files):
    with OutputDirectory(directory, "test").stage_files() as staging_directory:
        write_files(staging_directory, files)


@given(st.lists(st.tuples(st.booleans(), NAMES), max_size=8))
def test_interleaved_writes_keep_all_user_files_and_only_the_latest_output(tmp_path_factory, steps):
    directory = tmp_path_factory.mktemp("out")
    user_contents = set()
    output_contents = set()
    for step, (is_user_write, names) in enumerate(steps):
        files = {name: f"{step} {name}".encode() for name in names}
        if is_user_write:
            overwritten = {read_directory_files(directory).get(name) for name in names}
            write_files(directory, files)
            user_contents = (user_contents - overwritten) | set(files.values())
            output_contents -= overwritten
        else:
            write_output(directory, files)
            output_contents = set(files.values())
            assert files.items() <= read_directory_files(directory).items()
        actual_contents = [
            content
            for name, content in read_directory_files(directory).items()
            if not name.startswith(".merc-")
        ]
        assert sorted(actual_contents) == sorted(user_contents | output_contents)


def test_output_manifest_entries_outside_the_directory_are_ignored(tmp_path):
    write_output(tmp_path / "out", {"a": b"same"})
    manifest_path = tmp_path / "out/.merc-test.json"
    (checksum,) = json.loads(manifest_path.read_text()).values()
    write_files(tmp_path, {"a": b"same"})
    manifest_path.write_text(json.dumps(dict.fromkeys(["../a", str(tmp_path / "a")], checksum)))
    write_output(tmp_path / "out", {"b": b""})
    assert (tmp_path / "a").read_bytes() == b"same"


def test_symlink_is_replaced_and_its_target_is_unchanged(tmp_path):
    directory = tmp_path / "out"
    write_output(directory, {"a": b"old"})
    (directory / "a").rename(tmp_path / "target")
    (directory / "a").symlink_to(tmp_path / "target")
    write_output(directory, {"a": b"new"})
    assert [(tmp_path / name).read_bytes() for name in ("target", "out/a")] == [b"old", b"new"]
