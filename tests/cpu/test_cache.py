"""The disk cache saves time, and never gives a wrong kernel."""

import ctypes
import errno
import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import megarray
from megarray import cache
from tests.support.process import run_python

POSIX = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX system")

# ``traced`` counts the kernels that a process had to trace.
COUNTING = """
import json, numpy as np, megarray
from unittest import mock
from megarray.cpu.jit import compiler
traced = compiler.trace = mock.Mock(wraps=compiler.trace)
def halves(dtype="f8"):
    traced.reset_mock()
    levels = megarray.quantize(np.full(99, 3, dtype), megarray.qint8(0.5)).values
    kernels = [call for call in traced.call_args_list if call.args[0].__name__ != "call_bound"]
    print(json.dumps([int(levels[0]), len(kernels)]))
"""
COMPILED, LOADED = [6, 1], [6, 0]
FIRST_ENTRIES = 2  # A first call stores its kernel, and the code that Python calls it through.


def process(code, folder, **variables):
    """What a process with its cache in `folder` prints, a value on each line."""
    text = run_python(COUNTING + textwrap.dedent(code), MEGARRAY_CACHE=str(folder), **variables)
    return [json.loads(line) for line in text.splitlines()]


@pytest.fixture
def folder(tmp_path):
    """This process's cache. It does not exist yet, and neither does the folder above it."""
    megarray.set_config(cache=(path := tmp_path / "new" / "kernels é"))
    yield path
    megarray.set_config(cache=None)


def is_hit(key="key", size=50):
    made, data = [], key.encode() * size
    assert cache.cached(key, lambda: made.append(1) or data) == data
    return not made


def test_a_second_process_traces_nothing_and_gets_the_same_bits(tmp_path):
    code = """
        from tests.ecosystem import workload
        from tests.support.calls import case, cases_of
        from tests.support.paths import Path
        for name in cases_of(1):
            case(name).check(Path())
        print(json.dumps(workload.digests()), traced.call_count, sep="\\n")
    """
    cold, compiled = process(code, tmp_path, MEGARRAY_THREADS="3", PYTHONHASHSEED="1")
    assert compiled == len(list(tmp_path.iterdir())) > 20
    assert process(code, tmp_path, MEGARRAY_THREADS="3", PYTHONHASHSEED="2") == [cold, 0]


def test_unlike_machines_and_libraries_share_a_folder_but_no_entry(tmp_path):
    code = """
        import sys, llvmlite.binding
        from megarray.cpu.runtime import workers
        from megarray.cpu.targets import current_target, current_tuning

        def is_traced():
            before = traced.call_count
            compiler.Code(workers.work, [workers.ADDRESS], quick=True, key="work")
            return traced.call_count > before

        target, tuning = current_target(), current_tuning()
        changes = [
            (compiler, "current_target", lambda: target._replace(cpu="")),
            (compiler, "current_target", lambda: target._replace(flags=target.flags + ",-aes")),
            (compiler, "current_target", lambda: target._replace(features=frozenset())),
            (compiler, "current_tuning", lambda: tuning._replace(caches=(1, 2, 3))),
            (llvmlite, "__version__", "9"),
            (llvmlite.binding, "llvm_version_info", (99, 0, 0)),
            (np, "__version__", "9"),
            (sys, "version", "9"),
        ]
        for _ in range(2):
            found = [is_traced()]
            for change in changes:
                with mock.patch.object(*change):
                    found.append(is_traced())
            print(json.dumps(found))
    """
    assert process(code, tmp_path) == [[True] * 9, [False] * 9]


@pytest.fixture
def copy(tmp_path):
    """A copy of the package, to be edited."""
    source, ignore = Path(megarray.__file__).parent, shutil.ignore_patterns("__pycache__")
    return shutil.copytree(source, tmp_path / "release" / "megarray", ignore=ignore)


def test_an_edit_of_the_source_is_a_new_key_and_a_move_is_not(tmp_path, copy):
    folder, variables = tmp_path / "cache", {"PYTHONDONTWRITEBYTECODE": "1"}
    assert process("halves()", folder) == [COMPILED]
    variables["PYTHONPATH"] = str(copy.parent)
    assert process("halves()", folder, **variables) == [LOADED]
    before = (file := copy / "formulas" / "rounding.py").stat()
    file.write_bytes(
        file.read_bytes().replace(b"import ", b"import\t", 1)
    )  # Its size and date stay.
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert process("halves()", folder, **variables) == [COMPILED]


