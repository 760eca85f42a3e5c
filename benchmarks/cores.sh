# shellcheck shell=bash
# The cores that the benchmarks on CPUs use, and how they start ranks on them under Open MPI.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
# Take one logical CPU from each physical core that this process may use, so that no two are hyperthreads of one core.
mapfile -t cpus < <(lscpu -p=CPU,CORE | awk -F, '!/^#/ && !seen[$2]++ {print $1}' |
  while read -r cpu; do taskset -c "$cpu" true 2> /dev/null && echo "$cpu"; done)

# launch RANKS CORES PROGRAM...: runs the program under mpirun, with its ranks pinned to that many cores.
launch() {
  local ranks=$1 cores=$2
  shift 2
  # shellcheck disable=SC2016 # The rank's shell expands it.
  mpirun -n "$ranks" --oversubscribe --bind-to none --mca mpi_yield_when_idle $((ranks > cores)) -x CPUS="${cpus[*]:0:cores}" \
    bash -c 'cpus=($CPUS); exec taskset -c "${cpus[OMPI_COMM_WORLD_RANK % ${#cpus[@]}]}" "$@"' - "$@"
}
