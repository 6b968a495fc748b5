#include "cluster/grpc/credentials.h"

#include <filesystem>
#include <vector>

#include "tests/support/testing.h"

namespace tally {
namespace {

TEST(Credentials, OffLoopbackItIsTlsOrInsecure) {
  const Credentials with_token{.token = "secret"};
  for (const char* host : {"localhost", "127.0.0.1", "127.8.9.1", "::1"}) {
    EXPECT_TRUE(Credentials().CheckExposure({host, 1}).ok()) << host;
  }
  for (const char* host : {"0.0.0.0", "::", "192.0.2.1", "127.example.org", "node1"}) {
    EXPECT_THAT(InputErrorOf(with_token.CheckExposure({host, 1})), Mentions("--insecure")) << host;
    EXPECT_TRUE(Credentials{.insecure = true}.CheckExposure({host, 1}).ok());
    EXPECT_TRUE(Credentials{.tls = Tls()}.CheckExposure({host, 1}).ok());
  }
}

TEST(Credentials, ATokenIsReadAsEditorsSaveIt) {
  for (const char* text : {"a+b=", "a+b=\n", " a+b= \r\n\r\n",
                           "\xEF\xBB\xBF"
                           "a+b=\r\n"}) {
    EXPECT_EQ(Must(ReadToken(WriteTestFile("token", text))), "a+b=");
  }
  for (const std::string& text : std::vector<std::string>{"", "\n", "two words", "a\nb", "\xC3\xA9",
                                                          std::string(1025, 'a')}) {
    EXPECT_THAT(InputErrorOf(ReadToken(WriteTestFile("token", text))), Mentions("one word"));
  }
}

TEST(Credentials, ARestartKeepsTheTokenUnlessOthersCouldReadIt) {
  using std::filesystem::perms;
  const Path path = WriteTestFile("token", "earlier");
  const auto drawn = [] {
    Credentials credentials;
    EXPECT_TRUE(credentials.DrawTokenFor(TestFolder()).ok());
    return credentials.token;
  };
  std::filesystem::permissions(path, perms::owner_all);
  EXPECT_EQ(drawn(), "earlier");
  std::filesystem::permissions(path, perms::owner_all | perms::others_read);
  EXPECT_EQ(drawn().size(), 64);
  EXPECT_NE(drawn(), drawn());
}

}  // namespace
}  // namespace tally
