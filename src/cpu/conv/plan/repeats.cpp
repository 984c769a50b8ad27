#include "cpu/conv/plan/repeats.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>

#include "core/hash.h"
#include "core/scratch.h"

namespace retrograd::cpu::conv {
namespace {

// One cache line of each pixel tells most windows apart.
constexpr Index kSampledChannels = 16;

// One image of a tensor, with each pixel's channels side by side. Beyond the border it is zeros.
class Pixels {
 public:
  Pixels(const Layer& layer, const Tensor& tensor, const Box& image, const float* zeros)
      : rows_(image.rows.count),
        columns_(image.columns.count),
        channels_(image.channels.count),
        zeros_(zeros) {
    if (tensor.is_native()) {
      patch_ = tensor.patch(image);
    } else {
      copy_ = Buffer<float>(rows_ * columns_ * channels_);
      patch_ = {copy_.data(), columns_ * channels_, channels_};
      layer.kernels.load(tensor, image, patch_);
    }
  }

  [[nodiscard]] const float* at(Index y, Index x) const {
    return y >= 0 && y < rows_ && x >= 0 && x < columns_ ? patch_.at(y, x).data : zeros_;
  }
  [[nodiscard]] std::uint64_t hash(Index y, Index x, Index most_channels) const {
    return hash_bytes(reinterpret_cast<const std::byte*>(at(y, x)),
                      std::min(channels_, most_channels) * kFloatBytes);
  }
  [[nodiscard]] bool are_equal(const float* a, const float* b) const {
    return std::memcmp(a, b, channels_ * kFloatBytes) == 0;
  }

 private:
  Index rows_;
  Index columns_;
  Index channels_;
  const float* zeros_;
  Buffer<float> copy_;
  Patch patch_{};
};

// The windows of one image.
class Windows {
 public:
  Windows(const Layer& layer, const Call& call, Index image, const Team& team)
      : rows_(layer.rows),
        columns_(layer.columns),
        team_(team),
        pixels_(rows_.target * columns_.target),
        zeros_(layer.groups * std::max(layer.source_channels, layer.target_channels)),
        source_(layer, call.source,
                {image, {0, rows_.source}, {0, columns_.source}, {0, layer.groups * layer.source_channels}},
                zeros_.data()) {
    const Box targets{
        image, {0, rows_.target}, {0, columns_.target}, {0, layer.groups * layer.target_channels}};
    if (call.epilogue.add) add_ = std::make_unique<Pixels>(layer, call.epilogue.add, targets, zeros_.data());
  }

  [[nodiscard]] std::vector<Repeats::Repeat> repeats() const {
    auto sampled = find(kSampledChannels);
    return sampled ? *std::move(sampled) : *find(kMaxElements);
  }

 private:
  // Far beyond the border, where all is zeros.
  static constexpr Index kNowhere = -kMaxElements;

  // Fills to[pixel]. `across` is for the hashes of each source row's runs of taps.
  void hash(Index most_channels, std::uint64_t* across, std::uint64_t* to) const {
    const Index width = columns_.target;
    const Index line_bytes = columns_.source * Index{sizeof(std::uint64_t)};
    team_.run(rows_.source, line_bytes, [&](Index y, std::byte* scratch) {
      auto* const line = reinterpret_cast<std::uint64_t*>(scratch);
      for (Index x = 0; x < columns_.source; ++x) line[x] = source_.hash(y, x, most_channels);
      std::fill_n(across + y * width, width, 0);
      for (const Tap& tap : columns_.phases[0].taps) {
        const Range inside = steps_within({0, columns_.source}, tap.offset, 1, width);
        for (Index x = 0; x < width; ++x)
          across[y * width + x] =
              hash_step(across[y * width + x], inside.holds(x) ? line[x + tap.offset] : 0);
      }
    });
    team_.run(rows_.target, 0, [&](Index y, std::byte* /*scratch*/) {
      for (Index x = 0; x < width; ++x) to[y * width + x] = add_ ? add_->hash(y, x, most_channels) : 0;
      for (const Tap& tap : rows_.phases[0].taps) {
        const Index row = y + tap.offset;
        const bool inside = row >= 0 && row < rows_.source;
        for (Index x = 0; x < width; ++x)
          to[y * width + x] = hash_step(to[y * width + x], inside ? across[row * width + x] : 0);
      }
    });
  }

