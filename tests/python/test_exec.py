"""The command `anyccl exec`, and how the drop-in gets into a process."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from drop_in_jobs import ANYCCL
from support import FAKES, run

OLD, NEW, RCCL = FAKES / "nccl-21803/libnccl.so.2", FAKES / "nccl-23203/libnccl.so.2", FAKES / "rccl-22803/librccl.so.1"

# It prints the version, whether the drop-in has its all-reduce, and whether a newer function is there.
PROBE = """
    import ctypes, sys
    library, version = ctypes.CDLL(sys.argv[1]), ctypes.c_int()
    library.ncclGetVersion(ctypes.byref(version))
    print(version.value, hasattr(library, "anyccl_drop_in_wraps"), hasattr(library, "ncclCommShrink"))
"""

LINKED = r"""
    #define _GNU_SOURCE
    #include <dlfcn.h>
    #include <stdio.h>
    #include <stdlib.h>
    int ncclGetVersion(int*);
    int ncclAllReduce();
    __attribute__((weak)) int ncclCommShrink();
    int main(int count, char** words) {
      Dl_info own, wrapped;
      int version = 0;
      ncclGetVersion(&version);
      dladdr(ncclGetVersion, &own);
      dladdr(ncclAllReduce, &wrapped);
      printf("%d %d %d %s|%s\n", version, own.dli_fbase != wrapped.dli_fbase, ncclCommShrink != 0, words[count - 1],
             getenv("LD_PRELOAD"));
    }
"""


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYCCL_CACHE_DIR", str(tmp_path / "cache"))
    for name in ("ANYCCL_NCCL_LIBRARY", "LD_LIBRARY_PATH", "LD_PRELOAD"):
        monkeypatch.delenv(name, raising=False)


def under_exec(*command, check=True, **variables):
    return run(ANYCCL, "exec", "--", *command, check=check, env=os.environ | {k: str(v) for k, v in variables.items()})


def probe(name, python=sys.executable, **variables):
    result = under_exec(python, "-c", textwrap.dedent(PROBE), name, **variables)
    assert not result.stderr
    return result.stdout.strip()


def compile_c(path, source, *options):
    run("gcc", "-x", "c", "-", "-x", "none", "-fPIC", "-o", path, *options, input=textwrap.dedent(source))
    return path


def copy_fake(source, target):
    """The copy finds the fake driver only if LD_LIBRARY_PATH has it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copy(source, target)


def test_the_command_takes_its_place_with_its_arguments_and_status():
    script = 'echo $$ "$@"; exit 7'
    with subprocess.Popen([ANYCCL, "exec", "sh", "-c", script, "-", "--report", "a  b"], stdout=subprocess.PIPE) as job:
        assert job.communicate()[0].decode() == f"{job.pid} --report a  b\n"
    assert job.returncode == 7
    missing = under_exec("no-such-program", check=False)
    assert (missing.returncode, missing.stderr) == (
        127,
        "anyccl: cannot run no-such-program: No such file or directory\n",
    )


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 2, "no program"),
        (["--print-env", "--", "true"], 2, "runs no program"),
        (["--replace", "mpi", "true"], 2, "not 'mpi'"),
        (["--timeout", "0", "true"], 2, "seconds above 0"),
        (["--report", "/no/such/folder/report", "true"], 1, "cannot write /no/such/folder/report"),
        (["--report", "/dev/null", "true"], 1, "not a regular file"),
    ],
)
def test_wrong_usage(arguments, status, words):
    result = run(ANYCCL, "exec", *arguments, check=False)
    assert result.returncode == status
    assert words in result.stderr


def test_printed_settings_are_those_of_exec(tmp_path):
    flags = ["--deterministic", "--timeout", "5", "--report", tmp_path / "it's $HOME"]
    settings = run(ANYCCL, "exec", *flags, "--print-env").stdout
    show = "env | grep -E '^(ANYCCL_|LD_)' | sort"
    assert run("sh", "-c", settings + show).stdout == run(ANYCCL, "exec", *flags, "--", "sh", "-c", show).stdout
    assert under_exec(ANYCCL, "exec", "printenv", "LD_PRELOAD", LD_PRELOAD="libm.so.6").stdout.count(":") == 1


