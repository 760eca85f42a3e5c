# shellcheck shell=bash
# The parts of `./dev test`: what each one needs, builds and runs. ANYCCL_TEST_FULL is 1 under --full.
# shellcheck source=scripts/wheel.sh
source scripts/wheel.sh

# shellcheck disable=SC2034 # test.sh uses the lists.
{
  default_parts=(cpp package python release compatibility)
  # The tour compares timings, so it comes last, when the builds in the background are over.
  other_ci_parts=(vendors manual torch pip asan tsan models tour)
  slow_parts=(soak arm fuzz versions unity vllm slurm wheel)
}
export ANYCCL_TEST_FULL=${ANYCCL_TEST_FULL:-0}
full=$ANYCCL_TEST_FULL

# describe PART: sets `needs` (see packages.sh), and `targets`, which the part needs from the main build.
describe() {
  needs=("${build_needs[@]}" "${gtest_needs[@]}")
  targets=(anyccl_command fakes)
  local gpu_compiler_needs=(.cache/python .cache/nvidia git clang-tools-19 llvm-19)
  local parser_needs=("${gpu_compiler_needs[@]}" .cache/conda curl zstd xz-utils patchelf librocrand1 graphviz)
  local release_needs=("${parser_needs[@]}" git-lfs strace zsh fish)
  case $1 in
    cpp) needs+=("${mpi_needs[@]}" procps iproute2 hostname) targets+=(tests/all) ;;
    package) needs+=(pkg-config git) ;;
    python) needs+=("${mpi_needs[@]}" .cache/python) targets+=(src/python/all) ;;
    release)
      needs+=("${release_needs[@]}")
      if ((full)); then needs+=(.cache/bazel); fi
      ;;
    compatibility) needs+=("${mpi_needs[@]}" .cache/python abigail-tools git) targets+=(src/python/all) ;;
    vendors) needs+=("${gpu_compiler_needs[@]}" "${vendor_header_needs[@]}" .cache/hip) targets+=(abi_tests src/python/all) ;;
    manual) needs+=("${gpu_compiler_needs[@]}" .cache/conda curl procps) targets+=(src/python/all examples/all) ;;
    tour) needs+=(git clang-tools-19 llvm-19) ;;
    torch) needs+=(.cache/{python,torch,newest-torch,newest-nccl} git) targets+=(src/python/all) ;;
    pip) needs+=(python3-pip python3-dev python3-venv git) ;;
    asan)
      needs+=("${parser_needs[@]}")
      if ((full)); then needs+=("${release_needs[@]}" "${mpi_needs[@]}" procps iproute2 hostname); fi
      # Building these in the main build first puts their objects into ccache.
      targets+=(api_tests device_tests unit_tests)
      ;;
    tsan) targets=(anyccl_kernel_images) ;;
    models) needs=(g++ spin relacy-dev) targets=() ;;
    soak) needs+=("${mpi_needs[@]}") targets=(api_tests mpi_tests) ;;
    arm)
      if [[ $(uname -m) == x86_64 ]]; then needs+=(g++-aarch64-linux-gnu qemu-user); fi
      targets=()
      ;;
    fuzz) needs+=(.cache/python .cache/nvidia libclang-rt-19-dev llvm-19) ;;
    versions)
      needs+=("${mpi_needs[@]}" libmpich-dev mpich .cache/{python,torch,newest-torch,newest-triton,oldest-nccl})
      targets+=(src/python/all)
      ;;
    unity) needs+=("${mpi_needs[@]}" "${vendor_header_needs[@]}" .cache/python) targets=(anyccl_kernel_images) ;;
    vllm) needs+=(.cache/{python,vllm}) targets+=(src/python/all) ;;
    slurm) needs+=(.cache/python slurmctld slurmd slurm-client iproute2 hostname) targets+=(src/python/all) ;;
    wheel) needs+=("${wheel_needs[@]}" zstd .cache/{oldest,newest}-python) ;;
  esac
}

