#include "runtime/core/signature.hpp"

#include <charconv>

#include "base/hash.hpp"
#include "base/text.hpp"

namespace anyccl::runtime {
namespace {

constexpr const char* kUnknownCall = "an unknown call";

std::string short_hex(uint32_t hash) { return base::hex(hash).substr(8); }

// The shortest text that tells this float from all others, since two epsilons may differ only in their last bit.
std::string exact_text(float value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

std::string call_text(const char* name, std::vector<std::string> arguments, Path path) {
  if (path.channel != 0) arguments.push_back(base::concat("captured on its stream ", path.channel));
  if (path.placement != 0) arguments.push_back("symmetric buffers at " + short_hex(path.placement));
  return base::concat(name, "(", base::join(arguments, ", "), ")");
}

std::string describe_collective(const Signature& signature, const std::string& dtype) {
  const CollectiveTraits& collective = kCollectives[signature.collective];
  const bool has_data = collective.family != CollectiveFamily::barrier;
  std::vector<std::string> arguments;
  if (has_data && !collective.uneven) arguments.push_back(base::concat("count=", signature.count));
  if (collective.uneven && collective.family != CollectiveFamily::personalised)
    arguments.push_back(
        base::concat("total count=", signature.count, ", hash of counts=", short_hex(signature.list_hash)));
  if (has_data) arguments.push_back(dtype);
  if (collective.reduces) arguments.push_back(base::concat("op=", op_name(static_cast<anyccl_op>(signature.op))));
  if (collective.rooted) arguments.push_back(base::concat("root=", signature.root));
  if (signature.is_point_to_point())
    arguments.push_back(signature.peer == ANYCCL_ANY_RANK ? "peer=any" : base::concat("peer=", signature.peer));
  return call_text(collective.name, std::move(arguments), signature.path);
}

std::string describe_norm(const Signature& signature, const std::string& dtype) {
  const uint64_t columns = signature.norm_columns;
  return call_text("all_reduce_rms_norm",
                   {base::concat("rows=", columns != 0 ? signature.count / columns : 0, ", columns=", columns),
                    "epsilon=" + exact_text(std::bit_cast<float>(signature.norm_epsilon)), dtype},
                   signature.path);
}

}  // namespace

void add_uncommon_fields(const Call& call, Signature& signature) {
  if (call.norm != nullptr) {
    signature.kind = CallKind::all_reduce_rms_norm;
    signature.norm_columns = call.norm->columns;
    signature.norm_epsilon = call.norm->epsilon == 0 ? 0 : std::bit_cast<uint32_t>(call.norm->epsilon);
    return;
  }
  signature.count = 0;
  // The counts of all_to_all_v differ between ranks by design, so they are compared pair by pair.
  if (traits(call.kind).family == CollectiveFamily::personalised) return;
  uint64_t hash = 0;
  for (const Part& part : call.uneven_parts()) {
    signature.count += part.bytes / traits(call.dtype).bytes;
    hash = base::mix(hash, part.bytes);
  }
  signature.list_hash = static_cast<uint32_t>(hash);
}

Signature part_signature(anyccl_collective direction, anyccl_dtype dtype, int peer, size_t bytes) {
  return {.count = bytes / traits(dtype).bytes,
          .kind = CallKind::all_to_all_v_part,
          .collective = static_cast<uint8_t>(direction),
          .dtype = static_cast<uint8_t>(dtype),
          .peer = peer};
}

Signature shrink_signature(std::span<const int> kept_ranks) {
  uint64_t hash = 0;
  for (const int rank : kept_ranks) hash = base::mix(hash, static_cast<uint64_t>(rank));
  return {.count = kept_ranks.size(), .kind = CallKind::comm_shrink, .list_hash = static_cast<uint32_t>(hash)};
}

std::string describe(const Signature& signature) {
  if (!in_table(kCollectives, signature.collective) || !in_table(kDtypes, signature.dtype) ||
      signature.op > kPreMulSum) {
    return kUnknownCall;
  }
  const std::string dtype = base::concat("dtype=", kDtypes[signature.dtype].name);
  switch (signature.kind) {
    case CallKind::collective:
      return describe_collective(signature, dtype);
    case CallKind::all_to_all_v_part:
      return base::concat("all_to_all_v(", dtype, ") with ", signature.is_send() ? "send" : "recv", "_counts[",
                          signature.peer, "]=", signature.count);
    case CallKind::all_reduce_rms_norm:
      return describe_norm(signature, dtype);
    case CallKind::comm_create:
      return base::concat("comm_create(size=", signature.count, ")");
    case CallKind::comm_split:
      return "comm_split()";
    case CallKind::comm_shrink:
      if (signature.count == 0) return "comm_shrink()";
      return base::concat("comm_shrink(size=", signature.count, ", hash of ranks=", short_hex(signature.list_hash),
                          ")");
    case CallKind::comm_tune:
      return "comm_tune()";
    case CallKind::mailbox_create:
      return "mailbox_create()";
    case CallKind::heap_create:
      return "heap_create()";
    case CallKind::unknown:
      break;
  }
  return kUnknownCall;
}

}  // namespace anyccl::runtime
