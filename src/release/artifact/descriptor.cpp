#include "release/artifact/descriptor.hpp"

#include <map>
#include <set>

#include "release/artifact/folder.hpp"
#include "release/artifact/name.hpp"
#include "release/input/toml_table.hpp"
#include "release/support/error.hpp"
#include "release/support/regex.hpp"

namespace anyccl::release::artifact {
namespace {

namespace fs = std::filesystem;
using base::concat;

// A pattern that the descriptor's author wrote, as opposed to a default one.
struct WrittenPattern {
  const char* key;
  std::string glob;
  FileLocation place;
};

// Explains the mistakes that make a glob match nothing, or returns an empty string.
const char* fault_of(const std::string& glob) {
  if (glob.starts_with('/') || glob.starts_with("./") || glob.starts_with("../"))
    return "; a pattern begins with a name inside the prefix";
  if (glob.find_first_of("{[\\") != std::string::npos) return "; only *, ? and ** are wildcards";
  return "";
}

// Returns whether any of the sorted `paths` lies below `folder`.
bool holds_more(const Names& paths, const std::string& folder) {
  const auto next = std::ranges::lower_bound(paths, folder + "/");
  return next != paths.end() && next->starts_with(folder + "/");
}

struct PrefixRule {
  bool matches(const std::string& path) const {
    return forced.is_found_in(path) || ((!included || included->is_found_in(path)) && !excluded.is_found_in(path));
  }

  std::string prefix;
  Regex forced;
  std::optional<Regex> included;  // If there is no pattern, every file is included.
  Regex excluded;
  bool is_optional;
  std::vector<WrittenPattern> written;
};

struct ComponentRules {
  std::string name;
  Names default_patterns;
  Names extends = {};  // It does not take the files that these components have taken.
  std::vector<PrefixRule> rules = {};
};

std::vector<ComponentRules> standard_components() {
  return {{"lib", {"**/*.dll", "**/*.dylib", "**/*.dylib.*", "**/*.so", "**/*.so.*"}},
          {"run", {}, {"lib"}},
          {"dbg", {".build-id/**/*.debug"}, {"run"}},
          {"dev",
           {"**/*.a", "**/*.lib", "**/cmake/**", "**/include/**", "**/share/modulefiles/**", "**/pkgconfig/**"},
           {"dbg"}},
          {"doc", {"**/share/doc/**"}, {"dev"}},
          {"test", {}, {"doc"}}};
}

PrefixRule read_rule(const TomlTable& table, const ComponentRules& component, const DescriptorRequest& request) {
  table.expect_keys({"include", "exclude", "force_include", "default_patterns", "optional"});
  const FileLocation place = table.place();
  const Names prefix = parse_manifest(table.name(), concat(place.file, ":", place.line));
  if (prefix.size() != 1) throw_error(place.file, ":", place.line, ": '", table.name(), "' is no prefix");
  Names forced = table.text_or_list("force_include");
  const std::string kpack = concat(".kpack/", request.name, "_", component.name);
  add_new(forced, {kpack + ".kpm", kpack + "_*.kpack"});
  Names included = table.text_or_list("include");
  if (table.flag("default_patterns").value_or(true)) add_new(included, component.default_patterns);
  std::optional<bool> is_optional = table.flag_if_so("optional");
  if (!is_optional) {
    const auto is_here = [&](const std::string& system) { return base::lower_case(system) == request.platform; };
    is_optional = std::ranges::any_of(table.text_or_list("optional"), is_here);
  }
  std::vector<WrittenPattern> written;
  for (const char* key : {"include", "force_include", "exclude"}) {
    for (const std::string& glob : table.text_or_list(key)) written.push_back({key, glob, table.place(key, glob)});
  }
  return {prefix[0],
          Regex::of_globs(forced),
          included.empty() ? std::nullopt : std::optional(Regex::of_globs(included)),
          Regex::of_globs(table.text_or_list("exclude")),
          *is_optional,
          written};
}

class DescriptorScanner {
 public:
  DescriptorScanner(const DescriptorRequest& request, Reporter& reporter) : request_(request), reporter_(reporter) {
    Findings findings;
    const TomlTable root = TomlTable::read(request.descriptor, findings);
    root.expect_keys({"options", "components"});
    root.table("options").expect_keys({"unmatched_include", "unmatched_exclude"});
    const std::vector<TomlTable> tables = root.table("components").tables();
    for (const TomlTable& table : tables) {
      declared_.push_back(table.name());
      if (find_named(components_, table.name()) == nullptr) components_.push_back({table.name(), {}});
    }
    for (const TomlTable& table : tables) read_component(table);
    if (tables.empty() && !request.lists_absent_prefixes) root.report(Severity::error, "it has no components");
    throw_on_findings(findings, Severity::error);
    for (const TomlTable& table : tables) warn_if_misspelt(table);
  }

  std::vector<Fileset> filesets() {
    std::vector<Fileset> result;
    for (const std::string& component : request_.components.empty() ? declared_ : request_.components) {
      if (find_named(components_, component) == nullptr)
        throw_error(request_.descriptor, " has no component '", component, "'",
                    suggest(component, names_of(components_)));
      Fileset& fileset = result.emplace_back(scan(component).fileset);
      fileset.name = concat(request_.name, "_", component, "_", request_.family);
      if (!ArtifactName::parse(fileset.name))
        throw_error("'", fileset.name, "' cannot name an artifact: its three parts cannot be empty, or hold _ or /");
    }
    if (listings_.empty() && !warned_.empty() && !request_.lists_absent_prefixes)
      throw_error("none of the prefixes of ", request_.descriptor, " exists in ", request_.root,
                  "; is that the build folder?");
    return result;
  }

