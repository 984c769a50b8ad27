#include "gpu/runtime/program.h"

#include <map>
#include <string_view>

#include "core/text.h"

namespace retrograd::gpu {
namespace {

// The directive makes a compiler's messages name the file.
std::string text_of(const std::string& file) {
  static const std::map<std::string_view, std::string_view> kFiles = {
#include "gpu_kernels.inc"
  };
  return concat("#line 1 \"", file, "\"\n", kFiles.at(file));
}

const char* name_of(KernelFile file) {
  constexpr std::array kNames = {"relu", "batch_norm", "resample", "pack", "depthwise", "conv"};
  return kNames.at(static_cast<std::size_t>(file));
}

}  // namespace

int thread_count(const Program& program) {
  if (program.file == KernelFile::conv) return kConvTiles.at(program.tile).threads();
  // The most that every desktop GPU allows. A depthwise thread needs more registers than the rest.
  return program.file == KernelFile::depthwise ? 128 : 256;
}

std::vector<const char*> kernel_names(const Program& program) {
  if (program.file == KernelFile::batch_norm) return {"batch_norm", "batch_norm_sums"};
  return {name_of(program.file)};
}

std::string source_of(const Program& program) {
  std::string source;
  const auto define = [&](const char* name, int value) {
    source += concat("#define ", name, " ", value, "\n");
  };
  define("THREADS", thread_count(program));
  define("DTYPE", static_cast<int>(program.dtype));
  define("WIDE", program.wide ? 1 : 0);
  // Left to itself, ptxas spills a few registers of these to fit in one more group. Asking for one stops
  // that.
  const bool is_tight = program.wide || program.file == KernelFile::depthwise;
  source += is_tight ? "#define BOUNDS THREADS, 1\n" : "#define BOUNDS THREADS\n";
  if (program.file == KernelFile::conv) {
    const ConvTile& tile = kConvTiles.at(program.tile);
    define("TILE_PIXELS", tile.pixels);
    define("TILE_CHANNELS", tile.channels);
    define("THREAD_PIXELS", tile.thread_pixels);
    define("THREAD_CHANNELS", tile.thread_channels);
    define("DEPTH", tile.depth);
  }
  for (const char* file : {"dialect.cl", "arguments.h", "quad.cl", "walk.cl"}) source += text_of(file);
  if (program.file == KernelFile::conv || program.file == KernelFile::depthwise)
    source += text_of("epilogue.cl");
  return source + text_of(concat(name_of(program.file), ".cl"));
}

std::string to_string(const Program& program) {
  const ConvTile& tile = kConvTiles.at(program.tile);
  return concat(name_of(program.file),
                program.file == KernelFile::conv ? concat(" ", tile.pixels, "x", tile.channels) : "", " ",
                program.dtype, program.wide ? " wide" : "");
}

}  // namespace retrograd::gpu
