#include <fmt/core.h>

#include "cli/release/bisect/report.hpp"
#include "cli/svg.hpp"

namespace anyccl::cli {

std::string svg_of(const BisectReport& report) {
  constexpr double kLeft = 70;
  constexpr double kTop = 64;
  constexpr double kWidth = 740;
  constexpr double kHeight = 280;
  constexpr double kBottom = kTop + kHeight;
  const BisectReport::Level& level = report.deciding();
  const std::vector<release::bisect::Commit>& commits = level.record->range.commits;
  const bool is_metric = !report.record.settings.test.metric.empty();

  std::vector<std::pair<size_t, double>> points;
  for (const auto& [position, row] : level.rows) {
    for (const double value : row.values) points.emplace_back(position, value);
    if (const size_t runs = row.passed + row.failed; runs != 0)
      points.emplace_back(position, 100 * static_cast<double>(row.failed) / static_cast<double>(runs));
  }
  svg::Axis axis{0, 100, 25};
  if (is_metric && !points.empty()) {
    const auto [lowest, highest] = std::ranges::minmax(points, {}, [](const auto& point) { return point.second; });
    axis = svg::Axis::around(lowest.second, highest.second);
  }
  const double pitch = kWidth / static_cast<double>(commits.size());
  const auto x_of = [&](size_t position) { return kLeft + (static_cast<double>(position) + 0.5) * pitch; };
  const auto y_of = [&](double value) { return kBottom - axis.fraction(value) * kHeight; };

  std::string body = svg::label(kLeft + kWidth / 2, 44, "middle", report.change(level));
  if (level.answer.has_seen_change) {
    const size_t first = level.answer.candidates.front();
    const size_t last = level.answer.candidates.back();
    const double middle = (x_of(first) + x_of(last)) / 2;
    body += svg::line(
        middle, kTop, middle, kBottom,
        fmt::format(R"(stroke="#fde3c8" stroke-width="{:.1f}")", std::max(x_of(last) - x_of(first) + pitch, 3.0)));
  }
  // A dashed line shows the level on each side of each step, as far as the next step.
  std::vector<release::bisect::Step> steps = level.answer.steps;
  if (const auto& answer = level.answer; steps.empty() && answer.has_seen_change && answer.before && answer.after)
    steps.push_back({answer.candidates.front(), answer.candidates.back(), 0, *answer.before, *answer.after});
  for (size_t i = 0; i < steps.size(); ++i) {
    for (const auto& [value, from, to] :
         {std::tuple(steps[i].before, i == 0 ? 0 : steps[i - 1].last, steps[i].first - 1),
          std::tuple(steps[i].after, steps[i].last,
                     (i + 1 == steps.size() ? commits.size() : steps[i + 1].first) - 1)}) {
      const double y = std::clamp(y_of(value * (is_metric ? 1 : 100)), kTop, kBottom);
      body += svg::line(x_of(from) - pitch / 2, y, x_of(to) + pitch / 2, y, R"(stroke="#555" stroke-dasharray="6 3")");
    }
  }
  for (int i = 0; i <= axis.steps(); ++i) {
    const double value = axis.low + i * axis.step;
    body += svg::line(kLeft, y_of(value), kLeft + kWidth, y_of(value)) +
            svg::label(kLeft - 6, y_of(value) + 4, "end", fmt::format("{:g}{}", value, is_metric ? "" : "%"));
  }
  const size_t ticks = std::min<size_t>(commits.size() - 1, 8);
  for (size_t i = 0; i <= ticks; ++i) {
    const size_t position = i * (commits.size() - 1) / ticks;
    body += svg::line(x_of(position), kBottom, x_of(position), kBottom + 5, R"(stroke="#555")") +
            svg::label(x_of(position), kBottom + 18, "middle", release::git::short_id(commits[position].id));
  }
  for (const auto& [position, row] : level.rows) {
    if (row.gap) body += svg::label(x_of(position), kBottom - 3, "middle", "x", R"( fill="#888")");
  }
  for (const auto& [position, value] : points) {
    const bool is_after = level.answer.has_seen_change && position >= level.answer.candidates.back();
    body += svg::dot(x_of(position), y_of(value), svg::kColors[is_after ? 1 : 0], is_metric ? 0.6 : 1);
  }
  body += svg::label(kLeft + kWidth / 2, kBottom + 40, "middle",
                     fmt::format("{}, from the oldest to the newest; x could not be tested. {}",
                                 is_metric ? "Each measurement" : "The share of runs that failed", report.cost()));
  return svg::document(kLeft + kWidth + 50, kBottom + 56, report.headline(level), body);
}

}  // namespace anyccl::cli
