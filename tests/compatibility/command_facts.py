"""The facts about each command's flags and arguments. They come from its --help, and from trying each choice."""

import re
import shutil

from archives import MANIFEST, write_tree
from records import REQUIRED, Fact
from toolchain import BUILD, ROOT, anyccl

WRONG_USAGE = 2
BENCH = "-b 8 -e 8 -n 1 -w 0 --ranks 1"
COLLECTIVES = "all_reduce all_gather reduce_scatter broadcast reduce gather scatter all_to_all sendrecv all_gather_v"
DATABASES = "rocblas hipblaslt hipsparselt miopen hipkernelprovider hotswap_cache"
SNAPSHOTS = "--snapshots-root lib/snapshots --repo-root ."
SPLIT = "--artifact-dir a_lib_gfx942 -o split"
BISECT = "--versions 1,2 --store builds/{version}"

# The help names a flag's choices only in prose, so they are listed here. Each row has a command, a flag or argument,
# other arguments that make a valid call, and the choices. A new choice gets into the record through this table.
CHOICES = [
    ("run", "--bind", "-n 1 -- true", "cores none"),
    ("completion", "argument 1", "", "bash zsh fish"),
    ("bench", "argument 1", BENCH, f"{COLLECTIVES} all_to_all_v reduce_scatter_v barrier all"),
    ("bench", "--op", f"all_reduce {BENCH}", "sum prod max min avg all"),
    ("bench", "--datatype", f"all_reduce {BENCH}", "int8 uint8 int32 uint32 int64 uint64 half float double all"),
    ("bench", "--datatype", f"all_reduce {BENCH}", "bfloat16 f8e4m3 f8e5m2"),
    ("bench", "--root", f"reduce {BENCH}", "0 all"),
    ("bench", "--average", f"all_reduce {BENCH}", "0 1 2 3"),
    ("bench", "--local_register", f"all_reduce {BENCH}", "0 1 2"),
    ("bench", "--device", f"all_reduce {BENCH}", "cpu gpu cuda cuda:0 hip hip:0"),
    ("bench", "--memory", f"all_reduce {BENCH} --library fakes/host-22703", "device host"),
    ("doctor", "--only", "--full --quick", "links collectives stress killed-rank speed"),
    ("tune", "--device", "--ranks 2 --max-bytes 1K", "gpu cuda hip"),
    *(
        (f"stage {name}", "--platform", "", "linux windows")
        for name in ("list", "families", "cmake", "matrix", "tests")
    ),
    ("stage list", "--only", "--stage base", "needs produced inbound submodules external_sources python_requires"),
    ("stage graph", "--format", "", "mermaid dot"),
    ("stage matrix", "--event", "", "pull_request push schedule"),
    ("stage tests", "--event", "", "pull_request push schedule"),
    ("stage build", "--compression", "--stage base --store store --source-dir nowhere", "zstd xz"),
    ("artifact pack", "--compression", "a_lib_gfx942 -o packed", "zstd xz"),
    ("artifact push", "--compression", "a_lib_gfx942 --store store", "zstd xz"),
    ("artifact_manager.py push", "--compression", "--stage base --build-dir . --store store", "zstd xz"),
    ("fileset_tool.py artifact-archive", "--compression-type", "a_lib_gfx942 -o a.tar", "zstd xz"),
    ("fileset_tool.py artifact-archive", "--hash-algorithm", "a_lib_gfx942 -o a.tar", "sha256 sha1 md5"),
    ("split_artifacts.py", "--split-databases", "--artifact-dir a_lib_gfx942 --output-dir split", DATABASES),
    ("artifact find", "--platform", "--store store", "linux windows"),
    ("artifact fetch", "--platform", "--store store -o fetched", "linux windows"),
    ("fatbin split", "--compression", SPLIT, "zstd none"),
    ("fatbin split", "--split-databases", SPLIT, DATABASES),
    ("snapshot create", "--stage", f"--from-dir lib {SNAPSHOTS}", "stable last-stable"),
    *((f"snapshot {name}", "--stage", SNAPSHOTS, "stable last-stable") for name in ("accept", "verify", "diff")),
    ("snapshot aliases", "--format", SNAPSHOTS, "bazel buck2"),
    ("snapshot aliases", "--default", f"--format bazel {SNAPSHOTS}", "dev stable last-stable"),
    ("bisect plan", "--platform", BISECT, "linux windows"),
]


