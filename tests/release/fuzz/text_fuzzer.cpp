// Gives arbitrary bytes to the parsers of text and archives. The first byte chooses one, as in make_corpus.py.
#include <cstdlib>

#include "base/files.hpp"
#include "cli/status/diagnosis.hpp"
#include "fuzzing.hpp"
#include "release/artifact/checksum.hpp"
#include "release/artifact/descriptor.hpp"
#include "release/artifact/name.hpp"
#include "release/artifact/unpack.hpp"
#include "release/bisect/journal.hpp"
#include "release/files/folders.hpp"
#include "release/git/lfs.hpp"
#include "release/input/size.hpp"
#include "release/snapshot/labels.hpp"
#include "release/snapshot/mentions.hpp"
#include "release/snapshot/metadata.hpp"
#include "release/snapshot/record.hpp"
#include "release/store/listings.hpp"
#include "release/support/dates.hpp"
#include "release/support/json_string.hpp"
#include "release/support/percent.hpp"
#include "release/support/secrets.hpp"
#include "release/topology/check.hpp"
#include "release/topology/cmake.hpp"
#include "release/topology/graph.hpp"
#include "release/topology/test_table.hpp"
#include "runtime/backends/hybrid/table.hpp"
#include "runtime/core/failure.hpp"
#include "runtime/core/json_text.hpp"

namespace anyccl::test {
namespace {

using namespace release;

class Silence : public Reporter {
  void note(const std::string& /*text*/) override {}
  void warn(const std::string& /*text*/) override {}
  void advance(int64_t /*expected*/, int64_t /*done*/) override {}
};

void expect(bool condition) {
  if (!condition) std::abort();
}

const std::filesystem::path& scratch() {
  static const ScratchFolder folder;
  return folder.path();
}

std::string as_file(const char* name, const std::string& text) {
  std::filesystem::remove(scratch() / name);
  snapshot::write_content(scratch() / name, snapshot::FileMode::file, text);
  return scratch() / name;
}

void read_words(const std::string& text) {
  expect(percent_decode(percent_encode(text)) == text);
  percent_decode(text);
  const std::string safe = base::printable(text);
  expect(base::printable(safe) == safe && nlohmann::json::parse(json_string(safe)) == safe);
  expect(nlohmann::json::accept(json_string(text)));
  expect(nlohmann::json::parse(runtime::JsonText(safe).str()) == safe);
  expect(nlohmann::json::accept(runtime::JsonText(text).str()));
  without_secrets(text);
  parse_date(text);
  base::parse_size(text);
  artifact::ArtifactName::parse(text);
  git::LfsPointer::parse(text);
  git::absolute_url(text, "https://host/a/b");
  ignoring_errors([&] { artifact::parse_checksum(text, ""); });
  ignoring_errors([&] { snapshot::Glob(text).may_match_below("a/b"); });
  ignoring_errors([&] { Regex::of_globs({text}); });
}

void read_page(const std::string& text) {
  store::linked_files(text);
  store::linked_entries(text);
  store::parse_s3_error(text);
  store::HttpResponse page;
  page.status = 200;
  page.body = text;
  store::HttpResponse denial;
  Silence silence;
  store::list_bucket([&](const std::string&) { return std::exchange(page, {}); }, "a/", store::Depth::all, silence,
                     denial);
}

void read_stages(const std::string& text) {
  Findings findings;
  static const topology::FamilyTable families = topology::read_families("", findings);
  const std::string path = as_file("stages.toml", text);
  ignoring_errors([&] { topology::read_families(path, findings).resolve({"gfx942"}); });
  ignoring_errors([&] { check_test_table(topology::read_test_table(path, findings), families); });
  findings.clear();
  const topology::Topology topology = topology::read_topology(path, findings);
  check_topology(topology, families);
  throw_on_findings(findings, Severity::unusable);
  mermaid_graph(topology);
  cmake_variables(topology, families, "linux");
}

void read_descriptor(const std::string& text) {
  Silence silence;
  make_folder(scratch() / "build/ring/stage");
  artifact::apply_descriptor({as_file("artifact.toml", text), scratch() / "build", "a", "generic", {}}, silence);
}

void read_archive(const std::string& text) {
  const ScratchFolder output(scratch());
  const auto mode = static_cast<artifact::UnpackMode>(text.size() % 4);
  ignoring_errors<std::system_error>([&] {
    artifact::unpack_archives({as_file("a_lib_generic.tar.zst", text)}, output.path(), mode, {1 << 20, 100});
  });
}

void read_journal(const std::string& text) {
  as_file("journal.jsonl", text);
  bisect::Journal::read(scratch());
}

void read_record(const std::string& text) {
  snapshot::Metadata::parse(text);
  const snapshot::StageRecord record = snapshot::StageRecord::parse(text, "");
  expect(snapshot::StageRecord::parse(record.text(), "") == record);
}

void read_snapshot_settings(const std::string& text) {
  snapshot::SnapshotSettings::read(as_file("snapshot.toml", text));
}

void edit_build_file(const std::string& text) {
  static const snapshot::Layout layout(scratch() / "comms/lib/snapshots", scratch());
  snapshot::SnapshotSettings settings;
  settings.source = "comms/lib";
  settings.destination = "lib";
  for (const auto& lists : {std::optional<Names>(), std::optional(Names{"FLAGS", "deps"})}) {
    const snapshot::LabelRule rule{std::nullopt, {}, {"//comms/lib:kept", "//comms/lib/a/..."}, lists};
    snapshot::LabelEditor editor(layout, settings, rule, snapshot::kStable);
    std::string edited = text;
    editor.point_labels(edited);
    editor.add_include_path("BUCK", edited);
    snapshot::StageRecord record;
    record.destination = "lib";
    record.named["a/BUCK"] = {""};
    snapshot::StageRenamer(layout, record, snapshot::kStable, snapshot::kLastStable).rename_in("a/BUCK", edited);
  }
}

void read_tuning(const std::string& text) {
  ignoring_errors<runtime::Failure>([&] { runtime::hybrid::from_text(text, ""); });
}

void read_dump(const std::string& text) {
  cli::status::Records records;
  ignoring_errors<std::exception>([&] { add_report(text, records); });
  for (const auto& [id, record] : records) diagnose(record, true);
}

}  // namespace

void exercise(Bytes input) {
  constexpr std::array kReaders = {read_words,      read_page,    read_stages, read_descriptor,
                                   read_archive,    read_journal, read_record, read_snapshot_settings,
                                   edit_build_file, read_tuning,  read_dump};
  const size_t choice = input.empty() ? kReaders.size() : static_cast<size_t>(input[0] - 'a');
  if (choice < kReaders.size()) ignoring_errors([&] { kReaders.at(choice)(std::string(input.substr(1))); });
}

}  // namespace anyccl::test
