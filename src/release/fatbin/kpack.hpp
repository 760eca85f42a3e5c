// Reads and writes ROCm's .kpack archives, version 1, and the marker in a binary that leads the runtime to them.
#pragma once

#include <map>
#include <optional>

#include "base/files.hpp"
#include "release/binary/compression.hpp"
#include "release/fatbin/code.hpp"

namespace anyccl::release::fatbin {

enum class KpackScheme { none, zstd };

class Kpack {
 public:
  static bool has_magic(Bytes file) { return file.starts_with("KPAK"); }

  explicit Kpack(Bytes file);

  const std::vector<std::string>& architectures() const { return architectures_; }
  // Maps each key to its codes. A code's `offset` is its ordinal, and its `size` is that after decompression.
  const std::map<std::string, std::vector<Code>>& contents() const { return contents_; }
  const Code* find(const std::string& key, const std::string& architecture) const;

  // Returns the code as it is stored, which is a zstd frame or the code object itself.
  Bytes stored(const Code& code) const { return blobs_[code.offset]; }
  KpackScheme scheme() const { return scheme_; }

 private:
  KpackScheme scheme_ = KpackScheme::none;
  std::vector<std::string> architectures_;
  std::map<std::string, std::vector<Code>> contents_;
  std::vector<Bytes> blobs_;
};

// Writes the archive of one architecture.
class KpackWriter {
 public:
  KpackWriter(const std::string& path, std::string group, std::string architecture, KpackScheme scheme);

  // `write` must pass the code object to the sink in its stored form.
  void add(const std::string& key, const std::string& prefix, uint64_t original_size,
           const std::function<void(const Sink&)>& write);
  void finish();

 private:
  struct Entry {
    std::string key;
    std::string prefix;
    uint64_t original_size;
    uint64_t offset;
    uint64_t size;
  };

  base::NewFile file_;
  std::string group_;
  std::string architecture_;
  KpackScheme scheme_;
  std::vector<Entry> entries_;
};

struct Marker {
  static constexpr std::string_view kArchitecture = "@GFXARCH@";

  std::vector<std::string> search_paths;  // Relative to the binary's folder.
  std::string kernel_name;

  static Marker decode(Bytes bytes);
  std::string encode() const;
  std::string key(uint64_t index) const { return kernel_name + "#" + std::to_string(index); }
};

}  // namespace anyccl::release::fatbin
