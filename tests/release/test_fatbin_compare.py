"""Compares pairs of builds of one source for different GPUs, whose host code may differ in one place."""

import itertools
import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from toolchain import FULL, SEED, fatbin, fatbin_json, run

pytestmark = pytest.mark.parsers

SOURCE = r"""
#define PICK(change, usual, other) (CHANGE == change ? other : usual)
extern "C" int printf(const char*, ...);
extern "C" int puts(const char*);
extern "C" int atoi(const char*);
extern "C" int rand(void);

__device__ int on_device[100] = {1};
__global__ void kernel(int* p) { *p = on_device[*p]; }
static __global__ void private_kernel(int* p) { *p = 2; }
namespace { __global__ void hidden_kernel(int* p) { *p = 3; } }
template <int N> __global__ void template_kernel(int* p) { *p = N; }

struct Shape { virtual ~Shape() {} virtual int area(int x) { return x * x; } };
static const int lane_table[] = {3, 1, 4, 1, 5, 9, 2, PICK(3, 6, 7), 5, 3};
int mutable_table[4] = {1, PICK(6, 2, 8), 3, 4};
int zeros[PICK(7, 100, 120)];
static thread_local int calls;
const char* names[] = {"alpha", "beta", "alphabeta"};

__attribute__((noinline)) int twice(int x) { return 2 * x + rand(); }
__attribute__((noinline)) int thrice(int x) { return 3 * x + rand(); }
int (*chosen)(int) = PICK(9, twice, thrice);
int wave_size() { return PICK(1, 64, 32); }
void print_target() { printf("%s %d", PICK(2, "built for gfx942", "built for gfx950"), ++calls); }
void print_family() { printf("%s %d", PICK(10, "the family is short", "the family is a good deal longer"), ++calls); }
int lane(int i) { return lane_table[i] + zeros[i]; }
double scale(double x) { return x * PICK(8, 1.5, 2.5); }
int pick_callee(int x) { return PICK(4, twice, thrice)(x) + 1; }
int pick_import(const char* x) { return PICK(11, puts, atoi)(x) + 1; }
int grow(int x) {
#if CHANGE == 5
  for (int i = 0; i < x; ++i) x += rand() % 7;
#endif
  return x;
}
const char* word(int i) {
  switch (i) { case 0: return "zero"; case 1: return "one"; case 2: return "two"; case 3: return "three"; }
  return names[i % 3];
}
int dispatch(int i, int* p) {
  switch (i) {
    case 0: kernel<<<1, 1>>>(p); break;
    case 1: private_kernel<<<1, 2>>>(p); break;
    case 2: hidden_kernel<<<1, 3>>>(p); break;
    case 3: template_kernel<5><<<1, 4>>>(p); break;
    case 4: return puts(word(*p));
    case 5: try { if (rand()) throw Shape(); } catch (Shape& shape) { return shape.area(*p); }
  }
  return 0;
}
int main() { return 0; }
"""

# What the report must mention, unless symbols have been stripped.
CULPRITS = {
    1: "wave_size",
    2: "built for gfx942",
    3: "lane",
    4: "pick_callee",
    5: "grow",
    6: "mutable_table",
    7: "zeros",
    8: "scale",
    9: "chosen",
    10: "the family is",
    11: "pick_import",
}
TARGETS = {
    "hip": [["gfx942"], ["gfx1100", "gfx90a:xnack+", "gfx1030"]],
    "hip-rdc": [["gfx942"], ["gfx1100", "gfx90a"]],
    "cuda": [["sm_90"], ["sm_80", "sm_100", "compute_100"]],
    "cuda-rdc": [["sm_90"], ["sm_80", "sm_100"]],
}
OUTPUTS = list(itertools.product(["bfd", "gold", "lld"], ["-shared", "-pie", "-no-pie"], [False, True]))


