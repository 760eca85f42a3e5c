// Draws line charts over sizes in bytes, as SVG.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace anyccl::cli {

struct Series {
  std::string name;
  std::vector<std::pair<double, double>> points;
};

struct Panel {
  std::string title;
  bool logarithmic;
  std::vector<Series> series;

  // Adds a point to the series of this name, unless the axes cannot show it.
  void add(const std::string& name, double bytes, double value);
};

// Panels stand side by side, and share the first one's legend.
struct Plot {
  std::string title;
  std::string x_title;
  std::vector<Panel> panels;
};

std::string render_svg(const Plot& plot);

// Returns a size such as "8 B" or "64 KiB".
std::string size_label(double bytes);

}  // namespace anyccl::cli
