#include "release/store/push.hpp"

#include "release/artifact/checksum.hpp"
#include "release/artifact/name.hpp"
#include "release/artifact/unpack.hpp"
#include "release/fatbin/compare/shards.hpp"
#include "release/files/digest.hpp"
#include "release/store/locked_artifact.hpp"
#include "release/support/parallel.hpp"

namespace anyccl::release::store {
namespace {

using artifact::ArtifactName;
using Outcome = Pushed::Outcome;

struct PushItem {
  std::string path;
  ArtifactName name;
  std::string sha256;
  Pushed result;
  bool overwrites = false;
  bool needs_repair = false;
};

class Pusher {
 public:
  Pusher(WritableStore& store, const PushOptions& options, Reporter& reporter)
      : store_(store), options_(options), reporter_(reporter) {}

  std::vector<Pushed> run(const Names& archives) {
    for (const std::string& path : archives) {
      const ArtifactName name = ArtifactName::of_path(path);
      if (name.extension.empty()) throw_error(path, " is neither a .tar.zst nor a .tar.xz");
      items_.push_back({path, name, "", {name.stem() + name.extension}});
    }
    inputs_ = Inputs(archives);
    listing_ = store_.list({});
    // For one name, the zstd archive comes first, because that is the one that readers take.
    std::ranges::sort(listing_, std::greater(), &StoredFile::name);
    for (const StoredFile& file : listing_) {
      const std::optional<ArtifactName> name = ArtifactName::parse(file.name);
      if (name && !name->extension.empty()) stored_.emplace_back(*name, file);
    }
    for_each_in_parallel(items_.size(), [&](size_t i) { decide(i); });
    for (const PushItem& item : items_) {
      if (item.result.outcome == Outcome::uploaded) reporter_.advance(static_cast<int64_t>(item.result.bytes), 0);
    }
    for (const PushRecord& record : options_.records) write_push_record(store_, record, listing_);
    // Upload the generic archives first, because another job may be pushing the same ones right now. If the two turn
    // out to differ, none of our GPU code must be left beside that job's host code.
    for (const bool generic : {true, false}) {
      for_each_on_threads(items_.size(), options_.connections, [&](size_t i) {
        PushItem& item = items_[i];
        if (item.name.is_generic() != generic) return;
        if (item.result.outcome == Outcome::uploaded) return upload(item);
        if (item.needs_repair) LockedArtifact(store_, item.name.stem()).repair();
      });
    }
    std::vector<Pushed> results;
    std::ranges::transform(items_, std::back_inserter(results), &PushItem::result);
    return results;
  }

 private:
  Outcome judge(const OpenFile& ours, const OpenFile& theirs) const {
    const bool is_same =
        fatbin::expect_equivalent(ours, theirs, options_.trusts_shards) == fatbin::Equivalence::same_files;
    return is_same ? Outcome::already_there : Outcome::same_host_code;
  }

  Outcome compare_with_stored(const StoredFile& stored, const PushItem& item) {
    const bool is_same_archive = store_.checksum(stored.name) == item.sha256;
    return is_same_archive ? Outcome::already_there : judge(OpenFile(item.path), store_.open(stored));
  }

  // An archive that is pushed from the store's own folder is never replaced or removed.
  bool is_stored_as_input(const std::string& stem) const {
    return std::ranges::any_of(stored_, [&](const auto& stored) {
      if (stored.first.stem() != stem) return false;
      return std::ranges::any_of(store_.local_paths({stored.second}),
                                 [&](const std::string& path) { return inputs_.are_in(path); });
    });
  }

  void decide(size_t index) {
    PushItem& item = items_[index];
    const OpenFile archive(item.path);
    const std::optional<std::string> recorded = artifact::read_checksum(item.path);
    if (recorded) artifact::verify_checksum(archive, *recorded);
    item.sha256 = recorded ? *recorded : sha256_of(archive);
    if (!has(options_.just_packed, item.path)) artifact::expect_intact(archive);
    item.result.bytes = archive.size();
    item.overwrites = options_.overwrite && !is_stored_as_input(item.name.stem());
    for (size_t i = 0; i < index; ++i) {
      if (items_[i].name.stem() != item.name.stem()) continue;
      item.result.outcome = judge(archive, OpenFile(items_[i].path));
      return;
    }
    for (const auto& [name, file] : stored_) {
      if (name.stem() != item.name.stem() || item.overwrites) continue;
      item.result.outcome = compare_with_stored(file, item);
      item.needs_repair = LockedArtifact::is_unfinished(listing_, name.stem());
      return;
    }
    if (!options_.trusts_shards) compare_with_siblings(index, archive);
  }

