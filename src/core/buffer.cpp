#include "core/buffer.h"

#include <sys/mman.h>

namespace retrograd {
namespace {

std::align_val_t alignment_for(Index bytes) {
  return static_cast<std::align_val_t>(bytes >= kHugePage ? kHugePage : kCacheLine);
}

}  // namespace

void* allocate_aligned(Index bytes) {
  void* const block = ::operator new(static_cast<std::size_t>(bytes), alignment_for(bytes));
#ifdef MADV_HUGEPAGE
  // Only advice: the block serves as well if it is not taken.
  if (bytes >= kHugePage)
    madvise(block, static_cast<std::size_t>(bytes / kHugePage * kHugePage), MADV_HUGEPAGE);
#endif
  return block;
}

void free_aligned(void* block, Index bytes) { ::operator delete(block, alignment_for(bytes)); }

}  // namespace retrograd
