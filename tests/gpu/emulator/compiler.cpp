// NVRTC's interface on the host's C++ compiler. The "cubin" is the path of a shared library.
#include <nvrtc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <string>

struct _nvrtcProgram {
  std::string source;
  std::string path = {};
};

namespace {

constexpr std::array kArchitectures = {80, 90};

std::string exports_of(const std::string& source) {
  const std::string mark = "\nKERNEL ";
  std::string exports;
  for (auto at = source.find(mark); at != std::string::npos; at = source.find(mark, at)) {
    at += mark.size();
    exports += "EXPORT(" + source.substr(at, source.find('(', at) - at) + ")\n";
  }
  return exports;
}

template <class Value>
nvrtcResult give(Value* target, Value value) {
  *target = value;
  return NVRTC_SUCCESS;
}

}  // namespace

const char* nvrtcGetErrorString(nvrtcResult /*result*/) { return "the emulator's compiler failed"; }

nvrtcResult nvrtcGetNumSupportedArchs(int* numArchs) { return give<int>(numArchs, kArchitectures.size()); }

nvrtcResult nvrtcGetSupportedArchs(int* supportedArchs) {
  std::ranges::copy(kArchitectures, supportedArchs);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* prog, const char* src, const char*, int, const char* const*,
                               const char* const*) {
  return give(prog, new _nvrtcProgram{src});
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* prog) {
  delete *prog;
  return give<nvrtcProgram>(prog, nullptr);
}

// Its messages go to standard error, and the log stays empty.
nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int, const char* const*) {
  prog->path = "/tmp/retrograd-kernel-XXXXXX";
  if (close(mkstemp(prog->path.data())) != 0) return NVRTC_ERROR_INTERNAL_ERROR;
  const std::string here = __FILE__;
  const std::string command =
      "c++ -std=c++20 -w -shared -fPIC -fsanitize=alignment,signed-integer-overflow"
      " -fsanitize-undefined-trap-on-error -x c++ - -include '" +
      here.substr(0, here.rfind('/')) + "/prelude.h' -o " + prog->path;
  std::FILE* pipe = popen(command.c_str(), "w");
  if (pipe == nullptr) return NVRTC_ERROR_INTERNAL_ERROR;
  std::fputs((prog->source + exports_of(prog->source)).c_str(), pipe);
  return pclose(pipe) == 0 ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram, size_t* logSizeRet) { return give<size_t>(logSizeRet, 1); }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram, char* log) { return give(log, '\0'); }

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t* cubinSizeRet) {
  return give(cubinSizeRet, prog->path.size() + 1);
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char* cubin) {
  return give(std::ranges::copy(prog->path, cubin).out, '\0');
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram, size_t*) { return NVRTC_ERROR_INVALID_PROGRAM; }
nvrtcResult nvrtcGetPTX(nvrtcProgram, char*) { return NVRTC_ERROR_INVALID_PROGRAM; }