def compile_source(tools, language, level, side, change, fixed):
    flags = [f"-DCHANGE={change}", level]
    if language.startswith("hip"):
        flags += ["-fgpu-rdc"] * (language == "hip-rdc") + ["-fno-pic"] * fixed
        return [tools.hip(SOURCE, TARGETS[language][side], *flags)]
    flags += ["-rdc=true"] * (language == "cuda-rdc") + ["-Xcompiler=-fno-pic"] * fixed
    source = "\n".join(line for line in SOURCE.splitlines() if not line.startswith('extern "C"'))
    objects = [tools.cuda("#include <cstdio>\n" + source, TARGETS[language][side], *flags)]
    return [*objects, tools.cuda_device_link(objects, TARGETS[language][side])] if language == "cuda-rdc" else objects


def settings():
    levels = ["-O0", "-O1", "-O2", "-O3"]
    everything = list(itertools.product(TARGETS, levels, [False, True]))
    choose = random.Random(SEED)
    sample = []
    for language, count in {"hip": 4, "hip-rdc": 1, "cuda": 2, "cuda-rdc": 1}.items():
        sample += choose.sample([setting for setting in everything if setting[0] == language], count)
    return everything if FULL else sample


@pytest.mark.vendors
@pytest.mark.parametrize(("language", "level", "fixed"), settings())
def test_no_false_alarm_no_miss_and_nothing_undecided(tools, language, level, fixed):
    choose = random.Random(f"{language} {level} {fixed}")
    changes = (
        list(CULPRITS) if FULL and level == "-O2" else choose.sample(list(CULPRITS), 3 if "hip" in language else 2)
    )
    outputs = [output for output in OUTPUTS if not fixed or output[1] == "-no-pie"]
    with ThreadPoolExecutor(2) as pool:
        builds = [(0, 0), (1, 0), *((1, change) for change in changes)]
        first, *others = pool.map(lambda build: compile_source(tools, language, level, *build, fixed), builds)

        def link(objects, side, linker, kind, stripped):
            flags = [kind, *["-s"] * stripped, *["-Wl,-O2,-z,now"] * (level == "-O2")]
            return tools.link(objects, *flags, linker=linker, hip_rdc=TARGETS[language][side] * (language == "hip-rdc"))

        def check(change, objects, output):
            pair = (link(first, 0, *output), link(objects, 1, *output)) if output else (first[0], objects[0])
            result = fatbin("compare", *pair, "--json", status=None)
            assert result.returncode == (change != 0), f"{change} {output} {pair} {result.stdout} {result.stderr}"
            if change and not (output and output[2]):
                differences = json.loads(result.stdout)["differences"]
                assert CULPRITS[change] in str(differences), (change, output, pair)
                assert len(differences) <= 6, (change, output, pair)

        cases = []
        for change, objects in zip([0, *changes], others, strict=True):
            count = min(len(outputs), (18 if FULL else 6) if change == 0 else 2)
            cases += [(change, objects, output) for output in [None, *choose.sample(outputs, count)]]
        list(pool.map(lambda case: check(*case), cases))


@pytest.mark.vendors
def test_hashes_of_different_lengths(tools):
    """clang leaves out a hash's leading zeros, which moves all strings behind it."""
    builds = {}
    for cuid in ("long", 13):
        unit = tools.hip(SOURCE, ["gfx942"], "-fgpu-rdc", "-O2", "-DCHANGE=0", f"-cuid={cuid}")
        builds[len(run("nm", unit).stdout.partition("__hip_cuid_")[2].split()[0])] = unit
    assert sorted(builds) == [15, 16]
    fatbin("compare", *builds.values())
    for linker, kind in itertools.product(["bfd", "gold", "lld"], ["-shared", "-no-pie"]):
        flags = [kind, "-s", "-Wl,-O2"]
        fatbin("compare", *(tools.link([unit], *flags, linker=linker, hip_rdc=["gfx942"]) for unit in builds.values()))


