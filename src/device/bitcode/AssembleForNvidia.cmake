# Usage: cmake -DCLANG=... -DINPUT=... -DOUTPUT=... -P AssembleForNvidia.cmake
#
# Assembles LLVM IR into bitcode, without the module flag that says whether subnormals are flushed. clang always sets
# that flag, and linking fails if Triton has set it differently.
file(READ ${INPUT} text)
if(text MATCHES "\n(![0-9]+) = [^\n]*\"nvvm-reflect-ftz\"")
  set(flag ${CMAKE_MATCH_1})
  string(REGEX MATCH "!llvm.module.flags = [^\n]*" flags "${text}")
  string(REPLACE "${flag}, " "" other_flags "${flags}")
  string(REPLACE ", ${flag}}" "}" other_flags "${other_flags}")
  string(REPLACE "${flags}" "${other_flags}" text "${text}")
endif()
file(WRITE ${INPUT}.neutral "${text}")
execute_process(COMMAND ${CLANG} -cc1 -triple nvptx64-nvidia-cuda -disable-llvm-passes -emit-llvm-bc
  -x ir ${INPUT}.neutral -o ${OUTPUT} COMMAND_ERROR_IS_FATAL ANY)
