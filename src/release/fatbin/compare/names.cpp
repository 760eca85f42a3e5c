#include "release/fatbin/compare/names.hpp"

#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "base/text.hpp"

namespace anyccl::release::fatbin {
namespace {

constexpr std::string_view kHex = "0123456789abcdef";
constexpr std::string_view kDigits = "0123456789";
constexpr size_t kShortestHash = 8;

// Says where a hash ends, given the marker that precedes it.
enum class HashExtent {
  hex,      // Clang writes a run of hex digits.
  mangled,  // nvcc's module id is the rest of a mangled name, whose length precedes the marker.
  counted,  // The id follows its length and an underscore.
  rest_of_name
};

constexpr std::array<std::pair<std::string_view, HashExtent>, 12> kMarkers = {{
    {"__hip_cuid_", HashExtent::hex},
    {"__hip_fatbin_", HashExtent::hex},
    {"__hip_gpubin_handle_", HashExtent::hex},
    {".intern.", HashExtent::hex},
    {".static.", HashExtent::hex},
    {"__intern__", HashExtent::hex},
    {"__static__", HashExtent::hex},
    {"_GLOBAL__N__", HashExtent::mangled},
    {"_INTERNAL_", HashExtent::mangled},
    {"__nv_static_", HashExtent::counted},
    {"__cudaRegisterLinkedBinary_", HashExtent::rest_of_name},
    {"__fatbinwrap_", HashExtent::rest_of_name},
}};

size_t run_of(std::string_view letters, std::string_view text) {
  return std::min(text.find_first_not_of(letters), text.size());
}

// Returns how many characters of `after` are the hash. If `before` ends with the length of the mangled name, that is
// removed, as it depends on the hash.
size_t hash_length(std::string& before, std::string_view marker, HashExtent extent, std::string_view after) {
  if (extent == HashExtent::counted) {
    const size_t digits = run_of(kDigits, after);
    const auto length = base::parse_number<size_t>(after.substr(0, digits));
    return length && *length < after.size() - digits ? digits + 1 + *length : 0;
  }
  if (run_of(kHex, after) < kShortestHash) return 0;
  if (extent == HashExtent::hex) return run_of(kHex, after);
  // A module id begins with eight hex digits and the length of its file's name.
  const std::string_view rest = after.substr(kShortestHash);
  if (!rest.starts_with('_') || run_of(kDigits, rest.substr(1)) == 0) return 0;
  const auto ends_name = [](unsigned char c) { return std::isalnum(c) == 0 && c != '_'; };
  const auto name_length = static_cast<size_t>(std::ranges::find_if(after, ends_name) - after.begin());
  const size_t digits = before.size() - (before.find_last_not_of(kDigits) + 1);
  const auto length = base::parse_number<size_t>(std::string_view(before).substr(before.size() - digits));
  if (extent == HashExtent::rest_of_name || !length || *length < marker.size()) return name_length;
  before.resize(before.size() - digits);
  return std::min(*length - marker.size(), name_length);
}

}  // namespace

bool may_hold_hash(std::string_view text) {
  return std::ranges::any_of(kMarkers, [&](const auto& marker) {
    return !text.empty() && memmem(text.data(), text.size(), marker.first.data(), marker.first.size()) != nullptr;
  });
}

std::string without_hashes(std::string_view text) {
  if (!may_hold_hash(text)) return std::string(text);
  std::string result;
  while (!text.empty()) {
    const auto* marker =
        std::ranges::find_if(kMarkers, [&](const auto& known) { return text.starts_with(known.first); });
    const size_t length = marker == kMarkers.end()
                              ? 0
                              : hash_length(result, marker->first, marker->second, text.substr(marker->first.size()));
    if (length == 0) {
      result += text[0];
      text.remove_prefix(1);
    } else {
      result.append(marker->first).push_back('#');
      text.remove_prefix(marker->first.size() + length);
    }
  }
  return result;
}

std::string demangled(std::string_view symbol) {
  // The demangler's time and stack grow quickly with a name's length.
  constexpr size_t kLongest = 400;
  std::string name(symbol);
  if (!name.starts_with("_Z") || name.size() > kLongest) return name;
  const std::unique_ptr<char, void (*)(void*)> plain(abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr),
                                                     std::free);
  return plain ? plain.get() : name;
}

}  // namespace anyccl::release::fatbin
