#include "tests/support/arrays.h"

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "zlib.h"

namespace tally {

std::string Npy(std::string_view type, std::string_view shape, std::string_view data,
                bool fortran) {
  std::string dict =
      absl::StrCat("{'descr': '", type, "', 'fortran_order': ", fortran ? "True" : "False",
                   ", 'shape': ", shape, ", }");
  dict.resize(117, ' ');
  return absl::StrCat(std::string_view("\x93NUMPY\x01\x00\x76\x00", 10), dict, "\n", data);
}

std::string Idx(char type, const std::vector<uint32_t>& shape, std::string_view data) {
  std::string file = {0, 0, type, static_cast<char>(shape.size())};
  for (const uint32_t extent : shape) {
    for (const int shift : {24, 16, 8, 0}) file.push_back(static_cast<char>(extent >> shift));
  }
  return file.append(data);
}

std::string Safetensors(std::string_view header, std::string_view data) {
  return absl::StrCat(RawBytes<uint64_t>({header.size()}), header, data);
}

std::string Tar(const std::vector<std::pair<std::string, std::string>>& members) {
  std::string archive;
  for (const auto& [name, contents] : members) {
    std::string header(512, '\0');
    header.replace(0, name.size(), name);
    header.replace(124, 11, absl::StrFormat("%011o", contents.size()));
    header.replace(257, 5, "ustar");
    absl::StrAppend(&archive, header, contents, std::string(-contents.size() % 512, '\0'));
  }
  return archive + std::string(1024, '\0');
}

std::string Gzip(std::string_view bytes) {
  static constexpr int kGzipWindow = 15 + 16;
  std::string input(bytes);
  std::string packed(bytes.size() * 2 + 100, '\0');
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(input.data()),
                  .avail_in = static_cast<uInt>(input.size()),
                  .next_out = reinterpret_cast<Bytef*>(packed.data()),
                  .avail_out = static_cast<uInt>(packed.size())};
  CHECK_EQ(deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, kGzipWindow, 8, Z_DEFAULT_STRATEGY),
           Z_OK);
  CHECK_EQ(deflate(&stream, Z_FINISH), Z_STREAM_END);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

}  // namespace tally