def test_folders_and_archives(tools, tmp_path):
    for side, name in enumerate("ab"):
        (tmp_path / name / "lib").mkdir(parents=True)
        objects = compile_source(tools, "hip", "-O2", side, 0, False)
        shutil.copy(tools.link(objects, "-shared"), tmp_path / name / "lib/libdemo.so.1")
        run("ar", "qcs", tmp_path / name / "lib/libdemo.a", *objects)
        (tmp_path / name / "lib/libdemo.so").symlink_to("libdemo.so.1")
        (tmp_path / name / f"{name}.kpack").write_bytes(b"KPAK" + name.encode())
    assert fatbin_json("compare", tmp_path / "a", tmp_path / "b")["binaries"] == 2

    run("ar", "r", tmp_path / "b/lib/libdemo.a", *compile_source(tools, "hip", "-O2", 1, 1, False))
    (tmp_path / "b/extra.h").write_text("")
    text = fatbin("compare", tmp_path / "a", tmp_path / "b", status=1).stdout
    assert "lib/libdemo.a(unit.o): function wave_size() uses another constant" in text
    assert "extra.h is only in the second" in text


def test_what_cannot_be_decided_is_never_called_the_same(tools, tmp_path):
    functions = ["int f(int x) { return x * 3; }", "int g(int x) { return x ^ 9; }"]
    for name, order in (("a", functions), ("b", functions[::-1])):
        (tmp_path / f"{name}.c").write_text("\n".join(order))
        run("gcc", "-O2", "-shared", tmp_path / f"{name}.c", "-o", tmp_path / f"{name}.so")
        run("clang-19", "--target=aarch64-linux-gnu", "-c", tmp_path / f"{name}.c", "-o", tmp_path / f"{name}.o")
    assert fatbin_json("compare", tmp_path / "a.so", tmp_path / "b.so", status=3)["verdict"] == "undecided"
    assert "not for x86-64" in fatbin("compare", tmp_path / "a.o", tmp_path / "b.o", status=3).stdout
    assert "neither an ELF file" in fatbin("compare", tmp_path / "a.c", tmp_path / "a.so", status=1).stderr


@pytest.mark.parametrize(
    ("source", "flags", "named"),
    [
        ("int size(void) { return (5 + SIDE) << 20; } int main() {}", ["-no-pie"], "size"),
        ("const int list[] = {942, 950, ZERO}; const long after = 1;", ["-shared"], "list"),
        ("int common[100 + SIDE];", ["-c", "-fcommon"], "common"),
        ('const char* text = "OUR_INTERNAL_20260101 gfx94" DIGIT;', ["-shared"], "gfx940"),
        ("void f0(void) {} void f1(void) {}", ["-shared", "-Wl,-init,f{side}"], "DT_INIT"),
    ],
)
def test_differences_that_hide_well(tmp_path, source, flags, named):
    (tmp_path / "a.c").write_text(source + '__asm__(".section .hip_fatbin,\\"a\\"; .zero 3000000; .previous");')
    for side in (0, 1):
        macros = [f"-DSIDE={side}", f"-DZERO={'0' * side}", f'-DDIGIT="{side}"']
        run("gcc", "-O2", *macros, *(flag.format(side=side) for flag in flags), "a.c", "-o", side, cwd=tmp_path)
    assert named in fatbin("compare", tmp_path / "0", tmp_path / "1", status=1).stdout


def test_an_odd_number_of_zeros_between_functions(tmp_path):
    for side in (0, 1):
        lines = [".text", "ret", ".zero 15", "lea value(%rip), %rdi", "ret", ".data", "value: .long 1"]
        (tmp_path / "a.s").write_text("\n".join([*lines, '.section .hip_fatbin,"a"', f".zero {9000 * side + 9}", ""]))
        run("gcc", "-shared", "-s", "-Wl,-z,noexecstack", "a.s", "-o", side, cwd=tmp_path)
    fatbin("compare", tmp_path / "0", tmp_path / "1")


def with_constants(folder, name, constants, kind):
    """A stripped binary that uses the constants labelled a, h and z."""
    use = "mov ${}, %edi" if kind == "-no-pie" else "lea {}(%rip), %rdi"
    lines = [".globl _start", "_start:", *map(use.format, "ahz"), ".section .rodata", ".balign 32", constants, ""]
    (folder / "a.s").write_text("\n".join(lines))
    run("gcc", kind, "-nostdlib", "-s", "-Wl,-z,noexecstack", "a.s", "-o", name, cwd=folder)
    return folder / name


