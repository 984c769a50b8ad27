// NVRTC's interface on the host's C++ compiler. The image is the path of a shared library, whose name ends in
// the architecture. This file is built once for each NVRTC_MAJOR, 12 and 13, which know different GPUs.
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
  std::string log = {};
  bool has_cubin = false;
};

#ifndef NVRTC_MAJOR
#define NVRTC_MAJOR 13
#endif

namespace {

#if NVRTC_MAJOR == 12
constexpr std::array kArchitectures = {70, 80, 86};
#else
constexpr std::array kArchitectures = {80, 90};
#endif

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

nvrtcResult give_text(char* target, const std::string& text) {
  return give(std::ranges::copy(text, target).out, '\0');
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

// Its messages go to standard error. The log has the version and the target, as in "13 sm_90".
nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char* const* options) {
  const std::string option = options[numOptions - 1];
  const std::string target = option.substr(option.find('=') + 1);
  const std::string suffix = target.substr(target.find('_'));
  if (std::ranges::count(kArchitectures, std::stoi(suffix.substr(1))) == 0) return NVRTC_ERROR_INVALID_OPTION;
  prog->log = std::to_string(NVRTC_MAJOR) + " " + target;
  prog->has_cubin = target.starts_with("sm_");
  prog->path = "/tmp/retrograd-kernel-XXXXXX" + suffix;
  if (close(mkstemps(prog->path.data(), static_cast<int>(suffix.size()))) != 0)
    return NVRTC_ERROR_INTERNAL_ERROR;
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

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, size_t* logSizeRet) {
  return give(logSizeRet, prog->log.size() + 1);
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char* log) { return give_text(log, prog->log); }

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t* cubinSizeRet) {
  return prog->has_cubin ? give(cubinSizeRet, prog->path.size() + 1) : NVRTC_ERROR_INVALID_PROGRAM;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char* cubin) { return give_text(cubin, prog->path); }

nvrtcResult nvrtcGetPTXSize(nvrtcProgram prog, size_t* ptxSizeRet) {
  return give(ptxSizeRet, prog->path.size() + 1);
}
nvrtcResult nvrtcGetPTX(nvrtcProgram prog, char* ptx) { return give_text(ptx, prog->path); }
