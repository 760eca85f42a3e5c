// Takes the program's collectives, sends and receives, alone or in groups, to libanyccl or to the real library.
#pragma once

#include <functional>

#include "drop_in/library/creation.hpp"

namespace anyccl::drop_in {

// Why a call is more than its anyccl_call says, so that the real library should run it.
struct Extra {
  const char* reason = nullptr;
  bool is_only_a_hint = false;  // Fixed bits matter more than such an extra.
};

// Makes the same call on the real library. It does not own the function object that it is made from.
class Forward {
 public:
  template <class Function>
  explicit Forward(const Function& function)
      : function_(&function),
        call_([](const void* object) { return (*static_cast<const Function*>(object))(); }),
        copy_([](const void* object) -> std::function<int()> { return *static_cast<const Function*>(object); }) {}

  int operator()() const { return call_(function_); }
  std::function<int()> copy() const { return copy_(function_); }

 private:
  const void* function_;
  int (*call_)(const void*);
  std::function<int()> (*copy_)(const void*);
};

// All of these return NCCL's result. Without an extra, `forward` may be put off until the open group ends.
int make_call(void* handle, const anyccl_call& call, Extra extra, const Forward& forward);

bool is_group_open();
int start_group();
int end_group();
// Ends the group as ncclGroupSimulateEnd does, which `end` must call.
int end_simulated_group(const Forward& end);

// Call this when a creating call has returned `result`, and return what it returns. Entries may be null.
int finish_creating_call(Creations creations, int result);
// Removes the calls of a communicator that the program is ending from this thread's open group.
void drop_grouped_calls(void* handle);

}  // namespace anyccl::drop_in
