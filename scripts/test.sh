# shellcheck shell=bash
# How `./dev test` prepares and runs its parts, which parts.sh defines.
# shellcheck source=scripts/parts.sh
source scripts/parts.sh

# in_background FUNCTION ARGUMENT...: starts it at the lowest priority.
in_background() { nice -n 19 "${in_new_shell[@]}" "$@" & }

# prepare_parts PART...: installs their needs, and builds what they need of the main build.
prepare_parts() {
  local part needs targets all_needs=() all_targets=()
  for part; do
    describe "$part"
    all_needs+=("${needs[@]}")
    all_targets+=("${targets[@]}")
  done
  # apt may upgrade the compiler, so it must finish before anything is compiled. The other downloads need not.
  need_packages "${all_needs[@]}"
  # The build itself needs these two, so they come first.
  local for_build=()
  for part in .cache/python .cache/nvidia; do
    if [[ " ${all_needs[*]} " == *" $part "* ]]; then for_build+=("$part"); fi
  done
  in_background download "${for_build[@]}" "${all_needs[@]}"
  if ((${#all_targets[@]})); then
    # These two targets exist only once those downloads are there. The others are compiled in the meantime.
    build_for_tests "$(printf '%s\n' "${all_targets[@]}" | grep -vx -e src/python/all -e abi_tests | xargs)"
    download "${for_build[@]}"
    build_for_tests "${all_targets[*]}"
  fi
  # This waits for the download in the background. If that has failed, it tries again and fails here.
  download "${all_needs[@]}"
}

# Each commit runs another sample of the cases, so that all of them run in the course of a few commits.
choose_seed() {
  local commit
  if [[ -z ${ANYCCL_TEST_SEED:-} ]] && commit=$(git rev-parse HEAD 2> /dev/null); then
    ANYCCL_TEST_SEED=$((16#${commit:0:7}))
  fi
  export ANYCCL_TEST_SEED=${ANYCCL_TEST_SEED:-$RANDOM}
  if [[ ! $ANYCCL_TEST_SEED =~ ^(0|[1-9][0-9]{0,17})$ ]]; then
    echo "ANYCCL_TEST_SEED must be a decimal number, such as 1234." >&2
    exit 2
  fi
  echo "To repeat this run's samples of cases, set ANYCCL_TEST_SEED=$ANYCCL_TEST_SEED"
}

# run_parts PART...: a part that fails does not stop the others.
run_parts() {
  local part failed=() soaking=
  choose_seed
  prepare_parts "$@"
  # The tests often leave a core idle, and these builds use that time. Their parts build again, and show any error.
  for part; do
    if [[ $part == [at]san && $part != "$1" ]]; then in_background "build_$part" &> /dev/null; fi
  done
  for part; do
    echo "== $part, after $((SECONDS / 60)) min $((SECONDS % 60)) s"
    if [[ $part == soak ]]; then
      # It mostly sleeps, so the next parts run beside it.
      "${in_new_shell[@]}" part_soak &
      soaking=$!
    else
      # A function that is called as a condition goes on after a command fails. In a new shell it stops there.
      ANYCCL_TEST_SAMPLE=$((full ? 100 : 10)) "${in_new_shell[@]}" "part_$part" || failed+=("$part")
    fi
  done
  if [[ -n $soaking ]]; then wait "$soaking" || failed+=(soak); fi
  if ((${#failed[@]})); then
    echo "These parts failed: ${failed[*]}. The seed was ANYCCL_TEST_SEED=$ANYCCL_TEST_SEED"
    exit 1
  fi
  echo "All tests passed, in $((SECONDS / 60)) min $((SECONDS % 60)) s."
}

# choose_parts [--full] [PART...]: sets `full` and `parts`. Returns 1 for a name that is no part.
choose_parts() {
  local name
  parts=()
  if [[ ${1:-} == --full ]]; then full=1 ANYCCL_TEST_FULL=1 && shift; fi
  for name; do
    if [[ $name == all ]]; then
      parts+=("${default_parts[@]}" "${other_ci_parts[@]}")
    elif [[ " ${default_parts[*]} ${other_ci_parts[*]} ${slow_parts[*]} " == *" $name "* ]]; then
      parts+=("$name")
    else
      return 1
    fi
  done
  if (($#)); then return; fi
  parts=("${default_parts[@]}")
  if ((full)); then parts+=("${other_ci_parts[@]}" "${slow_parts[@]}"); fi
}

test_on_gpu() {
  need "${build_needs[@]}" "${gtest_needs[@]}" .cache/{python,nvidia,gpu,newest-nccl,vllm}
  build_for_tests "anyccl_command api_tests device_tests src/python/all"
  PATH=$(echo "$PWD"/.cache/nvidia/nvidia/cu*/bin):$PATH NVSHMEM_HOME=$PWD/.cache/nvidia/nvidia/nvshmem scripts/test-on-gpu build
  ANYCCL_TEST_GPU=1 in_python gpu -m pytest --quiet tests/python/test_real_gpu*.py
  ANYCCL_TEST_GPU=1 in_python vllm -m pytest --quiet tests/python/test_vllm_gpu.py
  # These ranks may share a GPU, which takes NCCL 2.30 or later. A killed rank could upset other clients of MPS.
  export ANYCCL_TEST_GPU=1 ANYCCL_NCCL_LIBRARY=$PWD/.cache/newest-nccl/nvidia/nccl/lib/libnccl.so.2
  scripts/with-mps 8 "${in_new_shell[@]}" in_python gpu -m pytest --quiet tests/python/test_drop_in.py
  in_python gpu -m pytest --quiet tests/python/test_drop_in_faults.py
}
