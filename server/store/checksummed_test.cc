#include "server/store/checksummed.h"

#include <string>
#include <vector>

#include "nlohmann/json.hpp"
#include "tests/support/testing.h"

namespace tally {
namespace {

// With each bit flipped, and cut at each length.
std::vector<std::string> Damaged(const std::string& file) {
  std::vector<std::string> all;
  for (size_t i = 0; i < file.size(); ++i) {
    all.push_back(file.substr(0, i));
    for (int bit = 0; bit < 8; ++bit)
      all.emplace_back(file)[i] = static_cast<char>(file[i] ^ (1 << bit));
  }
  return all;
}

TEST(Checksummed, NoDamageChangesAValueOfJsonUnnoticed) {
  const Json object = {{"loss", 0.1}, {"classes", {"cat", "dog"}}, {"step", 12}};
  const std::string file = ChecksummedJson(object);
  EXPECT_TRUE(ParseChecksummedJson(file).value_or(Json()) == object);
  for (const std::string& damaged : Damaged(file)) {
    const std::optional<Json> parsed = ParseChecksummedJson(damaged);
    if (!parsed) continue;
    for (const auto& [key, value] : object.items())
      ASSERT_TRUE(parsed->value(key, Json()) == value) << damaged;
  }
}

TEST(Checksummed, NoDamageChangesALineOfYamlUnnoticed) {
  const std::string text = "\nseed: 1\nepochs: 20\n";
  const std::string file = ChecksummedYaml(text.substr(1));
  EXPECT_TRUE(YamlIsIntact(file));
  for (const std::string& damaged : Damaged(file))
    ASSERT_TRUE(!YamlIsIntact(damaged) || damaged.ends_with(text)) << damaged;
}

TEST(Checksummed, FilesOfTheFirstReleasePass) {
  EXPECT_TRUE(YamlIsIntact("seed: 1\n"));
  EXPECT_TRUE(ParseChecksummedJson(R"({"step": 3})").has_value());
}

}  // namespace
}  // namespace tally
