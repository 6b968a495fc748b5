#pragma once

#include <cstdint>

// Functions built from IEEE arithmetic alone. Those of libm may differ in the last bit between
// versions and instruction sets, and hosts of one job need not have the same libm.
namespace tally::portable {

// Within a few units in the last place.
double Exp(double x);
double Log(double x);

// For exponent >= 0.
double Pow(double base, int64_t exponent);

}  // namespace tally::portable
