#include "release/snapshot/distance.hpp"

namespace anyccl::release::snapshot {

std::optional<Distance> distance_from_head(const Layout& layout, const SnapshotStage& stage) {
  if (!layout.repository || stage.record.commit == kUnknown) return std::nullopt;
  const std::optional<std::string> commit = layout.repository->find_commit(stage.record.commit);
  const std::optional<std::string> head = layout.repository->find_commit("HEAD");
  if (!commit || !head) return std::nullopt;
  const auto count = [&](const std::string& range, const Names& paths = {}) {
    base::Command command = layout.clone().command({"rev-list", "--count", range, "--"});
    command.arguments.insert(command.arguments.end(), paths.begin(), paths.end());
    command.environment["GIT_LITERAL_PATHSPECS"] = std::nullopt;
    return base::parse_number<size_t>(git::run_git(command)).value_or(0);
  };
  Names source = {":(top,literal)" + stage.record.source};
  if (layout.root_path && below(stage.record.source, *layout.root_path))
    source.push_back(":(top,literal,exclude)" + *layout.root_path);
  return Distance{count(*commit + ".." + *head), count(*commit + ".." + *head, source), count(*head + ".." + *commit)};
}

}  // namespace anyccl::release::snapshot
