#include "release/fatbin/code.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "release/support/bytes.hpp"

namespace anyccl::release::fatbin {
namespace {

struct Sm {
  unsigned number;
  char variant;  // 'a' for this GPU alone, 'f' for its family, or 0.
};

std::optional<Sm> parse_sm(std::string_view name) {
  if (!name.starts_with("sm_")) return std::nullopt;
  name.remove_prefix(3);
  const char variant = name.ends_with('a') || name.ends_with('f') ? name.back() : '\0';
  const auto number = base::parse_number<unsigned>(name.substr(0, name.size() - (variant != '\0' ? 1 : 0)));
  return number ? std::optional(Sm{*number, variant}) : std::nullopt;
}

bool nvidia_runs(unsigned gpu, Sm code, CodeKind kind) {
  constexpr unsigned kThor = 101;  // Thor shares its major number with a family that it does not belong to.
  if (code.variant == 'a') return gpu == code.number;
  if (code.variant == 0 && (kind == CodeKind::ptx || kind == CodeKind::lto)) return gpu >= code.number;
  return gpu >= code.number && gpu / 10 == code.number / 10 && (gpu == kThor) == (code.number == kThor);
}

// AMD's rows are from LLVM's "User Guide for AMDGPU Backend". NVIDIA's leave out the Jetson modules, for which the
// libraries of servers and desktops have no code.
constexpr std::array<std::pair<std::string_view, std::string_view>, 14> kVendorFamilies = {{
    {"gfx9-generic", "gfx900 gfx902 gfx904 gfx906 gfx909 gfx90c"},
    {"gfx9-4-generic", "gfx940 gfx941 gfx942 gfx950"},
    {"gfx10-1-generic", "gfx1010 gfx1011 gfx1012 gfx1013"},
    {"gfx10-3-generic", "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036"},
    {"gfx11-generic", "gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153"},
    {"gfx12-generic", "gfx1200 gfx1201"},
    {"gfx12-5-generic", "gfx1250 gfx1251"},
    {"pascal", "sm_60 sm_61"},
    {"volta", "sm_70"},
    {"turing", "sm_75"},
    {"ampere", "sm_80 sm_86"},
    {"ada", "sm_89"},
    {"hopper", "sm_90"},
    {"blackwell", "sm_100 sm_103 sm_120 sm_121"},
}};

bool generic_covers(std::string_view generic, const std::string& processor) {
  return std::ranges::count(members_of_vendor_family(generic), processor) != 0;
}

std::vector<std::string> features_of(const std::string& architecture) {
  std::vector<std::string> parts = base::split(architecture, ':');
  if (!parts.empty()) parts.erase(parts.begin());
  return parts;
}

std::string opposite(std::string feature) {
  if (!feature.empty()) feature.back() = feature.back() == '+' ? '-' : '+';
  return feature;
}

bool has_feature(const std::string& architecture, const std::string& feature) {
  return std::ranges::count(features_of(architecture), feature) != 0;
}

// Ranks code for a GPU, which prefers a higher number. Returns nothing if the GPU cannot run the code.
std::optional<unsigned> preference(const std::string& gpu, const Code& code) {
  if (const std::optional<Sm> own = parse_sm(gpu)) {
    const std::optional<Sm> built = parse_sm(code.architecture);
    if (!built || !nvidia_runs(own->number, *built, code.kind)) return std::nullopt;
    return built->number;
  }
  if (code.kind == CodeKind::spirv) return 0;
  for (const std::string& feature : features_of(code.architecture)) {
    if (has_feature(gpu, opposite(feature))) return std::nullopt;
  }
  const std::string processor = processor_of(code.architecture);
  if (processor == processor_of(gpu)) return 2;
  return generic_covers(processor, processor_of(gpu)) ? std::optional(1U) : std::nullopt;
}

// Returns the GPU's name with every combination of the features that the name leaves open.
std::vector<std::string> modes_of(const std::string& gpu) {
  std::vector<std::string> modes = {gpu};
  for (const std::string feature : {"sramecc", "xnack"}) {
    if (parse_sm(gpu) || gpu.find(feature) != std::string::npos) continue;
    for (const std::string& mode : std::exchange(modes, {})) {
      for (const char* sign : {"+", "-"}) modes.push_back(base::concat(mode, ":", feature, sign));
    }
  }
  return modes;
}

bool is_amd_gpu(const std::string& name) {
  const std::string processor = processor_of(name);
  if (!processor.starts_with("gfx") || processor.size() < 6 || processor.size() > 7 ||
      processor.find_first_not_of("0123456789abcdef", 3) != std::string::npos) {
    return false;
  }
  return std::ranges::all_of(features_of(name), [&](const std::string& feature) {
    const std::array<std::string_view, 4> known = {"sramecc+", "sramecc-", "xnack+", "xnack-"};
    return std::ranges::count(known, feature) != 0 && !has_feature(name, opposite(feature));
  });
}

}  // namespace

const char* name_of(CodeKind kind) {
  constexpr std::array kNames = {"cubin", "ptx", "lto", "hsaco", "spirv", "bitcode", "other"};
  return kNames[static_cast<size_t>(kind)];
}

Gpu::Gpu(std::string_view name) : name_(base::lower_case(base::trim(name))) {
  if (!parse_sm(name_) && !is_amd_gpu(name_))
    throw_error("'", name, "' is not a GPU's architecture; expected one such as sm_90, gfx942 or gfx90a:xnack-");
}

bool Gpu::can_run(const Code& code) const {
  return code.kind != CodeKind::other && preference(name_, code).has_value();
}

std::vector<size_t> Gpu::needs(std::span<const Code> codes) const {
  std::vector<size_t> needed;
  for (const std::string& mode : modes_of(name_)) {
    // PTX and SPIR-V compete with machine code, which is preferred. Every other kind has a purpose of its own, so the
    // best of each is kept.
    const auto role = [](CodeKind kind) {
      return kind == CodeKind::ptx ? CodeKind::cubin : kind == CodeKind::spirv ? CodeKind::hsaco : kind;
    };
    std::vector<std::optional<std::pair<bool, unsigned>>> ranks;
    std::array<std::optional<std::pair<bool, unsigned>>, static_cast<size_t>(CodeKind::other) + 1> best;
    for (const Code& code : codes) {
      const std::optional<unsigned> score = preference(mode, code);
      auto& rank = ranks.emplace_back();
      if (score) rank = {role(code.kind) == code.kind, *score};
      auto& best_in_role = best[static_cast<size_t>(role(code.kind))];
      best_in_role = std::max(best_in_role, rank);
    }
    for (size_t i = 0; i < codes.size(); ++i) {
      if (ranks[i] && ranks[i] == best[static_cast<size_t>(role(codes[i].kind))]) needed.push_back(i);
    }
  }
  return needed;
}

std::vector<Gpu> gpus_of(std::span<const GpuFamily> families) {
  std::vector<Gpu> all;
  for (const GpuFamily& family : families) {
    for (const Gpu& gpu : family.gpus) {
      if (std::ranges::count(all, gpu.name(), &Gpu::name) == 0) all.push_back(gpu);
    }
  }
  return all;
}

std::vector<std::string> members_of_vendor_family(std::string_view name) {
  for (const auto& [family, members] : kVendorFamilies) {
    if (family == name) return base::split(members, ' ');
  }
  return {};
}

bool is_nvidia_architecture(std::string_view name) { return parse_sm(name).has_value(); }

bool is_specialised(const Code& code) { return parse_sm(code.architecture).value_or(Sm()).variant != 0; }

std::vector<std::string> lookup_names(const std::string& architecture) {
  std::vector<std::string> names = {processor_of(architecture)};
  for (const std::string& feature : features_of(architecture)) {
    for (const std::string& name : std::exchange(names, {})) {
      names.push_back(base::concat(name, ":", feature));
      names.push_back(name);
    }
  }
  return names;
}

}  // namespace anyccl::release::fatbin
