// The `ordered` back end gives the bits of docs/numerics.md where `direct` cannot run. The vendor's library only moves
// the values of a reduction, and our kernel combines them in the order of the ranks. All other calls go to `vendor`.
#pragma once

#include "runtime/backend/queued_backend.hpp"

namespace anyccl::runtime::ordered {

// Wraps `library`, which is a `vendor` back end on a GPU. All ranks on all hosts call this together. If it fails, it
// does so on all of them, and leaves `library` as it is.
std::unique_ptr<Backend> make_backend(std::unique_ptr<Backend>& library);

}  // namespace anyccl::runtime::ordered