# run_ctest FOLDER [OPTION...]
run_ctest() {
  # Many tests wait for a deadline, so three at a time keep two cores busy.
  ctest --parallel 3 --no-label-summary --output-on-failure --no-tests=error --test-dir "$@" |
    grep -Ev '^ +Start +[0-9]+:| Passed +[0-9.]+ sec$'
}

# run_pytest ENVIRONMENT ARGUMENT...
run_pytest() {
  # With worksteal each worker takes neighbouring tests, which share the binaries that their fixtures compile.
  in_python "$1" -m pytest --quiet --numprocesses "$(nproc)" --maxprocesses 8 --dist worksteal "${@:2}"
}

part_cpp() {
  ANYCCL_TEST_SAMPLE=$((full ? 100 : 25)) run_ctest build --label-exclude abi_tests --exclude-regex abi_tests_NOT_BUILT
}

part_package() { tests/check-package build; }

part_python() { run_pytest python --part=python tests/python; }

part_release() { run_pytest python --part=release tests/release; }

part_compatibility() {
  scripts/abi check build
  run_pytest python --part=compatibility tests/compatibility
}

# Checks the product against the vendors' real headers and compilers.
part_vendors() {
  ANYCCL_TEST_HIP=$PWD/.cache/hip run_ctest build --label-regex abi_tests
  cmake --build build --target anyccl_verify_device
  run_pytest python --part=vendors
}

part_manual() { run_pytest python --part=manual; }

part_tour() { PATH=$PWD/build/bin:$PATH examples/tour/run; }

part_torch() {
  export ANYCCL_TEST_NEWEST_NCCL=$PWD/.cache/newest-nccl/nvidia/nccl
  run_pytest torch --part=torch
  run_pytest newest-torch tests/python/test_torch_{drop_in,features}.py -k "not python_alone"
}

part_pip() { if ((full)); then tests/check-pip folder wheel git; else tests/check-pip folder; fi; }

# sanitized_folder NAME. The options differ under --full, so it has folders of its own.
sanitized_folder() { if ((full)); then echo "build-$1-full"; else echo "build-$1"; fi; }

# build_sanitized NAME SANITIZERS 'TARGET...' [CMAKE OPTION...]
build_sanitized() {
  build "$(sanitized_folder "$1")" "$3" -DANYCCL_TESTS=ON -DANYCCL_SANITIZE="$2" -DANYCCL_KERNELS_FROM="$PWD/build" \
    -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS= -DCMAKE_PROJECT_anyccl_INCLUDE="$PWD/tests/sanitizers.cmake" \
    -DANYCCL_SANITIZE_THOROUGHLY="$full" "${@:4}"
}

# sanitized FUNCTION ARGUMENT...
sanitized() {
  # GCC 12's sanitizers cannot cope with the address randomisation of some newer kernels.
  local fixed_addresses=(setarch -R)
  "${fixed_addresses[@]}" true 2> /dev/null || fixed_addresses=()
  # The leak checker misjudges the thread-local storage of libraries that are loaded at run time, and crashes on it.
  # Findings get their own exit code, so that no test can take one for the refusal that it expects.
  # Background threads are detached just after they start, and one counts as leaked if the process exits in between.
  ASAN_OPTIONS=intercept_tls_get_addr=0:exitcode=99 UBSAN_OPTIONS=exitcode=99 TSAN_OPTIONS=report_thread_leaks=0 \
    "${fixed_addresses[@]}" "${in_new_shell[@]}" "$@"
}

# Put this before one of these scripts' functions to give it to a program, such as nice, that runs a command.
# A job in the background ignores SIGINT, but Ctrl-C must end ours, and some tests send that signal.
in_new_shell=(env --default-signal=INT bash -euo pipefail -c 'source scripts/parts.sh && "$@"' -)

# The first are too large for a sanitizer, and the second race on purpose.
never_sanitized='Large\.|ReplayAtOnce'

