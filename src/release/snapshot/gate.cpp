#include "release/snapshot/gate.hpp"

#include "release/folders.hpp"
#include "release/percent.hpp"
#include "release/snapshot/transaction.hpp"

namespace anyccl::release::snapshot {
namespace {

// A new folder with links to what is in `real`, except on the way to the `copied` paths.
void link_around(const fs::path& real, const fs::path& view, const Names& copied) {
  make_folder(view);
  std::map<std::string, Names> on_the_way;
  for (const std::string& path : copied) {
    const std::string first = path.substr(0, path.find('/'));
    Names& rests = on_the_way[first];
    if (first != path) rests.push_back(path.substr(first.size() + 1));
  }
  for (const fs::directory_entry& entry : fs::exists(real) ? fs::directory_iterator(real) : fs::directory_iterator()) {
    if (!on_the_way.contains(entry.path().filename())) fs::create_symlink(entry.path(), view / entry.path().filename());
  }
  for (const auto& [name, rests] : on_the_way) {
    if (!rests.empty()) link_around(real / name, view / name, rests);
  }
}

// Copies, so that a build in the tree leaves nothing in the snapshot.
void copy_folder(const fs::path& from, const fs::path& to) {
  make_folder(to);
  for (const TreeEntry& entry : list_tree(from)) {
    if (entry.is_folder() || mode_of(entry)) copy_entry(from, entry, to / entry.path);
  }
}

}  // namespace

void pass_gate(const Site& site, const Settings& settings, const std::vector<const Stage*>& candidates, int lock,
               Reporter& reporter) {
  const Stage& tested = *candidates.back();
  const fs::path place = site.cache() / "gate";
  remove_tree(place);
  std::vector<Variant> variants = settings.variants;
  if (variants.empty()) variants.emplace_back();
  for (const Variant& variant : variants) {
    const fs::path own = place / (variant.name.empty() ? "default" : "variant-" + percent_encode(variant.name));
    const fs::path view = own / "view" / site.top.filename();
    const fs::path root = site.root_path ? view / *site.root_path : own / "snapshots";
    Names copied;
    for (const Stage* const candidate : candidates)
      copied.push_back(joined(site.root_path.value_or(""), candidate->name));
    link_around(site.top, view, site.root_path ? copied : Names());
    if (!site.root_path) link_around(site.root, root, copied);
    for (const Stage* const candidate : candidates) copy_folder(candidate->folder, root / candidate->name);
    make_folder(own / "scratch");

    LoggedRun run{{"/bin/sh", "-c", "--", settings.gate}, variant.environment, own / "log"};
    if (const std::optional<std::string> here = path_from(site.top, fs::current_path())) run.folder = view / *here;
    const bool has_previous = has_stage(site, tested.name);
    run.environment.merge(Variables{
        {"PWD", run.folder.empty() ? fs::current_path().native() : fs::path(run.folder + "/").parent_path().native()},
        {"ANYCCL_SNAPSHOT_DIR", root / tested.name / tested.record.destination},
        {"ANYCCL_SNAPSHOT_ROOT", root},
        {"ANYCCL_SNAPSHOT_REPO", view},
        {"ANYCCL_SNAPSHOT_STAGE", tested.name},
        {"ANYCCL_SNAPSHOT_COMMIT", tested.record.commit},
        {"ANYCCL_SNAPSHOT_VARIANT", variant.name},
        {"ANYCCL_SNAPSHOT_PREVIOUS",
         has_previous ? site.root / tested.name / read_record(site, tested.name).destination : ""},
        {"ANYCCL_SNAPSHOT_SCRATCH", own / "scratch"},
        {kGateRootVariable, site.root}});
    run.timeout = settings.gate_timeout;
    run.lock = lock;
    run.echo = [&](std::string_view output) {
      if (output.ends_with('\n')) output.remove_suffix(1);
      for (const std::string& line : output.empty() ? Names() : base::split(output, '\n')) reporter.note("  " + line);
    };
    const std::string which = variant.name.empty() ? "" : " for " + variant.name;
    reporter.note("Running the gate" + which);
    const Ending ending = run_logged(run);
    if (!ending.is_success())
      refuse("the gate", which, " ", ending.describe(), ", so nothing was changed; its log and the candidate are in ",
             own.string());
  }
}

}  // namespace anyccl::release::snapshot