def test_a_process_that_never_opens_a_library_gets_neither_nccl_nor_libanyccl(tmp_path):
    for command in (
        ["cat"],
        ["bash", "-c", "cat /proc/$$/maps; :"],
        [sys.executable, "-Sc", "import ctypes, json; print(open('/proc/self/maps').read())"],
    ):
        maps = under_exec(*command, "/proc/self/maps", LD_LIBRARY_PATH=NEW.parent).stdout
        assert "libanyccl_preload" in maps
        assert "libnccl" not in maps
        assert "libanyccl.so" not in maps
    assert not (tmp_path / "cache").exists()


def test_dlopen_still_searches_its_callers_run_path(tmp_path):
    (tmp_path / "plugins").mkdir()
    compile_c(tmp_path / "plugins" / "libplugin.so", "int answer;", "-shared")
    source = '#include <dlfcn.h>\nint main() { return dlopen("libplugin.so", RTLD_NOW) == 0 || dlerror() != 0; }'
    under_exec(compile_c(tmp_path / "host", source, "-Wl,--enable-new-dtags,-rpath,$ORIGIN/plugins"))


def test_a_program_with_the_address_sanitizer_still_starts(tmp_path):
    under_exec(
        "setarch",
        "-R",
        compile_c(tmp_path / "checked", "int main() {}", "-fsanitize=address"),
        ASAN_OPTIONS="detect_leaks=0",
    )


@pytest.mark.parametrize(("library", "expected"), [(OLD, "21803 1 0"), (NEW, "23203 1 1"), (RCCL, "22803 1 1")])
def test_a_linked_program_keeps_its_own_library(tmp_path, library, expected):
    program = compile_c(
        tmp_path / "linked",
        LINKED,
        library,
        f"-Wl,--disable-new-dtags,-z,now,-rpath,{library.parent}",
        f"-Wl,-rpath-link,{FAKES}/nvml",
    )
    found, preload = under_exec(
        "sh", "-c", f"{program} 'last word'", LD_LIBRARY_PATH=FAKES / "nccl-22809"
    ).stdout.split("|")
    assert found == expected + " last word"
    assert preload == under_exec("printenv", "LD_PRELOAD").stdout


def test_opening_by_soname_by_path_and_by_variable(tmp_path):
    assert probe("libnccl.so.2", LD_LIBRARY_PATH=NEW.parent) == "23203 True True"
    assert probe("libnccl.so", LD_LIBRARY_PATH=OLD.parent) == "21803 True False"
    assert probe("librccl.so.1", LD_LIBRARY_PATH=RCCL.parent) == "22803 True True"
    assert probe(OLD, LD_LIBRARY_PATH=NEW.parent) == "21803 True False"
    assert probe("libnccl.so.2", LD_LIBRARY_PATH=NEW.parent, LD_PRELOAD=OLD) == "21803 True False"
    assert probe("libnccl.so.2", LD_LIBRARY_PATH=NEW.parent, ANYCCL_NCCL_LIBRARY=OLD.parent) == "21803 True False"
    renamed = copy_fake(OLD, tmp_path / "a folder" / "mine.so")
    assert probe(renamed, VLLM_NCCL_SO_PATH=renamed, LD_LIBRARY_PATH=FAKES / "cuda") == "21803 True False"


def plugin(folder, library, tags, name=None):
    """A library whose dependency links a copy of the fake, as in a wheel. Its `version` is negative without us."""
    copy = Path(copy_fake(library, folder / "vendor" / (name or library.name)))
    if name:
        run("gcc", "-shared", "-xc", "/dev/null", "-o", folder / name)
    source = (
        LINKED.split("int main")[0]
        + """
        int version() {
          Dl_info own, wrapped;
          int number = 0;
          ncclGetVersion(&number);
          dladdr(ncclGetVersion, &own);
          dladdr(ncclAllReduce, &wrapped);
          return own.dli_fbase != wrapped.dli_fbase ? number : -number;
        }
    """
    )
    paths = f"-Wl,--no-as-needed,--{tags}-new-dtags,-rpath,$ORIGIN:$ORIGIN/vendor"
    compile_c(
        folder / "libinner.so",
        source,
        "-shared",
        *(["-Wl,--no-as-needed", f"-L{folder}", f"-l:{name}"] if name else [copy]),
        *([paths] if tags == "enable" else []),
    )
    if name:
        (folder / name).unlink()
    return compile_c(folder / "libouter.so", "", "-shared", paths, f"-L{folder}", "-linner")


