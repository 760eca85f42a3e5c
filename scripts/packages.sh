# shellcheck shell=bash
# What ./dev needs on Debian 12 and Ubuntu 24.04, and how it gets it.
#
# A need is the name of a Debian package, or that of a folder in .cache, which `download` knows how to fill.
# shellcheck disable=SC2034 # The scripts that source this one use the lists.

# ccache is installed from the start, because adding it later would change every compile command and rebuild everything.
build_needs=(g++ cmake make ninja-build libcli11-dev libfmt-dev nlohmann-json3-dev libzstd-dev zlib1g-dev libssl-dev
  libzydis-dev libtomlplusplus-dev libre2-dev libpugixml-dev libarchive-dev libcurl4-openssl-dev clang-19 lld-19
  ccache)
gtest_needs=(libgtest-dev libgmock-dev)
mpi_needs=(libopenmpi-dev openmpi-bin)
# The tests compare anyccl's own declarations with the vendors' real headers.
vendor_header_needs=(libamdhip64-dev libhsa-runtime-dev .cache/nvidia)

oldest_torch=torch==2.11.0
# The programs that the tests run on PyTorch, and what PyTorch's own tests need.
torch_users='transformers==5.27.1 accelerate==1.16.0 expecttest==0.3.0'
requirements=tests/requirements.txt

# source_of FOLDER: prints how that folder of .cache is installed, and what goes into it.
source_of() {
  case ${1#.cache/} in
    uv) echo wheels uv ;;
    ruff) echo wheels ruff==0.17.8 ;;
    # The real nccl.h, cuda.h, nvml.h, libnccl.so.2, nvcc and NVSHMEM. Only the tests use them.
    nvidia) echo wheels nvidia-nccl-cu13==2.28.9 nvidia-cuda-runtime==13.0.96 nvidia-cuda-crt==13.0.88 \
      nvidia-cuda-cccl==13.0.85 nvidia-cuda-nvcc==13.0.88 nvidia-nvvm==13.0.88 nvidia-nvshmem-cu13==3.4.5 \
      nvidia-nvml-dev==13.0.87 ;;
    # A real HIP runtime of a version that anyccl supports, which Debian's is not.
    hip) echo conda hip-runtime-amd=6.3.3 ;;
    python) echo environment --requirement $requirements ;;
    torch) echo environment --requirement $requirements $oldest_torch "$torch_users" ;;
    gpu) echo environment --requirement $requirements $oldest_torch transformers==5.27.1 cupy-cuda13x ;;
    mypy) echo environment mypy==2.5.0 cloudpickle ml-dtypes mpi4py nanobind numpy ;;
    # mypy reads PyTorch's sources and never imports it, so it does without the CUDA libraries that PyTorch depends on.
    torch-sources) echo wheels $oldest_torch ;;
    newest-torch) echo environment --requirement $requirements torch "$torch_users" ;;
    flashinfer) echo wheels flashinfer-python==0.7.8.post1 ;;
    # vLLM needs an older NumPy than the other environments have.
    vllm) echo environment_unpinned vllm==0.36.0 pytest==9.2.0 pytest-timeout==2.4.0 ;;
    # A benchmark compiles two files of it, and never imports it.
    deepspeed) echo wheels deepspeed==0.20.4 ;;
    intel-mpi) echo wheels impi-rt==2021.19.3 impi-devel==2021.19.0 ;;
    newest-triton) echo wheels triton ;;
    newest-nccl) echo wheels nvidia-nccl-cu13 ;;
    oldest-nccl) echo wheels nvidia-nccl-cu12==2.18.3 ;;
    # nanobind is here only for the texts of its licences.
    auditwheel) echo environment auditwheel==6.8.2 patchelf==0.19.3.0 wheel nanobind ;;
    oldest-python) echo conda python=3.10 ;;
    newest-python) echo conda python ;;
    conda) echo conda minio-server actionlint ;;
    bazel) echo conda bazel=6.6.0 ;;
    *) echo "scripts/packages.sh does not know $1" >&2 && return 1 ;;
  esac
}

