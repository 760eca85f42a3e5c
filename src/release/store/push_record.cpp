#include "release/store/push_record.hpp"

#include <nlohmann/json.hpp>
#include <set>

#include "release/artifact/name.hpp"
#include "release/files/digest.hpp"
#include "release/store/github_api.hpp"
#include "release/support/parallel.hpp"
#include "release/support/percent.hpp"
#include "release/support/regex.hpp"

namespace anyccl::release::store {
namespace {

constexpr int kPushRecordVersion = 1;

PushRecord parse_push_record(const std::string& text) {
  const nlohmann::json object = nlohmann::json::parse(text, nullptr, false);
  const auto expect = [](bool holds) {
    if (!holds) throw_error("it is damaged; push its stage again, or remove it");
  };
  expect(member_of(object, "version").is_number_integer());
  if (object["version"] > kPushRecordVersion)
    throw_error("it has version ", object["version"].dump(), ", which needs a newer anyccl");
  const auto list = [&](const char* key) {
    const nlohmann::json& items = member_of(object, key);
    expect(items.is_array() &&
           std::all_of(items.begin(), items.end(), [](const auto& item) { return item.is_string(); }));
    return items.get<Names>();
  };
  PushRecord record{text_of(object, "stage"), list("archives"), list("absent")};
  for (const std::string& stem : record.archives) expect(artifact::ArtifactName::parse(stem).has_value());
  return record;
}

// A damaged record has none, since pushing again is how it is mended.
Names recorded_archives(Store& store, const std::string& file_name) {
  const nlohmann::json object = nlohmann::json::parse(store.read(file_name).value_or(""), nullptr, false);
  Names stems;
  for (const nlohmann::json& item : member_of(object, "archives")) {
    if (item.is_string()) stems.push_back(item);
  }
  return stems;
}

}  // namespace

std::string PushRecord::file_name() const {
  std::set<std::string> families;
  for (const std::string& stem : archives) families.insert(stem.substr(stem.rfind('_') + 1));
  const std::string digest = sha256_of(base::join({families.begin(), families.end()}, " "));
  return base::concat("stage-", percent_encode(stage), "-", digest.substr(0, 12), ".json");
}

PushRecord record_of(const topology::Topology& topology, const topology::BuildStage& stage, const Names& stems,
                     const Names& excluded) {
  const topology::NameSet produced = topology.produced(stage);
  topology::NameSet absent = produced;
  PushRecord record{stage.name, {}, {}};
  for (const std::string& stem : stems) {
    const std::string name = artifact::ArtifactName::of_path(stem).name;
    if (produced.contains(name)) record.archives.push_back(stem);
    absent.erase(name);
  }
  for (const std::string& name : excluded) absent.erase(name);
  record.absent.assign(absent.begin(), absent.end());
  return record;
}

void write_push_record(WritableStore& store, PushRecord record, const std::vector<StoredFile>& files) {
  const std::string file_name = record.file_name();
  for (const std::string& stem :
       find_named(files, file_name) != nullptr ? recorded_archives(store, file_name) : Names()) {
    const auto name = artifact::ArtifactName::parse(stem);
    const auto is_stored = [&](const char* extension) { return find_named(files, stem + extension) != nullptr; };
    if (!name || !(is_stored(artifact::kZstdExtension) || is_stored(artifact::kXzExtension))) continue;
    record.archives.push_back(stem);
    std::erase(record.absent, name->name);
  }
  std::ranges::sort(record.archives);
  record.archives.erase(std::ranges::unique(record.archives).begin(), record.archives.end());
  const nlohmann::json object = {{"version", kPushRecordVersion},
                                 {"stage", record.stage},
                                 {"archives", record.archives},
                                 {"absent", record.absent}};
  store.prepare_text(file_name, object.dump(1) + "\n")->commit(true);
}

std::vector<PushRecord> read_push_records(Store& store, const std::vector<StoredFile>& files) {
  static const Regex record_name(R"(^stage-.+-[0-9a-f]{12}\.json$)");
  Names names;
  for (const StoredFile& file : files) {
    if (record_name.is_found_in(file.name)) add_new(names, {file.name});
  }
  std::ranges::sort(names);
  std::vector<PushRecord> records(names.size());
  for_each_on_threads(names.size(), 8, [&](size_t i) {
    if (const std::optional<std::string> text = store.read(names[i]))
      records[i] = with_context(names[i], [&] { return parse_push_record(*text); });
  });
  return records;
}

}  // namespace anyccl::release::store