  struct Sibling {
    ArtifactName name;
    std::function<OpenFile()> open;
  };

  // Returns the archives of the same component for other families: those that stay in the store, and those earlier in
  // this push.
  std::vector<Sibling> siblings_of(size_t index) {
    const ArtifactName& own = items_[index].name;
    std::vector<Sibling> siblings;
    siblings.reserve(index + stored_.size());
    for (size_t i = 0; i < index; ++i)
      siblings.push_back({items_[i].name, [this, i] { return OpenFile(items_[i].path); }});
    for (const auto& [name, file] : stored_) {
      const auto replaces = [stem = name.stem()](const PushItem& item) { return item.name.stem() == stem; };
      if (!options_.overwrite || std::ranges::none_of(items_, replaces))
        siblings.push_back({name, [this, stored = file] { return store_.open(stored); }});
    }
    std::erase_if(siblings, [&](const Sibling& other) {
      return other.name.group() != own.group() || other.name.family == own.family;
    });
    return siblings;
  }

  void compare_with_siblings(size_t index, const OpenFile& archive) {
    const ArtifactName& own = items_[index].name;
    const std::vector<Sibling> siblings = siblings_of(index);
    const Names binaries = siblings.empty() ? Names() : fatbin::host_binaries(archive);
    if (binaries.empty()) return;
    if (own.is_generic()) compare_with_predecessor(own, archive, siblings);
    // The families' archives already agree with each other, so comparing with one of them is enough.
    bool has_seen_a_family = false;
    for (const auto& [name, open] : siblings) {
      if (has_seen_a_family && !name.is_generic()) continue;
      const OpenFile sibling = open();
      const Names theirs = fatbin::host_binaries(sibling);
      has_seen_a_family = has_seen_a_family || (!name.is_generic() && (own.is_generic() || !theirs.empty()));
      if (!own.is_generic() && !name.is_generic()) {
        if (!theirs.empty()) fatbin::expect_same_host_code(archive, sibling);
      } else if (const auto both = std::ranges::find_first_of(binaries, theirs); both != binaries.end()) {
        throw_error(archive.name(), " and ", sibling.name(), " both have ", *both,
                    ": one shard was split, and the other was not");
      }
    }
  }

  // GPU code that stays in the store was built with the host code that is about to be overwritten, so the new host code
  // must be the same.
  void compare_with_predecessor(const ArtifactName& own, const OpenFile& archive,
                                const std::vector<Sibling>& siblings) {
    const auto stays = std::ranges::find_if(siblings, [&](const Sibling& sibling) {
      return std::ranges::none_of(items_,
                                  [&](const PushItem& item) { return item.name.stem() == sibling.name.stem(); });
    });
    for (const auto& stored : stored_) {
      if (stays == siblings.end() || stored.first.stem() != own.stem()) continue;
      with_context(stays->name.stem() + " stays in the store (if it is to be rebuilt too, pass --trust-shards)",
                   [&] { fatbin::expect_same_host_code(archive, store_.open(stored.second)); });
    }
  }

  void upload(PushItem& item) {
    const std::string& name = item.result.name;
    LockedArtifact stored(store_, item.name.stem());
    // Another job may have pushed the artifact since the store was listed.
    if (item.overwrites || !stored.archive()) {
      const OpenFile archive(item.path);
      const std::unique_ptr<Upload> upload = store_.prepare(name, archive, item.sha256, stored.archive().has_value());
      if (stored.publish(name, *upload, item.sha256, item.overwrites)) return reporter_.note("pushed " + name);
    }
    stored.repair();
    item.result.outcome = compare_with_stored(*stored.archive(), item);
  }

  WritableStore& store_;
  const PushOptions& options_;
  Reporter& reporter_;
  std::vector<PushItem> items_;
  Inputs inputs_;
  std::vector<StoredFile> listing_;
  std::vector<std::pair<ArtifactName, StoredFile>> stored_;
};

}  // namespace

std::vector<Pushed> push_archives(WritableStore& store, const Names& archives, const PushOptions& options,
                                  Reporter& reporter) {
  return Pusher(store, options, reporter).run(archives);
}

}  // namespace anyccl::release::store
