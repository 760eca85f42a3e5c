// anyccl for C++20: RAII, spans and exceptions over the C API.
//
// Each function has the contract of the C function of the same name in anyccl.h, including its rules for blocking,
// streams and threads. Where the C function would return a failure, this one throws anyccl::Error. Classes that own a
// handle can be moved but not copied, and release the handle in their destructors.
#ifndef ANYCCL_ANYCCL_HPP_
#define ANYCCL_ANYCCL_HPP_

#include "anyccl/cpp/communicator.hpp"
#include "anyccl/cpp/heap.hpp"
#include "anyccl/cpp/local_ranks.hpp"
#include "anyccl/cpp/mailbox.hpp"
#include "anyccl/cpp/types.hpp"

#endif
