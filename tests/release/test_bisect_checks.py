"""How anyccl bisect checks its own answer, and the input that leads to it."""

import json

import pytest

from archives import write_tree
from bisecting import Case, tool
from toolchain import anyccl

# The number of this run, counted from 1.
RUN = "$(wc -l < tested)"


@pytest.fixture
def case(tmp_path):
    return Case(tmp_path, 64).trees()


def notes(report):
    return "\n".join(report["notes"])


@pytest.mark.parametrize("status", [1, 2])
def test_a_machine_that_breaks_gets_nobody_blamed(case, status):
    report = case.run(f"[ {RUN} -le 2 ] || exit {status}; [ $n -lt 50 ]", status=3)
    assert (report["verdict"], report["confidence"]) == ("undecided", 0)
    assert "the machine has probably broken" in notes(report)


@pytest.mark.parametrize("last_sound_run", [4, 7, 10, 13])
def test_a_machine_that_breaks_under_a_flaky_test(case, last_sound_run):
    report = case.run(f"[ {RUN} -le {last_sound_run} ] && [ $n -lt 41 ]", "--flaky", status=3)
    assert (report["verdict"], report["confidence"]) == ("undecided", 0)
    assert "the machine has probably broken" in notes(report)


def test_a_search_on_a_broken_machine_is_never_resumed(case):
    script = f"[ -e mended ] || [ {RUN} -le 2 ] || exit 1; [ $n -lt 41 ]"
    case.run(script, status=3)
    (case.folder / "mended").touch()
    report = case.run(script, "--max-runs=99")
    assert (report["culprit"], report["runs"]) == (case.commits[41], 10)


def test_one_run_that_is_killed_does_not_mislead(case):
    report = case.run(f"[ {RUN} != 3 ] || kill -KILL $$; [ $n -lt 50 ]")
    assert report["culprit"] == case.commits[50]
    assert f"in another way on {case.commits[32][:10]}: it was killed by signal 9" in notes(report)


def test_a_contradiction_makes_the_search_go_on_as_for_a_flaky_test(case):
    report = case.run(f"[ {RUN} != 3 ] && [ $n -lt 50 ]")
    assert report["culprit"] == case.commits[50]
    assert 0.95 <= report["confidence"] < 1
    assert f"{case.commits[32][:10]} both passed and failed" in notes(report)
    assert "The test fails in about" in case.bisect("log").stdout


def test_a_stretch_that_fails_in_another_way(case):
    script = "[ $n -lt 28 ] || [ $n -gt 36 ] || exit 127; [ $n -lt {} ]"
    assert case.run(script.format(50))["culprit"] == case.commits[50]
    report = case.run(script.format(33), status=3)
    assert (report["verdict"], case.numbers(report["candidates"])) == ("range", list(range(28, 38)))
    assert "it exited with status 127" in notes(report)
    assert case.run(script.format(33), "--pattern=^")["culprit"] == case.commits[28]


FAIL = 'fail() { echo "$1 after $n ms in $(mktemp -u)"; echo FAILED; exit 1; }; [ $n -lt 41 ] || fail wrong; '


def test_output_that_only_varies_costs_nothing(case):
    report = case.run(FAIL + "true")
    assert (report["culprit"], report["runs"], report["notes"]) == (case.commits[41], 10, [])


def test_the_search_looks_beyond_another_message_with_the_same_status(case):
    report = case.run(FAIL + "[ $n -lt 28 ] || [ $n -gt 35 ] || fail 'compile error'")
    assert report["culprit"] == case.commits[41]
    assert "probably for another reason" in notes(report)
    assert "has 'compile error after 28 ms" in notes(report)


def test_another_message_that_reaches_the_usual_one_is_named(case):
    report = case.run(FAIL + "[ $n -lt 28 ] || fail 'compile error'")
    assert report["culprit"] == case.commits[28]
    assert "two different faults" in notes(report)
    assert "has 'wrong after 64 ms" in notes(report)


def test_a_fix_is_found_beyond_another_message(case):
    script = "[ $n -ge 20 ] || { echo wrong; exit 1; }; [ $n -lt 28 ] || [ $n -gt 35 ] || { echo other; exit 1; }"
    report = case.run(script, "--find-fix", "--bad", case.commits[0], "--good", case.commits[64])
    assert report["culprit"] == case.commits[20]


def test_a_culprit_that_cannot_be_run_again_says_so(case):
    report = case.run(f"[ {RUN} -le 8 ] || exit 125; [ $n -lt 50 ]")
    assert report["culprit"] == case.commits[50]
    assert notes(report).count("could not be confirmed") == 2


def measure(case, formula, status=0):
    return case.run(f"echo took $(({formula}))", r"--metric=took (\S+)", status=status)


def steps(case, report):
    number = {commit: index for index, commit in enumerate(case.commits)}
    return [(number[step["commit"]], step["share"], number.get(step["reverted_by"])) for step in report["steps"]]


