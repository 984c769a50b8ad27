// Hashes tensors in the order of their memory, in pieces whose bounds follow from the tensors alone.
#include <algorithm>
#include <utility>
#include <vector>

#include "core/checker.h"
#include "core/hash.h"
#include "core/parallel.h"
#include "retrograd/network.h"

namespace retrograd {
namespace {

constexpr Index kPieceBytes = Index{1} << 18;
constexpr double kNanosecondsPerByte = 0.1;

// A tensor as runs of neighbouring elements.
struct Runs {
  explicit Runs(const ConstView& view)
      : data(static_cast<const std::byte*>(view.data())),
        shape(view.shape()),
        strides(view.strides()),
        element(element_size(view.dtype())),
        run_bytes(element) {
    for (int round = 0; round < shape.rank(); ++round) {
      for (int axis = 0; axis < shape.rank(); ++axis) {
        if (shape[axis] > 1 && strides[axis] * element == run_bytes)
          run_bytes *= std::exchange(shape[axis], 1);
      }
    }
  }

  [[nodiscard]] Index bytes() const { return element_count(shape) * run_bytes; }

  // Of the piece that starts `at` so many bytes, counted without the gaps.
  [[nodiscard]] std::uint64_t hash_piece(Index at) const {
    std::uint64_t hash = 0;
    for (const Index end = std::min(at + kPieceBytes, bytes()); at < end;) {
      const Index count = std::min(end - at, run_bytes - at % run_bytes);
      const Index offset = offset_of(at / run_bytes, shape, strides) * element + at % run_bytes;
      hash = hash_step(hash, hash_bytes(data + offset, count));
      at += count;
    }
    return hash;
  }

  const std::byte* data;
  Shape shape;  // With 1 for the axes inside a run.
  Strides strides;
  Index element;
  Index run_bytes;
};

}  // namespace

std::uint64_t fingerprint(const std::vector<ConstView>& tensors, Executor* executor) {
  struct Piece {
    const Runs* tensor;
    Index at;
    std::uint64_t hash = 0;
  };
  const Checker check("fingerprint");
  std::vector<Runs> all;
  all.reserve(tensors.size());
  std::vector<Piece> pieces;
  std::uint64_t hash = 1;
  Index bytes = 0;
  for (const ConstView& tensor : tensors) {
    check.view({"a tensor", tensor});
    hash = hash_step(hash_step(hash, static_cast<std::uint64_t>(tensor.dtype())), tensor.shape().rank());
    for (int axis = 0; axis < tensor.shape().rank(); ++axis)
      hash = hash_step(hash_step(hash, tensor.shape()[axis]), tensor.strides()[axis]);
    const Runs& runs = all.emplace_back(tensor);
    for (Index at = 0; at < runs.bytes(); at += kPieceBytes) pieces.push_back({&runs, at});
    bytes += runs.bytes();
  }
  Team(executor, kNanosecondsPerByte * static_cast<double>(bytes))
      .run(std::ssize(pieces), 0, [&](Index i, std::byte* /*scratch*/) {
        pieces[i].hash = pieces[i].tensor->hash_piece(pieces[i].at);
      });
  for (const Piece& piece : pieces) hash = hash_step(hash, piece.hash);
  return hash;
}

}  // namespace retrograd