@pytest.mark.parametrize(
    "change",
    [
        "touch('cpu/jit/values.py')",
        "halves('f4'); touch('cpu/pool/tiling.py'); import megarray.cpu.pool",
        "halves('f4'); touch('sizes.py'); importlib.reload(megarray.sizes)",
        pytest.param("os.remove(link); os.symlink('release', link)", marks=POSIX),
    ],
    ids=["before the first call", "before a later import", "and reloaded", "by a link"],
)
def test_a_process_whose_source_changed_leaves_the_cache_alone(tmp_path, copy, change):
    folder, link = tmp_path / "cache", copy.parent
    if "link" in change:
        (link := tmp_path / "current").symlink_to("release")
    code = f"""
        import importlib, os, time
        link = {str(link)!r}
        def touch(name):
            with open(os.path.join(link, "megarray", name), "a") as file:
                file.write("\\n")
        time.sleep(0.02)  # The clock of a file system is coarse.
        {change}
        halves()
        print(json.dumps(megarray.cache.describe()))
    """
    *earlier, result, state = process(code, folder, PYTHONPATH=str(link))
    assert result == COMPILED and "have changed since" in state
    assert len(list(folder.glob("*"))) == FIRST_ENTRIES * len(earlier)


def test_a_package_without_its_source_files_is_not_cached(tmp_path, copy):
    archive = shutil.make_archive(tmp_path / "packed", "zip", copy.parent)
    assert process("halves()", tmp_path / "cache", PYTHONPATH=archive) == [COMPILED]
    assert not (tmp_path / "cache").exists()


def test_a_damaged_kernel_is_compiled_again(tmp_path):
    assert process("halves()", tmp_path) == [COMPILED]
    entry = max(tmp_path.iterdir(), key=os.path.getsize)
    whole = entry.read_bytes()
    entry.write_bytes(whole[:200] + bytes(200) + whole[400:])
    assert process("halves()", tmp_path) == [COMPILED]
    assert entry.read_bytes() == whole


def test_no_damage_to_an_entry_goes_unseen(folder):
    assert not is_hit("other")
    (other,) = folder.iterdir()
    assert not is_hit() and is_hit()
    (entry,) = set(folder.iterdir()) - {other}
    whole = entry.read_bytes()
    flipped = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in (0, 31, 32, 99, 181)]
    for data in b"", whole[:32], whole[:-1], whole + b"\0", other.read_bytes(), *flipped:
        entry.write_bytes(data)
        assert not is_hit() and is_hit()
    entry.unlink()
    entry.mkdir()
    assert not is_hit() and set(folder.iterdir()) == {entry, other}


def test_processes_may_fill_and_evict_at_once_and_be_killed(folder):
    code = """
        import itertools, random
        from megarray import cache
        cache.MAX_BYTES = 1 << 20
        for count in itertools.count():
            data = (key := str(random.randrange(100, 200))).encode() * 9999
            assert cache.cached(key, lambda: data) == data
            if count == 150:
                print(flush=True)
    """
    command = [sys.executable, "-c", textwrap.dedent(code)]
    env = os.environ | {"MEGARRAY_CACHE": str(folder)}
    writers = [subprocess.Popen(command, env=env, stdout=subprocess.PIPE) for _ in range(4)]
    try:
        assert all(writer.stdout.readline() for writer in writers)
        assert [writer.poll() for writer in writers] == [None] * 4
    finally:
        for writer in writers:
            writer.kill()
            writer.communicate()
    assert any([is_hit(str(key), 9999) for key in range(100, 200)])  # noqa: C419