# need NEED...: installs those that are missing.
need() {
  need_packages "$@"
  download "$@"
}

# packages_for NEED...: prints the Debian packages among them, and those that it takes to download the others.
packages_for() {
  local each
  for each; do
    if [[ $each != .cache/* ]]; then echo "$each" && continue; fi
    case $(source_of "$each") in
      wheels*) echo python3-pip ;;
      environment*) printf '%s\n' python3-pip python3-dev python3-venv ;;
    esac
  done | sort -u
}

# need_packages NEED...: installs the Debian packages for them, in one run of apt-get.
need_packages() {
  local package packages missing=()
  mapfile -t packages < <(packages_for "$@")
  if ! command -v dpkg-query > /dev/null; then
    echo "This is not Debian or Ubuntu; going on as if the equivalents of these were installed: ${packages[*]}" >&2
    return
  fi
  for package in "${packages[@]}"; do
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
  # The update fails if any one source is unreachable, but the packages may come from another.
  "${as_root[@]}" apt-get update -qq >&2 || true
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}" > /dev/null
}

# stamp_of FOLDER: prints what FOLDER/installed holds when the folder is up to date.
stamp_of() {
  source_of "$1"
  if [[ $(source_of "$1") == environment* ]]; then grep -v '^#' $requirements; fi
}

is_downloaded() { [[ $(cat "$1/installed" 2> /dev/null) == "$(stamp_of "$1")" ]]; }

# download NEED...: fills the folders of .cache among them. If another process is filling one, this waits for it.
download() {
  local folder source words
  for folder; do
    if [[ $folder != .cache/* ]] || is_downloaded "$folder"; then continue; fi
    source=$(source_of "$folder")
    read -ra words <<< "$source"
    mkdir -p .cache
    (
      flock 9
      if is_downloaded "$folder"; then exit; fi
      echo "Downloading into $folder: ${words[*]:1}" >&2
      rm -rf "$folder"
      "install_${words[0]}" "$folder" "${words[@]:1}" >&2
      if [[ -d $folder ]]; then stamp_of "$folder" > "$folder/installed"; fi
    ) 9> "$folder.lock"
  done
}

# pip_install PYTHON ARGUMENT...
pip_install() {
  # uv unpacks wheels several times as fast as pip, and lets environments share them. But it reads none of pip's
  # settings, such as a company's own index, so pip is the fall-back.
  if is_downloaded .cache/uv && .cache/uv/bin/uv pip install --quiet --python "$@"; then return; fi
  PIP_ROOT_USER_ACTION=ignore "$1" -m pip install --quiet --disable-pip-version-check "${@:2}"
}

# install_wheels FOLDER REQUIREMENT...: unpacks them there, without their dependencies.
install_wheels() { pip_install python3 --no-deps --target "$@"; }

# install_environment_unpinned FOLDER ARGUMENT...: makes a virtual environment.
install_environment_unpinned() {
  download .cache/uv
  python3 -m venv "$1"
  pip_install "$1/bin/python" "${@:2}"
}

# install_environment FOLDER ARGUMENT...: the same, with the versions of tests/requirements.txt.
install_environment() { install_environment_unpinned "$1" --constraint $requirements "${@:2}"; }

# install_conda FOLDER PACKAGE...: outside CI it is no error to have no installer. The tests that need them then skip.
install_conda() {
  local installer
  if ! installer=$(command -v micromamba || command -v mamba || command -v conda); then
    echo "Install micromamba, for the tests that need these from conda-forge: ${*:2}"
    [[ -z ${CI:-} ]]
    return
  fi
  "$installer" create --yes --quiet --prefix "$PWD/$1" --override-channels --channel conda-forge "${@:2}"
}

# Prints the package of the newest clang-tidy. From version 21 on it skips system headers, and is four times as fast.
clang_tidy_package() {
  if apt-cache show clang-tidy-22 &> /dev/null; then echo clang-tidy-22; else echo clang-tidy-19; fi
}
