// GPU code, and which GPUs can run it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace anyccl::release::fatbin {

enum class Kind { cubin, ptx, lto, hsaco, spirv, bitcode, other };
const char* name_of(Kind kind);

struct Code {
  Kind kind = Kind::other;
  std::string architecture;  // "sm_90a", "gfx90a:xnack+". PTX is named like machine code.
  uint64_t offset = 0;       // Within its unit, once that is expanded.
  uint64_t size = 0;
};

// A GPU as users name it. Of AMD's, a feature that is not named may be on or off.
class Gpu {
 public:
  // Refuses what is neither "sm_90" nor "gfx942[:sramecc+][:xnack-]".
  explicit Gpu(std::string_view name);

  const std::string& name() const { return name_; }
  bool can_run(const Code& code) const;
  // Those of a unit's `codes` that the driver would choose from, by their indices.
  std::vector<size_t> needs(std::span<const Code> codes) const;

 private:
  std::string name_;
};

// Whether it uses features that NVIDIA keeps to one GPU or family.
bool is_specialised(const Code& code);

// An architecture without its features.
inline std::string processor_of(const std::string& architecture) {
  return architecture.substr(0, architecture.find(':'));
}

// The names under which ROCm's runtime looks for a GPU's code: each subset of its features, the most specific first.
std::vector<std::string> lookup_names(const std::string& architecture);

}  // namespace anyccl::release::fatbin
