// Line charts over sizes in bytes, as SVG.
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

  // Leaves out a point that the axes cannot show.
  void add(const std::string& name, double bytes, double value);
};

// Panels stand side by side, and share the first one's legend.
struct Plot {
  std::string title;
  std::string x_title;
  std::vector<Panel> panels;
};

std::string render_svg(const Plot& plot);

// "8 B", "64 KiB".
std::string size_label(double bytes);

}  // namespace anyccl::cli
