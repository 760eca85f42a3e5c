#include "release/snapshot/aliases.hpp"

#include <fmt/core.h>

#include "release/snapshot/labels.hpp"
#include "release/snapshot/stage.hpp"
#include "release/support/error.hpp"
#include "release/support/json_string.hpp"

namespace anyccl::release::snapshot {
namespace {

std::string public_rule(std::string_view kind, const std::string& name, std::string_view key, const std::string& value,
                        bool is_for_bazel) {
  return fmt::format("\n{}(\n    name = {},\n    {} = {},\n    visibility = [\"{}\"],\n)\n", kind, json_string(name),
                     key, value, is_for_bazel ? "//visibility:public" : "PUBLIC");
}

}  // namespace

std::string aliases_text(const Layout& layout, const SnapshotSettings& settings, const AliasRequest& request) {
  const auto [source, root] = Cell::around(layout, settings).packages_of(layout, settings);
  const size_t colon = request.target.rfind(':');
  const std::string folder = colon == std::string::npos ? "" : request.target.substr(0, colon);
  const std::string& name = request.name;
  std::string rules;
  Names versions;
  const auto add_version = [&](const std::string& version, const std::string& package) {
    const std::string label = "//" + joined(package, folder) + ":" + request.target.substr(colon + 1);
    rules += public_rule("alias", name + "-" + version, "actual", json_string(label), request.is_for_bazel);
    versions.push_back(version);
  };
  add_version("dev", source);
  for (const std::string& stage : kStages) {
    if (is_adopted(layout, stage))
      add_version(stage, joined(joined(root, stage), read_record(layout, stage).destination));
  }
  if (!has(versions, request.chosen))
    throw_error("there is no ", request.chosen, " to be the default; the versions are: ", base::join(versions, ", "));

  const std::string heading =
      "# Written by `anyccl snapshot aliases`, for the snapshots root. Choose a version with\n# ";
  if (!request.is_for_bazel) {
    const std::string choice = fmt::format("{} + read_config({}, \"version\", \"{}\")", json_string(":" + name + "-"),
                                           json_string(name), request.chosen);
    return heading + "-c " + name + ".version=dev\n" + rules + public_rule("alias", name, "actual", choice, false);
  }
  return heading + base::printable(fmt::format("--//{0}:{1}-version=//{0}:{1}-dev", root, name)) + "\n" + rules +
         public_rule("label_flag", name + "-version", "build_setting_default",
                     json_string(":" + name + "-" + request.chosen), true) +
         public_rule("alias", name, "actual", json_string(":" + name + "-version"), true);
}

}  // namespace anyccl::release::snapshot