def section(text, title):
    """Returns the left column of each entry under a heading of CLI11's help, such as "-n,--ranks N REQUIRED"."""
    body = text.partition(f"\n{title}:\n")[2].partition("\n\n")[0]
    # The description begins in column 30, or on the next line if the left column is wider than that.
    entries = re.findall(r"^  \S.*\n?( {30})?", body + "\n", re.MULTILINE)
    lines = re.findall(r"^  \S.*", body, re.MULTILINE)
    return [(line if wraps else line[:30]).strip() for line, wraps in zip(lines, entries, strict=True)]


def helps(*above):
    """Returns the help of the program, of each group of commands, and of each command."""
    text = anyccl(*above, "--help").stdout
    found = {" ".join(above) or "anyccl": text}
    for name in section(text, "Subcommands"):
        found |= helps(*above, name)
    return found


def claims_about(description):
    """`description` is what follows the name of a flag or argument, such as ["NAME...", "...", "REQUIRED"]."""
    values = [word for word in description if word != "REQUIRED"]
    yield REQUIRED if "REQUIRED" in description else "is optional"
    yield "takes a value" if values else "takes no value"
    if "..." in values:
        yield "may be repeated"
    if values and values[0].endswith("..."):
        yield "takes several values at once"


def facts_in_help(command, text):
    yield Fact(command, "-", "is a command")
    for number, entry in enumerate(section(text, "Positionals"), 1):
        yield from (Fact(command, f"argument {number}", claim) for claim in claims_about(entry.split()[1:]))
    for entry in section(text, "Options"):
        names, *description = entry.split()
        main, *others = sorted(names.split(","), key=lambda name: not name.startswith("--"))
        if main != "--help":
            yield from (Fact(command, main, claim) for claim in claims_about(description))
            yield from (Fact(command, main, f"is also spelt {name}") for name in others)


def facts_about_choices(folder):
    shutil.copytree(ROOT / "examples/staged", folder, dirs_exist_ok=True)
    write_tree(folder, {f"a_lib_gfx942/{MANIFEST}": b"p", "a_lib_gfx942/p/file": b"", "lib/a.c": b""})
    (folder / "fakes").symlink_to(BUILD / "lib/fakes")
    for stage in ("stable", "last-stable"):
        anyccl("snapshot", "create", "--stage", stage, "--from-dir", "lib", *SNAPSHOTS.split(), cwd=folder)

    def call(command, member, others, choice):
        given = [member, choice] if member.startswith("-") else [choice]
        result = anyccl(*command.split(), *given, *others.split(), cwd=folder, status=None)
        return result.returncode, result.stderr

    # A call may fail for other reasons, such as the lack of a GPU. So a choice counts as refused if it is called wrong
    # usage, or if it gets the same answer as a nonsensical one.
    for command, member, others, choices in CHOICES:
        code, refusal = call(command, member, others, "nonsense")
        answers = {choice: call(command, member, others, choice) for choice in choices.split()}
        accepted = [
            choice
            for choice, answer in answers.items()
            if answer[0] != WRONG_USAGE and answer != (code, refusal.replace("nonsense", choice))
        ]
        assert code != 0, f"{command} takes any value for {member}"
        assert accepted, f"{command} accepts no choice for {member}: {answers}"
        yield from (Fact(command, member, f"accepts {choice}") for choice in accepted)


def command_facts(folder):
    facts = {fact for command, text in helps().items() for fact in facts_in_help(command, text)}
    return facts | set(facts_about_choices(folder))
