#pragma once

#include <string>
#include <vector>

namespace tally {

// Aligns rows, after an empty line. The first row is the heading; nothing if there is no other.
std::string Columns(const std::vector<std::vector<std::string>>& rows);

}  // namespace tally
