#include "cluster/host/address.h"

#include "tests/support/testing.h"

namespace tally {
namespace {

TEST(Address, ReadsBackAsWritten) {
  for (const std::string text : {"127.0.0.1:7070", "[::1]:0", "server-0.tally.svc:65535"}) {
    EXPECT_EQ(Must(Address::Parse(text)).text(), text);
  }
}

TEST(Address, RefusesWhatIsNotHostAndPort) {
  for (const char* text :
       {"", "host", "7070", ":7070", "host:", "host:65536", "::1:7070", "http://host:1", "a b:1"}) {
    EXPECT_THAT(InputErrorOf(Address::Parse(text)), Mentions("HOST:PORT")) << text;
  }
}

}  // namespace
}  // namespace tally
