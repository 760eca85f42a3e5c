#include "drop_in/library/report.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <iomanip>
#include <map>
#include <mutex>
#include <utility>

#include "anyccl/cpp/collective_traits.hpp"
#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/fork.hpp"
#include "base/threads.hpp"
#include "drop_in/library/communicator.hpp"
#include "drop_in/library/faults.hpp"

namespace anyccl::drop_in {
namespace {

constexpr std::string_view kFirstLine = "# anyccl exec report 1";
// Python's worker processes end by _exit, which runs no handlers. They lose at most the calls of this long.
constexpr auto kFlushEvery = std::chrono::milliseconds(200);

struct Row {
  std::string collective;
  size_t from_bytes;
  std::string path;
  std::string reason;

  auto operator<=>(const Row&) const = default;
};
using Rows = std::map<Row, uint64_t>;

// What each communicator's line says of the ranks that arrive last, by the communicator's key.
using Notes = std::map<std::string, std::string>;
constexpr std::string_view kNoteStart = "# communicator ";

Notes parse_notes(const std::string& text) {
  Notes notes;
  for (const std::string& line : base::split(text, '\n')) {
    const size_t comma = line.find(", ");
    if (line.starts_with(kNoteStart) && comma != std::string::npos)
      notes[line.substr(kNoteStart.size(), comma - kNoteStart.size())] = line.substr(comma + 2);
  }
  return notes;
}

Rows parse(const std::string& text, const std::string& path) {
  if (!text.empty() && !text.starts_with(std::string(kFirstLine) + "\n"))
    throw std::runtime_error(path + " holds something else");
  Rows rows;
  for (const std::string& line : base::split(text, '\n')) {
    std::istringstream fields(line);
    fields.imbue(std::locale::classic());
    Row row;
    uint64_t calls = 0;
    if (!(fields >> row.collective >> row.from_bytes >> calls >> row.path)) continue;
    std::getline(fields >> std::ws, row.reason);
    rows[row] += calls;
  }
  return rows;
}

std::string format(const Rows& rows, const Notes& notes) {
  const auto line = [](const auto& collective, const auto& bytes, const auto& calls, const auto& path,
                       const std::string& reason) {
    return base::concat(std::left, std::setw(15), collective, std::right, std::setw(13), bytes, " ", std::setw(12),
                        calls, "  ", path, reason.empty() ? "" : "  ", reason, "\n");
  };
  std::string text =
      base::concat(kFirstLine, "\n# Calls of all ranks. A row has the sizes from its bytes to just below twice that.\n",
                   line("# collective", "bytes", "calls", "path  ", "why not direct"));
  for (const auto& [row, calls] : rows) text += line(row.collective, row.from_bytes, calls, row.path, row.reason);
  for (const auto& [key, note] : notes) text += base::concat(kNoteStart, key, ", ", note, "\n");
  return text;
}

// The file is replaced by renaming, so a process that has waited for its lock must see that it still has that name.
void add_to_file(const std::string& path, const Rows& added, Notes notes) {
  while (true) {
    const base::Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    struct stat locked = {};
    struct stat named = {};
    if (!file || flock(file.get(), LOCK_EX) != 0 || fstat(file.get(), &locked) != 0)
      base::throw_errno("cannot write ", path);
    // A child that is forked meanwhile shares the lock, so closing the file would not release it.
    const base::ScopeExit unlock([&] { flock(file.get(), LOCK_UN); });
    if (!S_ISREG(locked.st_mode)) throw std::runtime_error(path + " is not a regular file");
    if (stat(path.c_str(), &named) != 0 || named.st_ino != locked.st_ino) continue;
    const std::string text = base::read_all(file.get()).value_or("");
    Rows rows = parse(text, path);
    notes.merge(parse_notes(text));
    for (const auto& [row, calls] : added) rows[row] += calls;
    return base::replace_file(path, format(rows, notes));
  }
}

class Counts {
 public:
  // This is null if no report is wanted. It is never destroyed, since other threads go on while the process exits.
  static Counts* of_process() {
    static Counts* const counts = []() -> Counts* {
      const std::optional<std::string> path = base::environment("ANYCCL_REPORT");
      return path ? new Counts(*path) : nullptr;
    }();
    return counts;
  }

  void add(anyccl_collective collective, size_t bytes, const char* why_library) {
    std::call_once(has_started_, [&] { start_flushing(); });
    const std::lock_guard lock(mutex_);
    auto& by_reason = counts_[{collective, std::bit_floor(bytes)}];
    const std::string_view reason = why_library != nullptr ? why_library : "";
    const auto known = by_reason.find(reason);
    ++(known != by_reason.end() ? known : by_reason.emplace(reason, 0).first)->second;
  }

  void flush() {
    if (owner_.forked_since()) return;
    const std::lock_guard one_at_a_time(flush_mutex_);
    Rows rows;
    for (const auto& [kind, by_reason] : take()) {
      for (const auto& [reason, calls] : by_reason)
        rows[{detail::traits(kind.first).name, kind.second, reason.empty() ? "direct" : "vendor",
              base::printable(reason)}] += calls;
    }
    if (!rows.empty() || !notes_.empty()) add_to_file(path_, rows, std::exchange(notes_, {}));
  }

  void note(const std::string& key, const std::string& text) {
    if (owner_.forked_since()) return;
    const std::lock_guard one_at_a_time(flush_mutex_);
    notes_[key] = text;
  }

 private:
  using Table = std::map<std::pair<anyccl_collective, size_t>, std::map<std::string, uint64_t, std::less<>>>;

  explicit Counts(std::string path) : path_(std::move(path)) {}

  static void start_flushing() {
    std::atexit([] {
      if (!of_process()->owner_.forked_since()) note_arrivals_of_all();
      flush_report();
    });
    base::start_background_thread("anyccl-report", [] {
      // Working out the arrivals holds up the program's calls for a moment, so it is done less often.
      for (unsigned round = 1;; ++round) {
        std::this_thread::sleep_for(kFlushEvery);
        if (round % 10 == 0) note_arrivals_of_all();
        flush_report();
      }
    });
  }

  Table take() {
    const std::lock_guard lock(mutex_);
    return std::exchange(counts_, {});
  }

  std::string path_;
  base::ProcessMark owner_;
  std::once_flag has_started_;
  std::mutex flush_mutex_;
  std::mutex mutex_;
  Table counts_;
  Notes notes_;
};

}  // namespace

bool is_reporting() { return Counts::of_process() != nullptr; }

void count_call(anyccl_collective collective, size_t bytes, const char* why_library) {
  if (Counts* const counts = Counts::of_process()) counts->add(collective, bytes, why_library);
}

void note_arrivals(const std::string& key, const std::string& text) {
  if (Counts* const counts = Counts::of_process()) counts->note(key, text);
}

void flush_report() noexcept {
  try {
    if (Counts* const counts = Counts::of_process()) counts->flush();
  } catch (const std::exception& error) {
    say_once(std::string("the report is incomplete: ") + error.what());
  }
}

}  // namespace anyccl::drop_in
