#pragma once

#include <cstdint>
#include <cstring>

#include "common/base/host_device.h"

namespace tally {

// The nearest float whose low 16 bits are zero; of two, the even one. NaN stays NaN.
TALLY_HOST_DEVICE inline float RoundToBfloat16(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  bits = (bits & 0x7fffffff) > 0x7f800000 ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1);
  bits &= 0xffff0000;
  memcpy(&value, &bits, sizeof bits);
  return value;
}

}  // namespace tally