def versions_of(*plugins, **variables):
    script = "import ctypes, sys; print(*(ctypes.CDLL(path).version() for path in sys.argv[1:]))"
    result = under_exec(sys.executable, "-c", script, *plugins, **variables)
    assert not result.stderr
    return result.stdout.strip()


def test_a_plugin_gets_the_library_that_the_loader_would_give_it(tmp_path):
    drivers = f"{FAKES}/cuda:{FAKES}/hip"
    with_rpath, with_runpath = plugin(tmp_path / "a", NEW, "disable"), plugin(tmp_path / "b", NEW, "enable")
    assert versions_of(with_rpath, LD_LIBRARY_PATH=f"{OLD.parent}:{drivers}") == "23203"
    assert versions_of(with_runpath, LD_LIBRARY_PATH=f"{OLD.parent}:{drivers}") == "21803"
    assert versions_of(with_runpath, LD_LIBRARY_PATH=drivers) == "23203"
    assert versions_of(with_rpath, LD_LIBRARY_PATH=drivers, ANYCCL_NCCL_LIBRARY=OLD) == "21803"
    # PyTorch for ROCm asks for its copy under another name than the soname.
    assert (
        versions_of(plugin(tmp_path / "c", RCCL, "disable", "librccl.so"), LD_LIBRARY_PATH=f"{NEW.parent}:{drivers}")
        == "22803"
    )


def test_a_library_that_has_been_upgraded_in_place_gets_a_new_copy(tmp_path):
    for library, expected in ((OLD, "21803 True False"), (NEW, "23203 True True")):
        assert probe(copy_fake(library, tmp_path / "libnccl.so.2"), LD_LIBRARY_PATH=FAKES / "cuda") == expected


def test_the_copy_goes_among_the_temporary_files_if_the_cache_will_not_do(tmp_path):
    shared = tmp_path / "cache" / f"anyccl-drop-in-{os.geteuid()}"
    shared.mkdir(parents=True)
    shared.chmod(0o777)
    assert probe(NEW, TMPDIR=tmp_path / "temporary") == "23203 True True"
    assert not list(shared.iterdir())
    result = under_exec(sys.executable, "-c", textwrap.dedent(PROBE), NEW, TMPDIR="/proc/none")
    assert result.stdout == "23203 False True\n"
    assert result.stderr.count("the drop-in is not loaded") == result.stderr.count("other users can write") == 1


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "there is no such library"),
        (b"", "is not a shared library"),
        (b"\x7fELF\2" + b"\xff" * 99, "is not a shared library"),
    ],
)
def test_a_wrongly_named_library_is_reported_and_the_program_goes_on(tmp_path, content, words):
    if content is not None:
        (tmp_path / "named").write_bytes(content)
    result = under_exec(
        sys.executable,
        "-c",
        textwrap.dedent(PROBE),
        "libnccl.so.2",
        ANYCCL_NCCL_LIBRARY=tmp_path / "named",
        LD_LIBRARY_PATH=NEW.parent,
    )
    assert result.stdout == "23203 False True\n"
    assert words in result.stderr


def test_an_installation_whose_path_has_a_space(tmp_path):
    prefix = tmp_path / "my tools"
    copy_fake(ANYCCL, prefix / "bin" / "anyccl")
    copy_fake(FAKES.parent / "libanyccl.so.0", prefix / "lib" / "libanyccl.so.0")
    shutil.copytree(FAKES.parent / "anyccl", prefix / "lib" / "anyccl")
    result = run(prefix / "bin" / "anyccl", "exec", sys.executable, "-c", textwrap.dedent(PROBE), NEW)
    assert (result.stdout, result.stderr) == ("23203 True True\n", "")


def test_anyccl_itself_finds_the_real_library_behind_the_drop_in(tmp_path):
    bench = [ANYCCL, "bench", "all_reduce", "--device", "cuda", "--ranks", 2, "-b", 8, "-e", 8]
    result = run(
        ANYCCL,
        "exec",
        "--report",
        tmp_path / "report",
        "--",
        *bench,
        env=os.environ | {"LD_LIBRARY_PATH": f"{NEW.parent}:{FAKES}/cuda"},
    )
    assert f"NCCL 2.32.3 ({NEW.resolve()})" in result.stdout
    assert not (tmp_path / "report").read_text()