def test_one_step_explains_the_ends(case):
    report = measure(case, "100 + 20 * (n >= 20)")
    assert (report["share"], report["at_old_end"], report["at_new_end"], len(report["notes"])) == (1, 100, 120, 1)
    assert "That is 100% of the difference between the ends" in case.bisect("log").stdout


def test_two_steps(case):
    report = measure(case, "100 + 20 * (n >= 20) + 30 * (n >= 45)")
    assert (report["culprit"], report["share"]) == (case.commits[45], 0.6)
    assert steps(case, report) == [(20, 0.4, None), (45, 0.6, None)]
    assert f"A step from 100 to 120 is at {case.commits[20][:10]}" in case.bisect("log", "--markdown=-").stdout


def test_a_step_that_was_reverted_is_not_the_culprit(case):
    report = measure(case, "100 + 100 * (n >= 10 && n < 40) + 10 * (n >= 50)")
    assert report["culprit"] == case.commits[50]
    assert steps(case, report) == [(10, 10, 40), (40, -10, None), (50, 1, None)]


def test_a_reverted_step_that_came_back_is_blamed_on_its_return(case):
    report = measure(case, "100 + 20 * (n >= 10 && n < 40 || n >= 55)")
    assert report["culprit"] == case.commits[55]
    assert steps(case, report) == [(10, 1, 40), (40, -1, None), (55, 1, None)]


def test_a_span_that_could_hide_a_revert_is_named(case):
    report = measure(case, "100 + 20 * (n >= 28 && n < 36 || n >= 41)")
    assert f"none from {case.commits[33][:10]} to {case.commits[47][:10]}" in notes(report)
    assert f"and not {case.commits[63][:10]}." in notes(measure(case, "100 + 20 * (n >= 62)"))
    assert measure(case, "100 + 20 * (n >= 63)")["notes"] == []


def test_a_share_that_is_lost_in_its_margin_is_left_out(case):
    report = measure(case, f"1000 + 200 * (n >= 41) + {RUN} * {RUN} * 37 % 61 - 190 * ({RUN} > 6)")
    assert (report["culprit"], report["share"]) == (case.commits[41], None)
    assert "of the difference" not in case.bisect("log").stdout


def test_a_drift(case):
    report = measure(case, "100 + n", status=3)
    assert (report["verdict"], report["drift"], report["before"], report["after"]) == ("range", True, 100, 164)
    assert case.bisect("log").stdout.startswith("The measurement drifts")
    report = measure(case, "100 + n + 64 * (n >= 20)")
    assert (report["culprit"], report["drift"]) == (case.commits[20], False)
    assert "accounts for 51% of the difference" in notes(report)


@pytest.mark.parametrize(
    ("output", "regex", "words"),
    [
        ("took 12.5", r"took (\d+)", "'12', which is only part of the number 12.5"),
        ("took 12.5 us", r"(\d+) us", "part of the number 12.5"),
        ("took 1.5e-05", r"took ([\d.]+)", "part of the number 1.5e-05"),
        ("took 1.5e-05 s", r"([\d.]+) s", "part of the number 1.5e-05"),
        ("took 1,234", r"took (\d+)", "part of the number 1,234"),
        ("took 1,234 us", r"(\d+) us", "part of the number 1,234"),
        ("took -3 us", r"(\d+) us", "part of the number -3"),
        ("took 5; took nan", r"took (\w+)", "'nan', which is not a finite number"),
        ("took 5; took 1e999", r"took (\w+)", "'1e999', which is not a finite number"),
        ("took 12.5. Done", r"took ([\d.]+)", None),
        ("took 12.0", r"took (\d+)", None),
        ("run-3 us", r"(\d+) us", None),
        ("4.5,1.25,7", r",(.*),", None),
        ("1024,512,7", r",(.*),", None),
    ],
)
def test_a_number_that_is_probably_misread(tmp_path, output, regex, words):
    case = Case(tmp_path, 1).trees()
    flags = [*case.flags, "--metric", regex, "--max-runs=2", "--json"]
    result = case.bisect("run", *flags, "--", "echo", output, status=3)
    assert result.stderr.count("warning: --metric") == (words is not None)
    assert (words or "The budget") in notes(json.loads(result.stdout))


def test_a_first_number_that_is_not_finite_is_an_error(tmp_path):
    case = Case(tmp_path, 1).trees()
    result = case.bisect("run", *case.flags, "--metric=took (.*)", "--", "echo", "took inf", status=1)
    assert "'inf', which is not a finite number" in result.stderr


@pytest.mark.parametrize(
    ("versions", "words"),
    [
        ("2.10,2.11,2.9", "2.11 is listed before 2.9"),
        ("v3,v2", "v3 is listed before v2"),
        ("2.9,2.10.0rc1,2.10,2.10.post1,nightly,3", None),
        ("9fa31c2,1bc04d7", None),
    ],
)
def test_versions_out_of_order(tmp_path, versions, words):
    for version in versions.split(","):
        write_tree(tmp_path / version, {"bin/tool": tool(0)})
    errors = anyccl("bisect", "plan", "--versions", versions, "--store", tmp_path / "{version}").stderr
    assert words in errors if words else errors == ""
