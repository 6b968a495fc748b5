#include "data/catalog.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "absl/strings/str_cat.h"
#include "common/base/sha256.h"
#include "tests/support/arrays.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

constexpr std::string_view kContents = "the contents of every part";

// Gives one answer to every request, on loopback.
class WebServer {
 public:
  explicit WebServer(std::string_view body, std::string_view status = "200 OK")
      : answer_(absl::StrCat("HTTP/1.0 ", status, "\r\nContent-Length: ", body.size(), "\r\n\r\n",
                             body)) {
    setenv("no_proxy", "*", /*replace=*/1);
    address_.sin_family = AF_INET;
    address_.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    auto* address = reinterpret_cast<sockaddr*>(&address_);
    socklen_t size = sizeof address_;
    CHECK(bind(listener_, address, size) == 0 && listen(listener_, 4) == 0 &&
          getsockname(listener_, address, &size) == 0);
    thread_ = std::thread([this] { Serve(); });
  }
  ~WebServer() {
    shutdown(listener_, SHUT_RDWR);
    thread_.join();
    close(listener_);
  }

  int requests() const { return requests_; }

  NamedDataset Dataset() const {
    const std::string sha256 = Sha256(kContents);
    return {"toy",
            TestFolder() / "system",
            absl::StrCat("http://127.0.0.1:", ntohs(address_.sin_port)),
            {{{"a", sha256}, {"b", sha256}, {"c", sha256}, {"d", sha256}}}};
  }

 private:
  void Serve() {
    for (int client = 0; (client = accept(listener_, nullptr, nullptr)) >= 0; close(client)) {
      std::string request;
      for (char c = 0; !request.ends_with("\r\n\r\n") && read(client, &c, 1) == 1;) request += c;
      ++requests_;
      send(client, answer_.data(), answer_.size(), MSG_NOSIGNAL);
    }
  }

  std::string answer_;
  int listener_ = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address_{};
  std::atomic<int> requests_ = 0;
  std::thread thread_;
};

TEST(Catalog, DownloadsOnceAndRepairsADamagedCache) {
  const WebServer server(Gzip(kContents));
  EXPECT_EQ(Must(ReadFile(Must(FetchDataset(server.Dataset()))[3])), kContents);
  Must(FetchDataset(server.Dataset()));
  EXPECT_EQ(server.requests(), 4);

  WriteTestFile("cache/datasets/toy/b", "damaged");
  EXPECT_EQ(Must(ReadFile(Must(FetchDataset(server.Dataset()))[1])), kContents);
  EXPECT_EQ(server.requests(), 5);
}

TEST(Catalog, PrefersALocalCopyIfItIsRight) {
  const WebServer server(Gzip(kContents));
  WriteTestFile("system/a.gz", Gzip(kContents));
  WriteTestFile("system/b.gz", Gzip(kContents));
  WriteTestFile("cache/datasets/toy/c.gz", Gzip(kContents));
  WriteTestFile("system/d.gz", Gzip("something else"));
  Must(FetchDataset(server.Dataset()));
  EXPECT_EQ(server.requests(), 1);
}

TEST(Catalog, AWrongDownloadIsRefusedAndLeavesNothingBehind) {
  EXPECT_THAT(FetchDataset(WebServer(Gzip("tampered")).Dataset()).status().message(),
              Mentions("checksum", "put a.gz in"));
  EXPECT_THAT(FetchDataset(WebServer("", "404 Not Found").Dataset()).status().message(),
              Mentions("404", "put a.gz in"));
  EXPECT_TRUE(std::filesystem::is_empty(TestFolder() / "cache/datasets/toy"));
}

TEST(Catalog, AMisspeltNameGetsASuggestion) {
  EXPECT_THAT(InputErrorOf(FindDataset("FashionMNIST")), Mentions("'fashion-mnist'?"));
}

}  // namespace
}  // namespace tally
