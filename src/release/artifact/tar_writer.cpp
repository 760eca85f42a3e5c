#include <sys/stat.h>
#include <zstd.h>

#include <clocale>
#include <exception>

#include "base/scope_exit.hpp"
#include "release/artifact/libarchive.hpp"
#include "release/artifact/tar.hpp"

namespace anyccl::release::artifact {

// zstd is called directly because libarchive's filter cannot set the job size, which determines both the output and the
// memory used.
class ZstdStream {
 public:
  ZstdStream(const Sink& sink, unsigned threads, int level) : sink_(sink) {
    set(ZSTD_c_compressionLevel, level);
    set(ZSTD_c_checksumFlag, 1);
    set(ZSTD_c_nbWorkers, static_cast<int>(threads));
    set(ZSTD_c_jobSize, 4 << 20);
  }

  void add(Bytes bytes, ZSTD_EndDirective directive) {
    ZSTD_inBuffer input{bytes.data(), bytes.size(), 0};
    size_t left = 0;
    do {
      ZSTD_outBuffer output{block_.data(), block_.size(), 0};
      left = checked(ZSTD_compressStream2(context_.get(), &output, &input, directive));
      sink_({block_.data(), output.pos});
    } while (input.pos < input.size || (directive == ZSTD_e_end && left != 0));
  }

 private:
  static size_t checked(size_t result) {
    if (ZSTD_isError(result) != 0) throw_error("zstd failed: ", ZSTD_getErrorName(result));
    return result;
  }
  void set(ZSTD_cParameter parameter, int value) { checked(ZSTD_CCtx_setParameter(context_.get(), parameter, value)); }

  const Sink& sink_;
  std::unique_ptr<ZSTD_CCtx, size_t (*)(ZSTD_CCtx*)> context_{ZSTD_createCCtx(), ZSTD_freeCCtx};
  std::string block_ = std::string(256 << 10, '\0');
};

struct TarWriter::State {
  la_ssize_t emit(Bytes bytes) noexcept {
    if (is_abandoned) return std::ssize(bytes);
    try {
      zstd ? zstd->add(bytes, ZSTD_e_continue) : sink(bytes);
    } catch (...) {
      failure = std::current_exception();
      is_abandoned = true;
    }
    return std::ssize(bytes);
  }

  void check(la_ssize_t result) const {
    if (failure) std::rethrow_exception(failure);
    if (result < 0 && result != ARCHIVE_WARN) throw_error("cannot write the archive: ", api.error_of(tar.get()));
  }

  void start() {
    check(api.write_set_bytes_per_block(tar.get(), 0));
    const auto push = [](archive*, void* state, const void* block, size_t size) {
      return static_cast<State*>(state)->emit({static_cast<const char*>(block), size});
    };
    check(api.write_open(tar.get(), this, nullptr, push, nullptr));
  }

  Sink sink;
  std::optional<ZstdStream> zstd;
  std::exception_ptr failure;
  bool is_abandoned = false;
  const Libarchive& api = Libarchive::get();
  Libarchive::Handle tar{api.write_new(), api.write_free};
};

TarWriter::TarWriter(Compression compression, Sink sink, unsigned threads) : state_(std::make_unique<State>()) {
  const Libarchive& api = state_->api;
  archive* tar = state_->tar.get();
  state_->sink = std::move(sink);
  if (compression.format == Compression::Format::zstd) {
    state_->zstd.emplace(state_->sink, threads, compression.level.value_or(3));
  } else {
    state_->check(api.write_add_filter_xz(tar));
    const std::string level = std::to_string(compression.level.value_or(6));
    state_->check(api.write_set_filter_option(tar, "xz", "compression-level", level.c_str()));
  }
  state_->check(api.write_set_format_pax_restricted(tar));
  state_->start();
}

TarWriter::TarWriter(Zip /*format*/, Sink sink) : state_(std::make_unique<State>()) {
  state_->sink = std::move(sink);
  state_->check(state_->api.write_set_format_zip(state_->tar.get()));
  state_->start();
}

TarWriter::~TarWriter() { state_->is_abandoned = true; }

void TarWriter::add(const TarMember& member) {
  // PAX stores names in UTF-8, and libarchive converts them from the thread's locale. A name that is not valid UTF-8
  // only causes a warning.
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const base::ScopeExit restore([previous = uselocale(utf8)] { uselocale(previous); });

  const Libarchive& api = state_->api;
  const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(api.entry_new(), api.entry_free);
  api.entry_set_pathname(entry.get(), member.path.c_str());
  api.entry_set_mode(entry.get(), member.kind == TarMember::Kind::folder    ? S_IFDIR | 0755
                                  : member.kind == TarMember::Kind::symlink ? S_IFLNK | 0777
                                  : member.is_executable                    ? S_IFREG | 0755
                                                                            : S_IFREG | 0644);
  api.entry_set_size(entry.get(), static_cast<la_int64_t>(member.size));
  // Every member is dated 1 January 2000, because zip files cannot hold the year 1970 and tar warns about it.
  api.entry_set_mtime(entry.get(), 946'684'800, 0);
  if (member.kind == TarMember::Kind::symlink) api.entry_set_symlink(entry.get(), member.target.c_str());
  if (member.kind == TarMember::Kind::hard_link) api.entry_set_hardlink(entry.get(), member.target.c_str());
  state_->check(api.write_header(state_->tar.get(), entry.get()));
}

void TarWriter::write(Bytes content) {
  state_->check(state_->api.write_data(state_->tar.get(), content.data(), content.size()));
}

void TarWriter::finish() {
  state_->check(state_->api.write_close(state_->tar.get()));
  if (state_->zstd) state_->zstd->add({}, ZSTD_e_end);
}

}  // namespace anyccl::release::artifact
