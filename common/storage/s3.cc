// libtally_s3.so: S3, through the AWS SDK.

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "aws/core/Aws.h"
#include "aws/core/client/DefaultRetryStrategy.h"
#include "aws/core/utils/memory/stl/AWSStringStream.h"
#include "aws/s3/S3Client.h"
#include "aws/s3/model/AbortMultipartUploadRequest.h"
#include "aws/s3/model/CompleteMultipartUploadRequest.h"
#include "aws/s3/model/CreateMultipartUploadRequest.h"
#include "aws/s3/model/DeleteObjectRequest.h"
#include "aws/s3/model/GetObjectRequest.h"
#include "aws/s3/model/HeadObjectRequest.h"
#include "aws/s3/model/ListMultipartUploadsRequest.h"
#include "aws/s3/model/ListObjectsV2Request.h"
#include "aws/s3/model/PutObjectRequest.h"
#include "aws/s3/model/UploadPartRequest.h"
#include "common/base/errors.h"
#include "common/storage/location.h"
#include "common/storage/object_store.h"

namespace tally {
namespace {

namespace model = Aws::S3::Model;
using Code = Aws::Http::HttpResponseCode;

struct Place {
  explicit Place(const Path& path) {
    const std::string rest = Normalized(path).native().substr(kBucketScheme.size());
    std::tie(bucket, key) =
        std::pair<std::string, std::string>(absl::StrSplit(rest, absl::MaxSplits('/', 1)));
  }
  // Of the keys within it, as a folder.
  std::string prefix() const { return key.empty() ? "" : key + "/"; }

  std::string bucket;
  std::string key;
};

template <typename Request>
Request RequestFor(const Path& file) {
  const Place place(file);
  return Request().WithBucket(place.bucket).WithKey(place.key);
}

template <typename Request>
Request RequestFor(const ObjectStore::Upload& upload) {
  return RequestFor<Request>(upload.file).WithUploadId(upload.id);
}

// What a server says may quote the request's credentials, so only the name of its error is kept.
absl::Status ErrorOf(const Aws::S3::S3Error& error, std::string_view verb, const Path& path) {
  const Code code = error.GetResponseCode();
  const int number = static_cast<int>(code);
  const std::string& name = error.GetExceptionName();
  const std::string start = absl::StrCat("cannot ", verb, " ", path.string(), ": ");
  const std::string cause =
      start + (name.empty() ? absl::StrCat("HTTP ", number) : Printable(name));
  if (error.GetErrorType() == Aws::S3::S3Errors::NETWORK_CONNECTION) {
    // As in "curlCode: 7, Could not connect to server; Details: ...".
    std::string_view message = error.GetMessage();
    if (message.starts_with("curlCode")) message.remove_prefix(message.find(", ") + 2);
    return absl::UnavailableError(start + Printable(message.substr(0, message.find(';'))));
  }
  if (name == "NoSuchBucket")
    return InputError(start, "there is no such bucket; create it, or correct its name");
  if (code == Code::NOT_FOUND) return absl::NotFoundError(start + "there is no such file");
  if (code == Code::PRECONDITION_FAILED) return absl::AlreadyExistsError(cause);
  if (code == Code::NOT_IMPLEMENTED) return absl::UnimplementedError(cause);
  if (error.ShouldRetry() || code == Code::CONFLICT || number >= 500)
    return absl::UnavailableError(cause);
  if (code == Code::MOVED_PERMANENTLY || name == "AuthorizationHeaderMalformed")
    return InputError(cause, "; set AWS_REGION to the bucket's region");
  if (code == Code::FORBIDDEN || code == Code::UNAUTHORIZED) {
    return InputError(cause,
                      "; check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, and "
                      "what they may do in this bucket");
  }
  return InputError(cause, "; check the bucket's name, and AWS_ENDPOINT_URL");
}

template <typename Outcome>
absl::Status StatusOf(const Outcome& outcome, std::string_view verb, const Path& path) {
  return outcome.IsSuccess() ? absl::OkStatus() : ErrorOf(outcome.GetError(), verb, path);
}

const char* Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : nullptr;
}

Aws::S3::S3ClientConfiguration Configuration(int timeout_ms) {
  static std::once_flag once;
  // It is never shut down, since threads may use it until the process ends.
  std::call_once(once, [] { Aws::InitAPI({}); });
  Aws::S3::S3ClientConfiguration configuration;
  configuration.retryStrategy = std::make_shared<Aws::Client::DefaultRetryStrategy>(0);
  configuration.connectTimeoutMs = 2000;
  configuration.requestTimeoutMs = timeout_ms;
  configuration.disableExpectHeader = true;
  configuration.allowSystemProxy = true;
  // Many stores other than Amazon's know neither its newer checksums nor its buckets' host names.
  configuration.checksumConfig.requestChecksumCalculation =
      Aws::Client::RequestChecksumCalculation::WHEN_REQUIRED;
  configuration.checksumConfig.responseChecksumValidation =
      Aws::Client::ResponseChecksumValidation::WHEN_REQUIRED;
  configuration.useVirtualAddressing =
      Variable("AWS_ENDPOINT_URL") == nullptr && Variable("AWS_ENDPOINT_URL_S3") == nullptr;
  const char* bundle = Variable("AWS_CA_BUNDLE");
  if (const char* trusted = bundle != nullptr ? bundle : TrustedAuthorities())
    configuration.caFile = trusted;
  return configuration;
}

class S3 final : public Buckets {
 public:
  explicit S3(int timeout_ms) : client_(Configuration(timeout_ms)) {}

