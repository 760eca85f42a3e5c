// Describes pieces of GPU code, and decides which GPUs can run them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace anyccl::release::fatbin {

enum class CodeKind { cubin, ptx, lto, hsaco, spirv, bitcode, other };
const char* name_of(CodeKind kind);

struct Code {
  CodeKind kind = CodeKind::other;
  std::string architecture;  // "sm_90a", "gfx90a:xnack+". PTX is named like machine code.
  uint64_t offset = 0;       // The offset within its unit, after decompression.
  uint64_t size = 0;
};

// A GPU as users name it. For an AMD GPU, a feature that is not named may be on or off.
class Gpu {
 public:
  // Throws unless the name has the form "sm_90" or "gfx942[:sramecc+][:xnack-]".
  explicit Gpu(std::string_view name);

  const std::string& name() const { return name_; }
  bool can_run(const Code& code) const;
  // Returns the indices of those of a unit's `codes` that the driver might choose for this GPU.
  std::vector<size_t> needs(std::span<const Code> codes) const;

 private:
  std::string name_;
};

// GPUs that the user has named by one name. That may be the name of a single GPU.
struct GpuFamily {
  std::string name;
  std::vector<Gpu> gpus;
};

// Returns the GPUs of all the families, without repeats.
std::vector<Gpu> gpus_of(std::span<const GpuFamily> families);
// Returns the GPUs of one of NVIDIA's generations, such as "hopper", or of one of LLVM's generic processors, such as
// "gfx11-generic". The result is empty for any other name.
std::vector<std::string> members_of_vendor_family(std::string_view name);

bool is_nvidia_architecture(std::string_view name);

// Returns whether the code uses features that NVIDIA limits to one GPU or family, as in sm_90a or sm_100f.
bool is_specialised(const Code& code);

// Returns the architecture without its features.
inline std::string processor_of(const std::string& architecture) {
  return architecture.substr(0, architecture.find(':'));
}

// Returns the names under which ROCm's runtime looks for a GPU's code. There is one for each subset of its features,
// and the most specific comes first.
std::vector<std::string> lookup_names(const std::string& architecture);

}  // namespace anyccl::release::fatbin
