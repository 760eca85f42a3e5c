#include "runtime/comm/call.hpp"

#include "base/hash.hpp"
#include "base/text.hpp"

namespace anyccl::runtime {

Signature uneven_signature(const Call& call) {
  Signature signature{.kind = static_cast<uint8_t>(call.kind), .dtype = static_cast<uint8_t>(call.dtype)};
  // The counts of all_to_all_v differ between ranks by design; back ends compare them pair by pair.
  if (call.kind == ANYCCL_ALL_GATHER_V) {
    uint64_t hash = 0;
    for (const Part& part : call.uneven->out) {
      signature.count += part.bytes / traits(call.dtype).bytes;
      hash = base::mix(hash, part.bytes);
    }
    signature.root = static_cast<int32_t>(hash);
  }
  return signature;
}

Signature part_signature(anyccl_collective direction, anyccl_dtype dtype, int peer, size_t bytes) {
  return {.count = bytes / traits(dtype).bytes,
          .root = peer,
          .kind = static_cast<uint8_t>(direction),
          .dtype = static_cast<uint8_t>(dtype),
          .is_part = 1};
}

std::string describe(const Signature& signature) {
  if (!in_table(kCollectives, signature.kind) || !in_table(kDtypes, signature.dtype) ||
      !in_table(kOpNames, signature.op)) {
    return "an unknown call";
  }
  const auto kind = static_cast<anyccl_collective>(signature.kind);
  if (signature.is_part != 0) {
    return base::concat("all_to_all_v(dtype=", kDtypes[signature.dtype].name, ") with ",
                        kind == ANYCCL_SEND ? "send" : "recv", "_counts[", signature.root, "]=", signature.count);
  }
  std::vector<std::string> arguments;
  if (kind == ANYCCL_ALL_GATHER_V) {
    arguments.push_back(base::concat("total count=", signature.count,
                                     ", hash of counts=", base::hex(static_cast<uint32_t>(signature.root)).substr(8)));
  } else if (kind != ANYCCL_BARRIER && kind != ANYCCL_ALL_TO_ALL_V) {
    arguments.push_back(base::concat("count=", signature.count));
  }
  if (kind != ANYCCL_BARRIER) arguments.push_back(base::concat("dtype=", kDtypes[signature.dtype].name));
  if (traits(kind).reduces) arguments.push_back(base::concat("op=", kOpNames[signature.op]));
  if (traits(kind).rooted) arguments.push_back(base::concat("root=", signature.root));
  if (is_transfer(kind))
    arguments.push_back(signature.root == ANYCCL_ANY_RANK ? "peer=any" : base::concat("peer=", signature.root));
  if (!traits(kind).rooted && !is_transfer(kind) && !is_uneven(kind)) {
    const int32_t channel = signature.root & ((1 << DirectPath::kChannelBits) - 1);
    const int32_t place = signature.root >> DirectPath::kChannelBits;
    if (channel != 0) arguments.push_back(base::concat("captured on its stream ", channel));
    if (place != 0)
      arguments.push_back(base::concat("symmetric buffers at ", base::hex(static_cast<uint32_t>(place)).substr(10)));
  }
  return base::concat(traits(kind).name, "(", base::join(arguments, ", "), ")");
}

}  // namespace anyccl::runtime