build_asan() {
  local programs="api_tests device_tests unit_tests anyccl_command fatbin_fuzzer text_fuzzer"
  if ((full)); then programs+=" all"; fi
  build_sanitized asan address,undefined "$programs" -DANYCCL_MPI="$full"
}

part_asan() {
  build_asan
  local folder
  folder=$(sanitized_folder asan)
  if ((full)); then
    sanitized run_ctest "$folder" --exclude-regex "$never_sanitized|BisectSearch"
    # A thousand simulated searches for each row would take too long here.
    ANYCCL_TEST_SAMPLE=5 sanitized run_ctest "$folder" --tests-regex BisectSearch
    ANYCCL_TEST_SAMPLE=10 ANYCCL_TEST_BUILD=$folder sanitized run_pytest python tests/release
    return
  fi
  # sanitizers.cmake chooses the parsers by the paths of CMake's generated files. This fails if those paths change.
  nm "$folder/src/release/libanyccl_release.a" | grep __asan_report > /dev/null
  # Every third test runs, and the seed decides which third.
  sanitized run_ctest "$folder" --label-regex '^(api|device|unit)_tests$' --exclude-regex "$never_sanitized" \
    --tests-information "$((ANYCCL_TEST_SEED % 3 + 1)),,3"
  sanitized run_ctest "$folder" --tests-regex FuzzerFindings
  ANYCCL_TEST_BUILD=$folder sanitized run_pytest python --part=release -m parsers tests/release
}

build_tsan() { build_sanitized tsan thread "api_tests device_tests" -DANYCCL_COMMAND=OFF; }

part_tsan() {
  build_tsan
  # The thread sanitizer sees nothing of what passes between processes, so only tests with threads run.
  local threaded='(_threads(_[23])?|/nccl_3|/shm_spread_2|Faults\..*/rccl|Signatures\..*/nccl)$|^(Mailboxes|Requests|RankThreads|HostFaults|VendorFaults|Vendor|DirectFaults)\.|^Direct\.(Mixed|Blocks|Epochs|GraphsOfTwo)'
  if ((full)); then threaded+='|_threads|^(Api|Direct|Heap|Hybrid|Norm|Primitives)'; fi
  # In these two, threads are ordered in ways that it cannot see: through another process, or through the fake
  # library's memory, which each rank maps at its own address.
  local unseen='Norm.GivesTheSpecifiedBits/direct|Heaps.EveryProvider'
  ANYCCL_TEST_SAMPLE=$((full ? 25 : 10)) sanitized run_ctest "$(sanitized_folder tsan)" --tests-regex "$threaded" \
    --exclude-regex "$never_sanitized|$unseen"
}

part_models() { tests/models/run; }

# part_soak [FAULTS]
part_soak() {
  local program
  for program in api_tests mpi_tests; do
    ANYCCL_TEST_SAMPLE=100 ANYCCL_TEST_FAULTS=${1:-1000} "build/bin/$program" --gtest_filter='Soak.*'
  done
}

part_arm() {
  # On an Arm machine, the other parts have run this code already.
  if [[ $(uname -m) != x86_64 ]]; then return; fi
  build build-arm all -DANYCCL_TESTS=ON -DANYCCL_COMMAND=OFF -DANYCCL_DEVICE_CODE=OFF --toolchain "$PWD/cmake/aarch64-qemu.cmake"
  ANYCCL_TEST_SAMPLE=25 run_ctest build-arm --tests-regex 'Reduce\.|Conformance.*/shm(_staged|_alloc|_threads|_spread)?_[235]$|FloatingPointMode'
}

