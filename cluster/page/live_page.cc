#include "cluster/page/live_page.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "cluster/page/page.h"
#include "cluster/page/prometheus.h"
#include "common/base/errors.h"
#include "common/base/json.h"
#include "common/base/sha256.h"
#include "nlohmann/json.hpp"

namespace tally {
namespace {

// The page polls every second.
constexpr std::chrono::seconds kNextPoll{2};
constexpr size_t kKeyDigits = 32;

bool NamesLoopback(const std::string& host) {
  absl::StatusOr<Address> address = Address::Parse(host);
  if (!address.ok()) address = Address::Parse(host + ":80");
  return address.ok() && address->IsLoopback();
}

}  // namespace

LivePage::LivePage(Path folder, Credentials credentials)
    : folder_(std::move(folder)), credentials_(std::move(credentials)) {
  status_.set_state(proto::JobStatus::WAITING);
  status_.set_waiting_for("the job to open");
  status_.set_reproducible(true);
}

LivePage::~LivePage() {
  std::unique_lock lock(mutex_);
  const Clock::time_point deadline = polled_at_ + kNextPoll;
  polled_.wait_until(lock, deadline, [&] { return is_seen_; });
}

absl::StatusOr<std::string> LivePage::Listen(const Address& address) {
  RETURN_IF_ERROR(credentials_.CheckExposure(address));
  // A browser has no certificate to show, so on loopback the key stands in for it.
  const Tls* tls = credentials_.tls && !address.IsLoopback() ? &*credentials_.tls : nullptr;
  const std::string secret =
      credentials_.token + (credentials_.tls && tls == nullptr ? credentials_.tls->key : "");
  const Guard guard{secret.empty() ? "" : Sha256("page " + secret).substr(0, kKeyDigits),
                    address.IsLoopback()};
  ASSIGN_OR_RETURN(
      std::unique_ptr<HttpServer> server,
      HttpServer::Listen(address, tls, std::bind_front(&LivePage::Answer, this, guard)));
  const Address bound{address.host, servers_.emplace_back(std::move(server))->port()};
  return absl::StrCat(tls == nullptr ? "http://" : "https://", bound.text(), "/",
                      guard.key.empty() ? "" : "?key=", guard.key);
}

void LivePage::Show(proto::JobStatus status) {
  const std::scoped_lock lock(mutex_);
  if (status.curves().empty()) status.mutable_curves()->Swap(status_.mutable_curves());
  status_ = std::move(status);
  is_seen_ = false;
}

bool LivePage::Admits(const Guard& guard, const HttpServer::Request& request) const {
  // Any web site can point a name of its own at loopback, and then read what is there.
  if (guard.key.empty()) return !guard.is_loopback || NamesLoopback(request.host);
  return SameSecret(request.key, guard.key) ||
         (!credentials_.token.empty() && SameSecret(request.bearer, credentials_.token));
}

HttpServer::Response LivePage::Answer(const Guard& guard, const HttpServer::Request& request) {
  if (!Admits(guard, request)) {
    return {403, "text/plain", "use the whole URL that tally printed, with its key\n"};
  }
  if (request.path == "/") {
    return {200, "text/html; charset=utf-8", PageHtml(folder_, Latest(false), /*is_live=*/true)};
  }
  if (request.path == "/status.json")
    return {200, "application/json", JsonLine(ToJson(Latest(true)))};
  if (request.path == "/metrics") {
    return {200, "text/plain; version=0.0.4; charset=utf-8", PrometheusText(Latest(false))};
  }
  return {404, "text/plain", "there are only /, /status.json and /metrics\n"};
}

proto::JobStatus LivePage::Latest(bool is_poll) {
  const std::scoped_lock lock(mutex_);
  if (is_poll) {
    polled_at_ = Clock::now();
    is_seen_ = true;
    polled_.notify_all();
  }
  return status_;
}

}  // namespace tally
