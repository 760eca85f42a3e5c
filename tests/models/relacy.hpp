// What the Relacy models share: the choice of a mutation, and the run itself.
//
// Relacy runs a model under random schedules, and lets an atomic load return any recent value that C++'s memory model
// allows. It reports a data race wherever two accesses to an rl::var are not ordered by happens-before. Its schedules
// depend only on the number of the iteration, so a run can be repeated.
#pragma once

// Relacy redefines new and delete, so the standard headers must come first.
#include <array>
#include <exception>
#include <iostream>
#include <string>
#include <string_view>
#include <utility>
// This comment keeps clang-format from sorting the next line in among them.
#include <relacy/relacy.hpp>

namespace anyccl::models {

inline std::string_view variant;

// Returns whether the command line names this departure from the product.
inline bool is(std::string_view name) { return variant == name; }

// This does what rl::simulate does, but compiles only one of its three schedulers, which saves most of the build time.
// A failing iteration is run again to record its steps, and Relacy then prints them with the kind of the failure.
template <class Model>
bool passes(rl::iteration_t iterations) {
  using Scheduler = rl::random_scheduler<Model::params::thread_count>;
  rl::test_params params;
  params.iteration_count = iterations;
  params.execution_depth_limit = 100000;
  rl::ostringstream state;
  if (rl::run_test<Model, Scheduler>(params, state, false) == rl::test_result_success) {
    std::cout << "iterations: " << params.stop_iteration << '\n';
    return true;
  }
  params.initial_state = state.str();
  params.collect_history = true;
  rl::run_test<Model, Scheduler>(params, state, true);
  return false;
}

// This is a model's main function. Its arguments are RANKS ITERATIONS [VARIANT].
template <template <int> class Model>
int simulate(int argc, char** argv) {
  const std::string_view ranks = argc > 2 ? argv[1] : "";
  if (ranks != "2" && ranks != "3") {
    std::cerr << "Usage: " << argv[0] << " 2|3 ITERATIONS [VARIANT]\n";
    return 2;
  }
  if (argc > 3) variant = argv[3];
  try {
    const rl::iteration_t iterations = std::stoul(argv[2]);
    return (ranks == "2" ? passes<Model<2>>(iterations) : passes<Model<3>>(iterations)) ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << "The model could not run: " << error.what() << '\n';
    return 2;
  }
}

}  // namespace anyccl::models