  [[nodiscard]] bool are_equal(Index a, Index b) const {
    const Index width = columns_.target;
    const auto equal_at = [&, ya = a / width, xa = a % width, yb = b / width, xb = b % width](
                              const Pixels& pixels, Index down, Index across) {
      return pixels.are_equal(pixels.at(ya + down, xa + across), pixels.at(yb + down, xb + across));
    };
    for (const Tap& down : rows_.phases[0].taps) {
      for (const Tap& across : columns_.phases[0].taps) {
        if (!equal_at(source_, down.offset, across.offset)) return false;
      }
    }
    return !add_ || equal_at(*add_, 0, 0);
  }

  // Nothing if a sample of the channels mistakes one window for another.
  [[nodiscard]] std::optional<std::vector<Repeats::Repeat>> find(Index most_channels) const {
    // An open table of pixels, at most a quarter full.
    const auto places = static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(4 * pixels_)));
    const int shift = std::countl_zero(static_cast<std::uint64_t>(places - 1));
    const Scratch scratch((pixels_ + places + rows_.source * columns_.target) * Index{sizeof(Index)});
    auto* const hashes = scratch.data<std::uint64_t>();
    Index* const table = scratch.data<Index>() + pixels_;
    hash(most_channels, hashes + pixels_ + places, hashes);
    std::fill_n(table, places, -1);

    std::vector<Repeats::Repeat> repeats;
    for (Index pixel = 0; pixel < pixels_; ++pixel) {
      auto place = static_cast<Index>(hashes[pixel] >> shift);
      for (; table[place] >= 0; place = (place + 1) & (places - 1)) {
        if (hashes[table[place]] != hashes[pixel]) continue;
        if (are_equal(pixel, table[place])) break;
        if (most_channels == kSampledChannels) return std::nullopt;
      }
      if (table[place] < 0) table[place] = pixel;
      if (table[place] != pixel || (hashes[pixel] == 0 && are_equal(pixel, kNowhere)))
        repeats.push_back({pixel, table[place]});
    }
    return repeats;
  }

  const Axis& rows_;
  const Axis& columns_;
  const Team& team_;
  Index pixels_;
  std::vector<float> zeros_;
  Pixels source_;
  std::unique_ptr<const Pixels> add_;
};

}  // namespace

Repeats::Repeats(const Layer& layer, const Call& call) : layer_(layer), call_(call), images_(call.batch) {
  // Only the hashing of an image can be shared, so several images take a thread each. A small one is hashed
  // sooner than a team wakes.
  constexpr Index kSharedPixels = 512;
  const bool is_shared = call.batch == 1 && layer.rows.source * layer.columns.source >= kSharedPixels;
  const Team within = is_shared ? call.team : Team();
  call.team.run_throwing(call.batch, [&](Index image, int /*worker*/) {
    images_[image] = Windows(layer, call, image, within).repeats();
  });
}

void Repeats::finish_zeros(Index image, Index pixel) const {
  const Index channels = layer_.groups * layer_.target_channels;
  const Index width = layer_.columns.target;
  std::vector<float> sums(channels + kSlack);
  Epilogue epilogue = call_.epilogue;
  epilogue.add = {};
  layer_.kernels.finish(epilogue, {image, {pixel / width, 1}, {pixel % width, 1}, {0, channels}},
                        {sums.data(), 0, channels});
}

void Repeats::copy(Index image, Repeat repeat) const {
  const Epilogue& epilogue = call_.epilogue;
  const Index channels = layer_.groups * layer_.target_channels;
  const Index width = layer_.columns.target;
  const auto target = [&](Index pixel) { return epilogue.target.at(image, pixel / width, pixel % width, 0); };
  std::memcpy(const_cast<std::byte*>(target(repeat.pixel)), target(repeat.first), channels * kFloatBytes);
  const auto copy_record = [&](auto* records, Index size) {
    if (records == nullptr) return;
    records += image * layer_.rows.target * width * size;
    std::copy_n(records + repeat.first * size, size, records + repeat.pixel * size);
  };
  copy_record(epilogue.active_bits, epilogue.bit_strides.column);
  copy_record(epilogue.slopes, round_up(channels, layer_.kernels.lanes));
}

void Repeats::apply() const {
  for (Index image = 0; image < call_.batch; ++image) {
    const std::vector<Repeat>& repeats = images_[image];
    const auto is_zeros = [](const Repeat& repeat) { return repeat.first == repeat.pixel; };
    if (const auto zeros = std::ranges::find_if(repeats, is_zeros); zeros != repeats.end())
      finish_zeros(image, zeros->pixel);
    call_.team.run_ranges(std::ssize(repeats), [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) {
        if (!is_zeros(repeats[i])) copy(image, repeats[i]);
      }
    });
  }
}

}  // namespace retrograd::cpu::conv
