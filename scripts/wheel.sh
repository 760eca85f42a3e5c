# shellcheck shell=bash
# How `./dev wheel` makes a wheel that brings the libraries of the release tools with it.
# shellcheck source=scripts/build.sh
source scripts/build.sh

wheel_needs=("${build_needs[@]}" "${mpi_needs[@]}" python3-dev python3-venv .cache/auditwheel)

# in_wheel_tools ARGUMENT...: runs the interpreter that has auditwheel, with its patchelf on PATH.
in_wheel_tools() { PATH=$PWD/.cache/auditwheel/bin:$PATH .cache/auditwheel/bin/python "$@"; }

# compile_wheel PYTHON FOLDER: leaves a wheel there that still needs this machine's libraries.
compile_wheel() {
  # The build folder lies beside the main one, and the compiler has the same name, so that ccache can reuse the main
  # build's objects. CMake would remember another interpreter, so the folder starts empty.
  rm -rf build-wheel
  "$1" -m venv "$2/venv"
  # A shared libcrypto in the command would also answer the calls of the host's libssl, which may be of another version.
  CMAKE_CXX_COMPILER_LAUNCHER=$(command -v ccache || true) CXX=${CXX:-c++} \
    "$2/venv/bin/pip" wheel --quiet --disable-pip-version-check --no-deps --wheel-dir "$2" . \
    --config-settings=build-dir=build-wheel \
    --config-settings=cmake.define.{ANYCCL_FOR_AUDITWHEEL=ON,ANYCCL_WERROR="${CI:-OFF}",ANYCCL_KERNELS_FROM="$PWD/build"} \
    --config-settings=cmake.define.ANYCCL_crypto_LIBRARY="$(c++ -print-file-name=libcrypto.a)"
}

# add_licences FOLDER: adds to an unpacked wheel the licences of the code that was copied or compiled into it.
add_licences() {
  local licences library owner package packages=(libssl-dev libcli11-dev libfmt-dev nlohmann-json3-dev libstdc++6)
  licences=$(echo "$1"/*.dist-info)/licenses/bundled
  # auditwheel's own list of packages misses the libraries that Debian 12 records under /lib.
  for library in "$1"/anyccl.libs/*; do
    owner=$(dpkg-query --search "*/$(basename "$library" | sed -E 's/-[0-9a-f]{8}\.so/.so/')")
    packages+=("${owner%%:*}")
  done
  for package in "${packages[@]}"; do install -D -m 644 "/usr/share/doc/$package/copyright" "$licences/$package"; done
  cp .cache/auditwheel/lib/python3*/site-packages/nanobind-*.dist-info/licenses/LICENSE "$licences/nanobind"
  sed '/\*\//q' .cache/auditwheel/lib/python3*/site-packages/nanobind/ext/robin_map/include/tsl/robin_map.h > "$licences/robin-map"
  # Debian's files only refer to the texts of the common licences.
  cp --recursive --dereference /usr/share/common-licenses "$licences"
}

# make_wheel PYTHON FOLDER
make_wheel() (
  if ! "$1" -c 'import sys; sys.exit(sys.version_info < (3, 10))'; then
    echo "A wheel needs Python 3.10 or later, which $1 is not." >&2
    exit 2
  fi
  need "${wheel_needs[@]}"
  build build anyccl_kernel_images
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  echo "Compiling for $("$1" --version)" >&2
  compile_wheel "$1" "$work"

  # MPI must be the one that the host's launcher belongs to. The other name is the drop-in's placeholder for the path
  # of the real NCCL. With these two left out, auditwheel patches none of our files but the command.
  in_wheel_tools -m auditwheel repair --exclude 'libmpi*.so.*' --exclude 'this-library-loads-only-under-anyccl-exec*' \
    --zip-compression-level 0 --wheel-dir "$work/repaired" "$work"/*.whl 2> "$work/log" || { cat "$work/log" >&2 && exit 1; }

  in_wheel_tools -m wheel unpack --dest "$work/unpacked" "$work"/repaired/*.whl > /dev/null
  tree=$(echo "$work"/unpacked/*)
  add_licences "$tree"
  # The command loads libarchive by its usual name, and looks in this folder first.
  mv "$tree"/anyccl.libs/libarchive-* "$tree/anyccl.libs/libarchive.so.13"
  rm "$tree/anyccl/lib/libanyccl_needs_archive.so"
  # `auditwheel show` fails on a name that is too long for a file. Ending the name early keeps the room behind it.
  LC_ALL=C sed --in-place 's/\(loads-only-under-anyccl-exec\)_/\1\x00/' "$tree"/anyccl/lib/anyccl/drop-in/*
  mkdir -p "$2"
  in_wheel_tools -m wheel pack --dest-dir "$2" "$tree"
)
