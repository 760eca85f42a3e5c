// GPU memory that kernels on other GPUs, or of other processes, load from and store to.
#pragma once

#include "runtime/gpu/gpu.hpp"

namespace anyccl::runtime {

// Gpu::free releases this memory.
void* allocate_for_peers(Gpu& gpu, size_t bytes);

// This is for two GPUs within one process.
void enable_peer_access(Gpu& gpu, Gpu& peer);

// These are for sharing memory between processes.
IpcHandle export_memory(Gpu& gpu, void* memory);
void* import_memory(Gpu& gpu, const IpcHandle& handle);
void close_import(Gpu& gpu, void* memory) noexcept;

}  // namespace anyccl::runtime