def test_the_size_is_bounded_and_what_is_in_use_or_not_ours_stays(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", limit := 16 * 4 * 4096)
    assert not is_hit("in use")
    (in_use,) = folder.iterdir()
    leftover, foreign = Path(f"{in_use}.{'0' * 16}"), folder / f"{in_use.name[0]}.kernel"
    for file in leftover, foreign:
        file.write_bytes(bytes(9))
    for number in range(400):
        for file in folder.glob(f"{in_use.name[0]}*"):  # An hour passes.
            os.utime(file, (0, file.stat().st_mtime - 3600))
        assert is_hit("in use") and not is_hit(str(number))
    assert foreign.exists() and not leftover.exists()
    assert 40 < len(list(folder.iterdir())) - 1 <= limit // 4096


def test_a_folder_that_cannot_be_made_or_is_removed_costs_only_speed(folder):
    folder.parent.write_text("This is a file.")
    assert not is_hit() and not is_hit()
    folder.parent.unlink()
    assert not is_hit() and is_hit()
    shutil.rmtree(folder.parent)
    assert not is_hit() and is_hit()


def test_a_read_only_folder_is_still_read(folder, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    assert not is_hit()
    for name in "open", "utime", "remove", "replace":  # A folder's mode would not stop root.
        monkeypatch.setattr(os, name, refuse)
    assert is_hit() and not is_hit("other") and not is_hit("other")


@POSIX
def test_a_full_disk_costs_only_speed_and_leaves_nothing_behind(tmp_path):
    code = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)); halves()"
    assert process(code, tmp_path, PYTHONDONTWRITEBYTECODE="1") == [COMPILED]
    assert not list(tmp_path.iterdir())


def let_others_write(path, who):
    if os.name == "posix":
        return path.chmod(path.stat().st_mode | {"group": 0o020, "everyone": 0o002}[who])
    rights, advapi = ctypes.c_void_p(), ctypes.windll.advapi32
    text = "D:(A;;FA;;;WD)"  # This allows everyone everything.
    parse = advapi.ConvertStringSecurityDescriptorToSecurityDescriptorW
    assert parse(text, 1, ctypes.byref(rights), None)
    assert advapi.SetFileSecurityW(str(path), 4, rights)


WRITERS = pytest.mark.parametrize("who", [pytest.param("group", marks=POSIX), "everyone"])


@WRITERS
def test_a_folder_that_others_can_write_to_is_not_used(folder, who):
    assert not is_hit() and is_hit()
    let_others_write(folder, who)
    assert not is_hit() and not is_hit("other")
    assert len(list(folder.iterdir())) == 1
    assert "is not used: another user" in cache.describe()


@WRITERS
def test_an_entry_that_others_can_write_to_is_replaced(folder, who):
    assert not is_hit()
    let_others_write(next(folder.iterdir()), who)
    assert not is_hit() and is_hit()


def test_another_users_folder_is_not_used(folder, monkeypatch):
    assert not is_hit() and is_hit()
    if os.name == "posix":
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    else:
        monkeypatch.setattr(cache.permissions, "_own_account", lambda: "S-1-5-21-1-2-3-4")
        monkeypatch.setattr(cache.permissions, "TRUSTED", set())
    assert not is_hit()


@POSIX
def test_a_loose_umask_still_makes_a_private_cache(folder):
    before = os.umask(0)
    try:
        assert not is_hit() and is_hit()
    finally:
        os.umask(before)


def test_show_config_gives_the_place_and_the_size(folder, capsys):
    assert not is_hit("a", 2**20) and not is_hit("b")
    megarray.show_config()
    assert f"{folder} (2 kernels, 1.0 of 32 MiB)" in capsys.readouterr().out


def test_set_config_names_a_folder_for_good_or_turns_the_cache_off(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    megarray.set_config(cache="OFF")
    assert not is_hit() and cache.describe() == "off" and not list(tmp_path.iterdir())
    megarray.set_config(cache="here")
    monkeypatch.chdir(tmp_path.parent)
    assert not is_hit() and is_hit() and (tmp_path / "here").is_dir()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a variable move that folder")
def test_the_default_is_the_users_cache_folder_if_there_is_one(tmp_path):
    assert process("halves()", "", XDG_CACHE_HOME=str(tmp_path)) == [COMPILED]
    assert len(list((tmp_path / "megarray").iterdir())) == FIRST_ENTRIES
    code = f"""
        import os, pwd
        os.chdir({str(tmp_path / "megarray")!r})
        os.environ.pop("HOME", None)
        pwd.getpwuid = mock.Mock(side_effect=KeyError)
        halves()
    """
    assert process(code, "", XDG_CACHE_HOME="") == [COMPILED]
    assert len(list((tmp_path / "megarray").iterdir())) == FIRST_ENTRIES


def test_tests_and_their_processes_leave_the_users_cache_alone():
    code = "from megarray import cache; print(cache.describe())"
    inherited = subprocess.check_output([sys.executable, "-c", code], text=True).strip()
    assert cache.describe() == inherited == run_python(code) == "off"
