#include "release/fatbin/compare/instruction.hpp"

#include <Zydis/Zydis.h>

namespace anyccl::release::fatbin {

std::optional<Instruction> Instruction::decode(Bytes code, uint64_t address) {
  static const ZydisDecoder decoder = [] {
    ZydisDecoder made;
    ZydisDecoderInit(&made, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    ZydisDecoderEnableMode(&made, ZYDIS_DECODER_MODE_MINIMAL, ZYAN_TRUE);
    return made;
  }();
  ZydisDecodedInstruction decoded;
  if (!ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, nullptr, code.data(), code.size(), &decoded)))
    return std::nullopt;

  Instruction result;
  result.length = decoded.length;
  result.shape = code.substr(0, decoded.length);
  const auto field = [&](uint8_t offset, uint8_t bits, bool relative, int64_t value) {
    const auto size = static_cast<uint8_t>(bits / 8);
    result.shape.replace(offset, size, size, '\0');
    return Field{offset, size, relative, static_cast<uint64_t>(value) + (relative ? address + decoded.length : 0)};
  };
  const auto& raw = decoded.raw;
  const bool from_rip = raw.disp.size != 0 && raw.modrm.mod == 0 && raw.modrm.rm == 5;
  result.fields[0] = field(raw.disp.offset, raw.disp.size, from_rip, raw.disp.value);
  for (size_t i = 0; i < 2; ++i)
    result.fields[i + 1] = field(raw.imm[i].offset, raw.imm[i].size, raw.imm[i].is_relative != 0, raw.imm[i].value.s);
  result.jumps_through_memory = from_rip && decoded.mnemonic == ZYDIS_MNEMONIC_JMP;
  return result;
}

}  // namespace anyccl::release::fatbin
