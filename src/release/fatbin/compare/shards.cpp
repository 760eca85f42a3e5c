#include "release/fatbin/compare/shards.hpp"

#include <map>

#include "release/artifact/checksum.hpp"
#include "release/artifact/name.hpp"
#include "release/artifact/unpack.hpp"
#include "release/fatbin/inventory.hpp"
#include "release/files/digest.hpp"
#include "release/files/folders.hpp"
#include "release/files/mapped_file.hpp"
#include "release/support/lists.hpp"

namespace anyccl::release::fatbin {
namespace {

namespace fs = std::filesystem;
using artifact::archive_extension;
using artifact::open_archive;
using artifact::TarMember;

constexpr size_t kHeadBytes = 64;

struct MemberSummary {
  bool operator==(const MemberSummary&) const = default;

  std::string content;  // A file's digest, or a link's target.
  bool is_executable = false;
  bool is_host_binary = false;
};

// Folders are left out, as tools differ in which ones they store.
std::map<std::string, MemberSummary> entries_of(const OpenFile& archive) {
  return with_context(archive.name(), [&] {
    std::map<std::string, MemberSummary> entries;
    artifact::TarReader reader(archive);
    while (const std::optional<TarMember> member = reader.next()) {
      if (member->kind == TarMember::Kind::symlink) entries[member->path] = {"-> " + member->target};
      if (member->kind == TarMember::Kind::hard_link) entries[member->path] = entries[member->target];
      if (member->kind != TarMember::Kind::file) continue;
      Digest digest;
      std::string head;
      reader.read([&](Bytes piece) {
        digest.add(piece);
        head += piece.substr(0, kHeadBytes - head.size());
      });
      entries[member->path] = {digest.hex(), member->is_executable, is_host_binary(member->path, head)};
    }
    return entries;
  });
}

// Lists both archives. A path that only one has gets an empty entry in the other's list.
auto paired_entries(const OpenFile& a, const OpenFile& b) {
  std::pair pair(entries_of(a), entries_of(b));
  for (const auto& [path, entry] : pair.first) pair.second.try_emplace(path);
  for (const auto& [path, entry] : pair.second) pair.first.try_emplace(path);
  return pair;
}

class Extracted {
 public:
  explicit Extracted(const OpenFile& archive) {
    artifact::Unpacker(scratch_.path(), artifact::UnpackMode::extract).add(archive);
    folder_ = fs::directory_iterator(scratch_.path())->path();
  }
  const fs::path& folder() const { return folder_; }

 private:
  ScratchFolder scratch_;
  fs::path folder_;
};

bool has_gpu_code(const fs::path& binary) {
  const MappedFile file(binary);
  // Embedded code is data of the host, and has been compared as that.
  return take_inventory(file.bytes(), &file).is_fat_binary();
}

std::string some_of(Names items) {
  constexpr size_t kMost = 5;
  if (items.size() > kMost) {
    const size_t more = items.size() - kMost;
    items.resize(kMost);
    items.push_back(base::concat("and ", more, " more"));
  }
  return base::join(items, "; ");
}

[[noreturn]] void throw_host_code_differs(const OpenFile& a, const OpenFile& b, const Names& differences) {
  throw_error("the host code of ", a.name(), " and ", b.name(), " differs (", some_of(differences),
              "). Build it once, in a generic stage, for all families");
}

void expect_same_binaries(const OpenFile& a, const OpenFile& b, const Extracted& first, const Extracted& second,
                          const Names& paths) {
  Names differences;
  Names doubts;
  for (const std::string& path : paths) {
    const HostCodeComparison result = compare_paths(first.folder() / path, second.folder() / path);
    for (const auto& [from, to] : {std::pair(&result.differences, &differences), std::pair(&result.doubts, &doubts)}) {
      for (const Difference& item : *from) to->push_back(base::concat(path, ": ", describe(item)));
    }
  }
  if (!differences.empty()) throw_host_code_differs(a, b, differences);
  if (!doubts.empty()) {
    throw_error("it cannot be decided whether ", a.name(), " and ", b.name(), " have the same host code (",
                some_of(doubts), "). If you know that they do, pass --trust-shards");
  }
}

}  // namespace

HostCodeComparison compare_builds(const std::string& a, const std::string& b) {
  std::optional<Extracted> first;
  std::optional<Extracted> second;
  if (!archive_extension(a).empty()) first.emplace(open_archive(a));
  if (!archive_extension(b).empty()) second.emplace(open_archive(b));
  return compare_paths(first ? first->folder().string() : a, second ? second->folder().string() : b);
}

Names host_binaries(const OpenFile& archive) {
  Names paths;
  for (const auto& [path, entry] : entries_of(archive)) {
    if (entry.is_host_binary) paths.push_back(path);
  }
  return paths;
}

void expect_same_host_code(const OpenFile& a, const OpenFile& b) {
  auto [mine, others] = paired_entries(a, b);
  Names binaries;
  Names unpaired;
  for (const auto& [path, entry] : mine) {
    if (entry.is_host_binary != others[path].is_host_binary) unpaired.push_back(path + " is in only one");
    if (entry.is_host_binary && entry != others[path]) binaries.push_back(path);
  }
  if (!unpaired.empty()) throw_host_code_differs(a, b, unpaired);
  if (!binaries.empty()) expect_same_binaries(a, b, Extracted(a), Extracted(b), binaries);
}

Equivalence expect_equivalent(const OpenFile& a, const OpenFile& b, bool trusts_shards) {
  auto [mine, others] = paired_entries(a, b);
  if (mine == others) return Equivalence::same_files;

  const bool may_be_shards = artifact::ArtifactName::of_path(a.name()).is_generic();
  Names binaries;
  Names differences;
  for (const auto& [path, entry] : mine) {
    const MemberSummary& other = others[path];
    if (entry == other || (may_be_shards && is_named_by_build_id(path))) continue;
    if (may_be_shards && entry.is_host_binary && other.is_host_binary && entry.is_executable == other.is_executable) {
      binaries.push_back(path);
    } else {
      differences.push_back(path + (entry.content.empty() || other.content.empty() ? " is in only one" : " differs"));
    }
  }
  if (differences.empty() && !binaries.empty()) {
    const Extracted first(a);
    const Extracted second(b);
    if (!trusts_shards) expect_same_binaries(a, b, first, second, binaries);
    for (const std::string& path : binaries) {
      if (has_gpu_code(first.folder() / path) || has_gpu_code(second.folder() / path))
        differences.push_back(path + " differs, and has GPU code in it");
    }
  }
  if (!differences.empty())
    throw_error(b.name(), " already exists with different content than ", a.name(), " (", some_of(differences), ")");
  return Equivalence::same_host_code;
}

}  // namespace anyccl::release::fatbin
