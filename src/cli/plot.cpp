#include "cli/plot.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "cli/svg.hpp"

namespace anyccl::cli {
namespace {

using svg::Axis;
using svg::kColors;
using svg::label;
using svg::line;

constexpr double kPanelWidth = 470;
constexpr double kLeft = 62;
constexpr double kInnerWidth = 380;
constexpr double kTop = 66;
constexpr double kInnerHeight = 260;
constexpr double kLegendTop = kTop + kInnerHeight + 62;
constexpr double kLegendRow = 18;

std::string stroke(size_t series) {
  return fmt::format(R"(stroke="{}" stroke-width="2"{})", kColors[series % kColors.size()],
                     series / kColors.size() % 2 == 1 ? R"( stroke-dasharray="6 3")" : "");
}

Axis whole_number_axis(double low, double high) {
  low = std::floor(low);
  high = std::max(std::ceil(high), low + 1);
  return {low, high, std::ceil((high - low) / 7)};
}

std::string render_panel(const Panel& panel, const std::string& x_title, double left) {
  const auto scaled = [&](double value) { return panel.logarithmic ? std::log10(value) : value; };
  std::vector<double> xs;
  std::vector<double> ys;
  for (const Series& series : panel.series) {
    for (const auto& [bytes, value] : series.points) {
      xs.push_back(std::log2(bytes));
      ys.push_back(scaled(value));
    }
  }
  std::string svg = label(left + kInnerWidth / 2, kTop - 12, "middle", panel.title, R"( font-weight="bold")");
  if (xs.empty())
    return svg + label(left + kInnerWidth / 2, kTop + kInnerHeight / 2, "middle", "nothing with a size to draw");
  const Axis x_axis = whole_number_axis(std::ranges::min(xs), std::ranges::max(xs));
  const Axis y_axis = panel.logarithmic ? whole_number_axis(std::ranges::min(ys), std::ranges::max(ys))
                                        : Axis::around(0, std::ranges::max(ys));
  const auto x_of = [&](double x) { return left + x_axis.fraction(x) * kInnerWidth; };
  const auto y_of = [&](double y) { return kTop + (1 - y_axis.fraction(y)) * kInnerHeight; };

  for (int i = 0; i <= x_axis.steps(); ++i) {
    const double x = x_axis.low + i * x_axis.step;
    svg += line(x_of(x), kTop, x_of(x), kTop + kInnerHeight) +
           label(x_of(x), kTop + kInnerHeight + 16, "middle", size_label(std::exp2(x)));
  }
  for (int i = 0; i <= y_axis.steps(); ++i) {
    const double y = y_axis.low + i * y_axis.step;
    svg += line(left, y_of(y), left + kInnerWidth, y_of(y)) +
           label(left - 6, y_of(y) + 4, "end", fmt::format("{:g}", panel.logarithmic ? std::pow(10, y) : y));
  }
  svg += label(left + kInnerWidth / 2, kTop + kInnerHeight + 36, "middle", x_title);
  for (size_t i = 0; i < panel.series.size(); ++i) {
    std::string path;
    for (const auto& [bytes, value] : panel.series[i].points) {
      const double x = x_of(std::log2(bytes));
      const double y = y_of(scaled(value));
      path += fmt::format("{:.1f},{:.1f} ", x, y);
      svg += svg::dot(x, y, kColors[i % kColors.size()]);
    }
    svg += fmt::format("<polyline points=\"{}\" fill=\"none\" {}/>\n", path, stroke(i));
  }
  return svg;
}

}  // namespace

void Panel::add(const std::string& name, double bytes, double value) {
  auto found = std::ranges::find(series, name, &Series::name);
  if (found == series.end()) found = series.insert(found, {name, {}});
  if (bytes > 0 && std::isfinite(value) && (value > 0 || !logarithmic)) found->points.emplace_back(bytes, value);
}

std::string size_label(double bytes) {
  constexpr std::array<const char*, 5> kUnits = {"B", "KiB", "MiB", "GiB", "TiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return fmt::format("{:g} {}", bytes, kUnits[unit]);
}

std::string render_svg(const Plot& plot) {
  const size_t columns = plot.panels.size();
  const std::vector<Series>& legend = plot.panels.at(0).series;
  const size_t legend_rows = (legend.size() + columns - 1) / columns;
  const double width = kPanelWidth * static_cast<double>(columns);
  const double height = kLegendTop + kLegendRow * static_cast<double>(legend_rows);
  std::string svg;
  for (size_t i = 0; i < columns; ++i)
    svg += render_panel(plot.panels[i], plot.x_title, kLeft + kPanelWidth * static_cast<double>(i));
  for (size_t i = 0; i < legend.size(); ++i) {
    const size_t row = i / columns;
    const double x = kLeft + kPanelWidth * static_cast<double>(i % columns);
    const double y = kLegendTop + kLegendRow * static_cast<double>(row);
    svg += line(x, y - 4, x + 24, y - 4, stroke(i)) + label(x + 30, y, "start", legend[i].name);
  }
  return svg::document(width, height, plot.title, svg);
}

}  // namespace anyccl::cli
