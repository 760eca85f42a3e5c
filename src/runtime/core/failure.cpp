#include "runtime/core/failure.hpp"

#include <new>
#include <system_error>

namespace anyccl::runtime {

Failure current_failure() {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure;
  } catch (const std::bad_alloc&) {
    return {ANYCCL_OUT_OF_MEMORY, "out of host memory"};
  } catch (const std::system_error& error) {
    return {error.code() == std::errc::not_enough_memory ? ANYCCL_OUT_OF_MEMORY : ANYCCL_SYSTEM_ERROR, error.what()};
  } catch (const std::exception& error) {
    return {ANYCCL_SYSTEM_ERROR, error.what()};
  }
}

}  // namespace anyccl::runtime
