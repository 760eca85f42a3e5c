#include "cli/release/bisect/report.hpp"

#include "release/support/percent.hpp"
#include "release/support/regex.hpp"

namespace anyccl::cli {
namespace {

using base::concat;

// Escapes text so that GitHub shows it literally, with no markup, HTML, link or @-mention.
std::string as_plain_markdown(const std::string& text) {
  std::string escaped;
  for (const char c : base::printable(text)) {
    if (c == '<' || c == '>' || c == '&') {
      escaped += c == '<' ? "&lt;" : c == '>' ? "&gt;" : "&amp;";
    } else if (c == '@' || c == '#') {
      escaped += c == '@' ? "@&#8288;" : "\\#&#8288;";
    } else {
      if (std::string_view(R"(\`*_[]|~$!)").find(c) != std::string_view::npos) escaped += '\\';
      escaped += c;
    }
  }
  static const release::Regex link_start(R"((?i)(www|\bgh)([.-]))");
  link_start.replace_in(escaped, R"(\1&#8288;\2)");
  return base::replace_all(escaped, "://", ":&#8288;//");
}

std::string commit_link(const release::bisect::Range& range, const std::string& id) {
  std::string text = as_plain_markdown(release::git::short_id(id));
  if (range.github.empty() || !release::git::is_hash(id)) return text;
  return concat("[", text, "](https://", release::store::github_host(), "/", range.github, "/commit/", id, ")");
}

std::string markdown_table(const BisectReport::Level& level) {
  const release::bisect::Range& range = level.record->range;
  std::string text = "| | Commit | Subject | Result | Build |\n|---|---|---|---|---|\n";
  for (const auto& [position, row] : level.rows) {
    const auto build = level.record->builds.find(position);
    const bool has_run = build != level.record->builds.end() && build->second.run_url.starts_with("https://");
    text += concat("| ", level.is_candidate(position) ? concat("**", position, "**") : concat(position), " | ",
                   commit_link(range, range.commits[position].id), " | ",
                   as_plain_markdown(range.commits[position].subject), " | ", as_plain_markdown(row.describe()), " | ",
                   has_run ? concat("[run ", as_plain_markdown(build->second.run), "](",
                                    release::percent_encode(build->second.run_url, ":/"), ")")
                           : "",
                   " |\n");
  }
  return text;
}

}  // namespace

std::string markdown_of(const BisectReport& report) {
  std::string text;
  for (const BisectReport::Level& level : report.levels) {
    text += concat("### ", as_plain_markdown(report.headline(level)), "\n\n");
    if (level.answer.verdict == release::bisect::Answer::Verdict::culprit) {
      const release::bisect::Commit& culprit = level.record->range.commits[level.answer.candidates[0]];
      text += concat(commit_link(level.record->range, culprit.id), " ", as_plain_markdown(culprit.subject),
                     culprit.author.empty() ? "" : concat(" (", as_plain_markdown(culprit.author), ")"), "\n\n");
    }
    if (const std::string change = report.change(level); !change.empty()) text += change + "\n\n";
    if (const std::string share = BisectReport::share(level); !share.empty()) text += share + "\n\n";
    if (!level.rows.empty()) text += markdown_table(level) + "\n";
    for (const std::string& note : level.answer.notes) text += as_plain_markdown(note) + "\n\n";
  }
  // The command is one line that starts with "anyccl", so it cannot close the code fence.
  return concat(text, report.cost(), " To run it again:\n\n```sh\n", base::printable(report.reproduce), "\n```\n");
}

}  // namespace anyccl::cli
