// Puts communicators together. Only this layer knows all back ends.
#pragma once

#include <memory>

#include "runtime/backends/vendor/target.hpp"
#include "runtime/comm/communicator.hpp"
#include "runtime/comm/settings.hpp"
#include "runtime/rendezvous/launcher.hpp"

namespace anyccl::runtime {

// What a rank can work out, and fail at, before it meets the others.
struct Plan {
  Settings settings;
  Launch place;  // Its job key includes the communicator's id.
  vendor::Target target;
  std::string tuning_overrides;
  Card card;
};

Plan make_plan(const Settings& settings);

// Both are collective.
std::unique_ptr<Communicator> create_communicator(const Plan& plan);
std::unique_ptr<Communicator> split_communicator(Communicator& parent, int color, int key);

}  // namespace anyccl::runtime
