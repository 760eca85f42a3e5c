#include "release/topology/test_table.hpp"

#include "base/text.hpp"

namespace anyccl::release::topology {
namespace {

using base::concat;

// A key holds either one value for all platforms, or a table with a value for each. This finds the table and key of one
// platform's value.
struct PlatformValue {
  PlatformValue(const TomlTable& job, const std::string& name, const std::string& platform)
      : table(job.has_table(name) ? job.table(name) : job), key(job.has_table(name) ? platform : name) {}

  TomlTable table;
  std::string key;
};

TestJob read_job(const TomlTable& table) {
  constexpr int64_t kMostShards = 256;  // A matrix of GitHub Actions can have no more jobs than this.
  Names keys = {"job_name", "total_shards", "total_shards_dict", "include_family", "exclude_family", "multi_gpu"};
  for (const std::string& key : keys) {
    if (table.has_table(key)) table.table(key).expect_keys(kPlatforms);
  }
  add_new(keys, {"platform", "extra"});
  table.expect_keys(keys);

  TestJob job{{table.name(), table}, {}, {}};
  for (const std::string& platform : table.has("platform") ? table.text_or_list("platform") : kPlatforms) {
    if (!has(kPlatforms, platform))
      table.report(Severity::error, concat("platform has '", platform, "'; expected linux or windows"), "platform",
                   platform);
    const auto list = [&](const char* key) {
      const PlatformValue setting(table, key, platform);
      return setting.table.list(setting.key);
    };
    const PlatformValue name(table, "job_name", platform);
    const PlatformValue shards(table, table.has("total_shards") ? "total_shards" : "total_shards_dict", platform);
    TestJob::OnPlatform& there = job.platforms[platform];
    there = {name.table.text(name.key).value_or(job.name), shards.table.number(shards.key).value_or(1),
             list("include_family"), list("exclude_family"), std::nullopt};
    if (table.has("multi_gpu")) there.multi_gpu = list("multi_gpu");
    if (there.shards < 1 || there.shards > kMostShards)
      shards.table.report(Severity::error, concat("the number of shards must be from 1 to ", kMostShards), shards.key);
  }
  const TomlTable extra = table.table("extra");
  for (const std::string& key : extra.keys()) job.extra[key] = extra.text(key).value_or("");
  return job;
}

CiFamily::OnPlatform machines_of(const std::string& family, const std::string& platform, const FamilyTable& families) {
  const CiFamily* row = find_named(families.ci, family);
  return row != nullptr && row->platforms.contains(platform) ? row->platforms.at(platform) : CiFamily::OnPlatform();
}

bool matches(const Names& list, const std::string& family, const std::string& platform, const FamilyTable& families) {
  const Names targets = machines_of(family, platform, families).test_targets;
  return has(list, family) || std::ranges::find_first_of(list, targets) != list.end();
}

void check_list(const TestJob& job, const std::string& key, const Names& list, const std::string& platform,
                const FamilyTable& families) {
  const Names tested = families.built_for(Event::schedule, platform);
  const Names known = names_of(families.families);
  const PlatformValue setting(job.source, key, platform);
  for (const std::string& item : list) {
    const auto is_hit = [&](const std::string& family) {
      return key == "multi_gpu" ? family == item : matches({item}, family, platform, families);
    };
    if (std::ranges::any_of(tested, is_hit) || (families.ci.empty() && has(known, item))) continue;
    if (!has(known, item)) {
      setting.table.report(Severity::error, concat("'", item, "' matches no family", suggest(item, known)), setting.key,
                           item);
      continue;
    }
    const Names targets = families.targets_of({item});
    Names related = tested;
    std::erase_if(related, [&](const std::string& family) {
      const Names others = families.targets_of({family});
      return std::ranges::find_first_of(targets, others) == targets.end();
    });
    setting.table.report(Severity::warning,
                         concat("'", item, "' matches no family that CI tests on ", platform,
                                related.empty() ? "" : ", which calls those GPUs " + base::join(related, ", ")),
                         setting.key, item);
  }
}

}  // namespace

std::vector<TestJob> read_test_table(const std::string& path, Findings& findings) {
  const TomlTable root = TomlTable::read(path, findings);
  root.expect_version(1);
  root.expect_keys({"version", "jobs"});
  std::vector<TestJob> jobs;
  for (const TomlTable& table : root.table("jobs").tables()) jobs.push_back(read_job(table));
  if (jobs.empty()) root.report(Severity::error, "it has no table [jobs.NAME]");
  return jobs;
}

void check_test_table(const std::vector<TestJob>& jobs, const FamilyTable& families) {
  if (families.families.empty()) return;
  for (const TestJob& job : jobs) {
    for (const auto& [platform, there] : job.platforms) {
      check_list(job, "include_family", there.include_family, platform, families);
      check_list(job, "exclude_family", there.exclude_family, platform, families);
      check_list(job, "multi_gpu", there.multi_gpu.value_or(Names()), platform, families);
    }
  }
}

bool runs_on(const TestJob& job, const std::string& platform, const std::string& family, const FamilyTable& families) {
  if (!job.platforms.contains(platform)) return false;
  const TestJob::OnPlatform& there = job.platforms.at(platform);
  return (there.include_family.empty() || matches(there.include_family, family, platform, families)) &&
         !matches(there.exclude_family, family, platform, families) &&
         (!there.multi_gpu || (has(*there.multi_gpu, family) && machines_of(family, platform, families).multi_gpu));
}

}  // namespace anyccl::release::topology
