#include "server/coordinator/liveness.h"

#include <limits>

#include "tests/support/testing.h"

namespace tally {
namespace {

using Limits = std::numeric_limits<int64_t>;

TEST(Liveness, APeerIsSilentAfterThreePingsWhateverNumberItLastGave) {
  for (const int64_t number : {Limits::min(), int64_t{0}, Limits::max()}) {
    Outbox out;
    Liveness liveness;
    liveness.OnPong(number, out.now());
    liveness.Ping(out, LinkId(1));
    liveness.Ping(out, LinkId(1));
    EXPECT_FALSE(liveness.silent()) << number;
    liveness.Ping(out, LinkId(1));
    EXPECT_TRUE(liveness.silent()) << number;
  }
}

}  // namespace
}  // namespace tally
