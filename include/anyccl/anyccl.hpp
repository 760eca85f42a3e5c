// anyccl for C++20: RAII, spans and exceptions over the C API, whose header has each call's contract.
#ifndef ANYCCL_ANYCCL_HPP_
#define ANYCCL_ANYCCL_HPP_

#include "anyccl/cpp/communicator.hpp"
#include "anyccl/cpp/heap.hpp"
#include "anyccl/cpp/local_ranks.hpp"
#include "anyccl/cpp/mailbox.hpp"
#include "anyccl/cpp/types.hpp"

#endif
