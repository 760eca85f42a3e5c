#include "cli/bench/plan.hpp"

#include <algorithm>
#include <array>

#include "anyccl/cpp/collective_traits.hpp"
#include "base/environment.hpp"
#include "base/size.hpp"
#include "cli/command.hpp"

namespace anyccl::cli::bench {
namespace {

// Every collective of the library, in the order in which "all" runs them. A send and a receive make one benchmark, and
// the barrier comes last.
constexpr auto kCollectives = [] {
  std::array<Collective, detail::kCollectiveCount - 1> table{};
  size_t filled = 0;
  const auto add = [&](anyccl_collective kind) {
    const detail::CollectiveTraits& traits = detail::traits(kind);
    table[filled++] = {kind == ANYCCL_SEND ? "sendrecv" : traits.name,
                       kind,
                       traits.reduces,
                       traits.rooted,
                       traits.in.per_rank,
                       traits.out.per_rank};
  };
  for (size_t i = 0; i < detail::kCollectiveCount; ++i) {
    if (i != ANYCCL_RECV && i != ANYCCL_BARRIER) add(static_cast<anyccl_collective>(i));
  }
  add(ANYCCL_BARRIER);
  return table;
}();

constexpr std::array<const char*, 12> kDtypeLabels = {"int8", "uint8", "int32",  "uint32",   "int64",  "uint64",
                                                      "half", "float", "double", "bfloat16", "f8e4m3", "f8e5m2"};
constexpr size_t kOpCount = 5;
constexpr size_t kMostSizes = 100'000;

// Strips a name down, so that "All-Reduce", "allreduce" and "all_reduce_perf" all become the same.
std::string plain(std::string_view name) {
  std::string letters = base::lower_case(name);
  std::erase_if(letters, [](char c) { return c == '-' || c == '_' || c == ' '; });
  if (letters.ends_with("perf")) letters.resize(letters.size() - 4);
  return letters;
}

// Returns the index of the choice that `given` names, or every index if it is "all".
template <class NamesOf>
std::vector<size_t> choose(const char* what, const std::string& given, size_t choices, NamesOf names_of) {
  std::vector<size_t> chosen;
  std::vector<std::string> known;
  for (size_t i = 0; i < choices; ++i) {
    const std::vector<const char*> names = names_of(i);
    known.emplace_back(names[0]);
    if (plain(given) == "all" ||
        std::ranges::any_of(names, [&](const char* name) { return plain(name) == plain(given); })) {
      chosen.push_back(i);
    }
  }
  if (chosen.empty())
    throw UsageError(
        base::concat("unknown ", what, " '", given, "'; expected all, or one of ", base::join(known, ", ")));
  return chosen;
}

void check_range(const char* flag, int value, int lowest, int highest = INT32_MAX) {
  if (value >= lowest && value <= highest) return;
  throw UsageError(base::concat(flag, " is ", value, "; expected ", lowest,
                                highest == INT32_MAX ? " or more" : base::concat(" to ", highest)));
}

void plan_sizes(Plan& plan) {
  const Arguments& given = plan.given;
  // If only one end is given, the other's default gives way so that the range is not empty.
  constexpr size_t kDefault = size_t{32} << 20;
  const auto read = [](const char* flag, const std::string& text) {
    return text.empty() ? kDefault : parse_size(flag, text);
  };
  size_t first = read("-b", given.min_bytes);
  size_t last = read("-e", given.max_bytes);
  if (given.min_bytes.empty()) first = std::min(first, last);
  if (given.max_bytes.empty()) last = std::max(first, last);
  if (first > last) throw UsageError(base::concat("-b (", first, " bytes) is above -e (", last, " bytes)"));
  plan.step_bytes = parse_size("-i", given.step_bytes);
  if (given.step_factor == 1 && plan.step_bytes == 0) throw UsageError("-i must be above 0");
  const auto factor = static_cast<size_t>(given.step_factor);
  for (size_t size = first; size <= last;
       size = factor > 1 ? std::max<size_t>(size * factor, 1) : size + plan.step_bytes) {
    if (plan.sizes.size() == kMostSizes)
      throw UsageError(base::concat("more than ", kMostSizes, " sizes; raise -i, or use -f"));
    plan.sizes.push_back(size);
  }
}

void plan_device(Plan& plan) {
  const Arguments& given = plan.given;
  if (!given.memory.empty() && given.memory != "host" && given.memory != "device") {
    throw UsageError("--memory takes host or device, not " + given.memory);
  }
  // Whoever names a library wants that library measured, never the CPU path in its place.
  const bool wants_library = !given.library.empty() || base::environment("ANYCCL_NCCL_LIBRARY") ||
                             base::environment("ANYCCL_RCCL_LIBRARY") ||
                             base::environment("ANYCCL_BACKEND") == "vendor";
  plan.names_library = wants_library;
  plan.library_on_host = given.memory == "host" && wants_library;
  plan.device = given.device;
  if (plan.device.empty())
    plan.device = given.memory == "device" || (wants_library && given.memory != "host") ? "gpu" : "cpu";
  if (!given.memory.empty() && (given.memory == "host") != (plan.device == "cpu")) {
    throw UsageError("--memory " + given.memory + " contradicts --device " + plan.device);
  }
  if (given.graph_launches > 0 && plan.device == "cpu") throw UsageError("-G needs a GPU");
  if (given.graph_launches > 0 && given.blocking != 0)
    throw UsageError("-G and -z exclude each other: a graph cannot wait");
}

}  // namespace

std::span<const Collective> all_collectives() { return kCollectives; }

const Collective& collective_of(anyccl_collective kind) {
  return *std::ranges::find(kCollectives, kind == ANYCCL_RECV ? ANYCCL_SEND : kind, &Collective::kind);
}

size_t parse_size(const char* flag, const std::string& given) {
  const std::optional<uint64_t> bytes = base::parse_size(given);
  if (!bytes) throw UsageError(base::not_a_size(flag, given));
  return *bytes;
}

double Collective::bus_factor(int ranks) const {
  const double others = (ranks - 1.0) / ranks;
  if (reduces && !rooted && !wide_in) return 2 * others;
  return wide_in || wide_out ? others : 1;
}

const char* dtype_label(anyccl_dtype dtype) { return kDtypeLabels[static_cast<size_t>(dtype)]; }

Plan make_plan(const Arguments& given) {
  check_range("--ranks", given.ranks, 0);
  check_range("-f", given.step_factor, 1, 4096);
  check_range("-n", given.iterations, 1);
  check_range("-w", given.warm_ups, 0);
  check_range("-m", given.calls_per_group, 1);
  check_range("-N", given.cycles, 0);
  check_range("-t", given.threads, 1, 256);
  check_range("-g", given.ranks_per_thread, 1, 256);
  check_range("-c", given.checks, 0);
  check_range("-a", given.average, 0, 3);
  check_range("-z", given.blocking, 0, 2);
  check_range("-G", given.graph_launches, 0);
  check_range("-R", given.registration, 0, 2);
  if (!(given.timeout >= 0)) throw UsageError("-T takes a number of seconds");

  Plan plan;
  plan.given = given;
  for (const size_t i : choose("collective", given.collective, kCollectives.size(),
                               [](size_t k) { return std::vector{kCollectives[k].name}; })) {
    plan.collectives.push_back(&kCollectives[i]);
  }
  const auto dtype_names = [](size_t k) {
    return std::vector{kDtypeLabels[k], anyccl_dtype_name(static_cast<anyccl_dtype>(k))};
  };
  for (const size_t i : choose("type", given.dtype, kDtypeLabels.size(), dtype_names))
    plan.dtypes.push_back(static_cast<anyccl_dtype>(i));
  for (const size_t i : choose("operator", given.op, kOpCount,
                               [](size_t k) { return std::vector{anyccl_op_name(static_cast<anyccl_op>(k))}; })) {
    plan.ops.push_back(static_cast<anyccl_op>(i));
  }
  plan.root = given.root == "all" ? -1 : base::parse_number<int>(given.root).value_or(-2);
  if (plan.root < -1) throw UsageError("-r is '" + given.root + "'; expected a rank, or all");
  plan_sizes(plan);
  plan_device(plan);
  return plan;
}

}  // namespace anyccl::cli::bench
