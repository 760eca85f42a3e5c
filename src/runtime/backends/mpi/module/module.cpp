#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "runtime/backends/mpi/module/module_abi.hpp"

namespace anyccl::runtime::mpi {
namespace {

// NOLINTNEXTLINE(bugprone-sizeof-expression): Open MPI's handles are pointers.
static_assert(sizeof(MPI_Comm) <= sizeof(Handle) && sizeof(MPI_Request) <= sizeof(Handle));

MPI_Comm* as_comm(Handle* handle) { return reinterpret_cast<MPI_Comm*>(handle); }
MPI_Comm comm_at(const void* address) { return *static_cast<const MPI_Comm*>(address); }
MPI_Request* as_request(Handle* handle) { return reinterpret_cast<MPI_Request*>(handle); }

const char* name() {
  thread_local std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  std::ranges::replace(text, '\t', ' ');
  text[std::strcspn(text.data(), ",\n")] = '\0';
  return text.data();
}

const char* error_text(int code) {
  thread_local std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  return text.data();
}

template <int (*Query)(int*)>
bool flag_of() {
  int flag = 0;
  Query(&flag);
  return flag != 0;
}

int start() {
  int provided = 0;
  return MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided);
}

int duplicate(const void* original, Handle* comm, Handle* request) {
  return MPI_Comm_idup(original != nullptr ? comm_at(original) : MPI_COMM_WORLD, as_comm(comm), as_request(request));
}

int open(Handle* comm, int* rank, int* size, int* largest_tag) {
  int* bound = nullptr;
  int found = 0;
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&bound), &found);
  *largest_tag = found != 0 ? *bound : 32767;
  MPI_Comm_rank(comm_at(comm), rank);
  MPI_Comm_size(comm_at(comm), size);
  return MPI_Comm_set_errhandler(comm_at(comm), MPI_ERRORS_RETURN);
}

int all_gather(const Handle* comm, const void* mine, void* all, int bytes, Handle* request) {
  return MPI_Iallgather(mine, bytes, MPI_BYTE, all, bytes, MPI_BYTE, comm_at(comm), as_request(request));
}

int send(const Handle* comm, const void* data, int bytes, int peer, int tag, Handle* request) {
  return MPI_Isend(data, bytes, MPI_BYTE, peer, tag, comm_at(comm), as_request(request));
}

int receive(const Handle* comm, void* data, int capacity, int peer, int tag, Handle* request) {
  return MPI_Irecv(data, capacity, MPI_BYTE, peer == kAnyPeer ? MPI_ANY_SOURCE : peer, tag, comm_at(comm),
                   as_request(request));
}

int test(Handle* request, bool* done) {
  int flag = 0;
  const int result = MPI_Test(as_request(request), &flag, MPI_STATUS_IGNORE);
  *done = flag != 0;
  return result;
}

void withdraw(Handle* request) {
  if (*as_request(request) == MPI_REQUEST_NULL) return;
  MPI_Cancel(as_request(request));
  MPI_Request_free(as_request(request));
}

int probe(const Handle* comm, int tag, int* peer, int* bytes) {
  int found = 0;
  MPI_Status status;
  *peer = kAnyPeer;
  const int result = MPI_Iprobe(MPI_ANY_SOURCE, tag, comm_at(comm), &found, &status);
  if (result != MPI_SUCCESS || found == 0) return result;
  *peer = status.MPI_SOURCE;
  return MPI_Get_count(&status, MPI_BYTE, bytes);
}

bool allows_threads() {
  int level = MPI_THREAD_SINGLE;
  MPI_Query_thread(&level);
  return level == MPI_THREAD_MULTIPLE;
}

// MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF.
int before_finish(void (*action)()) {
  const auto on_delete = [](MPI_Comm /*comm*/, int /*key*/, void* value, void* /*state*/) {
    reinterpret_cast<void (*)()>(value)();
    return MPI_SUCCESS;
  };
  int key = 0;
  const int result = MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, nullptr);
  return result != MPI_SUCCESS ? result : MPI_Comm_set_attr(MPI_COMM_SELF, key, reinterpret_cast<void*>(action));
}

constexpr Module kModule = {
    .version = kModuleVersion,
    .name = name,
    .error_text = error_text,
    .is_started = flag_of<MPI_Initialized>,
    .is_finished = flag_of<MPI_Finalized>,
    .start = start,
    .finish = [] { MPI_Finalize(); },
    .duplicate = duplicate,
    .open = open,
    .close = [](Handle* comm) { MPI_Comm_free(as_comm(comm)); },
    .all_gather = all_gather,
    .send = send,
    .receive = receive,
    .test = test,
    .withdraw = withdraw,
    .cancel = [](Handle* request) { return MPI_Cancel(as_request(request)); },
    .probe = probe,
    .allows_threads = allows_threads,
    .before_finish = before_finish,
};

}  // namespace
}  // namespace anyccl::runtime::mpi

const anyccl::runtime::mpi::Module* anyccl_mpi_module() { return &anyccl::runtime::mpi::kModule; }
