#include "release/snapshot/gate.hpp"

#include "release/files/folders.hpp"
#include "release/snapshot/transaction.hpp"
#include "release/snapshot/view.hpp"
#include "release/support/percent.hpp"

namespace anyccl::release::snapshot {

void run_gate(const Layout& layout, const SnapshotSettings& settings,
              const std::vector<const SnapshotStage*>& candidates, int lock, Reporter& reporter) {
  const SnapshotStage& tested = *candidates.back();
  const fs::path place = layout.cache() / "gate";
  remove_tree(place);
  std::vector<GateVariant> variants = settings.variants;
  if (variants.empty()) variants.emplace_back();
  for (const GateVariant& variant : variants) {
    const fs::path own = place / (variant.name.empty() ? "default" : "variant-" + percent_encode(variant.name));
    const fs::path view = own / "view" / layout.top.filename();
    const fs::path root = root_in_view(layout, view);
    if (!make_view(layout, candidates, view)) {
      reporter.warn(
          "the repository is too large to copy for the gate, so deep folders are links; a path that leaves one by "
          "\"..\" "
          "reaches the old stage");
    }
    make_folder(own / "scratch");

    LoggedRun run{{"/bin/sh", "-c", "--", settings.gate}, variant.environment, own / "log"};
    if (const std::optional<std::string> here = path_from(layout.top, fs::current_path())) run.folder = view / *here;
    const bool has_previous = has_stage(layout, tested.name);
    run.environment.merge(Variables{
        {"PWD", run.folder.empty() ? fs::current_path().native() : fs::path(run.folder + "/").parent_path().native()},
        {"ANYCCL_SNAPSHOT_DIR", root / tested.name / tested.record.destination},
        {"ANYCCL_SNAPSHOT_ROOT", root},
        {"ANYCCL_SNAPSHOT_REPO", view},
        {"ANYCCL_SNAPSHOT_STAGE", tested.name},
        {"ANYCCL_SNAPSHOT_COMMIT", tested.record.commit},
        {"ANYCCL_SNAPSHOT_VARIANT", variant.name},
        {"ANYCCL_SNAPSHOT_PREVIOUS",
         has_previous ? layout.root / tested.name / read_record(layout, tested.name).destination : ""},
        {"ANYCCL_SNAPSHOT_SCRATCH", own / "scratch"},
        {kGateRootVariable, layout.root}});
    run.timeout = settings.gate_timeout;
    run.lock = lock;
    run.echo = [&](std::string_view output) {
      if (output.ends_with('\n')) output.remove_suffix(1);
      for (const std::string& line : output.empty() ? Names() : base::split(output, '\n')) reporter.note("  " + line);
    };
    const std::string which = variant.name.empty() ? "" : " for " + variant.name;
    reporter.note("Running the gate" + which);
    const ProcessExit process_exit = run_logged(run);
    if (!process_exit.is_success())
      throw_error("the gate", which, " ", process_exit.describe(),
                  ", so nothing was changed; its log and the candidate are in ", own.string());
  }
}

}  // namespace anyccl::release::snapshot
