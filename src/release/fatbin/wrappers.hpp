// Wrappers are the records through which host code registers a unit with the GPU's runtime.
#pragma once

#include "release/binary/elf.hpp"

namespace anyccl::release::fatbin {

inline constexpr std::string_view kHipCode = ".hip_fatbin";
inline constexpr std::string_view kHipWrappers = ".hipFatBinSegment";
inline constexpr std::string_view kCudaCode = ".nv_fatbin";
inline constexpr std::string_view kCudaLinkInput = "__nv_relfatbin";
inline constexpr std::string_view kCudaWrappers = ".nvFatBinSegment";
inline constexpr std::string_view kCudaModuleIds = "__nv_module_id";
inline constexpr std::string_view kOffloadCode = ".llvm.offloading";
inline constexpr std::string_view kKpackMarker = ".rocm_kpack_ref";

struct WrapperRecord {
  static constexpr uint32_t kHip = 0x48495046;
  static constexpr uint32_t kKpack = 0x4B504948;
  static constexpr uint32_t kDeviceLinkedVersion = 2;

  uint32_t magic;
  uint32_t version;
  uint64_t pointer;
  uint64_t spare;  // In a kKpack wrapper, this is the unit's index.
};

struct Wrapper : Located<WrapperRecord> {
  std::optional<Elf::Relocation> relocation{};  // The relocation of the pointer.
  std::optional<uint64_t> target{};             // The file offset that it points to, if there is one.
};

std::vector<Wrapper> read_wrappers(const Elf& elf, std::string_view name);

// Returns the file offset that a relocation points to, if there is one.
std::optional<uint64_t> target_of(const Elf& elf, const Elf::Relocation& relocation);

}  // namespace anyccl::release::fatbin