# part_fuzz [SECONDS]
part_fuzz() {
  local name
  for name in fatbin text; do
    build build-fuzz ${name}_fuzzer -DANYCCL_TESTS=ON -DANYCCL_SANITIZE=address,undefined,fuzzer-no-link \
      -DCMAKE_BUILD_TYPE=None -DANYCCL_DEVICE_CODE=OFF -DCMAKE_CXX_FLAGS="-O1 -g1" -DCMAKE_C_COMPILER=clang-19 \
      -DCMAKE_CXX_COMPILER=clang++-19
    mkdir -p "build-fuzz/$name" "tests/release/fuzz/findings/$name"
    in_python python tests/release/fuzz/make_corpus.py "$name" "build-fuzz/$name"
    # The product asks again for a listing that is broken, and the pause before that would take most of the time.
    ANYCCL_RETRY_WAIT=0 "build-fuzz/bin/${name}_fuzzer" -max_total_time="${1:-60}" -timeout=10 -verbosity=0 \
      -print_final_stats=1 -artifact_prefix="tests/release/fuzz/findings/$name/" "build-fuzz/$name"
  done
}

# Tries the newest PyTorch and Triton, the oldest NCCL, MPICH, and clang.
part_versions() {
  export ANYCCL_TEST_SAMPLE=10
  run_pytest newest-torch tests/python
  PYTHONPATH=$PWD/.cache/newest-triton:$PWD/build/python .cache/torch/bin/python -m pytest --quiet \
    tests/python/test_triton_compile.py
  PYTHONPATH=$PWD/.cache/oldest-nccl build/bin/anyccl doctor --no-self-test | grep 'NCCL: version 2.18.3'
  cmake -S src/runtime/backends/mpi/module -B build-mpich -G Ninja --log-level=WARNING -DMPI_C_COMPILER=mpicc.mpich
  cmake --build build-mpich
  local checked_run=(build/bin/anyccl bench all -b 8 -e 8M -f 32 -n 1 -w 0)
  ANYCCL_MPI_MODULE=$PWD/build-mpich/lib/anyccl/libanyccl_mpi.so mpirun.mpich \
    -n 1 -env ANYCCL_HOST_ID a "${checked_run[@]}" : -n 2 -env ANYCCL_HOST_ID b "${checked_run[@]}" | grep 'MPICH.* between 2 hosts'
  build build-clang all -DANYCCL_TESTS=ON -DANYCCL_COMMAND=OFF -DANYCCL_DEVICE_CODE=OFF \
    -DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19
  # This build has no GPU kernels, which two of the back ends need.
  run_ctest build-clang --tests-regex 'Reduce\.|^Conformance.*_3$|Api|Primitives' --exclude-regex 'hybrid|ordered'
}

# Compiles each file alone, benchmarks included. That finds a file which relies on what its neighbour includes.
part_unity() {
  build build-unity 'all abi_tests text_fuzzer' -DANYCCL_UNITY=OFF -DCMAKE_BUILD_TYPE=None -DANYCCL_KERNELS_FROM="$PWD/build" -DANYCCL_TESTS=ON \
    -DANYCCL_BENCHMARKS=ON -DANYCCL_NVIDIA_WHEELS="$PWD/.cache/nvidia" -DANYCCL_PYTHON=ON \
    -DPython_EXECUTABLE="$PWD/.cache/python/bin/python"
  build-unity/bin/anyccl bench all --ranks 2 -b 8 -e 1K -f 8 -n 1 -w 0 > /dev/null
}

# Each of these tests starts several ranks that compile, so they run one at a time.
part_vllm() { in_python vllm -m pytest --quiet tests/python/test_vllm.py; }

part_slurm() { in_python python -m pytest --quiet --part=slurm tests/python/test_slurm.py; }

part_wheel() {
  local python pythons=(python3)
  # Without an installer for conda-forge, there is only the system's Python.
  if is_downloaded .cache/oldest-python; then pythons=(.cache/{oldest,newest}-python/bin/python); fi
  for python in "${pythons[@]}"; do
    rm -rf build/wheel
    make_wheel "$python" build/wheel
    tests/check-wheel "$python" build/wheel/*.whl
  done
}
