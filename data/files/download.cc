#include "data/files/download.h"

#include <array>
#include <iostream>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/time/clock.h"
#include "common/base/errors.h"
#include "common/base/release.h"
#include "common/base/sha256.h"
#include "common/storage/location.h"
#include "curl/curl.h"
#include "data/files/bucket_copy.h"
#include "data/files/cache.h"
#include "data/files/progress.h"
#include "job/data_rules.h"

namespace tally {
namespace {

constexpr int kAttempts = 4;
constexpr int64_t kMaxFetched = int64_t{1} << 40;

struct Sink {
  const PendingFile& file;
  CURL* curl;
  absl::Status status;
  int64_t received = 0;
  std::optional<Progress> progress;
};

size_t Receive(char* bytes, size_t /*one*/, size_t count, void* context) {
  Sink& sink = *static_cast<Sink*>(context);
  curl_off_t total = 0;
  curl_easy_getinfo(sink.curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &total);
  if (total > 0 && !sink.progress) sink.progress.emplace("downloading", total);
  if (sink.progress) sink.progress->Show(sink.received += static_cast<int64_t>(count));
  sink.status = sink.file.Write(std::string_view(bytes, count));
  return sink.status.ok() ? count : CURL_WRITEFUNC_ERROR;
}

bool MayPass(CURLcode code, CURL* curl) {
  if (code != CURLE_HTTP_RETURNED_ERROR) return code != CURLE_FILESIZE_EXCEEDED;
  long answer = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &answer);
  return answer >= 500 || answer == 408 || answer == 429;
}

}  // namespace

absl::Status Download(const std::string& url, int64_t max_bytes, const PendingFile& target) {
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl(curl_easy_init(),
                                                                 curl_easy_cleanup);
  if (!curl) return absl::InternalError("libcurl does not start");

  std::array<char, CURL_ERROR_SIZE> cause{};
  curl_easy_setopt(curl.get(), CURLOPT_URL, url.c_str());
  // Many hosts refuse a request without one.
  curl_easy_setopt(curl.get(), CURLOPT_USERAGENT, absl::StrCat("tally/", kRelease).c_str());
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
  if (const char* trusted = TrustedAuthorities()) {
    curl_easy_setopt(curl.get(), CURLOPT_CAINFO, trusted);
  }

  std::cerr << "downloading " + Printable(url) + "\n";
  for (int attempt = 1;; ++attempt) {
    Sink sink{target, curl.get()};
    curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &sink);
    const CURLcode code = curl_easy_perform(curl.get());
    if (code == CURLE_OK) return absl::OkStatus();
    RETURN_IF_ERROR(sink.status);
    if (attempt == kAttempts || !MayPass(code, curl.get())) {
      return absl::UnavailableError(absl::StrCat("cannot download ", url, ": ", cause.data()));
    }
    RETURN_IF_ERROR(target.Clear());
    absl::SleepFor(absl::Milliseconds(250 << attempt));
  }
}

absl::StatusOr<Path> Fetch(const std::string& location) {
  if (!IsUrl(location)) return LocalCopy(location);
  ASSIGN_OR_RETURN(const CheckedUrl wanted, ParseUrl(location));
  ASSIGN_OR_RETURN(const Path folder, CacheFolder("downloads"));
  return CachedDownload(wanted.sha256, [&](const PendingFile& file) -> absl::Status {
    if (const absl::Status got = Download(wanted.url, kMaxFetched, file); !got.ok()) {
      return absl::UnavailableError(absl::StrCat(got.message(), "; try again, or put the file at ",
                                                 (folder / wanted.sha256).string()));
    }
    ASSIGN_OR_RETURN(const MappedFile body, MappedFile::Open(file.draft_path()));
    const std::string sha256 = Sha256(body.bytes());
    if (sha256 == wanted.sha256) return absl::OkStatus();
    return InputError(wanted.url, " has the checksum ", sha256, ", not ", wanted.sha256,
                      "; correct the URL or, if you trust this file, the checksum");
  });
}

}  // namespace tally
