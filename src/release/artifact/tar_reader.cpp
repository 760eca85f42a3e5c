#include <sys/stat.h>

#include <climits>
#include <clocale>

#include "base/scope_exit.hpp"
#include "release/artifact/libarchive.hpp"
#include "release/artifact/tar.hpp"
#include "release/support/lists.hpp"

namespace anyccl::release::artifact {

std::string inner_path(std::string_view path, const char* what) {
  if (path.size() >= PATH_MAX)
    throw_error(what, " ", path.substr(0, 80), "... has a name of over ", PATH_MAX - 1, " bytes");
  Names steps = base::split(path, '/');
  if (path.starts_with('/') || has(steps, "..")) throw_error(what, " ", path, " would lie outside the output folder");
  std::erase_if(steps, [](const std::string& step) { return step.empty() || step == "."; });
  return base::join(steps, "/");
}

// One libarchive reader decompresses the stream, and a second reads the tar format from it. A single reader would stop
// at the last member, before it has verified the compression's checksum.
struct TarReader::State {
  [[noreturn]] void fail() const {
    throw_error("it is truncated or corrupt, or no tar archive: ",
                api.error_of(stream_failed ? stream.get() : tar.get()));
  }

  la_ssize_t expand(const void** block) {
    size_t size = 0;
    la_int64_t offset = 0;
    const int result = stream_ended ? ARCHIVE_EOF : api.read_data_block(stream.get(), block, &size, &offset);
    stream_ended = result == ARCHIVE_EOF;
    stream_failed = !stream_ended && result != ARCHIVE_OK;
    return stream_failed ? -1 : stream_ended ? 0 : static_cast<la_ssize_t>(size);
  }

  void drain() {
    constexpr la_ssize_t kMostPadding = 16 << 20;
    const void* block = nullptr;
    for (la_ssize_t padding = 0; !stream_ended;) {
      padding += expand(&block);
      if (stream_failed) fail();
      if (padding > kMostPadding) throw_error("it goes on after the end of the tar archive");
    }
  }

  const Libarchive& api = Libarchive::get();
  Libarchive::Handle stream{api.read_new(), api.read_free};
  Libarchive::Handle tar{api.read_new(), api.read_free};
  bool is_zip = false;
  bool stream_ended = false;
  bool stream_failed = false;
  uint64_t member_size = 0;
};

TarReader::TarReader(const OpenFile& file) : state_(std::make_unique<State>()) {
  const Libarchive& api = state_->api;
  lseek(file.descriptor(), 0, SEEK_SET);
  std::string start(4, '\0');
  file.read_at(0, start.data(), start.size());
  if (start == "PK\3\4") {
    state_->is_zip = state_->stream_ended = true;
    api.read_support_format_zip_seekable(state_->tar.get());
    if (api.read_open_fd(state_->tar.get(), file.descriptor(), 256 << 10) != ARCHIVE_OK) state_->fail();
    return;
  }
  archive* stream = state_->stream.get();
  api.read_support_filter_bzip2(stream);
  api.read_support_filter_zstd(stream);
  api.read_support_filter_xz(stream);
  api.read_support_filter_gzip(stream);
  api.read_support_format_raw(stream);
  archive_entry* whole = nullptr;
  state_->stream_failed = api.read_open_fd(stream, file.descriptor(), 256 << 10) != ARCHIVE_OK ||
                          api.read_next_header(stream, &whole) != ARCHIVE_OK;
  if (state_->stream_failed) state_->fail();
  api.read_support_format_tar(state_->tar.get());
  const auto pull = [](archive*, void* state, const void** block) { return static_cast<State*>(state)->expand(block); };
  if (api.read_open(state_->tar.get(), state_.get(), nullptr, pull, nullptr) != ARCHIVE_OK) state_->fail();
}

TarReader::~TarReader() = default;

std::optional<TarMember> TarReader::next() {
  const Libarchive& api = state_->api;
  archive_entry* entry = nullptr;
  // For a zip file, libarchive drops names that the current locale cannot represent, so switch to UTF-8.
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const base::ScopeExit restore([before = uselocale(state_->is_zip ? utf8 : nullptr)] { uselocale(before); });
  const int result = api.read_next_header(state_->tar.get(), &entry);
  if (result == ARCHIVE_EOF) {
    state_->drain();
    return std::nullopt;
  }
  // In the C locale, libarchive warns about a name that is not ASCII but keeps its bytes. In other locales it would
  // normalise the name.
  const bool is_about_a_name =
      result == ARCHIVE_WARN && api.error_of(state_->tar.get()).find("convert") != std::string::npos;
  if (result != ARCHIVE_OK && !is_about_a_name) state_->fail();

  const char* path = api.entry_pathname(entry);
  TarMember member{inner_path(path != nullptr ? path : "", "the member")};
  const mode_t type = api.entry_filetype(entry);
  if (const char* original = api.entry_hardlink(entry)) {
    member.kind = TarMember::Kind::hard_link;
    member.target = with_context(member.path, [&] { return inner_path(original, "its hard link's target"); });
  } else if (S_ISLNK(type) && api.entry_symlink(entry) != nullptr) {
    member.kind = TarMember::Kind::symlink;
    member.target = api.entry_symlink(entry);
  } else if (S_ISDIR(type)) {
    member.kind = TarMember::Kind::folder;
  } else if (S_ISREG(type)) {
    member.size = static_cast<uint64_t>(api.entry_size(entry));
    member.is_executable = (api.entry_mode(entry) & 0111) != 0;
  } else {
    throw_error("the member ", member.path, " is a special file, such as a device or a pipe");
  }
  if (member.path.empty() && member.kind != TarMember::Kind::folder) throw_error("a member has no name");
  state_->member_size = member.size;
  return member;
}

bool TarReader::has_end_marker() const {
  archive* tar = state_->tar.get();
  return state_->api.filter_bytes(tar, 0) > state_->api.read_header_position(tar);
}

void TarReader::read(const Sink& sink) {
  static const std::string zeros(64 << 10, '\0');
  for (uint64_t done = 0;;) {
    const void* block = nullptr;
    size_t size = 0;
    la_int64_t offset = 0;
    const int result = state_->api.read_data_block(state_->tar.get(), &block, &size, &offset);
    if (result != ARCHIVE_OK && result != ARCHIVE_EOF) state_->fail();
    const uint64_t start = result == ARCHIVE_EOF ? state_->member_size : static_cast<uint64_t>(offset);
    if (start < done || start > state_->member_size || size > state_->member_size - start)
      throw_error("a member's content does not fit its size");
    // Fill the holes of a sparse file with zeros.
    for (; done < start; done += std::min<uint64_t>(zeros.size(), start - done))
      sink(Bytes(zeros).substr(0, start - done));
    if (result == ARCHIVE_EOF) return;
    sink({static_cast<const char*>(block), size});
    done += size;
  }
}

}  // namespace anyccl::release::artifact