 private:
  struct Scanned {
    Fileset fileset;
    // Maps each path that this component, or one that it extends, has taken to the prefix that it came from.
    std::map<std::string, std::string> taken;
  };

  void read_component(const TomlTable& table) {
    ComponentRules& component = *std::ranges::find(components_, table.name(), &ComponentRules::name);
    if (table.has("extends")) component.extends = table.text_or_list("extends");
    for (const std::string& other : component.extends) {
      if (find_named(components_, other) == nullptr)
        table.report(Severity::error, concat("it extends '", other, "', which is no component"), "extends", other);
    }
    for (const std::string& key : table.keys()) {
      if (table.has_table(key)) {
        component.rules.push_back(read_rule(table.table(key), component, request_));
        add_new(prefixes_, {component.rules.back().prefix});
      } else if (key != "extends") {
        table.report(Severity::error, concat("unknown key '", key, "'; expected extends, or a table for a prefix"),
                     key);
      }
    }
  }

  // A component of one's own is allowed, so its name counts as a mistake only with a second sign of one.
  void warn_if_misspelt(const TomlTable& table) const {
    if (has(kComponents, table.name()) || table.has("extends")) return;
    const std::string hint = suggest(table.name(), kComponents);
    const auto takes_all = [](const PrefixRule& rule) { return !rule.included; };
    const bool is_unlimited = std::ranges::any_of(find_named(components_, table.name())->rules, takes_all);
    if (hint.empty() && !is_unlimited) return;
    reporter_.warn(concat(location_prefix(table.place()), "'", table.name(), "' is no standard component",
                          is_unlimited ? " and has no pattern, so it takes every file" : "", hint));
  }

  void warn_of_idle_patterns(const PrefixRule& rule, const Names& paths) const {
    for (const auto& [key, glob, place] : rule.written) {
      const Regex pattern = Regex::of_globs({glob});
      const auto matches = [&](const std::string& path) { return pattern.is_found_in(path); };
      const auto matches_leaf = [&](const std::string& path) { return matches(path) && !holds_more(paths, path); };
      if (std::ranges::any_of(paths, matches_leaf)) continue;
      const std::string start = concat(location_prefix(place), "the ", key, " pattern '", glob, "' matches ");
      reporter_.warn(std::ranges::any_of(paths, matches)
                         ? concat(start, "only folders in ", rule.prefix, "; add /** for what is in them")
                         : concat(start, "nothing in ", rule.prefix, fault_of(glob)));
    }
  }

  const Names* listing(const PrefixRule& rule) {
    const fs::path folder = fs::path(request_.root) / rule.prefix;
    if (!fs::is_directory(folder)) {
      if (!rule.is_optional && warned_.insert(folder).second)
        reporter_.warn(concat(request_.descriptor, " names ", folder.string(), ", which does not exist"));
      return nullptr;
    }
    if (!listings_.contains(rule.prefix)) listings_[rule.prefix] = list_prefix(request_.root, rule.prefix, prefixes_);
    return &listings_[rule.prefix];
  }

  void take(const PrefixRule& rule, const Names& paths, Scanned& result) {
    std::set<std::string> chosen;
    for (const std::string& path : paths) {
      if (!rule.matches(path)) continue;
      const auto [owner, is_new] = result.taken.try_emplace(path, rule.prefix);
      const fs::path source = fs::path(request_.root) / rule.prefix / path;
      if (is_new) {
        for (fs::path step = path; !step.empty() && chosen.insert(step).second;) step = step.parent_path();
      } else if (owner->second != rule.prefix && !fs::is_directory(fs::symlink_status(source)) &&
                 warned_.insert(source).second) {
        reporter_.warn(concat(source.string(), " is left out, since ", owner->second, " has that path too"));
      }
    }
    for (const std::string& path : chosen)
      result.fileset.paths.push_back((fs::path(rule.prefix) / path).lexically_normal());
  }

  const Scanned& scan(const std::string& name) {
    if (scanned_.contains(name)) return scanned_.at(name);
    if (!begun_.insert(name).second)
      throw_error(request_.descriptor, ": the component ", name, " extends itself, in a cycle");
    const ComponentRules& component = *find_named(components_, name);
    Scanned result{{"", request_.root, {}, {}, request_.descriptor}, {}};
    for (const std::string& other : component.extends) result.taken.merge(std::map(scan(other).taken));
    for (const PrefixRule& rule : component.rules) {
      const Names* paths = listing(rule);
      if (paths != nullptr || request_.lists_absent_prefixes) add_new(result.fileset.prefixes, {rule.prefix});
      if (paths == nullptr) continue;
      warn_of_idle_patterns(rule, *paths);
      take(rule, *paths, result);
    }
    return scanned_[name] = std::move(result);
  }

  const DescriptorRequest& request_;
  Reporter& reporter_;
  std::vector<ComponentRules> components_ = standard_components();
  Names declared_;
  Names prefixes_;
  std::map<std::string, Names> listings_;
  std::map<std::string, Scanned> scanned_;
  std::set<std::string> begun_;
  std::set<std::string> warned_;
};

}  // namespace

std::vector<Fileset> apply_descriptor(const DescriptorRequest& request, Reporter& reporter) {
  return DescriptorScanner(request, reporter).filesets();
}

}  // namespace anyccl::release::artifact
