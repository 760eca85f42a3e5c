// The functions of NCCL and RCCL that make communicators, end them, and ask for their errors.
#include <algorithm>

#include "base/hash.hpp"
#include "drop_in/library/exported.hpp"

using namespace anyccl::drop_in;

namespace {

std::string name_of(const UniqueId& id, int size) {
  return std::string(id.bytes.data(), id.bytes.size()) + std::to_string(size);
}

std::string random_name() { return anyccl::base::hex(anyccl::base::random_token()); }

int create(std::shared_ptr<Creation> creation, const Forward& forward) {
  return finish_creating_call({std::move(creation)}, pass_on(forward));
}

// Returns the communicator, if the drop-in knows it, when no part of the drop-in will use its handle again.
std::shared_ptr<Communicator> prepare_end(void* handle) {
  cancel_creations(handle);
  drop_grouped_calls(handle);
  std::shared_ptr<Communicator> communicator = find_communicator(handle);
  if (communicator) communicator->mark_ended();
  return communicator;
}

// The handle stays valid after a revoke, and the program may make another communicator from it. The old entry must last
// until the real library has been called, because its end releases anyccl's kernels at once.
[[nodiscard]] std::shared_ptr<Communicator> detach(void* handle, const char* reason) {
  std::shared_ptr<Communicator> communicator = prepare_end(handle);
  if (!communicator) return nullptr;
  communicator->stop();
  add_communicator(std::make_shared<Communicator>(communicator->identity(), reason));
  return communicator;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
ANYCCL_EXPORT int ncclCommInitRank(void** out, int size, UniqueId id, int rank) {
  return exported(ANYCCL_FORWARD(ncclCommInitRank, out, size, id, rank), [&](const Forward& forward) {
    return create(begin_creation(name_of(id, size), rank, nullptr, out), forward);
  });
}

ANYCCL_EXPORT int ncclCommInitRankConfig(void** out, int size, UniqueId id, int rank, CommConfig* config) {
  return exported(ANYCCL_FORWARD(ncclCommInitRankConfig, out, size, id, rank, config), [&](const Forward& forward) {
    return create(begin_creation(name_of(id, size), rank, config, out), forward);
  });
}

ANYCCL_EXPORT int ncclCommInitRankScalable(void** out, int size, int rank, int id_count, UniqueId* ids,
                                           CommConfig* config) {
  return exported(
      ANYCCL_FORWARD(ncclCommInitRankScalable, out, size, rank, id_count, ids, config), [&](const Forward& forward) {
        return create(
            id_count > 0 && ids != nullptr ? begin_creation(name_of(ids[0], size), rank, config, out) : nullptr,
            forward);
      });
}

ANYCCL_EXPORT int ncclCommInitAll(void** out, int size, const int* devices) {
  return exported(ANYCCL_FORWARD(ncclCommInitAll, out, size, devices), [&](const Forward& forward) {
    constexpr int kMostGpus = 256;
    const std::string name = random_name();
    Creations creations;
    for (int rank = 0; out != nullptr && rank < std::min(size, kMostGpus); ++rank)
      creations.push_back(begin_creation(name, rank, nullptr, out + rank));
    return finish_creating_call(std::move(creations), pass_on(forward));
  });
}

ANYCCL_EXPORT int ncclCommSplit(void* comm, int color, int key, void** out, CommConfig* config) {
  return exported(ANYCCL_FORWARD(ncclCommSplit, comm, color, key, out, config), [&](const Forward& forward) {
    return create(begin_derivation(comm, "split", color, config, out), forward);
  });
}

ANYCCL_EXPORT int ncclCommShrink(void* comm, int* excluded, int count, void** out, CommConfig* config, int flags) {
  return exported(
      ANYCCL_FORWARD(ncclCommShrink, comm, excluded, count, out, config, flags), [&](const Forward& forward) {
        // Only the survivors make this call, so each set of them counts its shrinks apart.
        std::vector<int> ranks(excluded, excluded + (excluded != nullptr ? std::max(count, 0) : 0));
        std::ranges::sort(ranks);
        const auto old = (flags & kShrinkAbort) != 0 ? detach(comm, "the program has aborted its work") : nullptr;
        return create(begin_derivation(comm, "shrink " + anyccl::base::name_ranks(ranks), 0, config, out), forward);
      });
}

// The new ranks have only an id, and most old ones only their communicator. So they have no name in common
// under which they could meet.
ANYCCL_EXPORT int ncclCommGrow(void* comm, int size, const UniqueId* id, int rank, void** out, CommConfig* config) {
  return exported(ANYCCL_FORWARD(ncclCommGrow, comm, size, id, rank, out, config), [&](const Forward& forward) {
    say_once("a communicator from ncclCommGrow runs on the library alone, unchecked");
    return pass_on(forward);
  });
}

ANYCCL_EXPORT int ncclCommWindowRegister(void* comm, void* buffer, size_t bytes, void** window, int flags) {
  return exported(ANYCCL_FORWARD(ncclCommWindowRegister, comm, buffer, bytes, window, flags),
                  [&](const Forward& forward) {
                    if (const std::shared_ptr<Communicator> communicator = await_communicator(comm))
                      communicator->note_window();
                    return pass_on(forward);
                  });
}

ANYCCL_EXPORT int ncclCommRevoke(void* comm, int flags) {
  return exported(ANYCCL_FORWARD(ncclCommRevoke, comm, flags), [&](const Forward& forward) {
    const auto old = detach(comm, "the program has revoked the communicator");
    return pass_on(forward);
  });
}

ANYCCL_EXPORT int ncclCommAbort(void* comm) {
  return exported(ANYCCL_FORWARD(ncclCommAbort, comm), [&](const Forward& forward) {
    const std::shared_ptr<Communicator> communicator = prepare_end(comm);
    if (communicator) communicator->stop();
    remove_communicator(comm);
    return pass_on(forward);
  });
}

ANYCCL_EXPORT int ncclCommFinalize(void* comm) {
  return exported(ANYCCL_FORWARD(ncclCommFinalize, comm), [&](const Forward& forward) {
    const std::shared_ptr<Communicator> communicator = await_communicator(comm);
    const int fault =
        communicator && communicator->identity().settings.is_blocking ? communicator->await_calls() : kSuccess;
    if (fault != kSuccess) return fault;
    const auto watched = watch_ending("ncclCommFinalize");
    return pass_on(forward);
  });
}

// Like the real one, this waits for the communicator's work. After a fault only an abort can end that.
ANYCCL_EXPORT int ncclCommDestroy(void* comm) {
  return exported(ANYCCL_FORWARD(ncclCommDestroy, comm), [&](const Forward& forward) {
    std::shared_ptr<Communicator> communicator = prepare_end(comm);
    const int fault = communicator ? communicator->await_calls() : kSuccess;
    if (communicator && communicator->has_fault()) {
      const int result = ncclCommAbort(comm);
      return fault != kSuccess ? fault : result;
    }
    communicator.reset();
    remove_communicator(comm);
    const auto watched = watch_ending("ncclCommDestroy");
    return pass_on(forward);
  });
}

ANYCCL_EXPORT int ncclCommGetAsyncError(void* comm, int* state) {
  return exported(ANYCCL_FORWARD(ncclCommGetAsyncError, comm, state), [&](const Forward&) -> int {
    if (comm == nullptr || state == nullptr) return real_async_error(comm, state);
    const std::shared_ptr<Communicator> communicator = find_communicator(comm);
    *state = communicator ? communicator->asked_for_fault() : kSuccess;
    if (*state == kSuccess && is_being_created(comm)) *state = kInProgress;
    if (*state != kSuccess) return kSuccess;
    const int result = real_async_error(comm, state);
    if (!has_failed(*state)) return result;
    // The library's error may be only the symptom of a dead rank, which anyccl can name.
    const int cause = communicator ? communicator->look_for_dead_ranks() : kSuccess;
    cause != kSuccess ? void(*state = cause) : forget_last_error();
    return result;
  });
}

ANYCCL_EXPORT const char* ncclGetLastError(void* comm) {
  const char* const own = own_last_error();
  return own != nullptr ? own : ANYCCL_REAL(ncclGetLastError)(comm);
}
// NOLINTEND(readability-identifier-naming)
