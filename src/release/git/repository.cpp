#include "release/git/repository.hpp"

#include <filesystem>

#include "release/support/error.hpp"
#include "release/support/secrets.hpp"

namespace anyccl::release::git {
namespace {

namespace fs = std::filesystem;

Captured capture_git(const base::Command& command, std::string_view input = {}) try {
  return capture(command, input);
} catch (const std::system_error& error) {
  throw_error(error.what(), error.code() == std::errc::no_such_file_or_directory ? "; install git" : "");
}

std::string without_line_end(std::string text) {
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

}  // namespace

base::Command git_command(const Names& arguments) {
  base::Command command{{"git"}, {{"GIT_OPTIONAL_LOCKS", "0"}, {"GIT_LITERAL_PATHSPECS", "1"}}, -1, -1, -1, {}};
  command.arguments.insert(command.arguments.end(), arguments.begin(), arguments.end());
  for (const char* name : {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"})
    command.environment[name] = std::nullopt;
  return command;
}

std::string run_git(const base::Command& command, std::string_view input) {
  Captured result = capture_git(command, input);
  if (result.wait_status == 0) return std::move(result.output);
  const std::string words = base::replace_all(std::string(base::trim(result.errors)), "\n", " ");
  throw_error("git ", words.empty() ? base::describe_end(result.wait_status) : "says: " + without_secrets(words));
}

std::string absolute_url(std::string url, std::string relative_to) {
  if (!url.starts_with("./") && !url.starts_with("../")) return url;
  if (relative_to.ends_with('/')) relative_to.pop_back();
  char separator = '/';
  for (; url.starts_with("./") || url.starts_with("../"); url.erase(0, url.find('/') + 1)) {
    const size_t last = relative_to.find_last_of("/:");
    if (url.starts_with("./") || last == std::string::npos) continue;
    separator = relative_to[last];
    relative_to.resize(last);
  }
  return relative_to + separator + url;
}

Repository::Repository(const std::string& folder) : top_(fs::absolute(folder.empty() ? "." : folder)) {
  if (!fs::is_directory(top_)) throw_error("there is no folder ", folder);
  git_folder_ = without_line_end(with_context(folder, [&] { return run({"rev-parse", "--absolute-git-dir"}); }));
  top_ = ask({"rev-parse", "--show-toplevel"}).value_or(git_folder_);
}

std::optional<Repository> Repository::at(const std::string& folder) try {
  Repository found(folder);
  if (fs::equivalent(found.top(), folder) || fs::equivalent(found.git_folder(), folder)) return found;
  return std::nullopt;
} catch (const ReleaseError&) {
  return std::nullopt;
}

base::Command Repository::command(const Names& arguments) const {
  base::Command command = git_command(arguments);
  command.arguments.insert(command.arguments.begin() + 1, {"-C", top_});
  return command;
}

std::string Repository::run(const Names& arguments, std::string_view input) const {
  return run_git(command(arguments), input);
}

std::optional<std::string> Repository::ask(const Names& arguments) const {
  Captured result = capture_git(command(arguments));
  if (result.wait_status != 0) return std::nullopt;
  return without_line_end(std::move(result.output));
}

std::optional<std::string> Repository::find_commit(const std::string& revision) const {
  // This takes two steps, because ^{commit} would become part of the search text in a revision such as :/text.
  const std::optional<std::string> object = ask({"rev-parse", "--quiet", "--verify", "--end-of-options", revision});
  if (!object || !is_hash(*object)) return std::nullopt;
  return ask({"rev-parse", "--quiet", "--verify", *object + "^{commit}"});
}

std::string Repository::resolve(const std::string& revision) const {
  if (const std::optional<std::string> id = find_commit(revision)) return *id;
  const bool is_shallow = ask({"rev-parse", "--is-shallow-repository"}) == "true";
  throw_error("'", revision, "' is no commit of ", top_,
              is_shallow ? ", a shallow clone; try git fetch --unshallow" : "");
}

std::vector<Commit> Repository::list(const Names& selection) const {
  Names arguments = {"rev-list", "--encoding=UTF-8", "--format=%H%x00%P%x00%ct%x00%an%x00%s"};
  arguments.insert(arguments.end(), selection.begin(), selection.end());
  arguments.emplace_back("--");
  std::vector<Commit> commits;
  for (const std::string& line : base::split(run(arguments), '\n')) {
    Names fields = base::split(line, '\0');
    if (fields.size() < 4) continue;  // This is rev-list's own heading line.
    fields.resize(5);
    Names parents = base::split(fields[1], ' ');
    std::erase(parents, "");
    commits.push_back(
        {fields[0], parents, base::parse_number<std::time_t>(fields[2]).value_or(0), fields[3], fields[4]});
  }
  return commits;
}

Repository::Submodule Repository::submodule(const std::string& commit, const std::string& path) const {
  const std::string all = ask({"config", "--null", "--blob", commit + ":.gitmodules", "--list"}).value_or("");
  std::map<std::string, std::string> settings;
  for (const std::string& entry : base::split(all, '\0'))
    settings[entry.substr(0, entry.find('\n'))] = entry.substr(entry.find('\n') + 1);
  constexpr std::string_view kLead = "submodule.";
  for (const auto& [key, value] : settings) {
    if (!key.starts_with(kLead) || !key.ends_with(".path") || value != path) continue;
    const std::string section = key.substr(0, key.rfind('.'));
    const auto url = settings.find(section + ".url");
    const std::string origin = ask({"config", "remote.origin.url"}).value_or(top_);
    return {section.substr(kLead.size()), url != settings.end() ? absolute_url(url->second, origin) : ""};
  }
  return {};
}

std::optional<Repository> Repository::submodule_clone(const std::string& commit, const std::string& path,
                                                      const Names& needed) const {
  Names places = {fs::path(top_) / path};
  if (const std::string name = submodule(commit, path).name; !name.empty())
    places.push_back(git_folder_ + "/modules/" + name);
  for (const std::string& place : places) {
    std::optional<Repository> clone = at(place);
    const auto is_there = [&](const std::string& id) { return clone->find_commit(id).has_value(); };
    if (clone && std::ranges::all_of(needed, is_there)) return clone;
  }
  return std::nullopt;
}

}  // namespace anyccl::release::git
