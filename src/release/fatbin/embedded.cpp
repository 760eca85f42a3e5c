#include "release/fatbin/embedded.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <string>

#include "release/binary/compression.hpp"
#include "release/fatbin/bundle.hpp"
#include "release/fatbin/code_object.hpp"
#include "release/fatbin/container.hpp"
#include "release/fatbin/offload_binary.hpp"

namespace anyccl::release::fatbin {
namespace {

using namespace std::string_view_literals;

// A false start can cost a pass over the rest of the file, so their number is limited.
constexpr size_t kMostFalseStarts = 1000;

struct EmbeddedForm {
  std::string_view start;
  size_t rare_byte;  // The index of the byte of `start` that is searched for.
  bool (*is_plausible)(Bytes);
  Unit (*read)(Bytes);
};

// Compilers contain the first lines of PTX as a template, so only a module with a kernel counts.
Unit read_ptx_with_kernel(Bytes bytes) {
  Unit unit = read_ptx(bytes);
  if (unit.bytes.find(".entry") == Bytes::npos) unit.codes.clear();
  return unit;
}

bool has_small_version(Bytes bytes) { return bytes.size() > 5 && bytes[4] >= 1 && bytes[4] <= 3 && bytes[5] == 0; }

bool is_compressed_code(Bytes bytes) try {
  Decompressor frame(Codec::zstd, bytes);
  const Bytes start = frame.next(kLongestPtxPreamble);
  return is_code_object(start) || is_ptx(start);
} catch (const ReleaseError&) {
  return false;
}

// cuBLASLt has cubins that are each a bare zstd frame. Only a cubin's sections tell sm_100a from sm_100, so the whole
// of it is expanded, within limits that real code stays far below.
Unit read_compressed_code(Bytes bytes) {
  constexpr uint64_t kLargestCode = uint64_t{1} << 30;
  constexpr uint64_t kLargestRatio = 1000;
  Decompressor frame(Codec::zstd, bytes);
  std::string expanded;
  for (Bytes piece; !(piece = frame.next(kLargestCode)).empty();) {
    if (frame.produced() > std::min(kLargestCode, kLargestRatio * frame.consumed()))
      throw_error("corrupt: compressed GPU code expands too far");
    expanded += piece;
  }
  Unit unit = is_code_object(expanded) ? read_code_object(expanded) : read_ptx(expanded);
  unit.bytes = bytes.substr(0, frame.consumed());
  unit.codes[0].size = unit.bytes.size();
  return unit;
}

constexpr std::array<EmbeddedForm, 7> kEmbeddedForms = {{
    {"\x50\xed\x55\xba\1\0\x10\0"sv, 1, has_small_version, [](Bytes bytes) { return read_container(bytes, nullptr); }},
    {kBundleMagic, 6, is_bundle, read_bundle},
    {"CCOB", 2, has_small_version, read_bundle},
    {kOffloadMagic, 3, has_small_version, read_offload_binaries},
    {"\177ELF", 0, is_code_object, read_code_object},
    {".version ", 1, is_ptx, read_ptx_with_kernel},
    {"\x28\xb5\x2f\xfd", 1, is_compressed_code, read_compressed_code},
}};

size_t find_start(Bytes bytes, const EmbeddedForm& form, size_t from) {
  for (size_t at = from + form.rare_byte; (at = bytes.find(form.start[form.rare_byte], at)) != Bytes::npos; ++at) {
    if (bytes.substr(at - form.rare_byte).starts_with(form.start)) return at - form.rare_byte;
  }
  return Bytes::npos;
}

std::optional<Unit> try_to_read(const EmbeddedForm& form, Bytes bytes) try {
  return form.read(bytes);
} catch (const ReleaseError&) {
  return std::nullopt;
}

}  // namespace

// Nothing points to embedded code in a way that can be followed, so this searches for the first bytes of each form.
// Those can occur by chance, and do occur in programs that handle GPU code, so a match counts only if the whole unit
// can be read from there. The search then goes on after the unit, since a container has cubins inside it.
void EmbeddedCodeFinder::search(Bytes bytes, std::string_view section) {
  std::array<size_t, kEmbeddedForms.size()> next{};
  for (size_t i = 0; i < next.size(); ++i) next[i] = find_start(bytes, kEmbeddedForms[i], 0);
  for (;;) {
    const auto form = static_cast<size_t>(std::ranges::min_element(next) - next.begin());
    if (next[form] == Bytes::npos) return;
    const bool is_plausible = kEmbeddedForms[form].is_plausible(bytes.substr(next[form]));
    std::optional<Unit> unit =
        is_plausible ? try_to_read(kEmbeddedForms[form], bytes.substr(next[form])) : std::nullopt;
    const size_t done = next[form] + (unit ? std::max<size_t>(unit->bytes.size(), 1) : 1);
    if (is_plausible && !unit && ++false_starts_ > kMostFalseStarts)
      throw_error("corrupt: over ", kMostFalseStarts, " places begin like GPU code, but cannot be read");
    if (unit && !unit->codes.empty()) {
      unit->role = Unit::Role::embedded;
      unit->embedded_in = section;
      found_.push_back(*std::move(unit));
    }
    for (size_t i = 0; i < next.size(); ++i) {
      if (next[i] < done) next[i] = find_start(bytes, kEmbeddedForms[i], done);
    }
  }
}

}  // namespace anyccl::release::fatbin
