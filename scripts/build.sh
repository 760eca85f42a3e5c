# shellcheck shell=bash
# How ./dev configures and builds its build folders.
# shellcheck source=scripts/packages.sh
source scripts/packages.sh

# With relative paths in its keys, ccache lets the build folders share objects.
export CCACHE_BASEDIR=$PWD

# configure FOLDER [CMAKE OPTION...]. Warnings are errors in CI.
configure() {
  local options=(-DANYCCL_WERROR="${CI:-OFF}")
  if command -v ccache > /dev/null; then options+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache); fi
  cmake -S . -B "$1" -G Ninja --log-level=WARNING "${options[@]}" "${@:2}" >&2
}

# build FOLDER 'TARGET...' [CMAKE OPTION...]. If another process is building in that folder, this waits for it.
build() {
  local targets
  read -ra targets <<< "$2"
  mkdir -p "$1"
  (
    flock 9
    configure "$1" "${@:3}"
    cmake --build "$1" --parallel "$(nproc)" --target "${targets[@]}" >&2
  ) 9> "$1/dev.lock"
}

build_product() {
  need "${build_needs[@]}"
  build build anyccl_command "$@"
}

# build_for_tests 'TARGET...' [CMAKE OPTION...]. The options follow from what has been downloaded, and not from the part
# that is about to run. They only add targets, so going from one part to another compiles nothing again.
build_for_tests() {
  local options=(-DANYCCL_TESTS=ON -DANYCCL_NVIDIA_WHEELS= -DANYCCL_PYTHON=OFF)
  if is_downloaded .cache/nvidia; then options+=(-DANYCCL_NVIDIA_WHEELS="$PWD/.cache/nvidia"); fi
  if is_downloaded .cache/python; then
    options+=(-DANYCCL_PYTHON=ON -DPython_EXECUTABLE="$PWD/.cache/python/bin/python")
  fi
  build build "$1" "${options[@]}" "${@:2}"
}

# in_python ENVIRONMENT ARGUMENT...: runs that environment's interpreter, with the package of the build folder.
in_python() {
  # Each rank imports PyTorch, which takes twice as long without cached bytecode.
  env -u PYTHONDONTWRITEBYTECODE PYTHONPATH="$PWD/build/python" ".cache/$1/bin/python" "${@:2}"
}