  absl::StatusOr<std::vector<std::string>> List(const Path& folder) override {
    ASSIGN_OR_RETURN(const std::vector<Object> objects,
                     ListObjects(folder, /*at_any_depth=*/false));
    std::vector<std::string> names(objects.size());
    std::ranges::transform(objects, names.begin(), &Object::name);
    return names;
  }

  absl::StatusOr<std::vector<Object>> ListAll(const Path& folder) override {
    return ListObjects(folder, /*at_any_depth=*/true);
  }

  absl::StatusOr<Object> Stat(const Path& file) override {
    if (Place(file).key.empty()) return absl::NotFoundError(file.string() + " is a bucket");
    const auto outcome = client_.HeadObject(RequestFor<model::HeadObjectRequest>(file));
    RETURN_IF_ERROR(StatusOf(outcome, "read", file));
    return Object{file.filename(), outcome.GetResult().GetContentLength(),
                  outcome.GetResult().GetETag()};
  }

  absl::StatusOr<std::string> Read(const Path& file, Range bytes) override {
    auto request = RequestFor<model::GetObjectRequest>(file);
    if (bytes.hi < INT64_MAX) request.SetRange(absl::StrCat("bytes=", bytes.lo, "-", bytes.hi - 1));
    const auto outcome = client_.GetObject(request);
    if (!outcome.IsSuccess() &&
        outcome.GetError().GetResponseCode() == Code::REQUESTED_RANGE_NOT_SATISFIABLE) {
      return "";
    }
    RETURN_IF_ERROR(StatusOf(outcome, "read", file));
    std::ostringstream body;
    body << outcome.GetResult().GetBody().rdbuf();
    return std::move(body).str();
  }

  absl::Status Create(const Path& file, const std::string& bytes) override {
    return Put(RequestFor<model::PutObjectRequest>(file).WithIfNoneMatch("*"), file, bytes);
  }

  absl::Status Replace(const Path& file, const std::string& bytes) override {
    return Put(RequestFor<model::PutObjectRequest>(file), file, bytes);
  }

  absl::Status Remove(const Path& file, const std::string& version) override {
    auto request = RequestFor<model::DeleteObjectRequest>(file);
    if (!version.empty()) request.SetIfMatch(version);
    const absl::Status status = StatusOf(client_.DeleteObject(request), "delete", file);
    return absl::IsUnimplemented(status) && !version.empty() ? Remove(file, "") : status;
  }

  absl::StatusOr<Upload> BeginUpload(const Path& file) override {
    const auto outcome =
        client_.CreateMultipartUpload(RequestFor<model::CreateMultipartUploadRequest>(file));
    RETURN_IF_ERROR(StatusOf(outcome, "write", file));
    return Upload{file, outcome.GetResult().GetUploadId()};
  }

