#include "release/store/copy.hpp"

#include "release/artifact/name.hpp"
#include "release/artifact/unpack.hpp"
#include "release/fatbin/compare/shards.hpp"
#include "release/files/digest.hpp"
#include "release/store/locked_artifact.hpp"
#include "release/support/parallel.hpp"

namespace anyccl::release::store {
namespace {

Pushed copy_archive(Store& source, const StoredFile& file, WritableStore& store, const PushOptions& options,
                    Reporter& reporter) {
  Pushed result{file.name, file.size.value_or(0), Pushed::Outcome::uploaded};
  const std::optional<std::string> sha256 = source.checksum(file.name);
  LockedArtifact stored(store, artifact::ArtifactName::of_path(file.name).stem());
  if (options.overwrite || !stored.archive()) {
    std::optional<OpenFile> archive;
    std::unique_ptr<Upload> upload = sha256 && !stored.archive() ? store.prepare_copy(source, file) : nullptr;
    std::string digest = sha256.value_or("");
    if (!upload) {
      archive = source.open(file);
      artifact::expect_intact(*archive);
      digest = sha256_of(*archive);
      result.bytes = archive->size();
      reporter.advance(static_cast<int64_t>(result.bytes), 0);
      upload = store.prepare(file.name, *archive, digest, stored.archive().has_value());
    }
    if (stored.publish(file.name, *upload, digest, options.overwrite)) {
      reporter.note("copied " + file.name);
      return result;
    }
  }
  stored.repair();
  const StoredFile theirs = *stored.archive();
  const bool is_same = (sha256 && store.checksum(theirs.name) == sha256) ||
                       fatbin::expect_equivalent(source.open(file), store.open(theirs), options.trusts_shards) ==
                           fatbin::Equivalence::same_files;
  result.outcome = is_same ? Pushed::Outcome::already_there : Pushed::Outcome::same_host_code;
  return result;
}

}  // namespace

std::vector<Pushed> copy_archives(Store& source, const std::vector<StoredFile>& archives, WritableStore& store,
                                  const PushOptions& options, Reporter& reporter) {
  if (source.location() == store.location()) throw_error(store.location(), " cannot be copied to itself");
  const Inputs inputs(source.local_paths(archives));
  for (const std::string& path : store.local_paths(archives)) inputs.expect_none_in(path);
  const std::vector<StoredFile> listing = options.records.empty() ? std::vector<StoredFile>() : store.list({});
  for (const PushRecord& record : options.records) write_push_record(store, record, listing);
  std::vector<Pushed> results(archives.size());
  // As in a push, the generic archives go first, so that no GPU code is left beside host code that differs.
  for (const bool generic : {true, false}) {
    for_each_on_threads(archives.size(), options.connections, [&](size_t i) {
      if (artifact::ArtifactName::of_path(archives[i].name).is_generic() == generic)
        results[i] = copy_archive(source, archives[i], store, options, reporter);
    });
  }
  return results;
}

}  // namespace anyccl::release::store
