#pragma once

#include <cstddef>

// Memory for records. A step touches rows all over it, and would wait mostly for the TLB if it did
// not lie in huge pages. A block that is given back serves the next request of its size, and never
// returns to the system. Thread-safe.
namespace tally {

// Uninitialised.
std::byte* TakePage(size_t bytes);
void GivePageBack(std::byte* page, size_t bytes);

}  // namespace tally