A, Z = 'a: .asciz "first";', 'z: .asciz "last";'
LONG, SHORT = 'h: .asciz "__hip_cuid_0123456789abcdef";', 'h: .asciz "__hip_cuid_fedcba987654321";'
TABLE, OTHER_TABLE = ".balign 16; .long 1, 2, 3, 4;", ".balign 16; .long 1, 2, 3, 5;"
UNUSED = '.asciz "unused";'


@pytest.mark.parametrize("kind", ["-shared", "-no-pie"])
@pytest.mark.parametrize(
    ("first", "second", "status"),
    [
        (A + LONG + TABLE + Z, A + SHORT + TABLE + Z, 0),
        (LONG + A + TABLE + Z, SHORT + A + TABLE + Z, 0),
        (A + LONG + TABLE + Z, SHORT + A + TABLE + Z, 0),
        (A + LONG + UNUSED + Z, SHORT + A + UNUSED + Z, 0),
        (UNUSED + A + Z + LONG, SHORT + UNUSED + A + Z, 0),
        (A + LONG + TABLE + Z, A + SHORT + OTHER_TABLE + Z, 1),
        (A + LONG + TABLE + Z, SHORT + A + OTHER_TABLE + Z, 1),
        (A + LONG + UNUSED + Z, SHORT + A + '.asciz "unusEd";' + Z, 1),
        (LONG + A + ".byte 0, 1;" + Z, SHORT + A + ".byte 1, 0;" + Z, 1),
        (LONG + A + ".byte 1;" + Z, LONG + A + ".byte 0, 1;" + Z, 1),
        ("a: .fill 5000, 1, 65; .short 66;" + LONG + Z, SHORT + "a: .fill 5000, 1, 65; .short 67;" + Z, 1),
        (LONG + A + UNUSED + Z, SHORT + A + Z + UNUSED, 3),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_what_follows_a_string_is_compared_wherever_a_hash_moves_it(tmp_path, first, second, status, kind):
    pair = [with_constants(tmp_path, name, constants, kind) for name, constants in (("0", first), ("1", second))]
    for order in (pair, pair[::-1]):
        fatbin("compare", *order, status=status)


def test_files_of_other_kinds(tools, tmp_path):
    (tmp_path / "a.c").write_text("int f(void) { return 1; }")
    run("gcc", "-m32", "-c", "a.c", cwd=tmp_path)
    fatbin("compare", tmp_path / "a.o", shutil.copy(tmp_path / "a.o", tmp_path / "b.o"))
    run("ar", "qcs", "a.a", "a.o", cwd=tmp_path)
    assert "on one side only" in fatbin("compare", tmp_path / "a.a", tools.runtime, status=1).stdout


def test_debug_files_prove_nothing(tools, tmp_path):
    folders = [tmp_path / "0", tmp_path / "1"]
    for side, folder in enumerate(folders):
        folder.mkdir()
        (tmp_path / "a.c").write_text(f"int f(void) {{ return {side + 1}; }}")
        run("gcc", "-g", "-O2", "-shared", "a.c", "-o", "a.so", cwd=tmp_path)
        run("objcopy", "--only-keep-debug", tmp_path / "a.so", folder / "a.debug")
    assert "only debug information" in fatbin("compare", *(f / "a.debug" for f in folders), status=3).stdout
    fatbin("compare", *folders, status=3)
    for folder in folders:
        shutil.copy(tools.runtime, folder)
    assert fatbin_json("compare", *folders)["binaries"] == 1


def test_a_folder_needs_another(tools, tmp_path):
    assert "typo does not exist" in fatbin("compare", tmp_path, tmp_path / "typo", status=1).stderr
    assert "two files, or two folders" in fatbin("compare", tools.runtime, tmp_path, status=1).stderr
