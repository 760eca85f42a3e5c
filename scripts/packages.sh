# shellcheck shell=bash
# What ./dev needs on Debian 12 and Ubuntu 24.04, and how it gets it.
# shellcheck disable=SC2034 # The lists are for ./dev.

# ccache is here because its later arrival would change every compile command, and so rebuild all.
build_packages=(g++ cmake make ninja-build libcli11-dev libfmt-dev nlohmann-json3-dev libzstd-dev zlib1g-dev libssl-dev
  libzydis-dev libtomlplusplus-dev libre2-dev libpugixml-dev libarchive-dev libcurl4-openssl-dev clang-19 lld-19
  ccache)
test_packages=(libgtest-dev libgmock-dev libopenmpi-dev openmpi-bin libamdhip64-dev abigail-tools pkg-config procps
  iproute2 hostname python3-pip git clang-tools-19 patchelf librocrand1 curl zstd xz-utils graphviz git-lfs
  strace zsh fish llvm-19)
python_packages=(python3-dev python3-venv)
lint_packages=(clang-format-19 shellcheck git)
oldest_torch=torch==2.11.0
# The real nccl.h, cuda.h, libnccl.so.2, nvcc and NVSHMEM. They are for tests only.
nvidia_wheels=(nvidia-nccl-cu13==2.28.9 nvidia-cuda-runtime==13.0.96 nvidia-cuda-crt==13.0.88 nvidia-cuda-cccl==13.0.85
  nvidia-cuda-nvcc==13.0.88 nvidia-nvvm==13.0.88 nvidia-nvshmem-cu13==3.4.5)

need_packages() {
  if ! command -v dpkg-query > /dev/null; then
    echo "This is not Debian or Ubuntu; going on as if the equivalents of these were installed: $*" >&2
    return
  fi
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2> /dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  if ((EUID != 0)); then
    if ! command -v sudo > /dev/null; then
      echo "Ask an administrator to run: apt-get install ${missing[*]}" >&2
      return 1
    fi
    as_root=(sudo "${as_root[@]}")
  fi
  echo "Installing with apt-get: ${missing[*]}" >&2
  # One unreachable source need not matter.
  "${as_root[@]}" apt-get update -qq >&2 || true
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}" > /dev/null
}

# need_wheels NAME REQUIREMENT...: unpacks them in .cache/NAME.
need_wheels() {
  local folder=.cache/$1
  shift
  [[ $(cat "$folder/installed" 2> /dev/null) != "$*" ]] || return 0
  echo "Downloading with pip into $folder: $*" >&2
  rm -rf "$folder"
  PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check --no-deps --target "$folder" "$@" >&2
  echo "$*" > "$folder/installed"
}

# need_python NAME REQUIREMENT...: makes the environment .cache/NAME, with these and what the tests need.
need_python() {
  local folder=.cache/$1 requirements=tests/requirements.txt wanted
  shift
  wanted="$* $(cat $requirements)"
  [[ $(cat "$folder/installed" 2> /dev/null) != "$wanted" ]] || return 0
  need_packages "${python_packages[@]}"
  echo "Installing into $folder (about 5 GB): $* and $requirements" >&2
  python3 -m venv --clear "$folder"
  # uv unpacks PyTorch several times as fast as pip, but reads none of pip's settings.
  "$folder/bin/pip" install --quiet --disable-pip-version-check uv >&2
  "$folder/bin/uv" pip install --quiet --python "$folder" -r $requirements "$@" >&2 ||
    "$folder/bin/pip" install --quiet --disable-pip-version-check -r $requirements "$@" >&2
  echo "$wanted" > "$folder/installed"
}

# need_conda NAME PACKAGE...: installs these from conda-forge in .cache/NAME. Outside CI, tests skip without them.
need_conda() {
  local folder=.cache/$1 installer
  shift
  [[ $(cat "$folder/installed" 2> /dev/null) != "$*" ]] || return 0
  if ! installer=$(command -v micromamba || command -v mamba || command -v conda); then
    echo "Install micromamba, for the tests that need these from conda-forge: $*" >&2
    [[ -z ${CI:-} ]]
    return
  fi
  echo "Installing from conda-forge into $folder: $*" >&2
  rm -rf "$folder"
  "$installer" create --yes --quiet --prefix "$PWD/$folder" --override-channels --channel conda-forge "$@" >&2
  echo "$*" > "$folder/installed"
}

# From version 21 it skips system headers, which makes it four times as fast.
need_clang_tidy() {
  if apt-cache show clang-tidy-22 &> /dev/null; then need_packages clang-tidy-22; else need_packages clang-tidy-19; fi
}
