#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// The bytes of data files.
namespace tally {

template <typename T>
std::string RawBytes(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// `type` is like "<f4", and `shape` like "(3, 2)".
std::string Npy(std::string_view type, std::string_view shape, std::string_view data,
                bool fortran = false);
std::string Idx(char type, const std::vector<uint32_t>& shape, std::string_view data);
std::string Safetensors(std::string_view header, std::string_view data);
std::string Tar(const std::vector<std::pair<std::string, std::string>>& members);
std::string Gzip(std::string_view bytes);

}  // namespace tally
