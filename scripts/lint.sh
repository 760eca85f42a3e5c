# shellcheck shell=bash
# `./dev lint` and `./dev format`.
# shellcheck source=scripts/build.sh
source scripts/build.sh

format_needs=(git clang-format-19 .cache/ruff)

sources() { git ls-files --cached --others --exclude-standard -- '*.c' '*.h' '*.cpp' '*.hpp' '*.cu'; }

format() {
  need "${format_needs[@]}"
  sources | xargs clang-format-19 -i
  .cache/ruff/bin/ruff format --quiet
}

# clang-tidy reads every source, so it needs the headers of all that the tests and the benchmarks use.
lint_needs() {
  echo "${build_needs[@]}" "${gtest_needs[@]}" libopenmpi-dev .cache/mypy "${vendor_header_needs[@]}" "${format_needs[@]}" \
    shellcheck relacy-dev .cache/torch-sources
}

need_lint_packages() {
  # shellcheck disable=SC2046 # It is a list.
  need_packages $(lint_needs)
  # On a new machine apt knows of no clang-tidy until that has updated its lists.
  need_packages "$(clang_tidy_package)"
}

# It compiles nothing, and has a build folder of its own, so it can run beside the tests.
lint() {
  need_lint_packages
  # shellcheck disable=SC2046 # It is a list.
  download $(lint_needs)
  sources | xargs clang-format-19 --dry-run --Werror
  git grep --untracked -lE '^#!/usr/bin/env bash|^# shellcheck shell=' | xargs shellcheck --external-sources
  .cache/ruff/bin/ruff format --check --quiet
  .cache/ruff/bin/ruff check --quiet
  .cache/mypy/bin/python scripts/check_includes.py src
  PYTHONPATH=$PWD/.cache/torch-sources .cache/mypy/bin/mypy --no-error-summary
  configure build-lint -DANYCCL_TESTS=ON -DANYCCL_BENCHMARKS=ON -DANYCCL_NVIDIA_WHEELS="$PWD/.cache/nvidia" \
    -DANYCCL_PYTHON=ON -DPython_EXECUTABLE="$PWD/.cache/mypy/bin/python" \
    -DANYCCL_TORCH_HEADERS="$PWD/.cache/torch-sources/torch/include"
  scripts/tidy build-lint
  echo "No findings."
}
