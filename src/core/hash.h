// A quick 64-bit hash, for seeing whether memory has changed or repeats. It is no defence against an
// adversary.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "core/index.h"

namespace retrograd {

// Each bit of `word` reaches the high bits of the result. Zeros leave a hash of 0 as it is.
constexpr std::uint64_t hash_step(std::uint64_t hash, std::uint64_t word) {
  return std::rotl(hash + word * 0xD6E8FEB86659FD93U, 29) * 0x9E3779B97F4A7C15U;
}

// Bytes that are all zero give 0, however many they are.
inline std::uint64_t hash_bytes(const std::byte* data, Index bytes) {
  constexpr Index kWord = sizeof(std::uint64_t);
  const auto word = [data](Index at, Index count) {
    std::uint64_t value = 0;
    std::memcpy(&value, data + at, count);
    return value;
  };
  // Four chains hide the latency of their multiplications.
  std::uint64_t chains[4] = {};
  Index at = 0;
  for (; at + 4 * kWord <= bytes; at += 4 * kWord) {
    for (Index i = 0; i < 4; ++i) chains[i] = hash_step(chains[i], word(at + i * kWord, kWord));
  }
  std::uint64_t hash = hash_step(hash_step(chains[0], chains[1]), hash_step(chains[2], chains[3]));
  for (; at + kWord <= bytes; at += kWord) hash = hash_step(hash, word(at, kWord));
  return at < bytes ? hash_step(hash, word(at, bytes - at)) : hash;
}

}  // namespace retrograd
