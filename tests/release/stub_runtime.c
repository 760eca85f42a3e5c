/* Stands in for both GPU runtimes. It prints what each wrapper hands it, as the loader has relocated that. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

struct Wrapper {
  char magic[4];
  uint32_t version;
  const unsigned char* unit;
  uint64_t index;
};

static uint64_t number(const unsigned char* at, size_t bytes) {
  uint64_t value = 0;
  memcpy(&value, at, bytes);
  return value;
}

static uint64_t size_of(const struct Wrapper* wrapper) {
  const unsigned char* unit = wrapper->unit;
  if (memcmp(wrapper->magic, "HIPK", 4) == 0) return 200;
  if (memcmp(unit, "CCOB", 4) == 0) return number(unit + 8, 4);
  if (memcmp(unit, "__CLANG", 7) != 0) return 16 + number(unit + 8, 8);
  uint64_t at = 32;
  uint64_t end = 0;
  for (uint64_t entries = number(unit + 24, 8); entries > 0; --entries, at += 24 + number(unit + at + 16, 8)) {
    const uint64_t entry_end = number(unit + at, 8) + number(unit + at + 8, 8);
    end = entry_end > end ? entry_end : end;
  }
  return end > at ? end : at;
}

void* report(const struct Wrapper* wrapper) {
  static void* handle;
  printf("%.4s %u ", memcmp(wrapper->magic, "HIPK", 4) == 0 ? "HIPK" : "unit", (unsigned)wrapper->index);
  for (uint64_t i = 0, size = size_of(wrapper); i < size; ++i) printf("%02x", wrapper->unit[i]);
  puts("");
  return &handle;
}

int nothing(void) { return 0; }

#define ALIAS(name, function) __asm__(".globl " #name "\n.set " #name ", " #function)
ALIAS(__hipRegisterFatBinary, report);
ALIAS(__cudaRegisterFatBinary, report);
ALIAS(__hipUnregisterFatBinary, nothing);
ALIAS(__hipRegisterFunction, nothing);
ALIAS(__hipRegisterVar, nothing);
ALIAS(__hipPushCallConfiguration, nothing);
ALIAS(__hipPopCallConfiguration, nothing);
ALIAS(hipLaunchKernel, nothing);
ALIAS(__cudaRegisterFatBinaryEnd, nothing);
ALIAS(__cudaUnregisterFatBinary, nothing);
ALIAS(__cudaRegisterFunction, nothing);
ALIAS(__cudaRegisterVar, nothing);
ALIAS(__cudaInitModule, nothing);
ALIAS(__cudaPushCallConfiguration, nothing);
ALIAS(__cudaPopCallConfiguration, nothing);
ALIAS(__cudaGetKernel, nothing);
ALIAS(__cudaLaunchKernel, nothing);
