#include "data/download.h"

#include <array>
#include <memory>
#include <string_view>

#include "common/errors.h"
#include "curl/curl.h"

namespace tally {
namespace {

struct Sink {
  const PendingFile& file;
  absl::Status status;
};

size_t Receive(char* bytes, size_t /*one*/, size_t count, void* context) {
  Sink& sink = *static_cast<Sink*>(context);
  sink.status = sink.file.Write(std::string_view(bytes, count));
  return sink.status.ok() ? count : CURL_WRITEFUNC_ERROR;
}

}  // namespace

absl::Status Download(const std::string& url, int64_t max_bytes, const PendingFile& target) {
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl(curl_easy_init(),
                                                                 curl_easy_cleanup);
  if (!curl) return absl::InternalError("libcurl does not start");
  Sink sink{target};
  std::array<char, CURL_ERROR_SIZE> cause{};
  curl_easy_setopt(curl.get(), CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl.get(), CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl.get(), CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_CONNECTTIMEOUT, 20L);
  curl_easy_setopt(curl.get(), CURLOPT_LOW_SPEED_LIMIT, 100L);
  curl_easy_setopt(curl.get(), CURLOPT_LOW_SPEED_TIME, 30L);
  curl_easy_setopt(curl.get(), CURLOPT_MAXFILESIZE_LARGE, curl_off_t{max_bytes});
  curl_easy_setopt(curl.get(), CURLOPT_ERRORBUFFER, cause.data());
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, Receive);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &sink);
  if (curl_easy_perform(curl.get()) == CURLE_OK) return absl::OkStatus();
  RETURN_IF_ERROR(sink.status);
  return absl::UnavailableError(absl::StrCat("cannot download ", url, ": ", cause.data()));
}

}  // namespace tally
