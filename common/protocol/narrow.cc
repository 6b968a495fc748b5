#include "common/protocol/narrow.h"

#include <cstring>
#include <string>
#include <string_view>
#include <utility>

// Highway compiles this file once for each instruction set.
// clang-format off
#include "common/numbers/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/protocol/narrow.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tally::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// As RoundToBfloat16, but it gives the bits.
template <typename D>
HWY_INLINE auto Rounded(D /*d*/, hn::Vec<D> value) {
  const hn::RebindToUnsigned<D> du;
  const auto bits = hn::BitCast(du, value);
  const auto nearest = bits + hn::Set(du, 0x7fff) + (hn::ShiftRight<16>(bits) & hn::Set(du, 1));
  return hn::IfThenElse(hn::RebindMask(du, hn::IsNaN(value)), bits | hn::Set(du, 0x400000),
                        nearest) &
         hn::Set(du, 0xffff0000);
}

// Calls `body(d, index)` in whole vectors, and then for the rest one at a time.
template <typename Body>
HWY_INLINE void ForAll(int64_t size, const Body& body) {
  const hn::ScalableTag<float> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  int64_t i = 0;
  for (; i + lanes <= size; i += lanes) body(d, i);
  for (; i < size; ++i) body(hn::CappedTag<float, 1>(), i);
}

void AddRounded(const float* left, const float* right, int64_t size, float* sum) {
  ForAll(size, [=](auto d, int64_t i) HWY_ATTR {
    const auto a = hn::BitCast(d, Rounded(d, hn::LoadU(d, left + i)));
    const auto b = hn::BitCast(d, Rounded(d, hn::LoadU(d, right + i)));
    hn::StoreU(hn::BitCast(d, Rounded(d, a + b)), d, sum + i);
  });
}

void ToHalves(const float* floats, int64_t size, char* bytes) {
  ForAll(size, [=](auto d, int64_t i) HWY_ATTR {
    const hn::Rebind<uint16_t, decltype(d)> halves;
    const hn::Repartition<uint8_t, decltype(halves)> raw;
    const auto high =
        hn::TruncateTo(halves, hn::ShiftRight<16>(Rounded(d, hn::LoadU(d, floats + i))));
    hn::StoreU(hn::BitCast(raw, high), raw, reinterpret_cast<uint8_t*>(bytes + 2 * i));
  });
}

void FromHalves(const char* bytes, int64_t size, float* floats) {
  ForAll(size, [=](auto d, int64_t i) HWY_ATTR {
    const hn::Rebind<uint16_t, decltype(d)> halves;
    const hn::Repartition<uint8_t, decltype(halves)> raw;
    const auto high =
        hn::BitCast(halves, hn::LoadU(raw, reinterpret_cast<const uint8_t*>(bytes + 2 * i)));
    const auto bits = hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<decltype(d)>(), high));
    hn::StoreU(hn::BitCast(d, bits), d, floats + i);
  });
}

}  // namespace tally::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally {
namespace {

Payload ShareBytes(Floats room, int64_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(room.get()), size);
  return absl::MakeCordFromExternal(bytes, [room = std::move(room)] {});
}

// Data from the network comes in pieces, which may end within a number.
const char* Joined(const Payload& payload) {
  if (const auto flat = payload.TryFlat()) return flat->data();
  thread_local std::string scratch;
  absl::CopyCordToString(payload, &scratch);
  return scratch.data();
}

}  // namespace

HWY_EXPORT(AddRounded);
HWY_EXPORT(ToHalves);
HWY_EXPORT(FromHalves);

void RoundedAdd(const float* left, const float* right, int64_t size, float* sum) {
  HWY_DYNAMIC_DISPATCH(AddRounded)(left, right, size, sum);
}

void Narrow(const float* floats, int64_t size, char* bytes) {
  HWY_DYNAMIC_DISPATCH(ToHalves)(floats, size, bytes);
}

void Widen(const char* bytes, int64_t size, float* floats) {
  HWY_DYNAMIC_DISPATCH(FromHalves)(bytes, size, floats);
}

Payload NarrowGradient(const float* floats, int64_t size, Floats room) {
  Narrow(floats, size, reinterpret_cast<char*>(room.get()));
  return ShareBytes(std::move(room), 2 * size);
}

void WidenGradient(const Payload& narrow, float* floats) {
  Widen(Joined(narrow), static_cast<int64_t>(narrow.size() / 2), floats);
}

int64_t NarrowWeightsBytes(const Layout& layout, ChunkId chunk) {
  // That of a model with only embedding tables. No bytes at all would mean that it has stopped.
  if (layout.chunk(chunk).segments.empty()) return sizeof(float);
  int64_t bytes = 0;
  for (const auto& [tensor, range] : layout.chunk(chunk).segments) {
    bytes += range.size() * (StaysExact(layout.tensor(tensor)) ? 4 : 2);
  }
  return bytes;
}

Payload NarrowWeights(const Layout& layout, ChunkId chunk, const float* floats, Floats room) {
  char* next = reinterpret_cast<char*>(room.get());
  for (const auto& [tensor, range] : layout.chunk(chunk).segments) {
    if (StaysExact(layout.tensor(tensor))) {
      std::memcpy(next, floats + range.lo, FloatBytes(range.size()));
      next += FloatBytes(range.size());
    } else {
      Narrow(floats + range.lo, range.size(), next);
      next += 2 * range.size();
    }
  }
  return ShareBytes(std::move(room), NarrowWeightsBytes(layout, chunk));
}

void WidenWeights(const Layout& layout, ChunkId chunk, const Payload& narrow, float* floats) {
  const char* next = Joined(narrow);
  for (const auto& [tensor, range] : layout.chunk(chunk).segments) {
    if (StaysExact(layout.tensor(tensor))) {
      std::memcpy(floats + range.lo, next, FloatBytes(range.size()));
      next += FloatBytes(range.size());
    } else {
      Widen(next, range.size(), floats + range.lo);
      next += 2 * range.size();
    }
  }
}

}  // namespace tally
#endif