  absl::StatusOr<std::string> UploadPart(const Upload& upload, int number,
                                         const absl::Cord& bytes) override {
    auto request = RequestFor<model::UploadPartRequest>(upload).WithPartNumber(number);
    request.SetBody(std::make_shared<Aws::StringStream>(std::string(bytes)));
    const auto outcome = client_.UploadPart(request);
    RETURN_IF_ERROR(StatusOf(outcome, "write", upload.file));
    return outcome.GetResult().GetETag();
  }

  absl::Status CompleteUpload(const Upload& upload,
                              absl::Span<const std::string> receipts) override {
    model::CompletedMultipartUpload parts;
    for (int number = 0; const std::string& receipt : receipts)
      parts.AddParts(model::CompletedPart().WithPartNumber(++number).WithETag(receipt));
    return StatusOf(
        client_.CompleteMultipartUpload(
            RequestFor<model::CompleteMultipartUploadRequest>(upload).WithMultipartUpload(
                std::move(parts))),
        "write", upload.file);
  }

  absl::Status AbortUpload(const Upload& upload) override {
    return StatusOf(
        client_.AbortMultipartUpload(RequestFor<model::AbortMultipartUploadRequest>(upload)),
        "abort the upload of", upload.file);
  }

  absl::StatusOr<std::vector<Upload>> ListUploads(const Path& folder) override {
    const Place place(folder);
    auto request =
        model::ListMultipartUploadsRequest().WithBucket(place.bucket).WithPrefix(place.prefix());
    for (std::vector<Upload> uploads;;) {
      const auto outcome = client_.ListMultipartUploads(request);
      RETURN_IF_ERROR(StatusOf(outcome, "list the uploads in", folder));
      const auto& page = outcome.GetResult();
      for (const model::MultipartUpload& upload : page.GetUploads()) {
        if (std::string_view name = upload.GetKey(); absl::ConsumePrefix(&name, place.prefix()))
          uploads.push_back({folder / name, upload.GetUploadId()});
      }
      if (!page.GetIsTruncated()) return uploads;
      request.WithKeyMarker(page.GetNextKeyMarker())
          .SetUploadIdMarker(page.GetNextUploadIdMarker());
    }
  }

 private:
  absl::Status Put(model::PutObjectRequest request, const Path& file, const std::string& bytes) {
    request.SetBody(std::make_shared<Aws::StringStream>(bytes));
    return StatusOf(client_.PutObject(request), "write", file);
  }

  absl::StatusOr<std::vector<Object>> ListObjects(const Path& folder, bool at_any_depth) {
    const Place place(folder);
    const size_t skipped = place.prefix().size();
    auto request =
        model::ListObjectsV2Request().WithBucket(place.bucket).WithPrefix(place.prefix());
    if (!at_any_depth) request.SetDelimiter("/");
    std::vector<Object> objects;
    for (bool goes_on = true; goes_on;) {
      const auto outcome = client_.ListObjectsV2(request);
      RETURN_IF_ERROR(StatusOf(outcome, "list", folder));
      const auto& page = outcome.GetResult();
      for (const model::Object& object : page.GetContents()) {
        // Consoles mark a folder with an empty object.
        if (!object.GetKey().ends_with('/'))
          objects.push_back({object.GetKey().substr(skipped), object.GetSize(), object.GetETag()});
      }
      for (const model::CommonPrefix& inner : page.GetCommonPrefixes())
        objects.push_back({std::string(absl::StripSuffix(inner.GetPrefix().substr(skipped), "/"))});
      goes_on = page.GetIsTruncated();
      request.SetContinuationToken(page.GetNextContinuationToken());
    }
    std::ranges::sort(objects, {}, &Object::name);  // Stores differ in their order.
    return objects;
  }

  Aws::S3::S3Client client_;
};

}  // namespace
}  // namespace tally

tally::Buckets* TallyOpenS3(int timeout_ms) { return new tally::S3(timeout_ms); }
