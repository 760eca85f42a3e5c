#include "anyccl/arrivals.h"

#include "base/thread_object.hpp"
#include "runtime/api/boundary.hpp"
#include "runtime/node/host_arrivals.hpp"

using namespace anyccl::runtime;

anyccl_status anyccl_comm_arrivals(anyccl_comm* comm, const char** text) {
  return guarded([&] {
    std::string& kept = anyccl::base::thread_object<std::string, struct ArrivalsText>();
    kept = describe(late_ranks_of(unwrap("comm_arrivals", comm).node().header()));
    *non_null("comm_arrivals", "text", text) = kept.c_str();
  });
}
