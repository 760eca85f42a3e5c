// A search's answer and its evidence, and the functions that present them as text, JSON, Markdown and SVG.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "cli/release/commands.hpp"
#include "release/bisect/record.hpp"

namespace anyccl::cli {

struct BisectReport {
  // What is known of one commit.
  struct Row {
    std::string describe() const;

    size_t passed = 0;
    size_t failed = 0;
    size_t spoiled = 0;
    std::vector<double> values;
    std::string failure;  // How it last failed.
    std::string log;
    std::optional<release::bisect::Gap> gap;
  };

  struct Level {
    bool is_candidate(size_t position) const { return std::ranges::binary_search(answer.candidates, position); }

    const release::bisect::Level* record;
    release::bisect::Answer answer;
    std::map<size_t, Row> rows;
  };

  explicit BisectReport(const release::bisect::SearchRecord& search);

  // Returns the innermost level that has seen the change.
  const Level& deciding() const { return levels[deciding_level]; }
  std::string headline(const Level& level) const;
  // Describes the rates or measurements on either side of the change. It is empty for a plain test.
  std::string change(const Level& level) const;
  // Says how much of the difference between the ends the blamed step explains. It is empty if there is no such step.
  static std::string share(const Level& level);
  std::string cost() const;

  const release::bisect::SearchRecord& record;
  std::vector<Level> levels;
  size_t deciding_level = 0;
  double confidence = 0;
  size_t downloads = 0;
  std::string reproduce;
};

void print_text(const BisectReport& report);
nlohmann::ordered_json json_of(const BisectReport& report, const std::string& session);
std::string markdown_of(const BisectReport& report);
std::string svg_of(const BisectReport& report);

}  // namespace anyccl::cli
