#include "release/git/lfs.hpp"

#include <fcntl.h>

#include <filesystem>

#include "base/error.hpp"
#include "release/files/digest.hpp"
#include "release/process/capture.hpp"
#include "release/support/secrets.hpp"

namespace anyccl::release::git {

std::optional<LfsPointer> LfsPointer::parse(Bytes content) {
  if (content.size() > kMostBytes || !content.starts_with("version https://git-lfs.github.com/spec/v1")) return {};
  constexpr Bytes kLead = "\noid sha256:";
  const size_t lead = content.find(kLead);
  const Bytes id = lead != Bytes::npos ? content.substr(lead + kLead.size(), 64) : "";
  if (id.size() != 64 || !is_hash(id) || content.find("\nsize ") == Bytes::npos) return {};
  return LfsPointer{std::string(content), std::string(id)};
}

std::string find_lfs_content(const Repository& repository, const LfsPointer& pointer, const std::string& name,
                             const std::string& spare) {
  const auto has_it = [&](const std::string& path) {
    return std::filesystem::is_regular_file(path) && sha256_of(OpenFile(path)) == pointer.sha256;
  };
  const std::string common = repository.ask({"rev-parse", "--git-common-dir"}).value_or(repository.git_folder());
  std::string stored = std::filesystem::path(repository.top()) / common / "lfs/objects" / pointer.sha256.substr(0, 2) /
                       pointer.sha256.substr(2, 2) / pointer.sha256;
  if (has_it(stored)) return stored;

  const base::Descriptor file(open(spare.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!file) base::throw_errno("cannot write ", spare);
  base::Command smudge = repository.command({"lfs", "smudge", "--", name});
  smudge.environment["GIT_LFS_SKIP_SMUDGE"] = std::nullopt;
  smudge.output = file.get();
  const Captured result = capture(smudge, pointer.text);
  if (has_it(spare)) return spare;
  const Names lines = base::split(base::trim(result.errors), '\n');
  const auto reason =
      std::ranges::find_if(lines, [](const std::string& line) { return !line.starts_with("Downloading"); });
  throw_error("it is in Git LFS, and its content is not in this clone; run `git lfs fetch`, or exclude it",
              reason == lines.end() || reason->empty() ? "" : " (" + without_secrets(*reason) + ")");
}

}  // namespace anyccl::release::git
