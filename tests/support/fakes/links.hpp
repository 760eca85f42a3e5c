// The links between the pretend GPUs.
//
// FAKE_GPU_LINKS is "full" (the default), "pairs" or "pcie". With "pairs", only GPUs 0 and 1, 2 and 3, and so on have
// NVLink or xGMI. FAKE_GPU_PEER_ACCESS is "refused" or "broken". A broken link is one that the driver claims to work,
// while kernels' stores to another GPU vanish, as they do behind a misconfigured IOMMU.
#pragma once

#include <cstdlib>
#include <string_view>

namespace anyccl::fake {

inline bool is_set_to(const char* name, std::string_view value) {
  const char* text = std::getenv(name);
  return text != nullptr && text == value;
}

inline bool has_fast_link(int device, int peer) {
  return is_set_to("FAKE_GPU_LINKS", "pairs") ? device / 2 == peer / 2 : !is_set_to("FAKE_GPU_LINKS", "pcie");
}

inline bool peer_access_is_refused() { return is_set_to("FAKE_GPU_PEER_ACCESS", "refused"); }
inline bool peer_access_is_broken() { return is_set_to("FAKE_GPU_PEER_ACCESS", "broken"); }

}  // namespace anyccl::fake
