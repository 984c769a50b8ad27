#include "core/scratch.h"

#include <array>
#include <utility>

namespace retrograd {
namespace {

// A larger block goes back to the system. This holds the Winograd filter of a 512-channel layer.
constexpr Index kLargestKept = Index{48} << 20;

// Under AddressSanitizer every block is fresh and exact, so that an overrun is seen.
#if defined(__SANITIZE_ADDRESS__)
constexpr bool kKeepBlocks = false;
#elif defined(__has_feature)
constexpr bool kKeepBlocks = !__has_feature(address_sanitizer);
#else
constexpr bool kKeepBlocks = true;
#endif

// Lifetimes nest (a packed filter, then the workers' tiles), so each depth has a block of its own.
struct Kept {
  std::array<Buffer<std::byte>, 3> blocks;
  std::size_t depth = 0;
};

thread_local Kept kept;

}  // namespace

Scratch::Scratch(Index bytes) {
  if (kept.depth < kept.blocks.size()) block_ = std::move(kept.blocks[kept.depth]);
  if (block_.size() < bytes) {
    block_ = {};
    block_ = Buffer<std::byte>(kKeepBlocks && bytes > kHugePage / 4 ? round_up(bytes, kHugePage) : bytes);
  }
  ++kept.depth;
}

Scratch::~Scratch() {
  --kept.depth;
  if (kKeepBlocks && kept.depth < kept.blocks.size() && block_.size() <= kLargestKept) {
    kept.blocks[kept.depth] = std::move(block_);
  }
}

}  // namespace retrograd
